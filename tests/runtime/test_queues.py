"""What happens to calls that wait: through a stop, a hang-up and a change of replicas."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from ppl.runtime.policy import Policy
from ppl.runtime.routes import Routes, Target
from runtime.rig import builtin, eventually, is_alive, open_request, request, websocket

# Call 0 holds the worker until the test lets go.
HELD = """
    import threading
    released = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: released.set())
    def process(n):
        print("ran", n, flush=True)
        if n == 0:
            released.wait()
        return n
    run(process)
"""


def let_go(graph):
    os.kill(graph.health().pids[0], signal.SIGUSR1)


def is_full(url):
    """Whether a call is refused. One that is accepted is withdrawn again."""
    connection = open_request(url, b"99")
    connection.sock.settimeout(0.1)
    try:
        return connection.getresponse().status == 429
    except TimeoutError:
        return False
    finally:
        connection.close()


def test_a_stop_waits_for_a_queue_that_outlasts_the_timeout(rig):
    graph = rig.deploy(rig.vertex("run(lambda n: print(n) or time.sleep(0.1) or n)", timeout=0.5))
    url = graph.expose()
    calls = [open_request(url, str(n)) for n in range(12)]
    eventually(lambda: len(graph.log()) > 1)
    rig.gateway.stop(graph.id)
    assert [json.load(call.getresponse()) for call in calls] == list(range(12))


def test_a_stop_waits_for_a_stream_that_outlasts_the_timeout(rig):
    code = """
        def process(n):
            for i in range(n):
                time.sleep(0.1)
                yield i
        run(process)
    """
    graph = rig.deploy(rig.vertex(code, streaming=True, timeout=0.5))
    reply = open_request(graph.expose(), b"12").getresponse()
    rig.gateway.stop(graph.id)
    assert [json.loads(line) for line in reply] == [*({"data": n} for n in range(12)), {"done": True}]


@pytest.mark.parametrize("protocol", ["post", "websocket"])
def test_a_call_whose_caller_hangs_up_leaves_the_queue(rig, protocol):
    graph = rig.deploy(rig.vertex(HELD, queue=1))
    url = graph.expose()
    first = open_request(url, b"0")
    eventually(graph.log)
    if protocol == "post":
        waiting = open_request(url, b"1")
    else:
        waiting = websocket(url).__enter__()
        waiting.send("1")
    eventually(lambda: is_full(url))
    waiting.close()
    eventually(lambda: not is_full(url))
    let_go(graph)
    assert first.getresponse().read() == b"0"
    assert request(url, b"2").json == 2
    assert [
        line for line in eventually(lambda: "ran 2" in graph.log() and graph.log()) if "99" not in line
    ] == [
        "ran 0",
        "ran 2",
    ]


def test_a_request_that_offers_http2_keeps_its_body(rig):
    url = rig.deploy(rig.vertex("run(len)", takes="Bytes")).expose()
    curl = ["curl", "--silent", "--noproxy", "*", "--http2", "--data", "hello", url]
    assert subprocess.run(curl, capture_output=True, check=True).stdout == b"5"


def test_replicas_follow_the_policy_and_no_call_is_lost(rig):
    graph = rig.deploy(rig.vertex("run(lambda n: time.sleep(0.01) or n)"))
    url = graph.expose()
    rig.gateway.set_policies({graph.id: Policy(replicas={"v": 3})})
    pids = eventually(lambda: len(pids := graph.health().pids) == 3 and pids)
    with ThreadPoolExecutor(6) as threads:
        replies = threads.map(lambda n: request(url, str(n)).json, range(60))
        rig.gateway.set_policies({graph.id: Policy()})
        assert list(replies) == list(range(60))
    eventually(lambda: sum(map(is_alive, pids)) == 1)
    assert (graph.health().restarts, graph.health().status) == (0, "running")


def test_targets_share_the_calls_by_weight(rig):
    graphs = [rig.deploy(builtin("pack", ["input"], ["Int64"], "(Int64,)")) for _ in range(3)]
    route = graphs[0].route()
    route.targets = [Target(graph.id, weight) for graph, weight in zip(graphs, (9, 1, 0), strict=True)]
    rig.gateway.set_routes(Routes(endpoints=[route]))
    with websocket(rig.gateway.url("key")) as socket:
        for _ in range(400):
            socket.send("1")
            socket.recv()
    most, few, none = (graph.health().calls for graph in graphs)
    assert most + few == 400 and most > 3 * few > none == 0
