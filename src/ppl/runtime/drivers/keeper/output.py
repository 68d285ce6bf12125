"""Passes on what a worker prints, at a bounded rate, so that its supervisor always has time for calls."""

import os
import select
import threading
import time
from collections.abc import Callable

# A line costs the supervisor as much as this many bytes of text.
LINE_COST = 256
_BURST_SECONDS = 8
_LONGEST_PIECE = 2**16
# The end of what was dropped is kept, since it may be the traceback of a crash.
_KEPT_BYTES, _KEPT_LINES = 4096, 40

_printing = threading.Lock()


class Throttle:
    """Lets whole lines through while it has credit. Then it drops them for a second, and says how many."""

    def __init__(self, rate: int, write: Callable[[bytes], None], clock: Callable[[], float]) -> None:
        self._rate, self._write, self._clock = rate, write, clock
        self._credit, self._credited_at = float(rate * _BURST_SECONDS), clock()
        self._unfinished = b""
        self._is_mid_line = False
        self._dropped, self._tail = 0, b""
        self._dropping_until = 0.0

    @property
    def seconds_to_drop(self) -> float | None:
        """None unless lines are being dropped."""
        return max(self._dropping_until - self._clock(), 0) if self._dropped else None

    def feed(self, data: bytes) -> None:
        """Also to be called, with nothing, when `seconds_to_drop` have passed."""
        if self.seconds_to_drop == 0:
            self._report()
        data = self._unfinished + data
        end = data.rfind(b"\n") + 1
        if not end and len(data) >= _LONGEST_PIECE:
            # Not inside a word, where half of a secret would escape masking.
            end = data.rfind(b" ") + 1 or len(data)
        self._unfinished = data[end:]
        self._take(data[:end])

    def close(self) -> None:
        self._take(self._unfinished)
        if self._dropped:
            self._report()

    def _take(self, text: bytes) -> None:
        if not self._dropped and (end := self._afford(text)):
            self._write(text[:end])
            self._is_mid_line = not text.endswith(b"\n", 0, end)
            text = text[end:]
        if text:
            if not self._dropped:
                self._dropping_until = self._clock() + 1
            text = text if text.endswith(b"\n") else text + b"\n"
            self._dropped += text.count(b"\n")
            self._tail = (self._tail + text[-_KEPT_BYTES:])[-_KEPT_BYTES:]

    def _afford(self, text: bytes) -> int:
        """Pays for as many of the lines as it can, and gives the offset at which they end."""
        now = self._clock()
        self._credit = min(self._credit + (now - self._credited_at) * self._rate, self._rate * _BURST_SECONDS)
        self._credited_at = now
        start = 0
        while start < len(text):
            end = text.find(b"\n", start) + 1 or len(text)
            if (cost := end - start + LINE_COST) > self._credit:
                break
            self._credit -= cost
            start = end
        return start

    def _report(self) -> None:
        # A full tail begins in the middle of a line.
        first = 1 if len(self._tail) == _KEPT_BYTES else 0
        kept = self._tail.split(b"\n")[first:-1][-_KEPT_LINES:]
        if count := self._dropped - len(kept):
            kept.insert(0, f"[ppl] {count:,} line(s) were dropped: the worker printed too fast.".encode())
        self._write((b"\n" if self._is_mid_line else b"") + b"\n".join(kept) + b"\n")
        self._dropped, self._tail, self._is_mid_line = 0, b"", False


def relay(source: int, rate: int) -> None:
    """Copies `source` to standard output until it ends."""
    throttle = Throttle(rate, _print, time.monotonic)
    while True:
        if not select.select([source], [], [], throttle.seconds_to_drop)[0]:
            throttle.feed(b"")
        elif data := os.read(source, _LONGEST_PIECE):
            throttle.feed(data)
        else:
            return throttle.close()
        if throttle.seconds_to_drop is not None:
            # Otherwise a flood would keep a second core busy.
            time.sleep(0.001)


def reporter(rate: int) -> Callable[[str], None]:
    """Prints the keeper's own lines. Each is with the supervisor when it returns, unless it was dropped."""
    throttle, turn = Throttle(rate, _print, time.monotonic), threading.Lock()

    def report(line: str) -> None:
        with turn:
            throttle.feed(f"{line}\n".encode())

    return report


def _print(text: bytes) -> None:
    try:
        with _printing:
            while text:
                text = text[os.write(1, text) :]
    except OSError:
        return  # The supervisor is gone.
