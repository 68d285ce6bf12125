"""A key's rate holds on every protocol, and only calls spend it."""

import json

import pytest
from msgspec.structs import replace

from ppl.runtime.routes import Key, Rate, digest_of
from runtime.rig import ended, eventually, request, websocket

CHAT = {"messages": [{"role": "user", "content": "hi"}]}
TOOL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "demo", "arguments": {}}}
# The backend, the path, and the body of a POST.
CALLS = [
    ("measure", "", "hi"),
    ("story", "/events?data=%22hi%22", None),
    ("plain_chat", "/v1/chat/completions", CHAT),
    ("measure", "/v1/embeddings", {"input": ["a", "b", "c"]}),
    ("seven", "/mcp", TOOL),
]


def limited(site, backend, rate):
    key = Key(digest_of("limited"), id="key_1", rate=rate)
    return site.also(replace(site.backends[backend].route("limited"), keys=[key]))


def ask(url, body=None):
    return request(url, body and json.dumps(body), method="POST" if body else "GET")


@pytest.mark.parametrize(("backend", "path", "body"), CALLS)
def test_a_call_past_the_rate_is_refused_and_does_not_run(site, backend, path, body):
    url = site.rig.gateway.url("limited")
    with limited(site, backend, Rate(2, 3600)):
        assert [ask(url + path, body).status for _ in range(2)] == [200, 200]
        calls, refusal = site.calls(backend), ask(url + path, body)
        assert (refusal.status, site.calls(backend)) == (429, calls)
        assert 1700 < int(refusal.headers["retry-after"]) <= 1800
        assert [ask(f"{url}/{free}").status for free in ("health", "openapi.json", "v1/models")] == [200] * 3
        assert ask(f"{url}/mcp", TOOL | {"method": "tools/list"}).status == 200


def test_making_a_job_counts_and_reading_it_is_free(site):
    url, later = site.rig.gateway.url("limited"), {"prefer": "respond-async"}
    with limited(site, "seven", Rate(1, 3600)):
        accepted, refused = request(url, headers=later), request(url, headers=later)
        assert (accepted.status, refused.status) == (202, 429)
        assert ended(accepted.headers["location"])["output"] == 7


def test_each_websocket_message_counts(site):
    with limited(site, "seven", Rate(2, 3600)), websocket(site.rig.gateway.url("limited")) as socket:
        for _ in range(3):
            socket.send("null")
        *answered, refusal = (json.loads(socket.recv()) for _ in range(3))
    assert answered == [{"data": 7}] * 2
    assert refusal["error"]["code"] == "rate_limited" and int(refusal["error"]["fields"]["retry_after"]) > 1


def test_a_key_earns_its_calls_back(site):
    url = site.rig.gateway.url("limited")
    with limited(site, "seven", Rate(2, 1)):
        eventually(lambda: ask(url, 1).status == 429)
        assert eventually(lambda: ask(url, 1).status == 200)
