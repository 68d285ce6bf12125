"""Whatever an agent does between filing and approval, the effect is the one that was shown, or none.

For a longer search, set PPL_TEST_SEEDS to the number of stories.
"""

import json
import os
import random
import urllib.request

import msgspec
import pytest

from harness import post
from random_agent import PLAIN, RandomAgent
from scenes import data

pytestmark = pytest.mark.in_process

SEEDS = range(int(os.environ.get("PPL_TEST_SEEDS", "8")))
# Only these can change a name or a description that a proposal shows, or take away a record that it needs.
MAY_END_IT = (
    *("component update", "backend update", "file update", "backend apply", "deploy "),
    *("component delete", "backend delete", "file delete", "workspace delete", "proposal withdraw"),
)
LISTING = ("name", "display_name", "description")


@pytest.fixture(scope="module", autouse=True)
def production(workspace):
    workspace.person("runtime create production --protected --yes")


def read(workspace, operation, **request):
    return data(workspace.person.post(operation, request))


def sealed_state(workspace, prefix):
    """What only a person may change: the releases, and what callers of production meet."""
    state = {}
    for row in read(workspace, "component list", query=prefix, limit=100)["items"]:
        if row["status"] == "released" and row["name"].startswith(prefix):
            component = read(workspace, "component get", component=row["id"])
            state[row["id"]] = [component[key] for key in LISTING]
            versions = read(workspace, "component versions", component=row["id"], limit=100)
            state |= {each["id"]: each["digest"] for each in versions if each["status"] == "released"}
    for row in read(workspace, "deployment list", runtime="production", status="running", limit=100)["items"]:
        if row["name"].startswith(prefix):
            state[row["backend_id"]] = served(workspace, row)
    return state


def served(workspace, deployment):
    backend = read(
        workspace, "backend get", backend=deployment["backend_id"], revision=deployment["revision"]
    )
    url = read(workspace, "backend forward", backend=backend["id"], runtime="production")["url"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_shared_with(origin):
        with opener.open(urllib.request.Request(f"{url}/health", headers={"Origin": origin})) as reply:
            return "Access-Control-Allow-Origin" in reply.headers

    with opener.open(f"{url}/openapi.json") as reply:
        description = json.load(reply)["info"]["description"]
    return {
        "names": [backend["name"], backend["display_name"]],
        "revision": deployment["revision"],
        "answer": post(url, "")[1],
        "description": description,
        "cors": list(filter(is_shared_with, ["https://one.test", "https://two.test"])),
        "keys": read(workspace, "key list", backend=backend["id"], runtime="production")["count"],
    }


def file_a_change(actor):
    """Proposes a release or a deploy of new code. Gives what that should add to the sealed state."""
    workspace, agent = actor.workspace, actor.agent
    content = actor.write_backend()
    applied = agent(f"backend apply {actor.prefix}.yml")
    version = read(workspace, "component get", component=applied["published"][actor.prefix])
    actor.component, actor.backend = version["component_id"], applied["id"]
    described = version["manifest"]["description"]
    effect = {actor.component: [actor.prefix, actor.prefix, described], version["id"]: version["digest"]}
    command = f"component promote --version {version['id']}"
    if actor.chance.random() < 0.75:
        command = f"backend deploy {actor.backend} --runtime production"
        vertex = content["vertices"]["step"]
        suffix = vertex["runtimes"].get("production", vertex)["parameters"]["suffix"]
        file = read(workspace, "file get", file=vertex["files"]["notes"])
        effect[actor.backend] = {
            "names": [actor.prefix, actor.prefix],
            "revision": applied["revision"],
            "answer": actor.mark + suffix + file["name"] + "ab"[actor.files.index(file["id"])],
            "description": described,
            "cors": content["cors"],
            "keys": 0,
        }
    actor.proposal = agent(f"proposal create --reason Ready -- {command}")["id"]
    return effect


def shown(workspace, proposal):
    whole = read(workspace, "proposal get", proposal=proposal)
    return {key: whole[key] for key in ("name", "actions", "gains", "graph", "changes")}


def test_the_agent_has_a_request_for_every_operation(workspace):
    """A new verb that needs a line in `values` fails here, and not only in the stories that draw it."""
    actor = RandomAgent(workspace, random.Random(0), "requests")
    for operation in PLAIN:
        assert msgspec.convert(actor.request_for(operation), operation.request).yes


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_random_commands_between_filing_and_approval(workspace, seed):
    chance = random.Random(seed)
    actor = RandomAgent(workspace, chance, f"story{seed}x")
    # Half of the stories change something that is released or runs already.
    if seed % 2:
        file_a_change(actor)
        read(workspace, "proposal approve", proposal=actor.proposal, yes=True)
    before = sealed_state(workspace, actor.prefix)
    effect = file_a_change(actor)
    page = shown(workspace, actor.proposal)
    assert all(word in str(page) for word in [actor.mark, *effect[actor.component]])

    for _ in range(chance.randint(5, 40)):
        actor.move()
    story = "\n".join(actor.done)
    assert sealed_state(workspace, actor.prefix) == before, story
    assert shown(workspace, actor.proposal) == page, story

    status, answer = workspace.person.post("proposal approve", {"proposal": actor.proposal, "yes": True})
    after = sealed_state(workspace, actor.prefix)
    if status == 200:
        assert after == before | effect, story
    else:
        assert after == before, story
        assert read(workspace, "proposal get", proposal=actor.proposal)["status"] in ("stale", "withdrawn")
        assert any(command.startswith(MAY_END_IT) for command in actor.done), (story, answer)
