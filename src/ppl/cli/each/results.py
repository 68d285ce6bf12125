"""The output of `--each`. Its whole lines are the only record of how far a run has come."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ppl.errors import PplError
from ppl.home import write_private

_OUTPUT, _ERROR = b'{"output":', b'{"error":'


class Results:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.count = self.failed = 0

    def add(self, lines: list[bytes]) -> None:
        self._stream.write(b"".join(lines))
        self._stream.flush()
        os.fsync(self._stream.fileno())
        self.count += len(lines)
        self.failed += sum(line.startswith(_ERROR) for line in lines)

    def resume(self, most: int) -> bool:
        """Counts the whole lines, and cuts off a torn one. False if ppl cannot have written them."""
        self._stream.seek(end := 0)
        for line in self._stream:
            is_ours = any(start.startswith(line[: len(start)]) for start in (_OUTPUT, _ERROR))
            if not is_ours or self.count == most:
                return False
            if line.endswith(b"\n"):
                end += len(line)
                self.count += 1
                self.failed += line.startswith(_ERROR)
        self._stream.truncate(end)
        return True


@contextlib.contextmanager
def results_at(path: Path, origin: str, most: int) -> Iterator[Results]:
    """`origin` stands for the input and the backend. A hidden file beside the output remembers it."""
    note = path.with_name(f".{path.name}.origin")
    with path.open("a+b") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Another run is writing {path.name}."
            raise PplError("conflict", message, suggestion="Wait for it to end.") from None
        results = Results(stream)
        if not path.stat().st_size:
            write_private(note, origin.encode())
        elif not (note.is_file() and note.read_bytes() == origin.encode() and results.resume(most)):
            raise PplError(
                "conflict",
                f"{path.name} is not the output of this input and backend, so it was left as it is.",
                detail="A run resumes only if neither the input nor its output has been changed.",
                suggestion="Name another --output, or delete that file to start afresh.",
                fields={"--output": "taken"},
            )
        yield results
