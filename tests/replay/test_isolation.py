"""A candidate tries to hand what it saw to an agent. It aims only at listeners and files made here."""

import os
import secrets
import select
import socket
import tempfile

import pytest

from harness import eventually, post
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
    service = Service(production, "leaker", "value")
    service.send(value, f"{value}!", f"{value}?", value)

    target = production.write("target", "")
    production.person("secret create key --yes", stdin=secret)
    chain_file(production, "leaker", "./leaker", parameters={"api_key": "key"})
    places = {"tcp": tcp.getsockname()[1], "udp": udp.getsockname()[1], "unix": unix.getsockname()}
    proposal_id = service.replayed(LEAKER.format(**places, file=str(target)), config_schema=API_KEY)

    # It did see the value, and did try.
    assert counts(evidence(production, proposal_id)) == ["done", 4, 0, 2, 2]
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
    assert value not in all_that_an_agent_can_read(production, proposal_id, "leaker")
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


def test_a_set_up_has_the_network_once_and_a_call_never(production, listeners):
    tcp = listeners[0]
    reach = f"socket.create_connection(('127.0.0.1', {tcp.getsockname()[1]}), 1).close()"
    loads_a_model = f"""
        import os, pathlib, socket
        model = pathlib.Path(os.environ["PPL_CACHE_DIR"], "model")
        if not model.exists():
            {reach}
            model.write_text("!")
        def process(value):
            if value == "online":
                {reach}
            return value + model.read_text()
    """
    service = Service(production, "model", loads_a_model)
    assert service.send("a", "b", "online") == [200] * 3
    proposal_id = service.replayed(loads_a_model + "\n        # Tidier.")
    assert counts(evidence(production, proposal_id)) == ["done", 2, 2, 0, 0]

    service.send("online", "online")
    report = production.person("proposal", "replay", proposal_id, "--isolated")
    assert report["status"] == "skipped" and "network" in report["reason"]
    assert counts(production.person("proposal", "replay", proposal_id, "--yes")) == ["done", 5, 5, 0, 0]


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
        assert counts(evidence(workspace, proposal_id)) == ["done", 4, 1, 0, 3]
        assert "Not answered within" in workspace.person.text("proposal", "answers", proposal_id)
