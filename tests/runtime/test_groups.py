"""Quick calls go to a real worker in groups, and callers cannot tell."""

import itertools
import json
import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from ppl.formats.model import Batch
from runtime.rig import eventually, request

# Only a call that has neighbours on both sides in its group meets the trouble, and only the first such call.
TROUBLED = """
    def is_inside_a_group():
        frame = sys._getframe()
        while frame and frame.f_code.co_name != "answer_in_turn":
            frame = frame.f_back
        return frame and frame.f_locals["first"] < frame.f_locals["call"] < frame.f_locals["last"]

    def is_first():
        try:
            return not os.mkdir(os.environ["PPL_CACHE_DIR"] + "/{name}")
        except FileExistsError:
            return False

    def process(n):
        os.write(1, b"ran %d\\n" % n)
        if is_inside_a_group() and is_first():
            os.write(1, b"trouble %d\\n" % n)
            {trouble}
        return str(n)
    run(process)
"""
BURST = 12


class Bursts:
    def __init__(self, rig, name, trouble, replicas=1, **options):
        # A batch hands its results on together.
        burst = rig.vertex("run(list)", name="burst", batch=Batch(size=BURST, wait=600))
        code = TROUBLED.format(name=name, trouble=trouble)
        troubled = rig.vertex(code, sources=["burst.0"], gives="String", **options)
        self.graph = rig.deploy(burst, troubled, replicas={"v": replicas})
        self.url, self.sent = self.graph.expose(), 0

    def until_trouble(self, callers):
        """Gives the calls of each burst. A busy machine may split a group early, so it can take several."""
        for _ in range(200):
            numbers, self.sent = range(self.sent, self.sent + BURST), self.sent + BURST
            yield {callers.submit(request, self.url, str(n)): n for n in numbers}
        pytest.fail("no group formed")

    def lines(self, word):
        return [list(map(int, line.split()[1:])) for line in self.graph.log() if line.startswith(f"{word} ")]

    def assert_each_ran_once(self):
        eventually(lambda: len(self.lines("ran")) >= self.sent)
        assert Counter(n for (n,) in self.lines("ran")) == Counter(range(self.sent))


@pytest.mark.parametrize(
    ("name", "trouble", "expected"),
    [
        ("large", "return 'x' * 300_000", "x" * 300_000),
        ("slow", "return time.sleep(0.05) or 'slow'", "slow"),
        ("raises", "raise KeyError", "component_error"),
        ("exits", "sys.exit(1)", "component_error"),
        ("killed", "os.kill(os.getpid(), signal.SIGKILL)", "component_error"),
        ("hangs", "time.sleep(600)", "timeout"),
    ],
    ids=lambda value: value[:8],
)
def test_trouble_with_one_call_leaves_the_others_to_run_once(rig, name, trouble, expected):
    bursts = Bursts(rig, name, trouble, timeout=2)
    with ThreadPoolExecutor(BURST) as callers:
        for calls in bursts.until_trouble(callers):
            answers = {n: call.result().json for call, n in calls.items()}
            if odd := {n: answer for n, answer in answers.items() if answer != str(n)}:
                break
    ((culprit,),) = eventually(lambda: bursts.lines("trouble"))
    assert list(odd) == [culprit]
    assert (odd[culprit] if isinstance(odd[culprit], str) else odd[culprit]["error"]["code"]) == expected
    bursts.assert_each_ran_once()


def test_the_neighbours_of_a_frozen_call_are_answered_meanwhile(rig):
    # A stopped process can do nothing for them, like one whose C code holds the interpreter.
    bursts = Bursts(rig, "frozen", "os.kill(os.getpid(), signal.SIGSTOP)", replicas=2)
    with ThreadPoolExecutor(BURST) as callers:
        for calls in bursts.until_trouble(callers):
            assert len(list(itertools.islice(as_completed(calls, 30), BURST - 1))) == BURST - 1
            eventually(lambda calls=calls: bursts.lines("trouble") or all(call.done() for call in calls))
            if bursts.lines("trouble"):
                break

        def thawed():
            for pid in bursts.graph.health(1).pids:
                os.kill(pid, signal.SIGCONT)
            return all(call.done() for call in calls)

        waiting = [n for call, n in calls.items() if not call.done()]
        eventually(thawed)
    assert waiting == [bursts.lines("trouble")[0][0]]
    assert [json.loads(call.result().body) for call in calls] == list(map(str, calls.values()))
    bursts.assert_each_ran_once()
