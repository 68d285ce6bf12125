"""What HTTP's own rules, and readers of lines, expect of the gateway."""

import json
import socket
from urllib.parse import urlsplit

import httpx2
import pytest

from runtime.rig import request

BREAKS = "a\u2028b\u2029c\x85d"
MESSAGES = [{"role": "user", "content": BREAKS}]
TOOL = {"name": "plain_chat", "arguments": {"input": MESSAGES}}


@pytest.mark.parametrize(
    ("name", "path", "accept", "body"),
    [
        ("chat", "", "*/*", {"messages": MESSAGES, "seed": None}),
        ("plain_chat", "", "text/event-stream", MESSAGES),
        ("plain_chat", "/v1/chat/completions", "*/*", {"messages": MESSAGES, "stream": True}),
        ("plain_chat", "/mcp", "*/*", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": TOOL}),
    ],
)
def test_no_character_of_a_value_ends_a_line(site, name, path, accept, body):
    with httpx2.stream("POST", site.url(name) + path, json=body, headers={"accept": accept}) as reply:
        lines = [
            line.removeprefix("data: ") for line in reply.iter_lines() if line not in ("", "data: [DONE]")
        ]
    assert BREAKS in json.dumps([json.loads(line) for line in lines], ensure_ascii=False)


@pytest.mark.parametrize(("name", "body"), [("story", b'"a b"'), ("chat", b'{"messages":[],"seed":1}')])
def test_a_stream_reaches_an_http_1_0_peer_with_no_chunks(site, name, body):
    url = urlsplit(site.url(name))
    with socket.create_connection((url.hostname, url.port), timeout=30) as peer:
        asked = f"POST {url.path} HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
        peer.sendall(asked.encode() + body)
        with peer.makefile("rb") as stream:
            head, _, content = stream.read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200") and b"transfer-encoding" not in head
    assert content == request(site.url(name), body).body


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("GET", "", "POST"),
        ("PUT", "", "POST"),
        ("POST", "/health", "GET, HEAD"),
        ("POST", "/jobs/1", "DELETE, GET"),
        ("GET", "/v1/chat/completions", "POST"),
        ("PUT", "/mcp", "POST"),
    ],
)
def test_a_wrong_method_is_told_the_right_ones(site, method, path, allowed):
    reply = request(site.url("seven") + path, method=method)
    error = reply.json["error"]
    assert (reply.status, reply.headers["allow"], error.get("data", error)["code"]) == (405, allowed, "usage")


def test_only_a_wrong_key_is_blamed_on_the_key(site):
    root, application = (
        site.rig.gateway.url("").removesuffix("/e/"),
        site.rig.gateway.url("app", "application"),
    )
    for url, key, cause in [
        (site.url("seven") + "/predict", "unused", "The backend has no path /predict."),
        (f"{root}/e/chat/completions", "seven-key", "The backend has no path /chat/completions."),
        (f"{root}/v1/models", "seven-key", "Nothing is served at this path."),
        (f"{application}api/told", "", "The application has no backend at /api/told."),
        (site.url("wrong") + "/predict", "unused", "Nothing is deployed at this URL."),
        (f"{root}/e/predict", "wrong", "Nothing is deployed at this URL."),
    ]:
        reply = request(url, b"1", {"authorization": f"Bearer {key}"})
        assert (reply.status, reply.json["error"]["code"], reply.json["error"]["error"]) == (
            404,
            "not_found",
            cause,
        )
    assert request(f"{application}index.html", b"1").headers["allow"] == "GET, HEAD"
