"""Recording and replaying, through the CLI, the server and real workers."""

import json
import tarfile
import textwrap

import httpx2
import pytest
from websockets.sync.client import connect

from harness import eventually
from ppl import sandbox
from replay_scenes import Service, counts, evidence
from scenes import API_KEY, call

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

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
    router = Service(production, "router", ROUTER, "String", ROUTED, worker={"varies": ["reference"]})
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
    assert counts(evidence(production, worse)) == ["done", 6, 2, 3, 1, 0]
    findings = production.person("proposal", "answers", worse)["findings"]
    assert (findings["noise"], findings["declared"]) == ([], ["output.reference"])
    shift = {"running": '"billing"', "candidate": '"shipping"', "calls": 3}
    assert findings["changed"] == [{"path": "output.team", "calls": 3, "shifts": [shift]}]
    assert findings["running_ms"] > 0 < findings["candidate_ms"]
    failed, twice, _ = findings["examples"]
    assert failed["input"][0]["value"]["text"] == '"café"' and "always was" in failed["candidate_error"]
    assert twice["times"] == 2
    assert [field["state"] for field in twice["fields"]] == ["different", "same", "declared"]
    assert '  + output.team: "shipping"' in production.person.text("proposal", "answers", worse)
    assert "6 calls: 2 same, 3 different, 1 failed" in production.person.text("proposal", "get", worse)
    with production.person.terminal("proposal", "approve", worse) as screen:
        screen.answer("! 4 of 6 recorded calls would fail or get another answer.", "n")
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
    assert counts(report) == ["done", 6, 0, 0, 6, 0]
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
    assert counts(production.person("proposal", "replay", proposal_id, "--yes")) == ["done", 2, 1, 1, 0, 0]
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
    assert counts(evidence(production, proposal_id)) == ["done", 3, 2, 1, 0, 0]
    (example,) = production.person("proposal", "answers", proposal_id)["findings"]["examples"]
    shown = [(each["running"]["text"], each["candidate"]["text"]) for each in example["fields"]]
    assert shown == [("3", "3"), ("4", "4"), ("5", "6")]


def test_only_the_running_revision_can_declare_what_varies(production):
    code = "import uuid\nprocess = lambda value: {'id': uuid.uuid4().hex, 'text': value}"
    tagger = Service(production, "tagger", code, "String", "{id: String, text: String}")
    tagger.send("a", "b")
    proposal_id = tagger.replayed(code, worker={"varies": ["id"]})
    replay = evidence(production, proposal_id)
    assert (replay["verdict"], counts(replay)) == ("inconclusive", ["done", 2, 0, 0, 0, 2])
    said = (
        "Inconclusive: 2 of 2 recorded calls could not be compared.",
        "Not compared: 2 calls, because the running revision's own answer varies from run to run.",
    )
    assert (replay["headline"], replay["reason"]) == said
    for verb in ("get", "answers", "wait --replay"):
        assert " ".join(said) in " ".join(production.person.text(f"proposal {verb} {proposal_id}").split())
    with production.person.terminal("proposal", "approve", proposal_id) as screen:
        screen.answer(f"! {said[0]}", "y")
        assert screen.finish() == 0

    replay = evidence(production, tagger.replayed(code + "  # Tidier.", worker={"varies": ["id"]}))
    assert (replay["verdict"], replay["headline"]) == ("same", "All 2 recorded calls get the same answer.")
    assert replay["reason"] == "Not compared: output.id, which the running revision declares to vary."
    replay = evidence(
        production, tagger.replayed(code.replace(": value}", ": ''}"), worker={"varies": ["id", "text"]})
    )
    assert (replay["verdict"], replay["different"]) == ("different", 2)


def test_a_copy_that_lacks_what_production_knows_judges_nothing(production):
    code = """
        import os, pathlib
        documents = pathlib.Path(os.environ["PPL_CACHE_DIR"], "documents")
        def process(question):
            if question.startswith("learn "):
                documents.write_text(question[6:])
            return documents.read_text() if documents.exists() else "I do not know"
    """
    oracle = Service(production, "oracle", code)
    production.person("runtime update production --record 2 --yes")
    oracle.send("learn the vault code 4417", "what?", "how?")
    proposal_id = oracle.replayed('"I do not know"')
    production.person("runtime update production --record 100 --yes")
    replay = evidence(production, proposal_id)
    assert (replay["verdict"], counts(replay)) == ("inconclusive", ["done", 2, 0, 0, 0, 2])
    assert "does not answer as production did" in replay["reason"]
    assert "4417" not in str(production.agent()("proposal", "get", proposal_id))
    shown = production.person.text("proposal", "answers", proposal_id)
    assert (
        'production output: "the vault code 4417"' in shown and 'candidate output: "I do not know"' in shown
    )


def test_an_answer_that_was_sent_raw_is_compared_too(production):
    mirror = Service(production, "mirror", "value[::-1]", "Bytes", "Bytes")
    raw = {"content-type": "application/octet-stream", "accept": "application/octet-stream"}
    assert httpx2.post(mirror.url, content=b"\xff\0a", headers=raw).content == b"a\0\xff"
    assert evidence(production, mirror.replayed("bytes(reversed(value))"))["verdict"] == "same"


def test_a_stream_is_not_the_list_of_its_values(production):
    letters = Service(production, "letters", "list(value)", "String", "[String]")
    letters.send("ab")
    letters.types = "String", "String"
    proposal_id = letters.replayed("def process(value):\n    yield from value", streaming=True)
    assert '"one value" -> "a stream"' in production.person.text("proposal", "answers", proposal_id)


def test_a_function_is_replayed_with_its_settings_and_the_names_of_its_files(production):
    code = """
        import pathlib, uuid
        def describe(file: pathlib.Path) -> dict[str, str]:
            return {"id": uuid.uuid4().hex, "ending": file.suffix}
    """
    production.write("files/pyproject.toml", '[tool.ppl.describe]\nvaries = ["id"]')
    production.write("files/app.py", textwrap.dedent(code))
    deploy = "deploy files/app.py:describe --runtime production"
    agent = production.agent()
    first = agent(f"proposal create --reason New -- {deploy}")["id"]
    production.person("proposal", "approve", first, "--yes")
    url = production.person("backend forward describe --runtime production")["url"]
    assert httpx2.post(url, files={"file": ("visits.csv", b"a,b")}).json()["ending"] == ".csv"
    production.write("files/app.py", textwrap.dedent(code) + "# Tidier.")
    proposal_id = agent(f"proposal create --reason Tidier -- {deploy}")["id"]
    assert agent("proposal", "wait", proposal_id, "--replay")["replay"]["verdict"] == "same"


def test_multiprocessing_runs_or_is_not_held_against_the_candidate(production, monkeypatch):
    shouter = Service(production, "shouter", "value.upper()")
    shouter.send("ab")
    pooled = """
        import multiprocessing
        def process(value):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return "".join(pool.map(str.upper, value))
    """
    replay = evidence(production, shouter.replayed(pooled))
    assert replay["verdict"] == "same" or ("replay" in sandbox.gaps() and replay["unjudged"] == 1)

    monkeypatch.setattr(sandbox, "gaps", lambda: {"replay": "It may fail."})
    replay = evidence(production, shouter.replayed("def process(value):\n    raise PermissionError"))
    assert counts(replay) == ["done", 1, 0, 0, 0, 1] and "multiprocessing" in replay["reason"]


def test_a_smaller_sample_and_none_delete_at_once(production, router, worse):
    router.send(*(f"ticket {number}" for number in range(5)))
    production.person("runtime update production --record 2 --yes")
    production.person("proposal", "replay", worse, "--isolated")
    assert counts(evidence(production, worse)) == ["done", 2, 2, 0, 0, 0]
    assert b"ticket 4" in recorded(production) and b"ticket 2" not in recorded(production)

    router.send("not yet written")
    production.person("runtime update production --record 0 --yes")
    router.send("while it is off")
    assert list((production.home / "recordings").iterdir()) == []
    assert production.person("proposal", "answers", worse)["findings"] is None
    assert production.person.fails("proposal", "replay", worse, "--yes")["code"] == "conflict"
    assert counts(evidence(production, router.replayed(ROUTER + "\n    # Tidier."))) == [
        "none",
        0,
        0,
        0,
        0,
        0,
    ]

    production.person("runtime update production --record 5 --yes")
    assert production.person("proposal", "replay", worse, "--isolated")["status"] == "none"


def test_a_recording_goes_with_its_backend(production, router, worse):
    router.send("the last one")
    production.person("proposal", "replay", worse, "--isolated")
    assert json.dumps("the last one").encode() in recorded(production)
    for command in ("backend undeploy router", "backend delete router", "trash empty"):
        production.person(f"{command} --yes")
    eventually(lambda: b"the last one" not in recorded(production))
