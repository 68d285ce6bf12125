"""Answers that spare an agent its next commands: failed rows, folded logs, cleaning up, and small slips."""

import json

import pytest

from harness import post
from ppl.runtime.logs import LogLine
from ppl.services.deployments.log_folding import folded
from scenes import application_folder, chain, publish, release, upload

pytestmark = pytest.mark.in_process

PICKY = """
def process(value):
    if value.startswith("bad"):
        raise ValueError("no good")
    return value.upper()
"""


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def picky(workspace):
    release(workspace, "picky", PICKY)
    return chain(workspace.agent(), "picky", "picky", "--deploy")


def test_failed_rows_are_named_and_a_column_is_carried_through(workspace, picky, tmp_path):
    agent, output = workspace.agent(), tmp_path / "out.jsonl"
    rows = '\ufeffOrder ID;text\r\n007;"two\r\nlines"\r\n\r\n' + "".join(f"{n};bad\r\n" for n in range(7))
    each = (
        "backend",
        "call",
        "picky",
        "--each",
        workspace.write("in.csv", rows.encode()),
        "--output",
        output,
    )
    assert "no column named id" in agent.fails(*each, "--keep", "id")["error"]
    answer = agent(*each, "--keep", "order_id")
    assert lines_of(output)[0] == {"output": "TWO\nLINES", "line": 2, "kept": {"order_id": "007"}}
    assert lines_of(output)[-1]["kept"] == {"order_id": "6"}
    assert (answer["failed"], [each["line"] for each in answer["failures"]]) == (7, [5, 6, 7, 8, 9])
    assert answer["failures"][0]["error"] == "Vertex step raised ValueError: no good."
    assert agent(*each, "--keep", "order_id")["failures"] == answer["failures"]
    assert "line 5: Vertex step raised" in workspace.person.text(*each, "--keep", "order_id")
    assert agent.fails(*each, "--keep", "Order ID")["code"] == "conflict"


def test_a_kept_key_is_not_sent_to_a_record_that_lacks_it(workspace, tmp_path):
    agent, output = workspace.agent(), tmp_path / "out.jsonl"
    publish(agent, "twice", 'value["n"] * 2', "{n: Int64}", "Int64")
    chain(agent, "twice", "twice", "--deploy")
    source = workspace.write("in.jsonl", '{"id": 12345678901234567890123, "n": 2}\n\n{"n": 3}\n{\n')
    agent("backend", "call", "twice", "--each", source, "--output", output, "--keep", "id", "--keep", "n")
    first, second, broken = lines_of(output)
    assert first == {"output": 4, "line": 1, "kept": {"id": 12345678901234567890123, "n": 2}}
    assert second == {"output": 6, "line": 3, "kept": {"id": None, "n": 3}}
    assert "error" in broken and broken["line"] == 4


def test_ten_equal_tracebacks_are_given_once(workspace, picky):
    person = workspace.person
    person("runtime create guarded --protected --open-to-agents --yes")
    url = person("backend", "deploy", "picky", "--runtime", "guarded", "--yes")["url"]
    ids = [post(url, "bad")[1]["error"]["trace_id"] for _ in range(10)]

    def logs(*flags):
        return workspace.agent()("backend", "logs", "picky", "--runtime", "guarded", *flags)

    def tracebacks(lines):
        return sum("Traceback" in line["text"] for line in lines)

    assert tracebacks(logs("--unfolded", "--tail", "999")) == 20
    assert tracebacks(logs()) == tracebacks(logs("--trace-id", ids[0])) == 1
    assert len(json.dumps(logs())) < 2000
    assert (logs()[-1]["repeats"], logs()[-1]["trace_id"]) == (10, ids[-1])
    assert "(10 times)" in person.text("backend logs picky --runtime guarded")


def test_folding_keeps_the_order_and_all_that_differs():
    start = "Traceback (most recent call last):"
    writes = [["1"], [start, "A"], ["2", start, "B"], [start, "A"], ["ok"] * 2, ["again"] * 5]
    lines = [LogLine(0, at, "step", text) for at, texts in enumerate(writes) for text in texts]
    assert [(line.text, count) for line, count in folded(lines)] == [
        *(("1", 1), ("2", 1), (start, 1), ("B", 1), (start, 1), ("A", 2)),
        *(("ok", 1), ("ok", 1), ("again", 5)),
    ]


@pytest.mark.slow
def test_one_look_and_one_command_clean_up_and_take_nothing_by_surprise(fresh):
    fresh.login()
    person, agent = fresh.person, fresh.agent()
    person("runtime create production --protected --yes")
    person("secret create token --yes", stdin="a value\n")
    release(fresh, "served", file_schema={"notes": {"file_type": "text"}})
    release(fresh, "shelved")
    for name in ("old.txt", "new.txt"):
        upload(agent, name)
        chain(person, "live", "served", "--deploy", "--runtime", "production", "--yes", files={"notes": name})
    upload(agent, "stray.txt")
    for name in ("idle", "running", "proposed"):
        publish(agent, name)
    chain(agent, "idle", "idle")
    chain(agent, "proposed", "proposed")
    proposal = agent("proposal create --reason New -- backend deploy proposed --runtime production")["id"]
    chain(agent, "running", "running", "--deploy", volumes=["data"])
    agent("application", "deploy", application_folder(fresh, "front", {"ask": {"backend": "running"}}))
    agent("application", "deploy", application_folder(fresh, "static", {}))
    agent("application create blank")
    agent("backend", "create", "leased", "--lease", agent("lease create")["id"])

    def look(*flags, actor=agent):
        return {
            f"{each['kind']}:{each['name']}": each["kept_by"] for each in actor("unused", *flags)["items"]
        }

    def deleted(*flags):
        return {f"{each['kind']}:{each['name']}" for each in agent("delete", *flags, "--yes")["deleted"]}

    seen, idle = look(), {"application:blank", "backend:idle", "component:idle", "file:stray.txt"}
    assert {name for name, reason in seen.items() if not reason} == idle
    assert proposal in seen["backend:proposed"] and "application front" in seen["backend:running"]
    assert "rollback" in seen["file:old.txt"] and seen["component:shelved"] == "its releases"
    assert "may not delete" in look(actor=fresh.agent("component"))["backend:idle"]
    assert [each["name"] for each in agent("application list --unused")["items"]] == ["blank"]
    assert "backend idle" in agent.fails("delete --unused")["detail"]
    assert agent.fails("delete")["code"] == "usage"
    assert deleted("--unused") == idle
    assert "Nothing is unused." in person.text("delete --unused")

    drafts = {"application:front", "backend:running", "component:running"}
    assert {name for name, reason in look("--undeploy").items() if not reason} == drafts
    assert deleted("--unused", "--undeploy") == drafts
    assert "ppl delete volume:" in look()["volume:data@local"] and look()["secret:token"]
    assert [each["name"] for each in agent("volume list --unused")["items"]] == ["data"]
    assert agent.fails("delete data --yes")["code"] == "not_found"
    assert deleted("volume:data") == {"volume:data"}
    person("backend rollback live --runtime production --yes")


def test_unchanged_code_makes_no_version_but_can_always_be_promoted(workspace):
    agent = workspace.agent()
    first, again = publish(agent, "same"), publish(agent, "same")
    assert (again["id"], again["unchanged"]) == (first["id"], True) and "unchanged" not in first
    assert publish(agent, "same", "value")["number"] == 2
    assert publish(agent, "same")["number"] == 3
    workspace.person("component promote same --yes")
    assert publish(agent, "same")["status"] == "prerelease"


def test_json_is_heeded_in_a_proposed_command(workspace):
    printed = workspace.person.text("proposal create --reason More -- runtime create extra --json")
    assert json.loads(printed)["data"]["status"] == "pending"


def test_a_missing_runtime_says_who_can_make_one(workspace, picky):
    error = workspace.agent().fails("backend deploy picky --runtime staging")
    assert "An admin can make one with `ppl runtime create NAME`" in error["detail"]
