"""The engine's rules, in one process and with no real time."""

import random
from collections import Counter, defaultdict

import pytest

from ppl.formats.model import Batch
from ppl.home import Home
from ppl.runtime.policy import Policy
from ppl.worker.codec import encode
from ppl.worker.frames import RESULT
from runtime.simulation import Simulation, vertex


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def test_a_lone_call_goes_at_once_and_those_that_arrive_together_stay_together(home):
    with Simulation(home, vertex("a", "input"), vertex("b", "a.0"), vertex("c", "b.0")) as graph:
        graph.arrive()
        assert graph.frames == [("a", 1)]
        graph.arrive(20)
        graph.answer_all()
        for name in "abc":
            assert [size for each, size in graph.frames if each == name] == [1, 20]
            assert graph.health(name).calls == 21
        assert graph.outcomes() == {f"{n}": f"c(b(a({n})))" for n in range(21)}


def test_calls_that_arrive_together_share_one_batch(home):
    with Simulation(home, vertex("a", "input", batch=Batch(size=8))) as graph:
        graph.arrive(5)
        assert graph.frames == [("a", 5)]


def test_free_replicas_share_what_arrives(home):
    with Simulation(home, vertex("a", "input"), replicas={"a": 3}) as graph:
        graph.arrive(9)
        assert graph.frames == [("a", 1), ("a", 4), ("a", 4)]


def test_a_slow_call_holds_up_neither_those_before_it_nor_those_after(home):
    with Simulation(home, vertex("a", "input"), replicas={"a": 2}) as graph:
        graph.arrive(6)
        other, slow = graph.workers if graph.workers[0].running == ["0"] else graph.workers[::-1]
        graph.act(slow.answer)
        graph.act(slow.split)
        assert (graph.outcomes(), slow.running) == ({"1": "a(1)"}, ["2"])
        while other.running:
            graph.act(other.answer)
        assert sorted(graph.outcomes()) == ["0", "1", "3", "4", "5"]


def test_a_slow_function_is_soon_sent_few_calls_at_once_and_a_quick_one_many_again(home):
    with Simulation(home, vertex("a", "input")) as graph:
        graph.arrive(200)
        for _ in range(12):
            graph.wait(1)
            graph.act(graph.workers[0].answer)
        assert max(size for _, size in graph.frames[-4:]) == 2
        graph.answer_all()
        assert graph.frames[-2] == ("a", 32)


def test_time_spent_behind_a_neighbour_does_not_count_against_a_timeout(home):
    with Simulation(home, vertex("a", "input", timeout=10)) as graph:
        graph.arrive(4)
        for _ in range(4):
            graph.wait(9)
            graph.act(graph.workers[0].answer)
        assert graph.outcomes() == {f"{n}": f"a({n})" for n in range(4)}


def test_a_group_that_is_split_late_gives_its_running_call_a_whole_timeout(home):
    with Simulation(home, vertex("a", "input", timeout=10)) as graph:
        graph.arrive(3)
        graph.act(graph.workers[0].answer)
        # The supervisor was held up while the first of the group ran.
        graph.now += 9
        graph.act(graph.workers[0].answer)
        graph.wait(0)
        graph.wait(9)
        graph.answer_all()
        assert graph.outcomes() == {f"{n}": f"a({n})" for n in range(3)}


def test_an_answer_just_after_its_timeout_is_dropped_and_saves_the_worker(home):
    with Simulation(home, vertex("a", "input", timeout=10)) as graph:
        graph.arrive(2)
        graph.wait(10.1)
        graph.answer_all()
        graph.wait(1)
        assert graph.outcomes() == {"0": "timeout", "1": "a(1)"}
        health = graph.health("a")
        assert (health.calls, health.errors, health.restarts) == (2, 1, 0)


def test_a_stuck_thread_is_replaced_only_once_its_neighbour_has_ended(home):
    with Simulation(home, vertex("a", "input", timeout=10, concurrency=2)) as graph:
        (worker,) = graph.workers
        worker.send = lambda *_: None
        for seconds in (9, 2):
            graph.arrive()
            graph.wait(seconds)
        graph.wait(1)
        graph.act(worker.listener.on_frames, [(RESULT, 2, [encode("in time")])])
        graph.wait(1)
        assert graph.outcomes() == {"0": "timeout", "1": "in time"} and worker not in graph.workers


def test_calls_that_wait_in_a_group_take_places_of_the_queue_and_jobs_do_not(home):
    with Simulation(home, vertex("a", "input", queue=3)) as graph:
        graph.arrive(4)
        graph.act(graph.workers[0].answer)
        assert graph.frames == [("a", 1), ("a", 3)]
        graph.arrive(5, bypasses_queue_limit=True)
        _, *refused = graph.arrive(3)
        graph.answer_all()
        assert [key for key, outcome in graph.outcomes().items() if outcome == "overloaded"] == refused


def test_a_group_is_bounded_by_its_bytes(home):
    with Simulation(home, vertex("a", "input")) as graph:
        graph.arrive(6, padding="x" * 30_000)
        graph.answer_all()
        assert [size for _, size in graph.frames] == [1, 2, 2, 1]


class Machine:
    """Does things at random, and notes for each call the errors to which they entitle it."""

    QUEUE, TIMEOUT = 6, 10

    def __init__(self, home, seed):
        options = {"queue": self.QUEUE, "timeout": self.TIMEOUT}
        self.graph = Simulation(
            home,
            vertex("a", "input", **options),
            vertex("b", "input", batch=Batch(size=3), **options),
            vertex("c", "a.0", "b.0", **options),
            replicas={"a": 2, "c": 2},
        )
        self.random = random.Random(seed)
        self.allowed = defaultdict(set)
        self.began_at = {}

    def step(self):
        moves = {self.arrive: 3, self.answer: 16, self.split: 2, self.wait: 1, self.hang_up: 1}
        moves |= {self.fail: 1, self.die: 0.5, self.scale: 0.3}
        self.random.choices(list(moves), list(moves.values()))[0]()
        self.check()

    def arrive(self):
        bypasses = self.random.random() < 0.2
        for call in self.graph.arrive(self.random.choice([1, 1, 3, 8]), bypasses):
            self.allowed[call] |= set() if bypasses else {"overloaded"}

    def answer(self):
        if worker := self._busy():
            self.graph.act(worker.answer)

    def fail(self):
        if worker := self._busy():
            self._blame(worker.running, "component_error")
            self.graph.act(worker.answer, fails=True)

    def split(self):
        if worker := self._busy():
            self.graph.act(worker.split)

    def die(self):
        if self.graph.workers:
            worker = self.random.choice(self.graph.workers)
            self._blame(worker.running, "component_error")
            self.graph.act(worker.stop)

    def wait(self):
        seconds = self.random.choice([0.1, 1, 6, 11])
        self.graph.wait(0)
        self.check()
        for worker in self.graph.workers:
            ends = self.graph.now + seconds - self.TIMEOUT
            self._blame(
                [call for call in worker.running if self.began_at[worker.name, call] <= ends], "timeout"
            )
        self.graph.wait(seconds)

    def hang_up(self):
        if waiting := [call for call in self.graph.calls.values() if not call.done()]:
            self.graph.act(self.random.choice(waiting).cancel)

    def scale(self):
        replicas = {name: self.random.randint(1, 3) for name in "abc"}
        self.graph.act(self.graph.deployment.follow, Policy(replicas=replicas))

    def check(self):
        graph = self.graph
        assert set(graph.runs.values()) <= {1}, "a call ran twice"
        self.began_at = dict.fromkeys(graph.runs, graph.now) | self.began_at
        for call, outcome in graph.outcomes().items():
            assert outcome == f"c(a({call}),b({call}))" or outcome in self.allowed[call]
        for worker in graph.workers:
            assert worker.running or not graph.health(worker.name).queued, "a call waits by an idle worker"

    def finish(self):
        graph = self.graph
        for _ in range(3):
            graph.answer_all()
            graph.wait(11)
        self.check()
        assert all(call.done() for call in graph.calls.values())
        counted = graph.deployment.health().outcomes
        assert (sum(counted.statuses.values()), counted.open_calls) == (len(graph.calls), 0)
        answered = [call for call, outcome in graph.outcomes().items() if outcome.startswith("c(")]
        assert counted.statuses.get(200, 0) == len(answered)
        for name, runs in Counter(name for name, _ in graph.runs).items():
            assert graph.health(name).calls - graph.health(name).errors <= runs <= graph.health(name).calls

    def _busy(self):
        return self.random.choice([worker for worker in self.graph.workers if worker.running] or [None])

    def _blame(self, calls, code):
        for call in calls:
            self.allowed[call].add(code)


def test_whatever_happens_each_call_runs_at_most_once_and_fails_only_by_its_own_fault(home):
    seen = Counter()
    for seed in range(25):
        machine = Machine(home, seed)
        with machine.graph:
            for _ in range(200):
                machine.step()
            machine.finish()
        seen.update(outcome.partition("(")[0] for outcome in machine.graph.outcomes().values())
        seen.update("group" for name, size in machine.graph.frames if name != "b" and size > 1)
    assert min(seen[each] for each in ("c", "group", "component_error", "timeout", "overloaded")) >= 20, seen
