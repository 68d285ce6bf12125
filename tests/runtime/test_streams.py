"""Graphs in which a port carries several values for each call."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime.rig import builtin, eventually, failure, open_request, request

COUNT = "def process(n):\n    yield from range(n)\nrun(process)"
ENDLESS = """
    {0}def process(n):
        try:
            while True:
                n += 1
                yield n
        finally:
            print("closed at", n)
    run(process)
"""
PAIR = "(Int64, Int64)"


def test_streams_go_in_step_end_with_the_shortest_and_repeat_a_single_value(rig):
    graph = rig.deploy(
        rig.vertex(COUNT, "short", streaming=True),
        rig.vertex(ENDLESS.format("async "), "endless", streaming=True),
        builtin("pack", ["short.0", "endless.0", "input"], ["Int64"] * 3, "(Int64, Int64, Int64)"),
    )
    assert graph(3) == [[0, 4, 3], [1, 5, 3], [2, 6, 3]]
    assert graph(0) == []
    assert len(graph(100)) == 100
    assert rig.gateway.call(graph.id, b"1").output_type == "[(Int64, Int64, Int64)]"
    assert graph.health(1).errors == 0


def test_flatten_filter_and_collect_keep_the_order_across_replicas(rig):
    graph = rig.deploy(
        builtin("flatten", ["input"], ["[Int64]"], "Int64"),
        rig.vertex(
            "run(lambda n: time.sleep(n % 3 / 500) or n % 2 == 0)",
            "even",
            ["flatten.0"],
            gives="Bool",
        ),
        builtin("filter", ["flatten.0", "even.0"], ["Int64", "Bool"], "Int64"),
        builtin("collect", ["filter.0"], ["Int64"], "[Int64]"),
        replicas={"even": 2},
    )
    assert graph(list(range(60))) == list(range(0, 60, 2))
    assert graph([]) == []
    assert request(graph.expose(), b"[1, 2]").json == [2]
    traced = rig.gateway.call(graph.id, b"[1]", trace=True).trace
    assert [(row.vertex, row.output) for row in traced] == [
        ("flatten", "1"),
        ("even", "false"),
        ("filter", "(no value)"),
        ("collect", "[]"),
    ]


def test_a_stream_can_be_joined_with_its_own_total(rig):
    graph = rig.deploy(
        rig.vertex(COUNT, "count", streaming=True),
        builtin("collect", ["count.0"], ["Int64"], "[Int64]"),
        rig.vertex("run(len)", "total", ["collect.0"], "[Int64]"),
        builtin("pack", ["count.0", "total.0"], ["Int64"] * 2, PAIR),
    )
    assert graph(200) == [[n, 200] for n in range(200)]


def test_generators_in_a_row_serve_many_callers(rig):
    graph = rig.deploy(
        rig.vertex(COUNT, "outer", streaming=True, concurrency=3),
        rig.vertex(COUNT, "inner", ["outer.0"], streaming=True),
    )
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(graph, range(10, 22)))
    assert answers == [[k for m in range(n) for k in range(m)] for n in range(10, 22)]


def test_lines_carry_the_values_before_an_error_and_then_the_error(rig):
    code = "def process(n):\n    yield from (1, 2)\n    1 / n\nrun(process)"
    graph = rig.deploy(rig.vertex(code, streaming=True), rig.vertex("run(lambda n: -n)", "minus", ["v.0"]))
    url = graph.expose()
    whole = request(url, b"1")
    assert whole.headers["content-type"] == "application/x-ndjson"
    assert whole.body == b'{"data":-1}\n{"data":-2}\n{"done":true}\n'
    *values, last = map(json.loads, request(url, b"0").body.splitlines())
    assert values == [{"data": -1}, {"data": -2}]
    assert last["error"]["error"] == "Vertex v raised ZeroDivisionError: division by zero."
    assert request(url, b'"x"').status == 422
    assert failure(graph, 0).code == "component_error"


@pytest.mark.parametrize("kind", ["", "async "])
def test_a_slow_vertex_holds_a_generator_back_and_a_hang_up_closes_it(rig, kind):
    graph = rig.deploy(
        rig.vertex(ENDLESS.format(kind), streaming=True),
        rig.vertex("run(lambda n: time.sleep(0.1) or n)", "slow", ["v.0"]),
    )
    connection = open_request(graph.expose(), b"0")
    response = connection.getresponse()
    assert [response.readline(), response.readline()] == [b'{"data":1}\n', b'{"data":2}\n']
    response.close()
    connection.close()
    (closed,) = eventually(graph.log)
    assert int(closed.removeprefix("closed at ")) < 60
    assert graph.health().restarts == 0


def test_a_generator_is_timed_between_values_and_not_while_it_is_held_back(rig):
    code = "def process(n):\n    yield from range(30)\n    time.sleep(n)\nrun(process)"
    graph = rig.deploy(
        rig.vertex(code, streaming=True, timeout=0.4),
        rig.vertex(
            "waits = [0.6]\nrun(lambda n: time.sleep(waits.pop()) or n if waits else n)", "slow", ["v.0"]
        ),
    )
    assert graph(0) == list(range(30))
    assert failure(graph, 60).code == "timeout"


def test_a_streaming_vertex_that_feeds_nothing_runs_to_its_end(rig):
    code = "def process(n):\n    yield from range(50)\n    1 / n\nrun(process)"
    graph = rig.deploy(
        rig.vertex(code, streaming=True), builtin("pack", ["input", "input"], ["Int64"] * 2, PAIR)
    )
    assert graph(1) == [1, 1]
    assert "ZeroDivisionError" in failure(graph, 0).message


def test_a_caller_that_asks_for_events_gets_the_same_messages_as_events(rig):
    url = rig.deploy(builtin("flatten", ["input"], ["[String]"], "String")).expose()
    events, sent = {"accept": "text/event-stream"}, b'["a\\nb"]'
    right = b'data: {"data":"a\\nb"}\n\ndata: {"done":true}\n\n'
    reply = request(url, sent, events)
    assert (reply.headers["content-type"], reply.body) == ("text/event-stream", right)
    assert request(url, b"1", events).status == 422
    either = request(url, sent, {"accept": "text/event-stream, application/x-ndjson"})
    assert either.headers["content-type"] == "application/x-ndjson"
    begun = b"event: begun\nid: begun\ndata: {}\n\n"
    assert request(f"{url}/events?data={sent.decode()}", method="GET").body == begun + right
    assert b'"code":"invalid"' in request(f"{url}/events?data=%22%ff%22", method="GET").body
    url = rig.deploy(builtin("pack", ["input"], ["Int64"], "(Int64,)")).expose()
    assert request(url, b"1", events).body == b'data: {"data":[1]}\n\ndata: {"done":true}\n\n'
    assert request(url, b"1", {"accept": "application/json, text/event-stream"}).json == [1]
