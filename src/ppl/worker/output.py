"""Marks each line that Python prints during a call with that call's number.

The mark goes at the line's end, where the gateway takes it off and files the line under the call's id.
What other programs and C code print bypasses this, and stays unmarked.
"""

from __future__ import annotations

import io
import os
import sys
from contextvars import ContextVar
from typing import Any

from ppl.worker.frames import CALL_MARK

# Each thread and task has its own, so calls that run at once do not mix.
CURRENT_CALL: ContextVar[int] = ContextVar("call", default=0)


class _Marking(io.FileIO):
    def write(self, data: Any) -> int:
        given = marked = bytes(data)
        if call := CURRENT_CALL.get():
            marked = given.replace(b"\n", f"{CALL_MARK}{call}\n".encode())
        while marked:
            marked = marked[super().write(marked) :]
        return len(given)


def mark_lines() -> None:
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        raw = _Marking(old.fileno(), "w", closefd=False)
        setattr(sys, name, io.TextIOWrapper(raw, old.encoding, old.errors, write_through=True))
    # A pool of processes that one call forks goes on to work for others.
    os.register_at_fork(after_in_child=lambda: CURRENT_CALL.set(0))
