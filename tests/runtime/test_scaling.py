"""Replicas that follow the load."""

from concurrent.futures import ThreadPoolExecutor

from ppl.runtime.policy import Policy, Range, Room
from runtime.rig import builtin, eventually, failure, is_alive, request

SLOW = "run(lambda n: time.sleep(0.02) or n)"


def follow(rig, graphs, fewest, most, **policy):
    ranges = {"v": Range(min=fewest, max=most, idle=0.3)}
    rig.gateway.set_policies({graph.id: Policy(ranges=ranges, **policy) for graph in graphs})


def under_load(graphs, condition):
    """Every call must get its own answer until `condition` holds."""
    is_over = []

    def call(number):
        while not is_over:
            number += 100
            assert graphs[number % len(graphs)](number) == number

    with ThreadPoolExecutor(8) as threads:
        callers = [threads.submit(call, number) for number in range(8)]
        try:
            eventually(condition, 60)
        finally:
            is_over.append(True)
    assert [caller.exception() for caller in callers] == [None] * 8


def test_replicas_grow_with_the_queue_go_to_zero_and_return(rig):
    graph = rig.deploy(rig.vertex(SLOW))
    url = graph.expose()
    follow(rig, [graph], 0, 3)
    under_load([graph], lambda: len(graph.health().pids) == 3)
    pids = graph.health().pids
    eventually(lambda: graph.health().status == "idle" and not any(map(is_alive, pids)))
    assert request(url + "/health", method="GET").status == 200
    assert graph(7) == 7
    assert (graph.health().restarts, graph.health().errors) == (0, 0)
    assert "Scaling from 0 to 1 replicas." in graph.log()


def test_vertices_share_the_room_that_their_runtime_has_left(rig):
    graphs = [rig.deploy(rig.vertex(SLOW)) for _ in range(2)]

    def workers():
        return sum(len(graph.health().pids) for graph in graphs)

    follow(rig, graphs, 1, 8, room=Room(runtime_id="run", spare_workers=1))
    under_load(graphs, lambda: workers() == 3 and min(graph.health().calls for graph in graphs) > 60)
    assert not [line for graph in graphs for line in graph.log() if "to 3" in line]
    follow(rig, graphs, 1, 8, room=Room(runtime_id="run", spare_workers=0))
    under_load(graphs, lambda: workers() == 2)


def test_a_stream_wakes_a_vertex_at_zero(rig):
    flatten = builtin("flatten", ["input"], ["[Int64]"], "Int64")
    graph = rig.deploy(flatten, rig.vertex("run(abs)", sources=["flatten.0"]))
    follow(rig, [graph], 0, 2)
    eventually(lambda: graph.health(1).status == "idle")
    assert graph([-1, -2, -3]) == [1, 2, 3]


def test_a_set_up_that_fails_on_waking_is_tried_again_for_a_later_call(rig):
    code = """
        count = len(os.listdir(os.environ["XDG_CACHE_HOME"]))
        assert count != 1, "the second start fails"
        run(abs)
    """
    graph = rig.deploy(rig.vertex(code, cache="waking"))
    marks = rig.home.node / "caches" / "waking"
    follow(rig, [graph], 0, 1)
    eventually(lambda: graph.health().status == "idle")
    (marks / "one").touch()
    assert "the second start fails" in failure(graph, -1).detail
    eventually(lambda: graph.health().status == "idle")
    (marks / "two").touch()
    assert graph(-1) == 1


def test_a_vertex_with_state_never_scales(rig):
    counting = rig.deploy(rig.vertex("run(lambda n, state: {'output': n, 'state': n}, initial_state=0)"))
    plain = rig.deploy(rig.vertex("run(abs)"))
    follow(rig, [counting, plain], 0, 3)
    eventually(lambda: plain.health().status == "idle")
    assert (counting.health().status, len(counting.health().pids)) == ("running", 1)
