"""The public port."""

import base64
import http.client
import json
import threading
import time
from codecs import BOM_UTF8
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace
from websockets.exceptions import ConnectionClosedOK, InvalidStatus

from ppl.runtime.routes import EndpointRoute, Key, Routes, Target
from runtime.rig import builtin, eventually, failure, is_alive, request, websocket
from strategies import PNG

OCTETS = {"content-type": "application/octet-stream", "accept": "application/octet-stream"}


def single(rig):
    return rig.deploy(builtin("pack", ["input"], ["Int64"], "(Int64,)"))


def test_keys_open_an_endpoint_by_path_or_header_until_they_expire(rig):
    keys = [
        Key.of("new"),
        Key.of("old", expires_at=time.time() + 3600),
        Key.of("expired", expires_at=time.time() - 1),
    ]
    endpoints = [
        EndpointRoute(id="a", targets=[Target(single(rig).id)], keys=keys),
        EndpointRoute(id="b", targets=[], keys=[Key.of("idle")]),
    ]
    rig.gateway.set_routes(Routes(endpoints=endpoints))
    url = rig.gateway.url
    assert request(url("new"), b"1").json == request(url("old"), b"1").json == [1]
    assert request(url("").rstrip("/"), b"2", {"authorization": "Bearer new"}).json == [2]
    refused = [request(url(key), b"1") for key in ("expired", "idle", "wrong", "", "%ff", "new/more")]
    assert {(reply.status, reply.json["error"]["code"]) for reply in refused} == {(404, "not_found")}
    assert request(url("new"), method="GET").json["error"]["code"] == "usage"
    with pytest.raises(InvalidStatus, match="404"):
        websocket(url("wrong"))


def test_one_connection_follows_each_requests_own_line_and_key_and_the_latest_routes(rig):
    deployed = single(rig)
    connection = http.client.HTTPConnection(urlsplit(deployed.expose("one")).netloc)

    def status(method, path, key=""):
        connection.request(method, path, b"1", {"authorization": f"Bearer {key}"} if key else {})
        reply = connection.getresponse()
        reply.read()
        return reply.status

    with closing(connection):
        assert [status(method, "/e/one") for method in ("POST", "PUT", "POST")] == [200, 405, 200]
        assert [status("POST", "/e", key) for key in ("one", "two", "", "one")] == [200, 404, 404, 200]
        assert status("POST", "/e/two", "one") == 404
        # The word after /e was a path, and is now a key.
        rig.gateway.set_routes(Routes(endpoints=[deployed.route("two")]))
        assert [status("POST", path, "one") for path in ("/e/two", "/e/one", "/e")] == [200, 404, 404]


def test_bad_bodies_are_refused_with_their_cause(rig):
    url = single(rig).expose()
    assert request(url, BOM_UTF8 + b"5\r\n").json == [5]
    for body in (b"", b"{", b'"\xff"', b"[" * 100_000, b"1e999"):
        assert request(url, body).json["error"]["code"] == "invalid"
    assert request(url, b"1.5").json["error"]["detail"] == "expected Int64, found 1.5"
    early = request(url, None, {"content-length": str(2**40)})
    assert (early.status, early.json["error"]["code"]) == (413, "too_large")


def test_the_limit_holds_for_chunked_bodies_and_for_results(own_rig, monkeypatch):
    monkeypatch.setenv("PPL_MAX_CALL_BYTES", "1000")
    own_rig.gateway.ensure()
    url = own_rig.deploy(own_rig.vertex("run(lambda data: data * 2)", takes="Bytes", gives="Bytes")).expose()
    assert request(url, iter([bytes(600)] * 2), OCTETS).status == 413
    assert request(url, bytes(500), OCTETS).body == bytes(1000)
    assert (
        request(url, bytes(501), OCTETS).json["error"]["error"]
        == "Vertex v returned a result that is too large."
    )
    many = builtin("flatten", ["input"], ["[Int64]"], "Int64")
    gathered = builtin("collect", ["flatten.0"], ["Int64"], "[Int64]")
    assert "vertex collect" in failure(own_rig.deploy(many, gathered), [0] * 200).message


def test_binary_values_go_raw_or_as_base64_with_the_same_result(rig):
    graph = rig.deploy(rig.vertex("run(lambda picture: picture)", takes="Image", gives="Image"))
    url = graph.expose()
    for picture in (PNG, PNG + bytes(range(256)) * 20_000):
        text = base64.b64encode(picture).decode()
        raw = request(url, picture, {"content-type": "image/png", "accept": "image/*"})
        assert (raw.headers["content-type"], raw.body) == ("image/png", picture)
        assert request(url, picture).json == text
        assert request(url, json.dumps(text), {**OCTETS, "content-type": "application/json"}).body == picture
        assert json.loads(bytes(rig.gateway.call(graph.id, picture, raw=True).output)) == text
        with websocket(url) as socket:
            socket.send(picture)
            assert socket.recv() == picture
    assert request(url, b"no picture", OCTETS).json["error"]["code"] == "type_mismatch"
    assert failure(rig.gateway.call, single(rig).id, b"1", raw=True).code == "type_mismatch"


def test_a_thousand_messages_into_a_slow_vertex_all_arrive_in_order(rig):
    graph = rig.deploy(rig.vertex("run(lambda n: time.sleep(0.0003) or n)", queue=1))
    with websocket(graph.expose()) as socket:
        for message in (*range(1000), "oops", 1000):
            socket.send(str(message))
        assert [json.loads(socket.recv()) for _ in range(1000)] == [{"data": n} for n in range(1000)]
        assert json.loads(socket.recv())["error"]["code"] == "invalid"
        assert socket.recv() == '{"data":1000}'


def test_a_websocket_follows_its_route_and_closes_when_there_is_none(rig):
    with websocket(single(rig).expose()) as socket:
        socket.send("1")
        assert socket.recv() == '{"data":[1]}'
        rig.deploy(builtin("flatten", ["input"], ["[Int64]"], "Int64")).expose()
        socket.send("[1, 2]")
        assert [socket.recv() for _ in range(3)] == ['{"data":1}', '{"data":2}', '{"done":true}']
        rig.gateway.set_routes(Routes())
        socket.send("1")
        assert json.loads(socket.recv())["error"]["code"] == "not_found"
        with pytest.raises(ConnectionClosedOK):
            socket.recv()


def test_no_call_is_lost_across_redeploys_or_beside_a_broken_one(rig):
    vertex = rig.vertex("run(lambda n: time.sleep(0.005) or n)")
    current = rig.deploy(vertex)
    url, finished = current.expose(), threading.Event()

    def call_steadily(n):
        while not finished.is_set():
            n += 4
            assert request(url, str(n)).json == n
        return n

    with ThreadPoolExecutor(4) as threads:
        callers = [threads.submit(call_steadily, n) for n in range(4)]
        try:
            for _ in range(2):
                failure(rig.deploy, rig.vertex("sys.exit(1)"))
                old, current = current, rig.deploy(vertex)
                current.expose()
                rig.gateway.stop(old.id)
        finally:
            finished.set()
    assert all(caller.result() > 4 for caller in callers)


@pytest.mark.parametrize(("seconds", "drain", "status"), [(0.4, None, 200), (60, 0.05, 503)])
def test_a_stop_lets_calls_finish_within_the_drain(rig, seconds, drain, status):
    graph = rig.deploy(rig.vertex("run(lambda s: print('began') or time.sleep(s) or 1)", takes="Double"))
    (pid,) = graph.health().pids
    with ThreadPoolExecutor() as threads:
        call = threads.submit(request, graph.expose(), str(seconds))
        eventually(graph.log)
        rig.gateway.stop(graph.id, drain)
    assert call.result().status == status
    assert not is_alive(pid)
    rig.gateway.stop(graph.id)


def test_a_call_by_the_control_channel_is_drawn_as_one_to_the_url(rig):
    old, canary = rig.deploy(rig.vertex("run(abs)")), rig.deploy(rig.vertex("run(lambda n: 1 // n)"))
    assert rig.gateway.call(old.id, b"0", endpoint_id="key").deployment_id == old.id
    route = replace(old.route(), targets=[Target(old.id, 0), Target(canary.id, 100)])
    rig.gateway.set_routes(Routes(endpoints=[route]))
    assert rig.gateway.call(old.id, b"1", endpoint_id="key").deployment_id == canary.id
    error = failure(rig.gateway.call, old.id, b"0", endpoint_id="key")
    assert error.deployment_id == canary.id and "ZeroDivisionError" in error.message
    assert rig.gateway.call(old.id, b"0").deployment_id == old.id


def test_a_body_that_cannot_be_read_counts_against_the_deployment_that_refused_it(rig):
    old, canary = (
        rig.deploy(builtin("pick", ["input"], [f"{{n: {type_}}}"], type_, field="n"))
        for type_ in ("String", "Int64")
    )
    route = replace(old.route(), targets=[Target(old.id), Target(canary.id)])
    rig.gateway.set_routes(Routes(endpoints=[route]))
    form = b'--b\r\nContent-Disposition: form-data; name="n"\r\n\r\nword\r\n--b--\r\n'
    headers = {"content-type": "multipart/form-data; boundary=b"}
    statuses = [request(rig.gateway.url("key"), form, headers).status for _ in range(40)]
    counted = [rig.gateway.health()[each.id].outcomes.statuses for each in (old, canary)]
    assert counted == [{200: statuses.count(200)}, {422: statuses.count(422)}]
