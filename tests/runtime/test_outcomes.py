"""How calls are counted for a deployment, and shared between an endpoint's targets."""

from ppl.runtime.routes import EndpointRoute, Key, Routes, Target
from runtime.rig import builtin, eventually, open_request, request

STREAM = """
    def process(n):
        yield 1 // n
        while n < 0:
            yield n
        yield 1 // (n - 1)
    run(process)
"""


def test_each_call_is_counted_once_by_how_it_ended_for_its_caller(rig):
    graph = rig.deploy(rig.vertex(STREAM, streaming=True))
    url = graph.expose()
    for body in (b"2", b"0", b"1", b"{", b'"text"'):
        request(url, body)
    assert graph(2) == [0, 1]
    endless = open_request(url, b"-1")
    with endless.getresponse() as response:
        response.readline()
    endless.close()
    expected = {200: 2, 500: 2, 422: 2, 499: 1}
    eventually(lambda: rig.gateway.health()[graph.id].outcomes.statuses == expected)


def test_the_first_target_takes_the_share_of_one_that_is_not_running(rig):
    first = rig.deploy(builtin("pack", ["input"], ["Int64"], "(Int64,)"))
    route = EndpointRoute(id="a", keys=[Key.of("key")], targets=[Target(first.id, 1), Target("dep_gone", 99)])
    rig.gateway.set_routes(Routes(endpoints=[route]))
    assert {request(rig.gateway.url("key"), b"1").status for _ in range(10)} == {200}
