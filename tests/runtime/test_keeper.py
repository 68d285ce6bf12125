"""The keeper's own parts. What every driver must do is in test_drivers.py."""

import random
import re

from ppl.runtime.drivers.keeper.output import LINE_COST, Throttle

DROPPED = re.compile(rb"\[ppl\] ([\d,]+) line\(s\) were dropped.*")


def test_every_line_is_passed_on_whole_or_counted():
    for seed in range(30):
        chance, now, written = random.Random(seed), [0.0], []
        rate = chance.choice([1000, 20_000, 10**7])
        throttle = Throttle(rate, written.append, lambda now=now: now[0])
        lines = [b"%d " % number + b"x" * chance.choice([0, 5, 300, 5000]) for number in range(1000)]
        text, start = b"".join(line + b"\n" for line in [*lines, b"last words"]), 0
        while start < len(text):
            throttle.feed(text[start : (start := start + chance.randint(1, 20_000))])
            now[0] += chance.choice([0, 0.01, 0.3])
        throttle.close()

        *shown, last = b"".join(written).splitlines()
        position = 0
        for line in shown:
            if dropped := DROPPED.fullmatch(line):
                position += int(dropped[1].replace(b",", b""))
            else:
                assert line == lines[position], seed
                position += 1
        assert (position, last) == (len(lines), b"last words"), seed
        cost = sum(len(line) + LINE_COST for line in shown)
        assert cost <= rate * (8 + now[0]) + 15_000 * (now[0] + 1), seed


def test_a_line_without_an_end_is_bounded_too():
    written = []
    throttle = Throttle(10_000, written.append, lambda: 0)
    for _ in range(1000):
        throttle.feed(b"x" * 50_000)
    throttle.close()
    assert len(b"".join(written)) < 100_000 and DROPPED.search(b"".join(written))
