"""A call's id is in its reply, its errors, its lines of the log and its spans."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from ppl.runtime.engine.masker import Lines, Masker
from ppl.runtime.gateway.replies import new_id
from ppl.runtime.logs import read_log
from receiver import Receiver
from runtime.rig import builtin, eventually, request, websocket

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"

# Both calls are under way before either prints.
ON_THREADS = """
    import threading
    print("setting up")
    both = threading.Barrier(2)
    def process(n):
        both.wait()
        sys.stdout.write(f"got {n}\\nand again {n}\\n")
        return 1 // n
    run(process)
"""
AS_TASKS = """
    import asyncio
    print("setting up")
    both = asyncio.Barrier(2)
    async def process(n):
        await both.wait()
        print(f"got {n}\\nand again {n}", file=sys.stderr)
        return 1 // n
    run(process)
"""


def lines_of(graph, call_id):
    return [line.text for line in read_log(graph.rig.home, graph.id, call_id=call_id)]


@pytest.mark.parametrize("code", [ON_THREADS, AS_TASKS], ids=["threads", "tasks"])
def test_calls_that_run_at_once_each_find_their_own_lines(rig, code):
    graph = rig.deploy(rig.vertex(code, concurrency=2))
    url = graph.expose()
    with ThreadPoolExecutor() as threads:
        good, bad = threads.map(lambda body: request(url, body), [b"1", b"0"])
    good_id, bad_id = (reply.headers["x-request-id"] for reply in (good, bad))
    assert bad.json["error"]["trace_id"] == bad_id != good_id
    eventually(lambda: lines_of(graph, good_id) == ["got 1", "and again 1"])
    eventually(lambda: "and again 0" in lines_of(graph, bad_id))
    assert any("ZeroDivisionError" in line for line in lines_of(graph, bad_id))
    assert [line.text for line in read_log(rig.home, graph.id) if not line.call_id] == ["setting up"]


def test_one_crash_gives_each_of_its_calls_its_own_id_and_line(rig):
    graph = rig.deploy(rig.vertex(ON_THREADS.replace("return 1 // n", "os._exit(3)"), concurrency=2))
    url = graph.expose()
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda body: request(url, body), [b"1", b"2"]))
    ids = [reply.headers["x-request-id"] for reply in replies]
    assert [reply.json["error"]["trace_id"] for reply in replies] == ids and len(set(ids)) == 2
    assert all(
        reply.json["error"]["error"] in lines_of(graph, reply.headers["x-request-id"]) for reply in replies
    )


def test_a_refusal_has_an_id_and_is_counted_wherever_it_arises(rig):
    graph = rig.deploy(builtin("pack", ["input"], ["Int64"], "(Int64,)"))
    url = graph.expose()
    refused = [request(url, b'"text"'), request(url, b"1", {"content-encoding": "gzip"})]
    for reply in [*refused, request(url + "wrong", b"1"), request(url, method="PUT")]:
        assert reply.headers.get_all("x-request-id") == [reply.json["error"]["trace_id"]]
    assert rig.gateway.health()[graph.id].recent.refused == 2
    assert request(url, b"1", {"traceparent": TRACEPARENT}).headers["x-request-id"] == TRACE
    with websocket(url) as socket:
        socket.send("{")
        socket.send("{")
        assert len({json.loads(socket.recv())["error"]["trace_id"] for _ in range(2)} - {""}) == 2


@pytest.mark.parametrize(
    ("header", "is_taken"),
    [
        (TRACEPARENT, True),
        (f"cc-{TRACE}-{PARENT}-00-what-the-future-adds", True),
        (f"{TRACEPARENT}-more", False),
        (f"ff-{TRACE}-{PARENT}-01", False),
        (f"00-{'0' * 32}-{PARENT}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (TRACEPARENT.upper(), False),
        (TRACE, False),
    ],
)
def test_only_a_valid_traceparent_gives_the_id(header, is_taken):
    found = new_id(header.encode())
    assert len(found) == 32 and (found == header[3:35]) == is_taken


def test_marks_do_not_hide_a_secret_of_several_lines():
    found = []
    lines = Lines(Masker(["ab\ncd", "7"]), lambda *emitted: found.append(emitted))
    lines.feed(b"ab\x1f7\ncd\x1f7\n")
    lines.feed(b"seven\x1f7\nnone\n")
    assert found == [(["***"], 0), (["seven"], 7), (["none"], 0)]


def test_a_collector_gets_a_span_for_the_call_and_one_for_each_vertex(own_rig, monkeypatch):
    rig = own_rig
    with Receiver(status=200) as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        rig.gateway.ensure()
        divide = rig.vertex("def process(n):\n    yield 1 // n\n    yield n\nrun(process)", streaming=True)
        graph = rig.deploy(divide, builtin("collect", ["v.0"], ["Int64"], "[Int64]"))
        url = graph.expose()
        assert request(url, b"1", {"traceparent": TRACEPARENT}).json == [1, 1]
        failed = request(url, b"0").headers["x-request-id"]
        request(url, b"1", {"traceparent": f"00-{'1' * 32}-{PARENT}-00"})
        # A stop sends what has not gone yet.
        rig.gateway.shutdown()

    sent = [ExportTraceServiceRequest.FromString(post.body).resource_spans[0] for post in collector.posts]
    assert {each.key: each.value.string_value for each in sent[0].resource.attributes}[
        "service.name"
    ] == "ppl"
    spans = {(span.trace_id.hex(), span.name): span for each in sent for span in each.scope_spans[0].spans}
    assert set(spans) == {(TRACE, "demo"), (TRACE, "v"), (TRACE, "collect"), (failed, "demo"), (failed, "v")}
    call, vertex = spans[TRACE, "demo"], spans[TRACE, "v"]
    assert (call.kind, call.parent_span_id.hex()) == (Span.SPAN_KIND_SERVER, PARENT)
    assert vertex.parent_span_id == call.span_id and vertex.status.code == Status.STATUS_CODE_UNSET
    assert call.start_time_unix_nano < vertex.start_time_unix_nano < vertex.end_time_unix_nano
    assert {spans[failed, name].status.code for name in ("demo", "v")} == {Status.STATUS_CODE_ERROR}
    assert not any(b"ZeroDivisionError" in post.body for post in collector.posts)
