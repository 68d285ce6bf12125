"""HTTP's own rules, on the server's port."""

import asyncio
import json
import os
import socket
from urllib.parse import urlsplit

import pytest

from ppl import json_lines
from ppl.server.app import progress_lines
from runtime.rig import eventually, request


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("GET", "/v1/backend/list", "POST"),
        ("POST", "/healthz", "GET, HEAD"),
        ("PUT", "/review", "GET, HEAD, POST"),
    ],
)
def test_a_wrong_method_is_told_the_right_ones(workspace, method, path, allowed):
    reply = request(workspace.url + path, method=method)
    assert (reply.status, reply.headers["allow"], reply.json["error"]["code"]) == (405, allowed, "not_found")
    assert request(workspace.url + "/v1/backend/lost", method=method).status == 404


def test_progress_reaches_an_http_1_0_peer_as_plain_lines(workspace):
    url, body = urlsplit(workspace.url), json.dumps({"backend": "a\u2028b"})
    headers = f"Authorization: Bearer {workspace.person.token}\r\nAccept: application/x-ndjson\r\n"
    with socket.create_connection((url.hostname, url.port), timeout=30) as peer:
        peer.sendall(
            f"POST /v1/backend/get HTTP/1.0\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        with peer.makefile("rb") as stream:
            head, _, content = stream.read().decode().partition("\r\n\r\n")
    (line,) = content.splitlines()
    assert "transfer-encoding" not in head and json.loads(line)["error"]["code"] == "not_found"


def test_silent_progress_is_broken_by_spaces(monkeypatch):
    monkeypatch.setattr(json_lines, "HEARTBEAT_SECONDS", 0.01)

    async def pieces():
        lines, last = asyncio.Queue(), asyncio.Future()
        stream = progress_lines(lines, last)
        heartbeat = await anext(stream)
        last.set_result('{"result":"\x85"}'.encode())
        lines.put_nowait(None)
        return [heartbeat, *[piece async for piece in stream]]

    assert asyncio.run(pieces()) == [b" ", b'{"result":"\\u0085"}\n']


def test_the_api_bounds_headers_and_bytes_in_flight(new_workspace):
    with new_workspace(PPL_MAX_IN_FLIGHT_BYTES="1500000") as workspace:
        workspace.login()
        url, person = urlsplit(workspace.url), workspace.person
        assert request(workspace.url + "/healthz", None, {"x": "a" * 70_000}, "GET").status == 431

        def status_of_a_large_request():
            return request(
                workspace.url + "/v1/backend/list", b"{}" + b" " * 1_000_000, person.headers
            ).status

        head = f"POST /v1/backend/list HTTP/1.1\r\nAuthorization: Bearer {person.token}\r\n"
        with socket.create_connection((url.hostname, url.port), timeout=30) as peer:
            peer.sendall(f"{head}Content-Length: 16000000\r\n\r\n".encode())
            # This is more than the kernel holds, so the server has counted it by the time it is sent.
            peer.sendall(bytes(15_000_000))
            eventually(lambda: status_of_a_large_request() == 429)
            assert person("backend list")["items"] == []
            streamed = workspace.write("a.bin", os.urandom(3_000_000))
            assert person(f"file upload {streamed} --type binary --readme x")
        eventually(lambda: status_of_a_large_request() == 200)
