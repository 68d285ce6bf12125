"""One gateway, with a backend for each shape of graph that the protocols tell apart.

`story` is protected, so a production process holds the port and every other backend is reached by relay.
"""

import contextlib
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from browser import chromium
from ppl.home import Home
from ppl.runtime.routes import ApplicationRoute, Routes
from runtime.rig import Deployed, Rig, builtin, store

MESSAGES = "[{role: String, content: String}]"
CHAT = f"{{messages: {MESSAGES}, max_tokens?: Int64, stop?: [String], seed: Maybe<Int64>}}"
FORM = (
    "{photo: Image, count: UInt64, loud?: Bool, note: Maybe<String>, sizes: [Double], "
    'mode: Enum<"<i>a</i>", "b">, people: [{name: String}]}'
)
MARKUP = '<img src=x onerror="document.title = 1"> & </script>'
ALLOWED = "http://allowed.localhost"
STORY = """
    def process(text):
        for word in text.split():
            if word == "wait":
                while True:
                    yield ""
                    time.sleep(0.05)
            assert word != "fail", "<b>no</b>"
            yield word + " "
    run(process)
"""
# It gives back its input as JSON, in two pieces.
REPEAT = """
    import json
    def process(chat):
        text = json.dumps(chat, sort_keys=True, ensure_ascii=False)
        assert "early" not in text
        yield text[:5]
        assert "late" not in text
        yield text[5:]
    run(process)
"""
MEASURE = "run(lambda text: [len(text), 1 / len(text)])"


@dataclass
class Site:
    rig: Rig
    backends: dict[str, Deployed]
    routes: Routes

    def url(self, name):
        return self.rig.gateway.url(f"{name}-key")

    def calls(self, name):
        return self.backends[name].health().calls

    @contextlib.contextmanager
    def also(self, *endpoints):
        self.rig.gateway.set_routes(replace(self.routes, endpoints=[*self.routes.endpoints, *endpoints]))
        yield
        self.rig.gateway.set_routes(self.routes)


def _identity(type_):
    packed = builtin("pack", ["input"], [type_], f"({type_},)")
    return packed, builtin("pick", ["pack.0"], [f"({type_},)"], type_, field="0")


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    rig = Rig(Home(tmp_path_factory.mktemp("protocols")))
    rig.gateway.ensure("production")
    story = rig.vertex(STORY, takes="String", gives="String", streaming=True)
    backends = {
        "story": rig.deploy(story, description=f"Tells a story.\n\n{MARKUP}", lane="production"),
        "chat": rig.deploy(rig.vertex(REPEAT, takes=CHAT, gives="String", streaming=True)),
        "measure": rig.deploy(rig.vertex(MEASURE, takes="String", gives="Embedding")),
        "measure_all": rig.deploy(
            rig.vertex("run(lambda all: [[len(t)] for t in all if t])", takes="[String]", gives="[Embedding]")
        ),
        "plain_chat": rig.deploy(
            rig.vertex("run(lambda all: all[-1]['content'])", takes=MESSAGES, gives="String")
        ),
        "form": rig.deploy(*_identity(FORM)),
        "picture": rig.deploy(*_identity("Image")),
        "price": rig.deploy(*_identity("Decimal")),
        "seven": rig.deploy(builtin("constant", [], [], "Int64", type="Int64", value=7)),
    }
    endpoints = [
        replace(
            each.route(f"{name}-key"), name=f"{name}@local", cors=[ALLOWED] * (name in ("story", "measure"))
        )
        for name, each in backends.items()
    ]
    files = store(rig.home, {"index.html": "<title>An application</title>"})
    roles = {"tell": "story-key", "talk": "plain_chat-key"}
    application = ApplicationRoute(key="app", digest=files, roles=roles)
    rig.gateway.set_routes(routes := Routes(endpoints=endpoints, applications=[application]))
    yield Site(rig, backends, routes)
    rig.gateway.shutdown()
    assert (rig.home.logs / "gateway.log").read_text() == ""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started
