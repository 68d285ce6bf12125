"""The outbound requests of one run of a replay. Its proxies write them, and the server reads them."""

import hashlib
import threading
from pathlib import Path
from typing import Literal

from msgspec import Struct, json

from ppl.limits import KB, MB

# Of one body, and of all of them.
_KEPT_BYTES, _ALL_KEPT_BYTES = 64 * KB, 32 * MB
# Refusals cost a worker nothing, so their number needs a bound too.
_ENTRIES_PER_REQUEST = 10

# A request whose host was down or busy has two entries: `sent`, and then `failed`.
Fate = Literal["sent", "refused", "over_budget", "failed"]


class Entry(Struct, frozen=True):
    fate: Fate
    # The method and the URL, or only the host if the proxy saw no more.
    request: str
    body: str = ""

    @property
    def destination(self) -> str:
        return self.request.partition("?")[0]


class RequestLog:
    """One for all the workers of a run, so that a worker's restart does not renew the budget."""

    def __init__(self, path: str, budget: int) -> None:
        self._path, self._requests_left = path, budget
        self._entries_left = _ENTRIES_PER_REQUEST * max(budget, 100)
        self._bytes_left = _ALL_KEPT_BYTES
        self._lock = threading.Lock()

    def spend(self) -> bool:
        with self._lock:
            self._requests_left -= 1
            return self._requests_left >= 0

    def write(self, fate: Fate, request: str, body: bytes = b"") -> None:
        with self._lock:
            self._entries_left -= 1
            if not self._path or self._entries_left < 0:
                return
            text = _cut(body, _KEPT_BYTES if self._bytes_left > 0 else 0)
            entry = Entry(fate, _cut(request.encode(), KB), text)
            with open(self._path, "ab") as file:
                self._bytes_left -= file.write(json.encode(entry) + b"\n")


def _cut(whole: bytes, most: int) -> str:
    """With a digest if anything is lost, so that what differs only there still differs."""
    if (text := whole[:most].decode(errors="replace")).encode() == whole:
        return text
    return f"{text} … ({len(whole):,} bytes, SHA-256 {hashlib.sha256(whole).hexdigest()[:16]})"


class RequestLogReader:
    def __init__(self, path: Path) -> None:
        path.touch()
        self.path, self._offset = path, 0

    def take(self) -> list[Entry]:
        """What was written since the last time."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole, end, _ = file.read().rpartition(b"\n")
        self._offset += len(whole + end)
        return json.Decoder(Entry).decode_lines(whole)
