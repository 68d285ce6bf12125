"""`ppl server restart`, and upgrades, under calls."""

import contextlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed

from databases import BOTH, new_database
from harness import PASSWORD, PATIENCE, Workspace, eventually, is_alive, post
from later_builds import later_build
from ppl import __version__
from ppl.home import Home
from ppl.runtime.control import Gateway
from ppl.store.migrations import REVISIONS
from runtime.rig import ended, open_request, request, websocket
from scenes import SUFFIX, chain, code, release

pytestmark = pytest.mark.slow

APP = """
    import fcntl, itertools, os, time
    from collections.abc import Iterator
    from pathlib import Path

    class zone:
        def __init__(self):
            assert os.environ["TZ"] != "Broken/Zone", "no such zone"

        def __call__(self, seconds: float) -> str:
            print("called")
            time.sleep(seconds)
            return os.environ["TZ"]

    class notes:
        def __init__(self):
            self.folder = Path(os.environ["PPL_VOLUME_NOTES"])
            fcntl.flock(os.open(self.folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
            assert os.environ["TZ"] != "Broken/Volume"
            while os.environ["TZ"] == "Slow/Volume":
                (self.folder / "waiting").touch()
                time.sleep(0.1)

        def __call__(self, note: int) -> int:
            with (self.folder / "notes").open("a") as file:
                file.write("x")
            return (self.folder / "notes").stat().st_size

    class moody:
        def __init__(self):
            (self.folder,) = [Path(path) for name, path in os.environ.items() if "PPL_VOLUME_" in name]
            assert not (self.folder / "broken").exists()
            while (self.folder / "slow").exists():
                time.sleep(0.1)

        def __call__(self, mood: str) -> str:
            if mood:
                (self.folder / mood).touch()
            if mood == "broken":
                os._exit(1)
            while mood == "busy":
                time.sleep(0.1)
            return os.environ.get("TZ", "")

    def watch() -> Iterator[str]:
        while True:
            time.sleep(0.05)
            yield os.environ["TZ"]
"""

SOCKETS = """
    import asyncio, os, tempfile, time
    from pathlib import Path

    gate = Path(tempfile.mkdtemp())

    def held(message: str) -> str:
        if message == "wait":
            (gate / "reached").touch()
            while not (gate / "open").exists():
                time.sleep(0.05)
        return str(gate) if message == "gate" else f"{message} {os.environ['TZ']}"

    async def chat(scope, receive, send):
        if scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.accept"})
            while text := (await receive()).get("text"):
                await send({"type": "websocket.send", "text": await asyncio.to_thread(held, text)})
"""

# On a busy machine, drafts at their low priority take minutes to start. Other tests cover that priority.
SITECUSTOMIZE = """
import sys

if "ppl.runtime.gateway" in getattr(sys, "orig_argv", ()):
    from ppl.runtime import priority

    priority.yield_cpu = lambda: None
"""


@contextlib.contextmanager
def calling(*urls):
    """Calls each URL without a pause, and requires every call to be answered. Gives the answers by URL."""
    answers, is_over = {url: [] for url in urls}, threading.Event()

    def call(url):
        while not is_over.wait(0.05):
            answers[url].append(post(url, 0))

    with ThreadPoolExecutor(len(urls)) as pool:
        callers = [pool.submit(call, url) for url in urls]
        try:
            yield answers
        finally:
            is_over.set()
    for caller in callers:
        caller.result()
    assert [answer for each in answers.values() for answer in each if answer[0] != 200] == []


def job(url, body):
    return request(url, body, {"Prefer": "respond-async"}).headers["location"]


def gateway_pids(workspace):
    return {each.pid for each in Gateway(Home(workspace.home)).processes()}


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    return {"PYTHONPATH": str(folder), "PPL_MAX_RESTART_WAIT_SECONDS": str(PATIENCE)}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """Later releases: with a migration, with none, and with one that fails."""
    kinds = [[1], [0], [2, "NO SUCH STATEMENT"]]
    return [later_build(tmp_path_factory.mktemp("build"), *kind) for kind in kinds]


@pytest.fixture(scope="module")
def served(tmp_path_factory, package_cache, variables):
    """Production, a draft and a volume. Each restart starts them all, so a test removes what it adds."""
    with Workspace(
        tmp_path_factory.mktemp("served"), TZ="Europe/Oslo", PPL_PACKAGE_CACHE=str(package_cache), **variables
    ) as workspace:
        workspace.login()
        workspace.environment.pop("TZ")
        workspace.write("app.py", APP)
        person = workspace.person
        person("runtime create production --protected --yes")
        for name in ("zone", "notes"):
            person(f"component publish app.py:{name}")
            person(f"component promote {name} --yes")
        workspace.urls = {
            name: person(f"deploy app.py:{flags} --name {name} --yes")["url"]
            for name, flags in {
                "production": "zone --runtime production",
                "draft": "zone",
                "notes": "notes --volume notes --runtime production",
            }.items()
        }
        yield workspace


def test_a_restart_applies_a_variable_and_drops_nothing(served):
    source = served.person("deploy app.py:watch --continuous --name source --yes")["url"]
    urls, old, pid = served.urls, gateway_pids(served), served.record["pid"]
    kept_open = open_request(urls["draft"], b"0")
    kept_open.getresponse().read()
    half_sent = open_request(urls["draft"], None, {"Content-Length": "3"})
    half_sent.send(b"0.")
    events = open_request(source + "/events", method="GET").getresponse()
    jobs = [job(urls["production"], b"0.3") for _ in range(20)]

    with calling(urls["production"], urls["draft"], urls["notes"]) as answers:
        status = served.person("server restart --yes", env={"TZ": "Asia/Tokyo"})
        assert [post(urls[name], 0) for name in ("production", "draft")] == [(200, "Asia/Tokyo")] * 2
    assert status["pid"] == pid and not gateway_pids(served) & old
    sizes = [size for _, size in answers[urls["notes"]]]
    assert sizes == list(range(sizes[0], sizes[0] + len(sizes)))

    half_sent.send(b"0")
    assert json.load(half_sent.getresponse()) == "Europe/Oslo"
    kept_open.request("POST", urlsplit(urls["draft"]).path, b"0")
    assert json.load(kept_open.getresponse()) == "Asia/Tokyo"
    assert {ended(each)["status"] for each in jobs} == {"succeeded"}
    assert next(line for line in events if b"Oslo" not in line and b"data" in line).endswith(b'Tokyo"}\n')
    # The old gateway stays for as long as it has a connection.
    for connection in (events, half_sent, kept_open):
        connection.close()
    eventually(lambda: not any(map(is_alive, old)), PATIENCE)
    runs = served.person("backend runs source")["items"]
    assert [run["status"] for run in runs[:2]] == ["running", "cancelled"]
    entry = next(each for each in served.person("audit list")["items"] if each["target"] == "settings")
    assert (entry["operation"], entry["outcome"]) == ("server restart", "ok")
    served.person("backend undeploy source --yes")


def test_a_socket_gets_its_answers_and_is_then_told_to_connect_again(served):
    served.write("sockets.py", SOCKETS)
    held, chat = (served.person(f"deploy sockets.py:{name} --yes")["url"] for name in ("held", "chat"))
    old, zone = gateway_pids(served), post(served.urls["draft"], 0)[1]

    def ask(peer, text):
        peer.send(text)
        return peer.recv(PATIENCE)

    def rest(peer):
        with pytest.raises(ConnectionClosed) as closed:
            while True:
                yield peer.recv(PATIENCE)
        assert closed.value.rcvd.code == 1012

    with websocket(held) as function, websocket(chat) as app, websocket(held) as idle, websocket(chat) as new:
        gates = [Path(json.loads(ask(function, '"gate"'))["data"]), Path(ask(app, "gate"))]
        for text in ("wait", "second", "third"):
            function.send(json.dumps(text))
            app.send(text)
        eventually(lambda: all((gate / "reached").exists() for gate in gates), PATIENCE)
        served.person("server restart --yes", env={"TZ": "Africa/Cairo"})
        # These close when the old gateway retires, which the others' answers must outlast.
        assert list(rest(idle)) == list(rest(new)) == []
        for gate in gates:
            (gate / "open").touch()
        answer, *refusals = map(json.loads, rest(function))
        assert answer == {"data": f"wait {zone}"}
        assert [each["error"]["code"] for each in refusals] == ["unavailable"] * 2
        assert list(rest(app)) == [f"{text} {zone}" for text in ("wait", "second", "third")]
    with websocket(held) as function, websocket(chat) as app:
        assert json.loads(ask(function, '"again"'))["data"] == ask(app, "again") == "again Africa/Cairo"
    eventually(lambda: not any(map(is_alive, old)), PATIENCE)
    for name in ("held", "chat"):
        served.person(f"backend undeploy {name} --yes")


@pytest.mark.parametrize(("zone", "name"), [("Broken/Zone", "production"), ("Broken/Volume", "notes")])
def test_the_old_gateway_serves_on_if_the_new_one_cannot_start(served, zone, name):
    urls, old = served.urls, gateway_pids(served)
    before = post(urls["draft"], 0)
    with calling(urls["production"], urls["draft"], urls["notes"]):
        error = served.person.fails("server restart --yes", env={"TZ": zone})
    assert "served as before" in error["error"] and "AssertionError" in error["detail"]
    assert name in error["error"]
    assert gateway_pids(served) == old and post(urls["notes"], 0)[0] == 200
    assert json.loads((served.home / "server-variables.json").read_text())["TZ"] == before[1]
    assert "AssertionError" not in json.dumps(served.agent()("server status"))
    assert ended(job(urls["notes"], b"0"))["status"] == "succeeded"


def test_a_server_that_dies_in_the_middle_leaves_the_old_gateway_serving(served):
    urls, old = served.urls, gateway_pids(served)
    with calling(urls["production"], urls["notes"]):
        with served.person.start("server restart --yes", env={"TZ": "Slow/Volume"}) as command:
            eventually(lambda: any(served.home.glob("volumes/*/data/waiting")), PATIENCE)
            started = {each.pid for each in served.processes() if "ppl.runtime.gateway" in each.cmdline()}
            os.kill(served.record["pid"], signal.SIGKILL)
            assert command.communicate() and command.returncode == 1
        eventually(lambda: not any(map(is_alive, started - old)), PATIENCE)
        assert gateway_pids(served) == old and post(urls["notes"], 0)[0] == 200
    served.person("server start", env={"TZ": "Europe/Oslo"})


def test_what_is_refused_changes_nothing(served):
    record, person = served.record, served.person
    assert served.agent().fails("server restart --yes")["code"] == "sealed"
    assert served.elsewhere.fails("server restart --yes")["code"] == "login_required"
    assert person.fails("server restart")["code"] == "confirmation_required"
    assert "--tls-key" in person.fails("server restart --yes --tls-cert none.pem")["error"]
    assert "NO_SUCH" in person.fails("server restart --yes --unset NO_SUCH")["error"]
    assert code(person.post("server restart", {"yes": True, "python": "/bin/false"})) == "forbidden"
    assert person("server restart --dry-run --site-domain sites.example")["dry_run"]
    assert served.record == record


def test_options_change_and_a_taken_port_leaves_them(served):
    person, url = served.person, served.urls["production"]
    with socket.create_server(("127.0.0.1", 0)) as taken, calling(url):
        port = taken.getsockname()[1]
        assert str(port) in person.fails(f"server restart --yes --port {port}")["error"]
    person(f"server restart --yes --gateway-port {port}")
    moved = person("backend forward production --runtime production")["url"]
    assert urlsplit(moved).port == port and post(moved, 0)[0] == 200
    person("server restart --yes --unset gateway-port")
    assert post(url, 0)[0] == 200


def test_a_service_managers_restart_drops_no_call(served):
    """The unit's RestartKillSignal, and then its ExecStart, with nobody logged in."""
    old, pid = gateway_pids(served), served.record["pid"]
    with calling(*(served.urls[name] for name in ("production", "draft", "notes"))):
        os.kill(pid, signal.SIGUSR1)
        eventually(lambda: not is_alive(pid), PATIENCE)
        service = served.agent().start("server run", stderr=subprocess.DEVNULL)
        eventually(lambda: not any(map(is_alive, old)), PATIENCE)
        assert served.person("server restart --yes")["pid"] == service.pid
    with service:
        service.terminate()
    assert service.returncode == 0 and not gateway_pids(served)


def test_neither_a_draft_nor_what_was_down_holds_up_a_restart(fresh, variables):
    fresh.environment |= variables
    fresh.login()
    fresh.write("app.py", APP)
    person = fresh.person
    person("runtime create production --protected --yes")
    person("component publish app.py:moody")
    person("component promote moody --yes")
    urls = {
        name: person(f"deploy app.py:moody --name {name} --volume {name} {flags} --timeout 3600 --yes")["url"]
        for name, flags in {"down": "--runtime production", "slow": "", "busy": "", "failing": ""}.items()
    }

    def mark(mood):
        return eventually(lambda: next(fresh.home.glob(f"volumes/*/data/{mood}"), None))

    post(urls["failing"], "fine")
    broken = mark("fine").with_name("broken")
    post(urls["slow"], "slow")
    post(urls["down"], "broken")
    open_call = open_request(urls["busy"], b'"busy"')
    marks = [mark("slow"), mark("broken"), mark("busy"), broken]
    broken.touch()
    changes = {"TZ": "Asia/Tokyo", "PPL_MAX_RESTART_WAIT_SECONDS": "1"}
    (warning,) = person("server restart --yes", env=changes)["warnings"]
    assert "without busy@local, down@production, failing@local, slow@local." in warning
    assert open_call.getresponse().status == 503
    assert post(urls["slow"], "")[0] == 503
    for each in marks:
        each.unlink()
    eventually(lambda: all(post(url, "") == (200, "Asia/Tokyo") for url in urls.values()), PATIENCE)


def test_an_agent_restarts_what_is_unguarded_and_a_canary_goes_on(fresh):
    fresh.login()
    agent = fresh.agent()
    release(fresh, "mark", "config.suffix", config_schema=SUFFIX)
    url = chain(agent, "marked", "mark", "--deploy")["url"]
    agent("backend change-parameter marked step suffix new")
    canary = agent("backend deploy marked --canary 50 --watch 1h")["id"]
    agent("server restart")
    eventually(lambda: post(url, "") == (200, "new"))
    eventually(lambda: agent("deployment", "get", canary)["canary"]["new"]["calls"])
    assert agent("deployment", "get", canary)["canary"]["status"] == "watching"


def run_with(build, actor, line, stdin=""):
    command = [*build, "--json", *line.split()]
    done = subprocess.run(command, env=actor.environment(), input=stdin, capture_output=True, text=True)
    answer = json.loads(done.stdout or done.stderr)
    return answer.get("error") or answer["data"]


@pytest.mark.parametrize("kind", BOTH)
def test_an_upgrade_waits_for_a_person_and_keeps_a_copy(home_on, builds, variables, kind):
    workspace = home_on(kind, **variables)
    workspace.login()
    person, agent = workspace.person, workspace.agent()
    person("runtime create production --protected --yes")
    release(workspace, "double", "value * 2", "Int64", "Int64")
    url = chain(person, "double", "double", "--deploy", "--runtime", "production", "--yes")["url"]
    newer, unmigrated, faulty = builds
    copies, database_url = workspace.home / "before-upgrade", workspace.environment["PPL_DATABASE_URL"]

    with calling(url):
        os.kill(workspace.record["pid"], signal.SIGKILL)
        eventually(lambda: not workspace.record)
        assert run_with(newer, agent, "backend list")["code"] == "sealed"
        assert run_with(unmigrated, agent, "server restart")["code"] == "sealed"
        assert run_with(newer, person, "server restart --password-stdin", "guess")["code"] == "not_logged_in"
        assert not copies.exists() and agent("server start")["version"] == __version__

        assert "served as before" in run_with(faulty, person, "server restart --yes")["error"]
        assert person("server status")["version"] == __version__

        os.kill(workspace.record["pid"], signal.SIGKILL)
        eventually(lambda: not workspace.record)
        assert run_with(newer, person, "server restart --password-stdin", PASSWORD)["version"] == "99.1.0"
    assert "release" in [each["target"] for each in person("audit list")["items"]]

    # The way back, as the manual gives it.
    person("server stop --yes")
    (copy,) = copies.iterdir()
    assert copy.stem == f"format-{REVISIONS[-1]}" and copy.stat().st_mode & 0o777 == 0o600
    assert "newer release" in person.fails("backend list")["error"]
    with new_database(kind) as emptied:
        if database_url:
            subprocess.run(["pg_restore", "--no-owner", "--dbname", emptied, copy], check=True)
        else:
            with contextlib.closing(sqlite3.connect(copy)) as db:
                assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            for file in workspace.home.glob("workspace.db*"):
                file.unlink()
            copy.rename(workspace.home / "workspace.db")
        status = person("server restart --password-stdin", stdin=PASSWORD, env={"PPL_DATABASE_URL": emptied})
        assert status["version"] == __version__
        eventually(lambda: post(url, 2) == (200, 4), PATIENCE)
        person("server stop --yes")
