"""A silent reply is kept alive, in a way that its readers pass over."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from mcp import Client

from ppl import json_lines
from ppl.errors import PplError
from ppl.runtime.gateway.streams import EVENTS, LINES, Stream
from protocols.conftest import MESSAGES


def written(framing, values):
    """The status and the body. `values` gets a function that waits for the next heartbeat."""
    sent = []

    async def send(message):
        sent.append(message)

    async def heartbeat():
        count = len(sent)
        while len(sent) == count:
            await asyncio.sleep(0)

    async def run():
        await Stream(send, framing).finish_with(values(heartbeat))
        await asyncio.sleep(0)
        assert len(asyncio.all_tasks()) == 1 and not sent[-1]["more_body"]

    asyncio.run(run())
    return sent[0]["status"], b"".join(message["body"] for message in sent[1:])


def test_each_silence_is_broken_and_every_line_is_still_a_message(monkeypatch):
    monkeypatch.setattr(json_lines, "HEARTBEAT_SECONDS", 0.01)

    async def values(heartbeat):
        await heartbeat()
        yield b"1"
        await heartbeat()
        raise PplError("unavailable", "Gone.")

    status, body = written(LINES, values)
    first, last = body.splitlines()
    assert status == 200 and first.startswith(b" ") and last.startswith(b" ")
    assert (json.loads(first), json.loads(last)["error"]["code"]) == ({"data": 1}, "unavailable")
    events = written(EVENTS, values)[1].split(b"\n\n")
    assert events[0].startswith(b":") and b'data: {"data":1}' in events


def test_a_refusal_before_the_first_heartbeat_keeps_its_status():
    async def values(_):
        await asyncio.sleep(0)
        raise PplError("overloaded", "Full.")
        yield

    with pytest.raises(PplError, match="Full"):
        written(LINES, values)


@pytest.mark.slow
def test_real_clients_pass_over_heartbeats(site):
    pause = json_lines.HEARTBEAT_SECONDS + 5
    code = f"import asyncio\nasync def say(_):\n    await asyncio.sleep({pause})\n    yield 'hi'\nrun(say)"
    graph = site.rig.deploy(
        site.rig.vertex(code, takes=MESSAGES, gives="String", streaming=True, concurrency=5)
    )
    url, messages = site.rig.gateway.url("slow"), [{"role": "user", "content": ""}]

    def lines(path="", body=messages):
        with httpx2.stream("POST", url + path, json=body, timeout=None) as reply:
            return list(reply.iter_lines())

    def chat():
        with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
            stream = client.chat.completions.create(model="any", messages=messages, stream=True)
            return [chunk.choices[0].delta.content for chunk in stream]

    async def tool():
        async with Client(f"{url}/mcp") as client:
            return (await client.call_tool("demo", {"input": messages})).content[0].text

    call = {"name": "demo", "arguments": {"input": messages}}
    with site.also(graph.route("slow")), ThreadPoolExecutor(4) as pool:
        plain, chunks, result = pool.submit(lines), pool.submit(chat), pool.submit(asyncio.run, tool())
        (raw_result,) = lines("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
        assert plain.result()[0].startswith(" ") and raw_result.startswith(" ")
        assert [json.loads(line) for line in plain.result()] == [{"data": "hi"}, {"done": True}]
        assert (chunks.result(), result.result()) == (["hi", None], "hi")
