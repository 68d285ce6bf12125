"""A caller of a URL sees nothing of other calls, though those who may read the log see all."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ppl.formats.model import Batch
from runtime.rig import ended, eventually, failure, request, websocket

CARD = "4111-1111"
JSON = {"content-type": "application/json"}
TALKATIVE = """
    def process(text):
        print("got", text)
        if text == "die":
            os._exit(3)
        return text
    run(process)
"""


def by_post(url):
    return request(url, b'"die"', JSON).body.decode()


def by_job(url):
    return json.dumps(ended(request(url, b'"die"', JSON | {"prefer": "respond-async"}).headers["location"]))


def by_websocket(url):
    with websocket(url) as socket:
        socket.send('"die"')
        return socket.recv()


def by_events(url):
    return request(url, b'"die"', JSON | {"accept": "text/event-stream"}).body.decode()


def by_mcp(url):
    def ask(method, **parameters):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters})
        return request(f"{url}/mcp", body, JSON | {"accept": "application/json, text/event-stream"})

    (tool,) = ask("tools/list").json["result"]["tools"]
    arguments = dict.fromkeys(tool["inputSchema"]["properties"], "die")
    return ask("tools/call", name=tool["name"], arguments=arguments).body.decode()


@pytest.mark.parametrize("is_streaming", [False, True])
def test_a_crash_shows_no_protocol_what_the_worker_printed(rig, is_streaming):
    code = TALKATIVE.replace("return", "yield") if is_streaming else TALKATIVE
    graph = rig.deploy(rig.vertex(code, takes="String", gives="String", streaming=is_streaming))
    url = graph.expose()
    for crash in (by_post, by_job, by_websocket, by_events, by_mcp):
        graph(CARD)
        shown = crash(url)
        assert "exited with status 3" in shown and CARD not in shown, crash.__name__
    graph(CARD)
    assert CARD in failure(graph, "die").detail


def test_an_exception_for_a_whole_batch_is_named_but_not_quoted(rig):
    code = "run(lambda texts: [int(text) for text in texts])"
    graph = rig.deploy(rig.vertex(code, takes="String", batch=Batch(size=2, wait=60)))
    url = graph.expose()
    with ThreadPoolExecutor() as callers:
        for reply in callers.map(lambda text: request(url, json.dumps(text), JSON), ["1", CARD]):
            assert reply.json["error"]["error"] == "Vertex v raised ValueError for a whole batch."
            assert CARD not in reply.body.decode() and reply.json["error"]["trace_id"]
    assert any(CARD in line for line in graph.log())


def test_a_replacement_that_cannot_start_does_not_show_the_state_that_it_printed(rig):
    code = """
        seen = os.environ["PPL_CACHE_DIR"] + "/seen"
        if os.path.exists(seen):
            print(open(seen).read())
            raise KeyError(open(seen).read())
        run(lambda text: open(seen, "w").write(text) and os._exit(3))
    """
    graph = rig.deploy(rig.vertex(code, takes="String", cache="remembering"))
    failure(graph, CARD)
    eventually(lambda: graph.log().count(CARD))
    error = request(graph.expose(), b'"x"', JSON).json["error"]
    assert (error["code"], error["detail"]) == (
        "unavailable",
        "Vertex v raised KeyError.",
    )
