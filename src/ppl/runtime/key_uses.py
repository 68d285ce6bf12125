"""How much each caller's key has been used. Each gateway process has a file, and the server adds them up."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct, json

from ppl.home import Home, write_private
from ppl.runtime.reports import Lane


class Uses(Struct):
    calls: int = 0
    # Past the key's rate.
    refused: int = 0
    # The Unix time of the latest call that was let in.
    last_at: float = 0

    def __add__(self, other: "Uses") -> "Uses":
        return Uses(self.calls + other.calls, self.refused + other.refused, max(self.last_at, other.last_at))


def add(home: Home, endpoint_id: str, lane: Lane, newer: Mapping[str, Uses]) -> None:
    """`newer` is by key id."""
    path = home.endpoints / endpoint_id / f"uses-{lane}.json"
    older = _read(path) if path.exists() else {}
    write_private(path, json.encode(older | {key: older.get(key, Uses()) + newer[key] for key in newer}))


def of_key(home: Home, endpoint_id: str, key_id: str) -> Uses:
    paths = (home.endpoints / endpoint_id).glob("uses-*.json")
    return sum((_read(path).get(key_id, Uses()) for path in paths), Uses())


def _read(path: Path) -> dict[str, Uses]:
    return json.decode(path.read_bytes(), type=dict[str, Uses])
