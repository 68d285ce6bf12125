"""`backend call --each`, and jobs, through the server."""

import json
import signal

import pytest

from harness import eventually, post
from runtime.rig import ended, request
from scenes import chain, code, data, publish, release

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

# Small numbers take longest, so rows end out of order.
HALVE = """
import time
def process(n):
    time.sleep(0.05 if n < 4 else 0)
    assert n % 2 == 0, "odd"
    return n // 2
"""
SLOW = "__import__('time').sleep(value) or value"


@pytest.fixture(scope="module")
def agent(workspace):
    agent = workspace.agent()
    publish(agent, "halve", HALVE, "Int64", "Int64", concurrency=4, queue=1)
    chain(agent, "halving", "halve", "--deploy")
    return agent


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def each(source, output, backend="halving"):
    return "backend", "call", backend, "--each", source, "--output", output


def audited(actor):
    return sum(row["operation"] == "backend call" for row in actor("audit list --limit 1000")["items"])


def test_each_input_gets_its_line_in_order(workspace, agent, tmp_path):
    evens = range(0, 400, 2)
    source = workspace.write("in.jsonl", "\n".join(['"text"', "{", "", "3", *map(str, evens)]))
    output, before = tmp_path / "out.jsonl", audited(agent)
    assert agent(*each(source, output), "--dry-run")["inputs"] == 203 and not output.exists()
    answer = agent(*each(source, output))
    assert [failure["line"] for failure in answer.pop("failures")] == [1, 2, 4]
    assert answer == {
        "path": str(output),
        "inputs": 203,
        "succeeded": 200,
        "failed": 3,
        "resumed": 0,
        "output_type": "Int64",
        "warnings": [],
    }
    lines = lines_of(output)
    assert [line["error"]["code"] for line in lines[:3]] == ["type_mismatch", "invalid", "component_error"]
    assert lines[3:] == [{"output": n // 2, "line": 5 + n // 2} for n in evens]
    assert audited(agent) == before + 1


def test_a_person_sees_progress_and_a_folders_lines_name_their_files(workspace, agent, tmp_path):
    workspace.write("numbers/a.json", "4")
    workspace.write("numbers/b.json", b"\xff")
    done = workspace.person.run(*each("numbers", tmp_path / "out.jsonl"))
    assert "100% of 2 inputs" in done.stderr and "1 succeeded and 1 failed" in done.stdout
    first, second = lines_of(tmp_path / "out.jsonl")
    assert first == {"output": 2, "file": "a.json"}
    assert (second["file"], second["error"]["code"]) == ("b.json", "invalid")


def test_a_run_goes_on_after_the_last_whole_line_and_overwrites_nothing_else(workspace, agent, tmp_path):
    source, output = workspace.write("in.csv", "n\n5\n4\n6\n8\n"), tmp_path / "out.jsonl"
    agent(*each(source, output))
    whole = output.read_bytes()
    output.write_bytes(whole[:-30])
    resumed = agent(*each(source, output))
    assert (resumed["resumed"], resumed["succeeded"], resumed["failed"]) == (2, 3, 1)
    assert output.read_bytes() == whole
    notes = workspace.write("notes.txt", "mine")
    assert agent.fails(*each(workspace.write("other.csv", "n\n2\n"), output))["code"] == "conflict"
    assert agent.fails(*each(source, notes))["code"] == "conflict"
    assert agent.fails(*each(source, source))["code"] == "usage"
    assert (output.read_bytes(), notes.read_text()) == (whole, "mine")


def test_an_interrupted_run_says_how_to_go_on(workspace, agent, tmp_path):
    publish(agent, "slow", SLOW, "Int64", "Int64")
    chain(agent, "sleeping", "slow", "--deploy")
    source, output = workspace.write("slow.jsonl", "0\n" * 16 + "600\n"), tmp_path / "out.jsonl"
    with agent.start(*each(source, output, "sleeping")) as process:
        eventually(lambda: output.exists() and output.read_bytes())
        assert agent.fails(*each(source, output, "sleeping"))["error"] == "Another run is writing out.jsonl."
        process.send_signal(signal.SIGINT)
        error = json.loads(process.communicate()[1])["error"]
    assert " of 17 lines are saved" in error["detail"] and "--each" in error["suggestion"]


@pytest.mark.parametrize(
    "flags",
    ["--each in.csv", "--each in.csv --output o --data 1", "--each - --output o", "--encoding cp1252"],
)
def test_flags_that_do_not_go_together(agent, flags):
    assert agent.fails(f"backend call halving {flags}")["code"] == "usage"


def test_what_an_agent_began_does_not_outlast_a_runtimes_closing(workspace, agent):
    person, later = workspace.person, {"prefer": "respond-async"}
    person("runtime create soon --yes")
    path = workspace.home / "endpoints"
    release(workspace, "peek", f"str(__import__('os').listdir({str(path)!r}))")
    url = chain(agent, "peeking", "peek", "--deploy", "--runtime", "soon")["url"]
    job = request(url, '""', later).headers["location"]
    # A component cannot look at any endpoint's jobs.
    assert ended(job)["error"]["code"] == "component_error"
    batch = {"backend": "peeking", "runtime": "soon", "batch": {"rows": []}}
    batch["batch"]["receipt"] = data(agent.post("backend call", batch))["batch"]["receipt"]

    person("runtime update soon --protected --yes")
    assert code(agent.post("backend call", batch)) == "sealed"
    rotated = person("backend forward peeking --runtime soon --rotate --yes")["url"]
    assert post(url, "", headers=later)[0] == request(job, method="GET").status == 404
    assert request(job.replace(url, rotated), method="GET").status == 404
    hidden = ended(request(rotated, '""', later).headers["location"])["error"]
    assert hidden["detail"] == "" and hidden["trace_id"]
