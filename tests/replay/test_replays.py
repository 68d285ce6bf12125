"""Recording and replaying, through the CLI, the server and real workers."""

import json
import tarfile

import pytest
from websockets.sync.client import connect

from harness import eventually
from replay_scenes import Service, counts, evidence
from scenes import API_KEY, call

pytestmark = pytest.mark.in_process

ROUTED = "{team: String, score: Double, reference: String}"
ROUTER = """
    import uuid
    def process(ticket):
        if ticket == "broken":
            raise ValueError("always was")
        team = "billing" if "refund" in ticket else "support"
        return {"team": team, "score": 0.3, "reference": uuid.uuid4().hex}
"""
WORSE = (
    ROUTER.replace('"billing" if', '"shipping" if')
    .replace("0.3", "0.1 + 0.2")
    .replace('ticket == "broken"', 'ticket in ("broken", "café")')
)


def recorded(workspace):
    return b"".join(
        path.read_bytes() for path in (workspace.home / "recordings").rglob("*") if path.is_file()
    )


@pytest.fixture(scope="module")
def router(production):
    router = Service(production, "router", ROUTER, "String", ROUTED)
    assert router.send("refund me", "refund me", "hello", "broken", 7) == [200, 200, 200, 500, 422]
    call(production.person, "router", "café")
    with connect(router.url.replace("http", "ws", 1)) as socket:
        socket.send('"a refund by socket"')
        socket.recv()
    return router


@pytest.fixture(scope="module")
def worse(router):
    return router.replayed(WORSE)


def test_an_agent_gets_counts_and_a_person_the_answers(production, worse):
    assert counts(evidence(production, worse)) == ["done", 6, 2, 3, 1]
    findings = production.person("proposal", "answers", worse)["findings"]
    assert findings["noise"] == ["output.reference"]
    shift = {"running": '"billing"', "candidate": '"shipping"', "calls": 3}
    assert findings["changed"] == [{"path": "output.team", "calls": 3, "shifts": [shift]}]
    assert findings["running_ms"] > 0 < findings["candidate_ms"]
    failed, twice, _ = findings["examples"]
    assert failed["input"][0]["value"]["text"] == '"café"' and "always was" in failed["candidate_error"]
    assert twice["times"] == 2
    assert [field["state"] for field in twice["fields"]] == ["different", "same", "noise"]
    assert '  + output.team: "shipping"' in production.person.text("proposal", "answers", worse)
    assert "6 calls: 2 same, 3 different, 1 failed" in production.person.text("proposal", "get", worse)
    with production.person.terminal("proposal", "approve", worse) as screen:
        screen.answer("! The replay of 6 calls: 2 same, 3 different, 1 failed.", "n")
        assert screen.finish() == 1


def test_a_backup_holds_no_recorded_data(production, worse):
    production.person("server backup all.tar --yes")
    with tarfile.open(production.folder / "all.tar") as backup:
        assert not any(b"refund me" in backup.extractfile(member).read() for member in backup)
    assert b"refund me" in recorded(production)


def test_past_the_days_allowance_only_a_person_replays(production, router, worse, monkeypatch):
    monkeypatch.setenv("PPL_MAX_DAILY_REPLAYS", "1")
    monkeypatch.setitem(production.environment, "PPL_MAX_DAILY_REPLAYS", "1")
    proposal_id = router.replayed("import os\nif os.environ.get('HF_HUB_OFFLINE'): 1 / 0\nprocess = str")
    replay = evidence(production, proposal_id)
    assert replay["status"] == "skipped" and "allowance" in replay["reason"]
    report = production.person("proposal", "replay", proposal_id, "--isolated")
    assert counts(report) == ["done", 6, 0, 0, 6]
    assert "ZeroDivisionError" in report["findings"]["notes"][0]


def test_secrets_are_for_a_replay_that_a_person_asks_for(production):
    production.person("secret create key --yes", stdin="hunter2hunter2")
    code = "value + str(len(config.api_key))"
    signer = Service(
        production, "signer", code, config_schema=API_KEY, vertex={"parameters": {"api_key": "key"}}
    )
    signer.send("a", "b")
    proposal_id = signer.replayed("value + '14' if value == 'a' else config.api_key[:0]")
    replay = evidence(production, proposal_id)
    assert replay["status"] == "skipped" and "secrets" in replay["reason"]
    assert production.person.fails("proposal", "replay", proposal_id)["code"] == "confirmation_required"
    assert counts(production.person("proposal", "replay", proposal_id, "--yes")) == ["done", 2, 1, 1, 0]
    assert evidence(production, proposal_id)["isolated"] is False
    # Neither the replay nor a change of the setting alone has made it stale.
    production.person("runtime update production --record 99 --yes")
    assert production.person("proposal", "approve", proposal_id, "--yes")["status"] == "approved"


def test_streams_and_state_are_replayed_in_order(production):
    code = """
        def process(count, total):
            for _ in range(count):
                total += STEP
                yield {"output": total, "state": total}
        run(process, 0)
    """
    counter = Service(production, "counter", code.replace("STEP", "1"), "Int64", "Int64", streaming=True)
    assert counter.send(2, 0, 3) == [200] * 3
    proposal_id = counter.replayed(code.replace("STEP", "1 if total < 4 else 2"))
    assert counts(evidence(production, proposal_id)) == ["done", 3, 2, 1, 0]
    (example,) = production.person("proposal", "answers", proposal_id)["findings"]["examples"]
    shown = [(each["running"]["text"], each["candidate"]["text"]) for each in example["fields"]]
    assert shown == [("3", "3"), ("4", "4"), ("5", "6")]


def test_a_smaller_sample_and_none_delete_at_once(production, router, worse):
    router.send(*(f"ticket {number}" for number in range(5)))
    production.person("runtime update production --record 2 --yes")
    production.person("proposal", "replay", worse, "--isolated")
    assert counts(evidence(production, worse)) == ["done", 2, 2, 0, 0]
    assert b"ticket 4" in recorded(production) and b"ticket 2" not in recorded(production)

    router.send("not yet written")
    production.person("runtime update production --record 0 --yes")
    router.send("while it is off")
    assert list((production.home / "recordings").iterdir()) == []
    assert production.person("proposal", "answers", worse)["findings"] is None
    assert production.person.fails("proposal", "replay", worse, "--yes")["code"] == "conflict"
    assert counts(evidence(production, router.replayed(ROUTER + "\n    # Tidier."))) == ["none", 0, 0, 0, 0]

    production.person("runtime update production --record 5 --yes")
    assert production.person("proposal", "replay", worse, "--isolated")["status"] == "none"


def test_a_recording_goes_with_its_backend(production, router, worse):
    router.send("the last one")
    production.person("proposal", "replay", worse, "--isolated")
    assert json.dumps("the last one").encode() in recorded(production)
    for command in ("backend undeploy router", "backend delete router", "trash empty"):
        production.person(f"{command} --yes")
    eventually(lambda: b"the last one" not in recorded(production))
