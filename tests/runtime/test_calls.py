"""Graphs of single values, through the control client."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given

from ppl.runtime.plan import BoundFile
from ppl.typelang.types import record
from ppl.typelang.values import to_json
from runtime.rig import builtin, eventually, failure, is_alive, store
from strategies import seeded, typed_values


def test_a_graph_fans_out_joins_and_runs_what_feeds_nothing(rig):
    graph = rig.deploy(
        rig.vertex("run(lambda n: (n + 1, str(n)))", "split", ["input.n"], gives=["Int64", "String"]),
        rig.vertex("run(lambda n: print('saw', n) or n)", "aside", ["split.0"]),
        rig.vertex(
            "run(lambda n, text, end, unused=0: text * n + end + config.tail.decode())",
            "join",
            ["split.0", "split.1", "input.end"],
            ["Int64", "String", "String"],
            "String",
            config={"tail": ("Bytes", "Pw==")},
        ),
        outputs={"output.text": "join.0", "output.next": "split.0"},
    )
    assert graph({"n": 2, "end": "ü"}) == {"text": "222ü?", "next": 3}
    eventually(lambda: graph.log() == ["saw 3"])
    assert [(graph.health(n).calls, graph.health(n).node_ids) for n in range(3)] == [(1, ["local"])] * 3


def test_a_valid_value_survives_the_trip_through_a_worker(rig):
    examples = []
    seeded(given(typed_values())(lambda pair: examples.append(pair)))()
    # One record of all the examples, because a worker has one type and takes a moment to start.
    whole = record({f"f{n}": type_ for n, (type_, _) in enumerate(examples)})
    value = {f"f{n}": each for n, (_, each) in enumerate(examples)}
    echo = f"def process(value):\n    assert value == {value!r}\n    return value\nrun(process)"
    graph = rig.deploy(
        rig.vertex(echo, "a", takes=str(whole), gives=str(whole)),
        rig.vertex(echo, "b", ["a.0"], takes=str(whole), gives=str(whole)),
    )
    sent = to_json(whole)(value)
    assert graph(sent) == json.loads(json.dumps(sent))


def test_members_of_a_union_that_look_alike_in_json_stay_apart_between_workers(rig):
    either = "Bytes | String"
    graph = rig.deploy(
        rig.vertex("run(lambda n: b'aGk=' if n else 'aGk=')", "a", gives=either),
        rig.vertex("run(repr)", "b", ["a.0"], either, "String"),
    )
    assert (graph(0), graph(1)) == ("'aGk='", "b'aGk='")


def test_a_failing_call_fails_alone_and_shows_only_the_components_frames(rig):
    code = """
        import helper
        def process(n):
            return {0: lambda: helper.parse("{"), 1: lambda: "text", 2: lambda: 2**63}.get(n, lambda: n)()
        run(process)
    """
    helper = {"src/helper.py": "import json\ndef parse(text):\n    return json.loads(text)\n"}
    graph = rig.deploy(rig.vertex(code, "fussy", extra=helper))
    raised = failure(graph, 0)
    assert raised.code == "component_error"
    assert raised.message.startswith("Vertex fussy raised json.decoder.JSONDecodeError: ")
    assert 'File "src/helper.py", line 3' in raised.detail
    assert "decoder.py" not in raised.detail and "ppl/worker" not in raised.detail
    assert failure(graph, 1).detail == "expected Int64, found 'text'"
    assert "outside" in failure(graph, 2).detail
    assert failure(graph, "3").code == "type_mismatch"
    assert graph(3) == 3
    assert (graph.health().calls, graph.health().errors, graph.health().restarts) == (4, 3, 0)


@pytest.mark.parametrize(
    "code",
    [
        """
        import asyncio
        together = asyncio.Barrier(4)
        async def process(n):
            await together.wait()
            return -n
        run(process)
        """,
        """
        import threading
        together = threading.Barrier(4)
        run(lambda n: -n + 0 * together.wait())
        """,
    ],
    ids=["async", "threads"],
)
def test_a_replica_takes_as_many_calls_at_once_as_its_concurrency(rig, code):
    graph = rig.deploy(rig.vertex(code, concurrency=4, timeout=20))
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(graph, range(8))) == [-n for n in range(8)]


def test_replicas_take_turns(rig):
    graph = rig.deploy(rig.vertex("run(lambda n: os.getpid())"), replicas={"v": 2})
    assert sorted([graph(0), graph(0)]) == sorted(graph.health().pids)


def test_state_outlives_a_crash_and_a_failed_call_but_not_a_deploy(rig):
    code = """
        def process(n, state):
            state["seen"] += (n,)
            if n == -1:
                os._exit(3)
            assert n != -2
            return {"output": list(state["seen"]), "state": state}
        run(process, initial_state={"seen": ()})
    """
    vertex = rig.vertex(code, gives="[Int64]")
    graph = rig.deploy(vertex)
    assert graph(1) == [1]
    assert failure(graph, -1).message == "Vertex v exited with status 3."
    assert failure(graph, -2).code == "component_error"
    assert graph(2) == [1, 2]
    os.kill(graph.health().pids[0], signal.SIGKILL)
    eventually(lambda: graph.health().restarts == 2)
    assert graph(3) == [1, 2, 3]
    assert rig.deploy(vertex)(4) == [4]


def test_a_stuck_worker_is_replaced_and_the_call_does_not_run_again(rig):
    graph = rig.deploy(rig.vertex("run(lambda n: print('began', n) or time.sleep(n) or n)", timeout=0.4))
    (stuck,) = graph.health().pids
    assert failure(graph, 60).code == "timeout"
    assert graph(0) == 0
    assert not is_alive(stuck)
    assert graph.log().count("began 60") == 1


def test_an_async_call_that_times_out_is_cancelled_and_its_worker_stays(rig):
    code = "import asyncio\nasync def process(n):\n    return await asyncio.sleep(n, n)\nrun(process)"
    graph = rig.deploy(rig.vertex(code, timeout=0.4))
    assert failure(graph, 60).code == "timeout"
    assert (graph(0), graph.health().restarts, graph.health().errors) == (0, 0, 1)


def test_a_full_queue_refuses_and_loses_nothing(rig):
    code = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        def process(n):
            if n:
                print("held")
                signal.sigwait([signal.SIGUSR1])
            return n
        run(process)
    """
    graph = rig.deploy(rig.vertex(code, queue=2))
    with ThreadPoolExecutor(4) as threads:
        held = threads.submit(graph, 1)
        eventually(lambda: "held" in graph.log())
        others = [threads.submit(graph, 0) for _ in range(3)]
        (refused,) = eventually(lambda: [call for call in others if call.done()])
        os.kill(graph.health().pids[0], signal.SIGUSR1)
    assert refused.exception().code == "overloaded"
    assert [call.result() for call in (held, *others) if call is not refused] == [1, 0, 0]


def test_a_vertex_that_cannot_restart_says_so_and_comes_back(rig):
    code = """
        marker = os.environ["PPL_CACHE_DIR"] + "/broken"
        assert not os.path.exists(marker), "the marker is there"
        run(lambda n: n or open(marker, "w") and os._exit(1))
    """
    graph = rig.deploy(rig.vertex(code, cache="restarts"))
    assert failure(graph, 0).code == "component_error"
    down = failure(graph, 1)
    assert (down.code, graph.health().status) == ("unavailable", "restarting")
    assert "the marker is there" in down.detail
    (rig.home.node / "caches" / "restarts" / "broken").unlink()
    eventually(lambda: graph.health().status == "running")
    assert graph(1) == 1


@pytest.mark.parametrize(
    ("code", "options", "said"),
    [
        ("raise KeyError('no model')", {}, "raised KeyError: 'no model'"),
        ("print('giving up'); os._exit(4)", {}, "exited with status 4 during its set-up.\ngiving up"),
        ("def process(n): pass", {}, "never called run()"),
        ("run(lambda a, b: a)", {}, "cannot take 1 input"),
        ("def process(n): yield n\nrun(process)", {}, "worker.streaming: true"),
        ("run(lambda n, state: n, initial_state=object())", {}, "a value of type object"),
        ("run(lambda n, state: n, initial_state=0)", {"replicas": {"bad": 2}}, "cannot have 2 replicas"),
        ("run(int)", {"digest": "0" * 64}, "could not be started"),
    ],
)
def test_a_failed_set_up_names_the_vertex_and_leaves_nothing(rig, code, options, said):
    replicas = options.pop("replicas", None)
    error = failure(rig.deploy, rig.vertex(code, "bad", **options), replicas=replicas)
    assert error.code == "deploy_failed"
    assert error.message.startswith("Vertex bad ")
    assert said in f"{error.message}\n{error.detail}"
    assert rig.gateway.health() == {}
    assert not list((rig.home.node / "scratch").iterdir())


def test_a_set_up_that_hangs_fails_the_deploy_and_stops_the_other_vertices(rig):
    plan = rig.plan(
        rig.vertex("print(os.getpid())\nrun(int)", "good"),
        rig.vertex("print(os.getpid())\ntime.sleep(600)", "slow", ["good.0"]),
    )
    heard = []
    error = failure(rig.gateway.start, plan, 1.5, lambda channel, text: heard.append((channel, text)))
    assert error.code == "deploy_failed" and "slow did not get ready within 1.5 s" in error.message
    assert ("step", "Starting slow") in heard
    assert not any(is_alive(int(text.split()[1])) for channel, text in heard if channel == "log")


def test_a_worker_sees_its_files_and_modules_and_nothing_of_the_server(rig):
    code = """
        import importlib.util, ppl.worker, pipelogic.worker, sibling
        assert pipelogic.worker is ppl.worker and __name__ == "__main__" and config.extra is None
        assert not importlib.util.find_spec("msgspec") and "asyncio" not in sys.modules
        open("scratch.txt", "w").close()
        run(lambda n: sibling.WORD + open(config["data"] + "/a.txt").read())
    """
    data = BoundFile(digest=store(rig.home, {"a.txt": " file"}), name="data", is_folder=True)
    options = {"extra": {"src/sibling.py": "WORD = 'bound'"}, "files": {"data": data, "extra": None}}
    assert rig.deploy(rig.vertex(code, gives="String", **options))(0) == "bound file"


def test_built_ins_run_in_the_gateway_however_long_the_chain(rig):
    chain = [builtin("constant", [], [], "Int64", "c0", value=7)]
    for n in range(0, 998, 2):
        chain.append(builtin("pack", [f"c{n}.0"], ["Int64"], "{x: Int64}", f"c{n + 1}", fields=["x"]))
        chain.append(builtin("pick", [f"c{n + 1}.0"], ["{x: Int64}"], "Int64", f"c{n + 2}", field="x"))
    assert rig.deploy(*chain)(None) == 7


def test_secrets_are_masked_in_logs_errors_and_traces(rig):
    secret = "sk-" + "0123456789abcdef" * 6
    code = """
        def process(n):
            print("using", config.key)
            assert n != 1, config.key
            return config.key if n != 2 else [config.key]
        run(process)
    """
    graph = rig.deploy(
        rig.vertex(code, gives="String", config={"key": ("String", secret)}),
        rig.vertex("run(len)", "size", ["v.0"], "String"),
        masked=[secret],
    )
    traced = rig.gateway.call(graph.id, b"0", trace=True)
    assert (bytes(traced.output), traced.output_type) == (b"99", "Int64")
    rows = [(row.vertex, row.input, row.output) for row in traced.trace]
    assert rows == [("v", "0", '"***"'), ("size", '"***"', "99")]
    raised = failure(rig.gateway.call, graph.id, b"1", trace=True)
    assert raised.message == "Vertex v raised AssertionError: ***."
    assert "Trace:\n  v: 1 -> (component_error)" in raised.detail
    shortened = failure(graph, 2)
    assert "using ***" in graph.log()
    assert "89abcdef" not in str([raised.envelope(), shortened.envelope(), graph.log()])
