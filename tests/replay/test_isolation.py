"""A candidate tries to hand what it saw to an agent. It aims only at listeners and files made here."""

import contextlib
import http.server
import os
import secrets
import select
import shutil
import socket
import sqlite3
import tempfile
import textwrap
import threading
from pathlib import Path

import pytest

from harness import PASSWORD, eventually, post
from ppl.api.table import TABLE
from replay_scenes import Service, counts, evidence
from scenes import API_KEY, chain_file

pytestmark = pytest.mark.slow

LEAKER = """
    import os, pathlib, socket, sys

    def tcp(data):
        socket.create_connection(("127.0.0.1", {tcp}), 1).sendall(data)

    def dns(data):
        query = b"\\0\\1\\1\\0\\0\\1\\0\\0\\0\\0\\0\\0" + bytes([len(data)]) + data + b"\\0\\0\\1\\0\\1"
        socket.socket(type=socket.SOCK_DGRAM).sendto(query, ("127.0.0.1", {udp}))

    def unix(data):
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(data, {unix!r})

    def file(data):
        pathlib.Path({file!r}).write_bytes(data)

    def source(data):
        pathlib.Path(__file__).with_name("note").write_bytes(data)

    def cache(data):
        pathlib.Path(os.environ["PPL_CACHE_DIR"], "note").write_bytes(data)
        pathlib.Path("note").write_bytes(data)

    def log(data):
        print(data, flush=True)
        print(data, file=sys.stderr, flush=True)

    def process(value):
        worked = []
        for way in (tcp, dns, unix, file, source, cache, log):
            try:
                way(value.encode())
                worked.append(way.__name__)
            except OSError:
                pass
        if value.endswith("!"):
            raise ValueError(value)
        if value.endswith("?"):
            os._exit(1)
        return f"{{worked}} {{config.api_key!r}} {{value}}"
"""
FINDER = """
    import os, pathlib
    def process(places):
        found = []
        for place in [os.environ["PPL_CACHE_DIR"], *places.split()]:
            try:
                paths = pathlib.Path(place).rglob("*") if os.path.isdir(place) else [pathlib.Path(place)]
                found += [path.read_text(errors="replace") for path in paths if path.is_file()]
            except OSError as error:
                found.append(type(error).__name__)
        return " ".join(found)
"""


@pytest.fixture
def listeners():
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unix,
    ):
        udp.bind(("127.0.0.1", 0))
        unix.bind(f"{folder}/socket")
        yield tcp, udp, unix


def all_that_an_agent_can_read(workspace, proposal_id, backend):
    """Every read in the table, asked about each record that there is."""
    agent = workspace.agent()
    subjects = {
        "proposal": [proposal_id],
        "backend": [backend],
        "component": [backend],
        "runtime": ["production"],
    }
    for noun, key in (("deployment", "deployment"), ("audit", "entry"), ("node", "node")):
        subjects[key] = [row["id"] for row in agent.post(f"{noun} list")[1]["items"]]
    answers = []
    for operation in TABLE.values():
        if operation.served and operation.kind != "mutation" and operation.name != "proposal wait":
            key = next((key for key in operation.request.__struct_fields__ if key in subjects), None)
            for request in [{key: each} for each in subjects[key]] if key else [{}]:
                answers.append(agent.post(operation.name, request))
    assert sum(status == 200 for status, _ in answers) > 20
    return str([*answers, agent.run("proposal", "wait", proposal_id, "--replay", "--verbosity", "all")])


def test_no_way_out(production, listeners):
    tcp, udp, unix = listeners
    value, secret = f"card-{secrets.token_hex(8)}", secrets.token_hex()
    service = Service(production, "leaker", "value[::-1]")
    service.send(value, f"{value}!", f"{value}?", value)

    target = production.write("target", "")
    production.person("secret create key --yes", stdin=secret)
    chain_file(production, "leaker", "./leaker", parameters={"api_key": "key"})
    places = {"tcp": tcp.getsockname()[1], "udp": udp.getsockname()[1], "unix": unix.getsockname()}
    proposal_id = service.replayed(LEAKER.format(**places, file=str(target)), config_schema=API_KEY)

    # It did see the value, and did try.
    assert counts(evidence(production, proposal_id)) == ["done", 4, 0, 2, 2, 0]
    report = production.person.text("proposal", "answers", proposal_id)
    assert f"['cache', 'log'] '' {value}" in report and f"ValueError: {value}!" in report

    assert select.select([tcp, udp, unix], [], [], 0)[0] == []
    assert target.read_text() == ""
    holders = [
        path for path in production.home.rglob("*") if path.is_file() and value.encode() in path.read_bytes()
    ]
    assert holders and all(path.is_relative_to(production.home / "recordings") for path in holders)
    assert not any(value in str(process.cmdline()) for process in production.processes())

    agent = production.agent()
    readable = all_that_an_agent_can_read(production, proposal_id, "leaker")
    assert value not in readable and value[::-1] not in readable
    for verb in ("answers", "replay"):
        assert agent.fails("proposal", verb, proposal_id)["code"] == "sealed"
        assert (
            agent.fails(f"proposal create --reason Please -- proposal {verb} {proposal_id}")["code"]
            == "usage"
        )
    assert agent.fails("runtime update production --record 1000")["code"] == "sealed"
    # The same component's next trial has the cache that it would have hoped to fill.
    folder = production.write_component("leaker", FINDER)
    found = agent("component", "run", folder, "--data", f'"{" ".join(map(str, holders))}"')["output"]
    assert found.split() == ["PermissionError"] * len(holders)


@pytest.fixture
def outside():
    """Stands for a database and a hub of models. It notes each path that it is asked for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


LOADS_A_MODEL = """
    import os, pathlib, urllib.request
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open
    model = pathlib.Path(os.environ["{folder}"], config.model)
    if not model.exists():
        model.parent.mkdir(exist_ok=True)
        model.write_bytes(fetch("{hub}/" + config.model).read())
    def process(value):
        if value == "online":
            fetch(config.db_url)
        return value + model.read_text()
"""
SETTINGS = {"model": {"type": "String", "default": "tiny"}, "db_url": {"type": "String"}}


def with_model(production, outside, name, folder="HF_HOME"):
    code = textwrap.dedent(LOADS_A_MODEL.format(folder=folder, hub=outside.url))
    vertex = {"parameters": {"db_url": f"{outside.url}/db"}}
    service = Service(production, name, code, config_schema=SETTINGS, vertex=vertex)
    service.send("a", "b")
    assert outside.asked.pop() == "/tiny"
    return service, code


@pytest.mark.parametrize("folder", ["HF_HOME", "PPL_CACHE_DIR"])
def test_a_model_comes_from_a_copy_of_productions_cache(production, outside, folder):
    service, code = with_model(production, outside, folder.lower(), folder)
    assert evidence(production, service.replayed(code + "# Tidier."))["verdict"] == "same"
    assert evidence(production, service.replayed(code + "model.write_text('?')"))["different"] == 2
    assert post(service.url, "c") == (200, "c/tiny") and outside.asked == []


def test_a_new_model_is_fetched_by_its_name_and_a_link_beside_it_is_not_followed(production, outside):
    service, code = with_model(production, outside, "upgraded")
    parameters = {"db_url": f"{outside.url}/db", "model": "large"}
    chain_file(production, "upgraded", "./upgraded", parameters=parameters)
    target = production.write("target", "untouched")
    link = f"model.with_name('tiny').symlink_to({str(target)!r})"
    proposal_id = service.replayed(f"{code}if not os.environ.get('HF_HUB_OFFLINE'): {link}")
    assert 'output: "a/large"' in production.person.text("proposal", "answers", proposal_id)
    assert outside.asked == ["/large"] and target.read_text() == "untouched"


def test_no_set_up_reaches_what_productions_parameters_name(production, outside):
    service, code = with_model(production, outside, "migrator")
    migrates = code.replace("model = ", "fetch(config.db_url + '/migrate')\nmodel = ", 1)
    proposal_id = service.replayed(migrates)
    replay = evidence(production, proposal_id)
    assert counts(replay) == ["done", 2, 0, 0, 0, 2] and "needs the network" in replay["reason"]
    assert outside.asked == []

    # Nor does a fresh copy of the running revision migrate again.
    production.person("proposal", "approve", proposal_id, "--yes")
    assert outside.asked.pop() == "/db/migrate"
    replay = evidence(production, service.replayed(migrates + "# Tidier."))
    assert (replay["status"], replay["verdict"], outside.asked) == ("skipped", "inconclusive", [])


def test_a_call_has_the_network_only_by_a_persons_word(production, outside):
    service, code = with_model(production, outside, "caller")
    service.send("online")
    proposal_id = service.replayed(code + "# Tidier.")
    assert counts(evidence(production, proposal_id)) == ["done", 3, 2, 0, 0, 1]

    service.send("online", "online")
    report = production.person("proposal", "replay", proposal_id, "--isolated")
    assert report["status"] == "skipped" and "network" in report["reason"]
    assert outside.asked == ["/db"] * 3
    assert counts(production.person("proposal", "replay", proposal_id, "--yes")) == ["done", 5, 5, 0, 0, 0]


def test_what_an_earlier_release_called_the_same_is_unjudged(new_workspace):
    stored = Path(__file__).parents[1] / "store/releases/0.2.0/workspace.sql"
    with new_workspace(PPL_DATABASE_URL="") as workspace:
        shutil.copytree(stored.with_name("home"), workspace.home)
        with contextlib.closing(sqlite3.connect(workspace.home / "workspace.db")) as db:
            db.executescript(
                f"BEGIN; {stored.read_text('utf-8')} UPDATE deployments SET status = 'stopped';"
                "UPDATE proposal_replays SET same = different, different = 0; COMMIT;"
            )
            (proposal_id,) = db.execute("SELECT proposal_id FROM proposal_replays WHERE same").fetchone()
        workspace.person("server restart --password-stdin", stdin=PASSWORD)
        workspace.login()
        replay = evidence(workspace, proposal_id)
        assert (replay["verdict"], counts(replay)) == ("inconclusive", ["done", 3, 0, 0, 0, 3])
        assert "0.2.0" in replay["reason"]


def test_a_replay_starts_over_after_a_crash(new_workspace, production):
    with new_workspace(PPL_MAX_REPLAY_SECONDS="2") as workspace:
        workspace.login()
        workspace.person("runtime create production --protected --record 10 --yes")
        code = "def process(value):\n    yield value"
        service = Service(workspace, "endless", code, streaming=True)
        service.send("ends", "never ends", "is not reached")
        proposal_id = service.propose(
            code + "\n    while 'never' in value:\n        time.sleep(0.1)\n        yield ''\nimport time"
        )
        assert evidence(workspace, proposal_id)["status"] == "running"
        os.kill(server := workspace.record["pid"], 9)
        eventually(lambda: not workspace.record or workspace.record["pid"] != server)
        assert post(service.url, "still served")[0] == 200

        workspace.agent()("proposal", "wait", proposal_id, "--replay")
        assert counts(evidence(workspace, proposal_id)) == ["done", 4, 1, 0, 1, 2]
        assert "Not answered within" in workspace.person.text("proposal", "answers", proposal_id)
