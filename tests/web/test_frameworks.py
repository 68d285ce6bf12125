"""Apps on FastAPI, Flask and Django, served as they are and with no server package."""

import httpx2
import pytest
from websockets.sync.client import connect

from harness import eventually
from web.projects import log_of, write_app

pytestmark = [pytest.mark.in_process, pytest.mark.slow]


def routes_in(workspace, entry, name):
    """As a proposal to deploy it names them."""
    workspace.person(f"runtime create {name} --protected --yes")
    proposal = workspace.agent()(
        f"proposal create --reason New -- deploy {entry} --name {name} --runtime {name}"
    )
    gains = workspace.agent()("proposal", "get", proposal["id"])["gains"]
    (text,) = [gain["text"] for gain in gains if "routes" in gain["text"]]
    return text.partition("the routes ")[2].removesuffix(".").split(", ")


@pytest.mark.parametrize(("name", "requirements"), [("shop", "fastapi"), ("old_shop", "fastapi==0.103.2")])
def test_fastapi(workspace, name, requirements):
    entry = write_app(workspace, name, "shop", requirements) + ":app"
    workspace.write(f"{name}/static/css/a.css", "p {}")
    url = workspace.agent()("deploy", entry, "--name", name, "--volume", f"{name}:data")["url"]
    with httpx2.Client(base_url=url, timeout=60) as http:
        assert http.post("/items", json={"name": "tea"}).status_code == 201
        assert http.post("/items", json={}).json()["detail"][0]["loc"] == ["body", "name"]
        eventually(lambda: http.get("/items").json() == {"items": ["tea"], "currency": "EUR"})
        assert (
            http.get("/old").headers["location"] == http.get("/items/").headers["location"] == f"{url}/items"
        )
        assert http.get("/static/css/a.css").text == http.get("/assets/css/a.css").text == "p {}"
        assert http.get("/count").text == "0\n1\n2\n"
        assert f"{httpx2.URL(url).path}/openapi.json" in http.get("/docs").text
        assert (http.get("/broken").text, http.get("/nothing").status_code) == ("Internal Server Error", 404)
    eventually(lambda: "ZeroDivisionError" in log_of(workspace, name))
    with connect(url.replace("http", "ws", 1) + "/chat") as peer:
        peer.send("hi")
        assert peer.recv() == '{"said":"hi"}'
    called = workspace.agent()("backend", "call", name, "--path", "/items", "--data", '{"name": "jam"}')
    assert (called["output"]["status"], called["output"]["body"]) == (201, {"name": "jam"})
    (warning,) = workspace.agent()("backend", "call", name, "--path", "/broken")["warnings"]
    eventually(lambda: "ZeroDivisionError" in str(workspace.agent()(warning.partition("why: ")[2])))
    assert {"GET /items", "POST /items", "GET /old", "ANY /chat", "ANY /static/..."} < set(
        routes_in(workspace, entry, name)
    )


def test_routes_are_read_from_an_app_that_opens_a_volume_as_it_is_imported(workspace):
    changed = "    return app", "    __import__('os').environ['PPL_VOLUME_DATA']\n    return app"
    entry = write_app(workspace, "stored", "notes", "flask", changed=changed) + ":create_app()"
    assert "POST /notes" in routes_in(workspace, f"{entry} --volume data", "stored")


def test_flask_from_a_factory(workspace):
    entry = write_app(workspace, "notes", "notes", "flask") + ":create_app()"
    url = workspace.agent()("deploy", entry, "--name", "notes")["url"]
    form = {"data": {"text": "hi"}, "files": {"file": bytes(3_000_000)}}
    reply = httpx2.post(f"{url}/notes", **form, follow_redirects=True, timeout=60)
    assert reply.url == f"{url}/notes/caf%C3%A9"
    assert reply.json() == {"name": "café", "notes": [["hi", 3_000_000]], "from": "127.0.0.1"}
    assert routes_in(workspace, entry, "notes") == [
        "POST /notes",
        "GET /notes/<name>",
        "GET /static/<path:filename>",
    ]


@pytest.mark.parametrize("name", ["application", "asynchronous"])
def test_django(workspace, name):
    entry = write_app(workspace, "blog", "blog", "django") + f":{name}"
    workspace.write("blog/assets/a.css", "p {}")
    url = workspace.agent()("deploy", entry)["url"]
    reply = httpx2.post(f"{url}/posts/7/", data={"title": "é"}, timeout=60)
    assert reply.json() == {"url": f"{url}/posts/7/", "title": "é"}
    assert workspace.agent()("backend", "call", name, "--path", "/static/a.css")["output"]["body"] == "p {}"
    assert routes_in(workspace, entry, name) == ["ANY /posts/<int:number>/"]
