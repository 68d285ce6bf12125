"""An incident is seen, blamed on the right vertex, told to the webhooks, and remembered."""

import http.client
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from urllib.parse import urlsplit

import pytest

from harness import eventually, is_alive, post
from receiver import Receiver
from scenes import chain, release

pytestmark = pytest.mark.slow

MOODY = """
    import time
    def process(value):
        if value == "hang":
            time.sleep(600)
        if value.startswith("!"):
            raise ValueError(f"no taste for {value}")
        return value[1:]
"""


@pytest.fixture(scope="module", autouse=True)
def components(workspace):
    release(workspace, "sound", "value")
    release(workspace, "moody", MOODY)


@pytest.fixture(scope="module")
def receiver(workspace):
    with Receiver() as receiver:
        workspace.person("webhook", "create", receiver.url, "--yes")
        yield receiver


def events(receiver, name):
    return [each.json["type"] for each in receiver.posts if each.json["data"]["name"] == name]


def totals(activity):
    return [sum(each[key] for each in activity["minutes"]) for key in ("calls", "errors")]


def two_vertices(actor, name):
    vertices = {each: {"component": "moody"} for each in ("first", "second")}
    content = {"name": name, "vertices": vertices, "edges": ["input -> first -> second -> output"]}
    return actor("backend", "apply", actor.workspace.write(f"{name}.yml", json.dumps(content)), "--deploy")


def test_one_timeline_runs_through_deploys_a_rollback_and_restarts(workspace, receiver):
    person, agent = workspace.person, workspace.agent()
    person("runtime create production --protected --yes")
    flags = ("--deploy", "--runtime", "production", "--yes")
    url = chain(person, "bank", "sound", *flags)["url"]
    assert [post(url, "!card 1")[0] for _ in range(3)] == [200] * 3
    broken = chain(person, "bank", "moody", *flags)["deployment_id"]
    assert [post(url, f"!card {n}")[0] for n in (1, 1, 2, 3)] == [500] * 4

    alarm = receiver.wait_for("deployment.failing", broken)
    assert "calls failed" in alarm.json["text"] and b"card" not in alarm.body
    seen = agent("deployment activity bank@production")
    assert [(seen[side]["calls"], seen[side]["errors"]) for side in ("before", "after")] == [(3, 0), (4, 4)]
    assert [each["count"] for each in seen["errors"]] == [4] and "card" not in str(seen)
    began = agent("deployment get bank@production")["trouble_began_at"]
    assert began == seen["errors"][0]["first_at"]

    # Neither a restart nor a rollback is a recovery, until a call is answered.
    person("server stop --yes")
    person("server start")
    mended = person("backend rollback bank --yes")
    assert agent("deployment get bank@production")["trouble_began_at"] == began
    url = mended["url"]
    assert post(url, "!card 1")[0] == 200
    receiver.wait_for("deployment.recovered", mended["id"])
    assert events(receiver, "bank@production") == ["deployment.failing", "deployment.recovered"]
    assert "trouble_began_at" not in agent("deployment get bank@production")

    # Two gateways serve the endpoint for a moment, and each call counts once.
    with ThreadPoolExecutor() as pool:
        restart, during = pool.submit(person, "server restart --yes"), 0
        while not restart.done():
            assert post(url, "tea")[0] == 200
            during += 1
            wait([restart], 0.05)
        restart.result()
    eventually(lambda: totals(agent("deployment activity bank@production")) == [8 + during, 4])

    server = workspace.record["pid"]
    os.kill(server, signal.SIGKILL)
    eventually(lambda: not is_alive(server))
    assert [post(url, "tea")[0] for _ in range(2)] == [200] * 2
    person("server start")
    for span in ("hour", "day", "month"):
        seen = person(f"deployment activity bank@production --span {span}")
        assert totals(seen) == [10 + during, 4] and "failing" in [each["health"] for each in seen["minutes"]]
    assert [each["kind"] for each in seen["history"]] == ["rollback", "deploy", "deploy"]
    assert [(each["count"], each["deployment_id"]) for each in seen["errors"]][-1] == (2, broken)
    assert "no taste for !card 1" in person.text("deployment activity bank@production")
    person("backend undeploy bank --yes")


def test_the_vertex_that_failed_most_is_blamed(workspace):
    agent = workspace.agent()
    url = two_vertices(agent, "cafe")["url"]
    for value in ["!"] * 54 + ["a!"]:
        post(url, value)
    found = agent("deployment get cafe@local")
    assert "Vertex first " in found["cause"] and found["suggestion"].endswith("--vertex first")
    assert [each["health"] for each in found["vertices"]] == ["failing", "degraded"]
    assert found["profile"] == "general"
    for value in ["tea"] * 19 + ["a!"]:
        post(url, value)
    found = agent("deployment get cafe@local")
    assert found["health"] == "degraded" and "Vertex first " in found["cause"]


def test_a_vertex_that_hangs_is_failing_once_callers_give_up(workspace):
    agent = workspace.agent()
    address = urlsplit(two_vertices(agent, "inn")["url"])
    assert [post(address.geturl(), "tea")[0] for _ in range(20)] == [200] * 20
    for _ in range(2):
        link = http.client.HTTPConnection(address.netloc, timeout=1.5)
        link.request("POST", address.path, b'"-hang"', {"Content-Type": "application/json"})
        with pytest.raises(TimeoutError):
            link.getresponse()
        link.close()
    eventually(lambda: agent("deployment get inn@local")["health"] == "failing")
    assert "gave up waiting for vertex second" in agent("deployment get inn@local")["cause"]
    assert totals(agent("deployment activity inn@local")) == [22, 2]
