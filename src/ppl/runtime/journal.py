"""The outbound requests of one run of a replay. Its proxies write them, and the server reads them."""

import threading
from pathlib import Path
from typing import Literal

from msgspec import Struct, json

from ppl.limits import KB

_KEPT_BYTES = 64 * KB
# Refusals cost a worker nothing, so their number needs a bound too.
_ENTRIES_PER_REQUEST = 10

Fate = Literal["sent", "refused", "over_budget"]


class Entry(Struct):
    # `failed` follows a request's own entry, if its host was down or busy.
    fate: Fate | Literal["failed"]
    # The method and the URL, or only the host if the proxy saw no more.
    request: str
    body: str = ""


class Journal:
    """One for all the workers of a run, so that a worker's restart does not renew the budget."""

    def __init__(self, path: str, budget: int) -> None:
        self._path, self._requests_left = path, budget
        self._entries_left = _ENTRIES_PER_REQUEST * max(budget, 100)
        self._lock = threading.Lock()

    def spend(self) -> bool:
        with self._lock:
            self._requests_left -= 1
            return self._requests_left >= 0

    def write(self, fate: Fate | Literal["failed"], request: str, body: bytes = b"") -> None:
        entry = Entry(fate, request[:KB], body[:_KEPT_BYTES].decode(errors="replace"))
        with self._lock:
            self._entries_left -= 1
            if self._path and self._entries_left >= 0:
                with open(self._path, "ab") as file:
                    file.write(json.encode(entry) + b"\n")


class JournalReader:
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
