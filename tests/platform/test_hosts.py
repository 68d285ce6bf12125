"""Approved hosts, from a manifest or a runtime to errors, proposals and `deployment get`."""

import json

import pytest

from harness import eventually
from ppl import sandbox
from receiver import Receiver
from scenes import call, chain, publish, release

pytestmark = [
    pytest.mark.in_process,
    pytest.mark.skipif(bool({"files", "hosts"} & set(sandbox.gaps())), reason="This machine has that gap."),
]
POSTER = """
from urllib.request import ProxyHandler, build_opener
def process(port):
    return str(build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}", b"{}").status)
"""
BUILT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""


@pytest.fixture
def api():
    with Receiver() as host:
        yield host


@pytest.fixture
def database():
    with Receiver() as host:
        yield host
        assert host.posts == []


def place(host):
    return f"127.0.0.1:{host.server_port}"


def refusal(host):
    return f"Refused a connection to {place(host)}: it is not among the approved hosts."


def network_in_use(agent, backend):
    (deployment,) = agent(f"deployment list --status running --backend {backend}")["items"]
    return agent("deployment", "get", deployment["id"])["vertices"][0]["network"]


def test_a_component_that_tries_an_unlisted_host_fails_and_is_told_which(workspace, api, database):
    agent = workspace.agent()
    publish(agent, "poster", POSTER, worker={"network": [place(api)]})
    chain(agent, "posting", "poster", "--deploy")
    assert call(agent, "posting", str(api.server_port)) == "204"
    error = agent.fails("backend", "call", "posting", "--data", json.dumps(str(database.server_port)))
    assert refusal(database) in error["error"]
    # The next failure has another cause.
    assert "Refused" not in agent.fails("backend call posting --data '\"x\"'")["error"]
    eventually(lambda: refusal(database) in agent.text("backend logs posting"))
    assert network_in_use(agent, "posting") == [place(api)]


def test_a_proposal_shows_the_hosts_that_are_gained(workspace):
    agent = workspace.agent()
    workspace.person("runtime create production --protected --network a.test --yes")
    release(workspace, "caller", worker={"network": ["a.test", "b.test:5432"]})

    def gains(command):
        proposal = agent("proposal get " + agent(f"proposal create --reason Ready -- {command}")["id"])
        return [gain["text"] for gain in proposal["gains"]]

    publish(agent, "caller", worker={"network": ["A.test:443", "b.test", "c.test"]})
    assert gains("component promote caller") == ["caller v2 may connect to b.test, c.test."]
    publish(agent, "caller", worker={"network": ["a.test"]})
    assert gains("component promote caller") == []
    publish(agent, "caller")
    assert gains("component promote caller") == ["caller v4 may use the network."]
    assert gains("runtime update production --network a.test,d.test") == [
        "Code on production may connect to d.test."
    ]


@pytest.mark.slow
def test_a_runtimes_list_bounds_all_that_runs_there(fresh, api, database):
    fresh.login()
    person, agent = fresh.person, fresh.agent()
    publish(agent, "poster", POSTER)
    chain(agent, "posting", "poster", "--deploy")
    assert network_in_use(agent, "posting") is True
    assert agent.fails("runtime update local --network any")["code"] == "sealed"
    for wrong in ("https://a.test", "a.test,any", "a.test:0", ","):
        assert person.fails(f"runtime update local --yes --network {wrong}")["code"] == "invalid"

    assert person("runtime update local --network none --yes")["network"] is False
    eventually(lambda: network_in_use(agent, "posting") is False)
    assert person(f"runtime update local --network {place(api)} --yes")["network"] == [place(api)]
    eventually(lambda: network_in_use(agent, "posting") == [place(api)])
    assert call(agent, "posting", str(api.server_port)) == "204"

    port = json.dumps(str(database.server_port))
    for command in ("backend call posting", "component run poster"):
        assert refusal(database) in agent.fails(*command.split(), "--data", port)["error"]
    cases = json.dumps([{"name": "reach", "input": json.loads(port), "expect": "204"}])
    fresh.write_component("tested", POSTER, files={"tests.yml": cases}, worker={"network": [place(database)]})
    assert "Network is unreachable" in json.dumps(agent.fails("component test tested"))
    # Reading a function's hints runs its module.
    on_import = f"import socket\nBase = type(socket.create_connection(('127.0.0.1', {database.server_port})))"
    fresh.write("project/app.py", f"{on_import}\ndef serve(value: Base) -> str: ...")
    assert "Network is unreachable" in agent.fails("deploy project/app.py:serve")["detail"]
    # So does a build script.
    fresh.write_component(
        "built", "value", files={"src/requirements.txt": "./helper", "src/helper/pyproject.toml": BUILT}
    )
    fresh.write("built/src/helper/backend.py", on_import)
    assert "Network is unreachable" in agent.fails("component publish built")["detail"]
