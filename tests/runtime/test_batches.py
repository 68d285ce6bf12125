"""Calls that a worker answers together, while each caller sees only its own."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ppl.errors import PplError
from ppl.formats.model import Batch
from runtime.rig import builtin, eventually, failure, open_request
from runtime.test_queues import HELD, is_full, let_go

# Its wait never ends within a test, so a batch goes exactly when it is full.
THREE = Batch(size=3, wait=600)
MOODY = """
    print(f"batch of {len(words)}\\n", end="", flush=True)
    if "raise" in words:
        raise KeyError("all")
    if "blame" in words:
        raise Invalid("private")
    if "exit" in words:
        os._exit(3)
    special = {"error": ValueError("mine"), "invalid": Invalid("Bad.", {"body": "no"}), "number": 1}
    results = [special.get(word, word.upper()) for word in words if word != "skip"]
    return tuple(results) if "tuple" in words else results
"""


def together(graph, *values):
    """The answer or the error of each call."""

    def outcome(value):
        try:
            return graph(value)
        except PplError as error:
            return error

    with ThreadPoolExecutor(len(values)) as callers:
        return list(callers.map(outcome, values))


@pytest.mark.parametrize(("kind", "concurrency"), [("def", 1), ("def", 2), ("async def", 2)])
def test_a_failure_reaches_one_call_or_the_whole_batch(rig, kind, concurrency):
    code = f"from ppl.worker import Invalid\n{kind} process(words):{MOODY}run(process)"
    graph = rig.deploy(rig.vertex(code, takes="String", gives="String", batch=THREE, concurrency=concurrency))
    assert together(graph, *"abcdef") == list("ABCDEF")
    fine, error, invalid = together(graph, "a", "error", "invalid")
    assert (fine, error.message) == ("A", "Vertex v raised ValueError: mine.")
    assert (invalid.code, invalid.fields) == ("invalid", {"body": "no"})
    fine, wrong, large = together(graph, "a", "number", "b" * 100_000)
    assert (fine, large) == ("A", "B" * 100_000) and "wrong type" in wrong.message
    for word, said in {
        "raise": "raised KeyError: 'all'",
        "skip": "returned a list of 2 for a batch of 3",
        "tuple": "takes batches, but returned a tuple",
        "blame": "raised Invalid for a whole batch",
        "exit": "exited with status 3",
    }.items():
        errors = together(graph, "a", word, "b")
        assert {(each.code, each.message) for each in errors} == {("component_error", f"Vertex v {said}.")}
        assert "private" not in errors[0].detail
    assert together(graph, *"xyz") == list("XYZ")
    # The batch has one traceback, and each of its calls a line.
    lines = ("KeyError: 'all'", "Vertex v raised KeyError: 'all'.")
    eventually(lambda: [graph.log().count(line) for line in lines] == [1, 3])
    assert {line for line in graph.log() if line.startswith("batch of")} == {"batch of 3"}
    assert (graph.health().calls, graph.health().errors) == (30, 18)


def test_a_lone_call_goes_at_once_and_those_that_queue_go_together(rig):
    # Call 0 holds the worker, and 99 is the call by which `is_full` asks.
    batched = "lambda ns: [process(0) if ns == [0] else sorted({*ns} - {99})] * len(ns)"
    code = HELD.replace("run(process)", f"run({batched})")
    graph = rig.deploy(rig.vertex(code, gives="Int64 | [Int64]", batch=Batch(size=4), queue=4))
    url = graph.expose()
    held = open_request(url, b"0")
    eventually(lambda: graph.log() == ["ran 0"])
    first, gone, *others = [open_request(url, str(n)) for n in range(1, 5)]
    eventually(lambda: is_full(url))
    gone.close()
    eventually(lambda: not is_full(url))
    let_go(graph)
    assert [json.load(call.getresponse()) for call in (held, first, *others)] == [0, *[[1, 3, 4]] * 3]


def test_a_batch_that_does_not_fill_goes_after_its_wait(rig):
    code = "run(lambda a, b: [(x + y, x - y) for x, y in zip(a, b)])"
    ports = {"sources": ["input.a", "input.b"], "gives": ["Int64", "Int64"]}
    vertex = rig.vertex(code, batch=Batch(size=8, wait=0.05), **ports)
    graph = rig.deploy(vertex, outputs={"output.sum": "v.0", "output.less": "v.1"})
    answers = together(graph, *({"a": 10 * n, "b": n} for n in range(3)))
    assert answers == [{"sum": 11 * n, "less": 9 * n} for n in range(3)]


@pytest.mark.parametrize(
    ("kind", "sleep", "restarts"), [("def", "time", 1), ("async def", "await asyncio", 0)]
)
def test_the_calls_of_a_batch_time_out_together(rig, kind, sleep, restarts):
    code = f"import asyncio\n{kind} f(waits):\n    {sleep}.sleep(max(waits))\n    return waits\nrun(f)"
    graph = rig.deploy(rig.vertex(code, batch=THREE, timeout=0.5))
    assert [error.code for error in together(graph, 0, 60, 0)] == ["timeout"] * 3
    assert together(graph, 0, 0, 0) == [0, 0, 0]
    assert graph.health().restarts == restarts


def test_a_streams_values_are_batched_in_order_and_traced_singly(rig):
    code = "run(lambda numbers: [n * 100 + len(numbers) for n in numbers])"
    graph = rig.deploy(
        builtin("flatten", ["input"], ["[Int64]"], "Int64"),
        rig.vertex(code, sources=["flatten.0"], batch=THREE),
        builtin("collect", ["v.0"], ["Int64"], "[Int64]"),
    )
    assert graph(list(range(30))) == [n * 100 + 3 for n in range(30)]
    trace = rig.gateway.call(graph.id, b"[1, 2, 3]", trace=True).trace
    assert [(row.input, row.output) for row in trace if row.vertex == "v"] == [
        (f"{n}", f"{n}03") for n in (1, 2, 3)
    ]


def test_a_function_with_state_takes_no_batches(rig):
    code = "run(lambda numbers, state: None, initial_state=0)"
    assert "cannot take batches" in failure(rig.deploy, rig.vertex(code, batch=THREE)).message
