"""MCP through the official client, which checks each result against the schema of the revision in use."""

import asyncio
import base64
import json

import pytest
from mcp import Client, MCPError
from msgspec.structs import replace

from ppl.runtime.routes import Key, Rate, digest_of
from protocols.conftest import ALLOWED
from runtime.rig import request
from strategies import PNG

PICTURE = base64.b64encode(PNG).decode()
LATEST = "2026-07-28"
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": LATEST,
    "io.modelcontextprotocol/clientCapabilities": {},
}


def use(url, mode, *calls):
    """The revision agreed on, the one tool, and its result for each set of arguments."""

    async def session():
        async with Client(f"{url}/mcp", mode=mode) as client:
            (tool,) = (await client.list_tools()).tools
            with pytest.raises(MCPError, match="only tool"):
                await client.call_tool("other", {})
            return client.protocol_version, tool, *[await client.call_tool(tool.name, each) for each in calls]

    return asyncio.run(session())


@pytest.mark.parametrize(("mode", "revision"), [("auto", LATEST), ("legacy", "2025-11-25")])
def test_the_backend_is_one_typed_tool(site, mode, revision):
    agreed, tool, told, *failed = use(
        site.url("story"), mode, {"input": "a é"}, {"input": 1}, {}, {"input": "fail"}
    )
    assert (agreed, tool.name, tool.description[:14]) == (revision, "story", "Tells a story.")
    assert tool.input_schema["properties"] == {"input": {"type": "string"}}
    assert (told.content[0].text, told.structured_content) == ("a é ", {"output": ["a ", "é "]})
    for result, cause in zip(
        failed, ["expected String", "one argument, input", "AssertionError"], strict=True
    ):
        assert result.is_error and cause in result.content[0].text


def test_records_pictures_and_no_input_have_their_natural_forms(site):
    value = {"photo": PICTURE, "count": 2**64 - 1, "note": None, "sizes": [0.5], "mode": "b", "people": []}
    _, tool, result = use(site.url("form"), "auto", value)
    assert set(tool.input_schema["required"]) == set(value)
    assert result.structured_content == json.loads(result.content[0].text) == value
    (picture,) = use(site.url("picture"), "auto", {"input": PICTURE})[2].content
    assert (picture.type, picture.mime_type, picture.data) == ("image", "image/png", PICTURE)
    assert use(site.url("seven"), "legacy", None)[2].structured_content == {"output": 7}
    assert use(site.url("price"), "auto", {"input": "59.97"})[2].content[0].text == "59.97"
    by_role = site.rig.gateway.url("app", "application") + "api/tell"
    assert use(by_role, "auto", {"input": "a"})[2].content[0].text == "a "


def test_a_refusal_outside_the_tool_is_json_rpc(site):
    key, url = Key(digest_of("limited"), id="key_1", rate=Rate(1, 3600)), site.rig.gateway.url("limited")
    calling = {"id": "a", "method": "tools/call", "params": {"name": "demo"}}

    async def refusal():
        async with Client(f"{url}/mcp") as client:
            with pytest.raises(MCPError) as caught:
                await client.call_tool("demo", {})
            return caught.value.error.data["code"]

    with site.also(replace(site.backends["seven"].route("limited"), keys=[key])):
        _, limited = (send(f"{url}/mcp", calling) for _ in range(2))
        assert (limited.status, limited.json["id"], asyncio.run(refusal())) == (429, "a", "rate_limited")
    unknown = send(f"{url}/mcp", calling)
    assert (unknown.status, unknown.json["jsonrpc"]) == (404, "2.0")
    assert unknown.json["error"]["data"]["trace_id"] == unknown.headers["x-request-id"]


def send(url, body, **headers):
    content = json.dumps({"jsonrpc": "2.0", **body}) if isinstance(body, dict) else body
    return request(url, content, {name.replace("_", "-"): value for name, value in headers.items()})


def test_the_transport_answers_as_its_specification_says(site):
    url, ping = site.url("measure") + "/mcp", {"id": 0, "method": "ping"}
    listing = {"id": "a", "method": "tools/list", "params": {"_meta": ENVELOPE}}
    calling = {"id": "a", "method": "tools/call", "params": {"_meta": ENVELOPE, "name": "measure"}}
    latest = {"mcp_protocol_version": LATEST}
    assert send(url, ping, origin=ALLOWED).json == {"jsonrpc": "2.0", "id": 0, "result": {}}
    assert send(site.rig.gateway.url("mcp"), ping, authorization="Bearer measure-key").status == 200
    noted = send(url, {"method": "notifications/initialized"})
    assert (noted.status, noted.body) == (202, b"")
    assert [request(url, method=method).status for method in ("GET", "DELETE")] == [405, 405]
    opened = send(url, {"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}})
    assert opened.json["result"]["protocolVersion"] == "2025-06-18"
    for reply, status, code in [
        (send(url, "{"), 400, -32700),
        (send(url, "[]"), 400, -32600),
        (send(url, ping, origin="http://other.localhost"), 403, -32600),
        (send(url, ping, mcp_protocol_version="1999-01-01"), 400, -32022),
        (send(url, ping, **latest), 400, -32602),
        (send(url, {"id": 1, "method": "prompts/list"}), 200, -32601),
        (send(url, listing | {"method": "prompts/list"}, mcp_method="prompts/list", **latest), 404, -32601),
        (send(url, listing, mcp_method="tools/list"), 400, -32020),
        (send(url, listing, mcp_method="tools/call", **latest), 400, -32020),
        (send(url, calling, mcp_method="tools/call", mcp_name="other", **latest), 400, -32020),
    ]:
        assert (reply.status, reply.json["error"]["code"]) == (status, code)
