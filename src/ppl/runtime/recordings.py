"""Recorded calls on disk. The gateway adds to them, and only a replay reads them.

    recordings/RUNTIME_ID/ENDPOINT_ID/calls          its latest calls, with their answers
    recordings/RUNTIME_ID/ENDPOINT_ID/PROPOSAL_ID    what a replay of them showed

Only the server makes a runtime's folder. So once the server has removed one, a write that was already on its
way fails, and cannot bring the data back.
"""

import contextlib
import secrets
import shutil
import struct
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from ppl import limits
from ppl.home import Home, locked_folder

_CALLS = "calls"
_KEPT_REPORTS = 20
# How a MessagePack array begins: its tag, and the count of its items.
_ARRAY = struct.Struct(">BI")


class RecordedCall(Struct, frozen=True, array_like=True, gc=False):
    # Unix time.
    time: float
    body: bytes
    is_raw: bool
    # False if a vertex raised an error.
    was_answered: bool
    # As JSON, which for a stream is the array of its values. None if it was too large, or 0.2.0 recorded it.
    answer: bytes | None = None
    # The first line of what was raised. Empty for a stream, whose values up to then are not kept.
    error: str = ""
    # A web app's request with a method such as POST or DELETE.
    may_write: bool = False

    @property
    def size(self) -> int:
        return len(self.body) + len(self.answer or b"")


class Sample:
    """The latest calls that fit both a count and the limit on bytes."""

    def __init__(self, count: int, calls: Iterable[RecordedCall] = ()) -> None:
        self.calls: deque[RecordedCall] = deque()
        self.count = count
        self._room = limits.RECORDING.value
        self.has_overflowed = False
        for call in calls:
            self.add(call)

    def add(self, call: RecordedCall) -> None:
        self.calls.append(call)
        self._room -= call.size
        while len(self.calls) > self.count or self._room < 0:
            self._room += self.calls.popleft().size
            self.has_overflowed = True


class Recording:
    """One endpoint's folder."""

    def __init__(self, home: Home, runtime_id: str, endpoint_id: str) -> None:
        self._folder = home.recordings / runtime_id / endpoint_id

    def calls(self) -> list[RecordedCall]:
        """Oldest first."""
        try:
            return msgpack.decode((self._folder / _CALLS).read_bytes(), type=list[RecordedCall])
        except (FileNotFoundError, DecodeError):
            return []  # A power cut can leave the file empty.

    def extend(self, newer: Sample) -> None:
        with self._changing():
            older = [] if newer.has_overflowed else self.calls()
            calls = Sample(newer.count, [*older, *newer.calls]).calls
            # Encoding it whole would hold up the gateway's calls meanwhile, and double the memory.
            self._write(_CALLS, chain([_ARRAY.pack(0xDD, len(calls))], map(msgpack.encode, calls)))

    def report(self, proposal_id: str) -> bytes | None:
        try:
            return (self._folder / proposal_id).read_bytes()
        except FileNotFoundError:
            return None

    def keep_report(self, proposal_id: str, report: bytes) -> None:
        with self._changing():
            self._write(proposal_id, [report])
            reports = sorted(self._folder.glob("prp_*"), key=lambda path: path.stat().st_mtime)
            for path in reports[:-_KEPT_REPORTS]:
                path.unlink()

    def _changing(self) -> contextlib.AbstractContextManager[None]:
        """The server and both gateway processes take turns. Raises FileNotFoundError if recording is off."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return locked_folder(self._folder)

    def _write(self, name: str, pieces: Iterable[bytes]) -> None:
        draft = self._folder / "draft"
        draft.touch(0o600)
        with draft.open("wb") as stream:
            stream.writelines(pieces)
        draft.replace(self._folder / name)


def keep_only(home: Home, endpoint_ids: Mapping[str, Collection[str]]) -> None:
    """Lets these runtimes record, by id, and deletes what belongs to any other runtime or endpoint."""
    for runtime_id, kept in endpoint_ids.items():
        home.recordings.mkdir(mode=0o700, exist_ok=True)
        (home.recordings / runtime_id).mkdir(mode=0o700, exist_ok=True)
        _remove_others(home.recordings / runtime_id, kept)
    _remove_others(home.recordings, endpoint_ids)


def _remove_others(parent: Path, kept: Collection[str]) -> None:
    for folder in list(parent.glob("*")):
        if folder.name not in kept:
            # Renamed first, so that no writer can add to it while it is emptied.
            shutil.rmtree(folder.rename(parent / f"deleted-{secrets.token_hex(8)}"), ignore_errors=True)
