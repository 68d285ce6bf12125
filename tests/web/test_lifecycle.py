"""A web app is started, replaced, scaled, watched and proposed as any backend is."""

import json
from itertools import islice

import httpx2
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from harness import eventually
from ppl import sandbox
from ppl.build.interpreters import find_python
from prerequisites import missing
from replay_scenes import counts, evidence
from web.projects import log_of, write_app

pytestmark = [pytest.mark.in_process, pytest.mark.slow]


def deployed(workspace, name, entry="app", *flags, settings="", **options):
    own_name = f"[tool.ppl.{entry.removesuffix('()')}]\nname = '{name}'\n"
    path = write_app(workspace, name, "bare", settings=own_name + settings, **options)
    return workspace.person("deploy", f"{path}:{entry}", "--name", name, "--yes", *flags)


def get(url, **options):
    return httpx2.get(url, timeout=120, **options)


def test_a_redeploy_closes_sockets_waits_for_background_tasks_and_ends_the_lifespan(workspace):
    old = deployed(workspace, "moving")
    with connect(old["url"].replace("http", "ws", 1)) as peer, pytest.raises(ConnectionClosed) as closed:
        workspace.person(
            "deploy",
            write_app(workspace, "moving", "bare", changed=("202", "203")) + ":app",
            "--name",
            "moving",
        )
        peer.recv()
    assert closed.value.rcvd.code == 1012
    new = workspace.person("deployment get moving@local")["id"]
    assert get(f"{old['url']}/background?until=1").status_code == 203
    workspace.person("backend undeploy moving --yes")
    eventually(lambda: "shut down after ['background 1']" in log_of(workspace, "moving", "--deployment", new))


def test_it_scales_to_zero_and_comes_back_after_that_and_after_a_crash(workspace):
    url = deployed(workspace, "sleepy")["url"]
    assert get(f"{url}/fail?how=crashing").status_code == 500
    pid = get(url).json()["pid"]
    workspace.person("backend scale sleepy sleepy --min 0 --max 1 --idle 1s")
    workspace.person("backend deploy sleepy")
    eventually(lambda: workspace.person("deployment get sleepy@local")["vertices"][0]["status"] == "idle")
    eventually(lambda: "shut down after" in log_of(workspace, "sleepy"))
    seen = httpx2.post(url, content=bytes(2**20), timeout=120).json()
    assert seen["pid"] != pid and len(seen["body"]) == 2**20


def test_the_timeout_holds_until_the_reply_begins(workspace):
    settings = "timeout = 2"
    url = deployed(workspace, "timed", settings=settings)["url"]
    with connect(url.replace("http", "ws", 1)) as peer:
        assert get(f"{url}/fail?how=waiting").json()["error"]["code"] == "timeout"
        peer.send("still here")
        assert peer.recv() == "still here"
    url = deployed(workspace, "threads", "wsgi", settings=settings)["url"]
    pid = get(url).json()["pid"]
    assert get(f"{url}/stuck").status_code == 504
    eventually(lambda: get(url).json().get("pid", pid) != pid)


def test_a_stream_ends_with_its_key(workspace):
    person, url = workspace.person, deployed(workspace, "streaming")["url"]
    revoked = person("key create streaming --name leaving --yes")["url"]
    with httpx2.stream("GET", f"{revoked}/endless") as ended, httpx2.stream("GET", f"{url}/endless") as kept:
        person("key revoke leaving --yes")
        with pytest.raises(httpx2.RemoteProtocolError):
            list(islice(ended.iter_bytes(2**20), 100))
        assert len(list(islice(kept.iter_bytes(2**20), 100))) == 100


def test_keys_have_rates_and_a_canary_is_judged_by_status(workspace):
    person, url = workspace.person, deployed(workspace, "watched")["url"]
    limited = person("key create watched --name partner --rate 1/h --yes")["url"]
    with connect(limited.replace("http", "ws", 1)) as peer, pytest.raises(ConnectionClosed) as closed:
        assert get(limited).status_code == 429
        person("key revoke partner --yes")
        peer.recv()
    assert closed.value.rcvd.code == 1001
    worse = write_app(workspace, "watched", "bare", changed=('status="200"', 'status="503"'))
    workspace.write(
        "watched.yml",
        json.dumps(
            {
                "name": "watched",
                "vertices": {"app": {"component": f"./{worse}:app"}},
                "edges": ["input -> app -> output"],
            }
        ),
    )
    person("backend apply watched.yml --yes")
    canary = person("backend deploy watched --canary 50")["id"]

    def is_withdrawn():
        with httpx2.Client() as http:
            assert {http.get(url).status_code for _ in range(20)} <= {200, 503}
        return person("deployment", "get", canary)["canary"]["status"] == "withdrawn"

    eventually(is_withdrawn, 120)
    assert get(url).status_code == 200


@pytest.mark.parametrize(
    ("changed", "entry", "said"),
    [
        (
            ('"lifespan.startup.complete"', '"lifespan.startup.failed", "message": "no model"'),
            "app",
            "no model",
        ),
        (("return wsgi", "return 7"), "create_app()", "returns a int, not a web app"),
        (("return wsgi", "return len"), "create_app()", "returns no ASGI or WSGI app"),
        (("import os", "import missing_package"), "create_app()", "missing_package"),
        (("", ""), "create_app", "main.py:create_app()"),
    ],
)
def test_an_app_that_cannot_start_says_why(workspace, changed, entry, said):
    path = write_app(workspace, "faulty", "bare", changed=changed)
    error = workspace.agent().fails("deploy", f"{path}:{entry}", "--name", "faulty", "--replace")
    assert said in error["detail"]


def test_an_app_whose_import_needs_its_secret_is_served(workspace):
    settings = "[tool.ppl.create_app.config_schema]\nDATABASE = {type = 'String'}"
    changed = "    return wsgi", "    os.environ['DATABASE'].index('://')\n    return wsgi"
    done = deployed(
        workspace, "needy", "create_app()", "--param", "DATABASE=a://b", settings=settings, changed=changed
    )
    assert get(done["url"]).status_code == 201 and "routes are unknown" in str(done["warnings"])


def test_it_runs_on_the_oldest_python(workspace):
    if not find_python("==3.9.*"):
        missing("Python 3.9 is not on PATH.")
    for name in ("app", "wsgi"):
        workspace.write(f"old_{name}/.python-version", "3.9")
        url = deployed(workspace, f"old_{name}", name)["url"]
        assert httpx2.post(f"{url}/digest", content=bytes(2**20), timeout=120).is_success
        assert workspace.agent()(f"backend call old_{name} --path /")["output"]["body"]["pid"]
    with connect(workspace.agent()("backend forward old_app")["url"].replace("http", "ws", 1)) as peer:
        peer.send("hi")
        assert peer.recv() == "hi"


def test_a_database_that_would_be_lost_is_named(workspace):
    done = deployed(workspace, "forgetful", changed=("gates = {}", "gates = {}; open('app.db', 'w').close()"))
    assert "app.db is made in the working directory" in done["warnings"][0]
    changed = "gates = {}", "gates = {}; open('app.db', 'a').close()"
    assert not deployed(workspace, "forgetful", "app", "--volume", "db:app.db", changed=changed)["warnings"]


API = """
    import json
    from types import SimpleNamespace as Route

    async def app(scope, receive, send):
        if scope["type"] == "http":
            path = scope["path"].removeprefix(scope["root_path"])
            link = f"http://{dict(scope['headers'])[b'host'].decode()}{scope['root_path']}/a"
            if path == "/raise":
                raise KeyError("private detail")
            body = (await receive())["body"].decode()
            answer = {"link": link, "word": WORD if path == "/word" else body}
            answer |= {"access_token": "issued-" + "token"} if path == "/token" else {}
            headers = [(b"content-type", b"application/json")]
            headers += [(b"set-cookie", b"s=issued")] * (path == "/in")
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": json.dumps(answer).encode()})

    app.routes = [Route(path=path, methods={"GET", "HEAD"}, endpoint=app) for path in PATHS]
"""


@pytest.mark.skipif(sandbox.level() == "none", reason="a replay needs a sandbox")
def test_a_proposal_shows_routes_and_replays_requests_without_credentials(workspace):
    def write(word, paths):
        workspace.write("api/main.py", API.replace("WORD", repr(word)).replace("PATHS", repr(paths)))

    person, agent = workspace.person, workspace.agent()
    person("runtime create production --protected --record 100 --yes")
    write("old", ["/word", "/legacy"])
    deploy = "deploy api/main.py:app --name api --runtime production"
    first = agent(f"proposal create --reason First -- {deploy}")["id"]
    person("proposal", "approve", first, "--yes")
    url = person("backend forward api --runtime production")["url"]
    # Production's process now holds the port, and relays what is for a draft.
    draft = deployed(workspace, "relayed")["url"]
    seen = httpx2.post(f"{draft}/a%2Fb", content=bytes(2**20), timeout=120).json()
    assert (seen["raw_path"][-6:], seen["client"][0], len(seen["body"])) == ("/a%2Fb", "127.0.0.1", 2**20)
    with connect(draft.replace("http", "ws", 1)) as peer:
        peer.send("relayed")
        assert peer.recv() == "relayed"
    assert agent.fails("backend call api --runtime production --path /")["code"] == "sealed"
    with httpx2.Client(base_url=url) as http:
        assert "private detail" not in http.get("/raise").text
        http.get("/word?page=2")
        http.post("/echo", json={"max_tokens": 5})
        http.put("/echo", content=b"plain", headers={"x-custom": "hunter2"})
        http.get("/me", headers={"authorization": "Basic hunter2"})
        http.get("/me", headers={"x-api-key": "hunter2"})
        http.get("/me?access_token=hunter2")
        http.post("/login", data={"user": "a", "Password": "hunter2"})
        http.get("/me", params={"next": url})
        http.post("/token")
        http.post("/in", content=b"hunter2")

    write("new", ["/word", "/admin"])
    proposal = agent(f"proposal create --reason Better -- {deploy}")["id"]
    agent("proposal", "wait", proposal, "--replay")
    assert counts(evidence(workspace, proposal)) == ["done", 10, 2, 1, 0, 7]
    kept = b"".join(
        path.read_bytes() for path in (workspace.home / "recordings").rglob("*") if path.is_file()
    )
    assert b"max_tokens" in kept
    answers = person.text("proposal", "answers", proposal)
    assert "input.path" in answers and "reply_headers" not in answers
    assert b"hunter2" not in kept and url.rpartition("/")[2].encode() not in kept
    assert b"issued" not in next((workspace.home / "recordings").rglob("calls")).read_bytes()
    assert [gain["text"] for gain in agent("proposal", "get", proposal)["gains"]] == [
        "api@production gains the routes GET /admin.",
        "api@production loses the routes GET /legacy, which can break callers.",
    ]

    person("proposal", "replay", proposal, "--yes")
    agent("proposal", "wait", proposal, "--replay")
    assert "5 calls, because the request may write" in evidence(workspace, proposal)["reason"]
