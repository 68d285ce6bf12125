"""Wrong passwords are checked slowly, and keep nobody else waiting for long."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from harness import PASSWORD, eventually, post
from ppl.errors import PplError
from ppl.services import throttle
from ppl.services.throttle import FREE_FAILURES, Source, Throttle
from scenes import call, chain, code, release
from visitor import Visitor

pytestmark = pytest.mark.in_process


@pytest.fixture
def clock(monkeypatch):
    """Time stands still, and a pause lasts for as long as `runs` is clear."""
    clock = SimpleNamespace(pauses=[], runs=threading.Event(), monotonic=lambda: 0)
    clock.sleep = lambda seconds: (clock.pauses.append(seconds), clock.runs.wait())
    clock.runs.set()
    monkeypatch.setattr(throttle, "time", clock)
    monkeypatch.setattr(throttle, "LONGEST_WAIT_SECONDS", 600)
    yield clock
    clock.runs.set()


class Attack:
    """A guesser has used up the strangers' free failures, and now holds up their queue."""

    def __init__(self, clock, pool):
        self.throttle, self.checked, self._pool = Throttle(), [], pool
        assert self.throttle.check("ann", Source("here", "desk", False), lambda: True)
        for _ in range(FREE_FAILURES):
            self.throttle.check("ann", Source("here", "guesser", False), lambda: False)
        clock.runs.clear()
        pool.submit(self.throttle.check, "ann", Source("here", "guesser", False), lambda: False)
        eventually(lambda: clock.pauses)

    def join(self, terminal, address="here"):
        source = Source(address, terminal, False)
        answer = self._pool.submit(
            self.throttle.check, "ann", source, lambda: not self.checked.append(terminal)
        )
        eventually(lambda: any(each.source == source for each in self.throttle._waiting))
        return answer


@pytest.fixture
def attack(clock):
    with ThreadPoolExecutor(10) as pool:
        yield Attack(clock, pool)
        clock.runs.set()


def test_new_terminals_addresses_and_users_do_not_speed_up_guessing(clock):
    guessed = Throttle()
    for number in map(str, range(100)):
        assert not guessed.check(number, Source(number, number, False), lambda: False)
    assert clock.pauses == [5] * 95


def test_a_familiar_terminal_and_a_trusted_source_do_not_wait_behind_strangers(attack):
    assert attack.throttle.check("ann", Source("here", "desk", False), lambda: True)
    assert attack.throttle.check("ann", Source("here", "new", True), lambda: True)


def test_whoever_is_least_like_the_guesser_goes_first(attack, clock):
    answers = [attack.join("remote", "there"), *map(attack.join, ("older", "newer", "guesser"))]
    assert attack.checked == []
    clock.runs.set()
    assert all(answer.result() for answer in answers)
    assert attack.checked == ["remote", "newer", "older", "guesser"]


def test_a_full_queue_drops_its_last_unchecked(attack, monkeypatch):
    monkeypatch.setattr(throttle, "LONGEST_QUEUE", 2)
    oldest, *_ = [attack.join(terminal) for terminal in "abc"]
    with pytest.raises(PplError, match="was not checked"):
        oldest.result()
    assert attack.checked == []


@pytest.mark.slow
def test_a_person_rolls_back_while_an_agent_guesses(fresh, clock):
    recovery, person = fresh.login()["recovery_code"], fresh.person
    person("runtime create production --protected --yes")
    for name in ("good", "bad"):
        release(fresh, name, repr(name))
        chain(person, "live", name, "--deploy", "--runtime", "production", "--yes")

    def log_in(password, **more):
        return post(f"{fresh.url}/v1/session/login", {"user": "admin", "password": password} | more)

    assert [code(log_in(f"guess {number}")) for number in range(6)] == ["not_logged_in"] * 5 + [
        "rate_limited"
    ]
    # The right password is let in even from the guesser's own place.
    assert log_in(PASSWORD)[0] == 200
    assert Visitor(fresh).log_in("/review").status == 200
    clock.runs.clear()
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(log_in, "another guess")
            eventually(lambda: len(clock.pauses) == 2)
            fresh.elsewhere("login --once --password-stdin -- backend rollback live --yes", stdin=PASSWORD)
            assert call(person, "live", "") == "good"
            assert log_in("a new password", recovery_code=recovery)[0] == 200
        finally:
            clock.runs.set()


def test_a_stranger_may_send_the_longest_login_and_nothing_much_larger(workspace):
    login = f"{workspace.url}/v1/session/login"
    assert code(post(login, {"user": "nobody", "password": "😀" * 10_000})) == "not_logged_in"
    assert code(post(login, {"password": "x" * 300_000})) == "too_large"
