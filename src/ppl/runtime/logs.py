"""Each deployment's log on disk: the gateway writes it, and anyone may read it with no gateway running."""

import contextlib
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from ppl.home import Home
from ppl.limits import LOG


class LogLine(msgspec.Struct, frozen=True, omit_defaults=True):
    # Grows by one with each line of the deployment, across restarts of the gateway too.
    seq: int
    # Unix time.
    time: float
    vertex: str
    text: str
    # The call that printed or caused it, where that is known.
    call_id: str = ""


_BLOCK = 2**16
_decode = msgspec.json.Decoder(LogLine).decode
_encode = msgspec.json.Encoder().encode_lines


def _files(home: Home, deployment_id: str) -> tuple[Path, Path]:
    """The newer half of the log, and the older."""
    folder = home.logs / "deployments"
    return folder / f"{deployment_id}.jsonl", folder / f"{deployment_id}.older.jsonl"


def read_log(
    home: Home,
    deployment_id: str,
    vertex: str | None = None,
    tail: int | None = None,
    after: int = 0,
    call_id: str = "",
) -> list[LogLine]:
    """The last `tail` lines whose `seq` is above `after`, oldest first. `call_id` may be an id's start."""
    found: list[LogLine] = []
    oldest_seen = float("inf")
    for path in _files(home, deployment_id):
        for text in _last_to_first(path):
            try:
                line = _decode(text)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue  # Half written, by a crash or a full disk.
            if line.seq <= after or len(found) == tail:
                return found[::-1]
            # If the log was rotated between the two reads, the same lines come twice.
            if line.seq < oldest_seen and vertex in (None, line.vertex) and line.call_id.startswith(call_id):
                found.append(line)
            oldest_seen = min(oldest_seen, line.seq)
    return found[::-1]


def _last_to_first(path: Path) -> Iterator[bytes]:
    """A file's lines. It is read from its end, so a tail costs little however long the log is."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        end, first = file.seek(0, os.SEEK_END), b""
        while end:
            start = file.seek(max(end - _BLOCK, 0))
            first, *others = (file.read(end - start) + first).split(b"\n")
            yield from reversed(others)
            end = start
        yield first


def logged_before(home: Home, moment: float) -> set[str]:
    """The ids of the deployments that have a log and have added nothing to it since `moment`."""
    found = set()
    for path in (home.logs / "deployments").glob("*.jsonl"):
        deployment_id = path.name.partition(".")[0]
        with contextlib.suppress(FileNotFoundError):
            if _files(home, deployment_id)[0].stat().st_mtime < moment:
                found.add(deployment_id)
    return found


def delete_log(home: Home, deployment_id: str) -> None:
    for path in _files(home, deployment_id):
        path.unlink(missing_ok=True)


class LogWriter:
    def __init__(self, home: Home, deployment_id: str) -> None:
        self._newer, self._older = _files(home, deployment_id)
        self._half = LOG.value // 2
        self._last_lines = partial(read_log, home, deployment_id, tail=1)
        # The file's size as this writer left it. During a restart another gateway writes to it too.
        self._seq, self._size = 0, -1
        self._may_be_torn = self._newer.exists()

    def write(self, vertex: str, texts: list[str], call_id: str = "") -> None:
        now, size = time.time(), 0
        # It may not exist yet, or the other gateway may have just rotated it.
        with contextlib.suppress(OSError):
            size = self._newer.stat().st_size
        if size != self._size:
            with contextlib.suppress(OSError):
                self._seq = max([self._seq, *(line.seq for line in self._last_lines())])
        lines = _encode(
            [LogLine(self._seq + n, now, vertex, text, call_id) for n, text in enumerate(texts, 1)]
        )
        self._seq += len(texts)
        start, self._may_be_torn = b"\n" * self._may_be_torn, True
        # A full disk loses lines, but must not fail calls.
        with contextlib.suppress(OSError):
            if not size:
                self._newer.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            elif size + len(lines) > self._half:
                self._newer.replace(self._older)
            with self._newer.open("ab") as stream:
                stream.write(start + lines)
                self._size = stream.tell()
            self._may_be_torn = False
