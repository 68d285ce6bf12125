"""What each vertex took and gave during one call."""

import json
import time
from itertools import islice
from typing import Any

from ppl.errors import PplError
from ppl.runtime.engine.masker import Masker
from ppl.runtime.engine.stage import Deliver, Outcome, Row, Stage, is_slow_to_decode, read_value
from ppl.runtime.reports import TraceRow
from ppl.typelang.arrays import Packed
from ppl.typelang.values import unchanged
from ppl.worker.codec import ARRAY, Buffer

_ROWS_PER_VERTEX, _ITEMS, _DEPTH, _LONGEST = 10, 6, 4, 200
_LARGEST_READ = 2**20


class Trace:
    def __init__(self, mask: Masker) -> None:
        self.rows: list[TraceRow] = []
        self._mask = mask
        self._counts: dict[str, int] = {}

    def watch(self, stage: Stage, inputs: Row, deliver: Deliver) -> Deliver:
        """`deliver`, made to leave a row for each outcome. The time is that since the one before."""
        vertex, since = stage.name, time.perf_counter()
        is_first = True

        def record(outcome: Outcome) -> None:
            nonlocal since, is_first
            count = self._counts.get(vertex, 0)
            is_error = isinstance(outcome, PplError)
            if is_error or (count < _ROWS_PER_VERTEX and (outcome is not None or is_first)):
                ms = round((time.perf_counter() - since) * 1000, 3)
                self.rows.append(
                    TraceRow(vertex=vertex, input=self._show(inputs), output=self._show(outcome), ms=ms)
                )
                self._counts[vertex] = count + 1
            since, is_first = time.perf_counter(), False
            deliver(outcome)

        return record

    def added_to(self, error: PplError) -> PplError:
        lines = [f"  {row.vertex}: {row.input} -> {row.output} ({row.ms:g} ms)" for row in self.rows]
        detail = "\n".join([error.detail, "Trace:", *lines]).strip() if lines else error.detail
        return PplError.from_envelope({"error": error.envelope()["error"] | {"detail": detail}})

    def _show(self, outcome: Outcome) -> str:
        if outcome is None:
            return "(no value)"
        if isinstance(outcome, PplError):
            return f"({outcome.code})"
        try:
            return ", ".join(map(self._part, outcome))
        except (PplError, ValueError):
            return "(unreadable)"

    def _part(self, part: Buffer) -> str:
        if len(part) > _LARGEST_READ and part[0] != ARRAY and is_slow_to_decode([part]):
            return f"<a value of {len(part):,} bytes>"
        return _cut(self._text(read_value(part, "", unchanged), 0))

    def _text(self, value: Any, depth: int) -> str:
        if isinstance(value, str):
            masked = self._mask(value).encode(errors="replace").decode()
            return json.dumps(masked[: _LONGEST + 1], ensure_ascii=False)
        if isinstance(value, bytes):
            return f"<{len(value):,} bytes>"
        if isinstance(value, Packed):
            if max(value.shape) > _ITEMS or len(value.shape) > _DEPTH:
                return repr(value)
            value = value.tolist()
        if not isinstance(value, dict | list | tuple | set):
            return self._mask(json.dumps(value))
        shown = [self._text(item, depth + 1) for item in islice(value, _ITEMS if depth < _DEPTH else 0)]
        if isinstance(value, dict):
            shown = [
                f"{key}: {self._text(item, depth + 1)}"
                for key, item in zip(shown, value.values(), strict=False)
            ]
        if len(value) > len(shown):
            shown.append(f"... {len(value) - len(shown):,} more")
        return ("{%s}" if isinstance(value, dict) else "[%s]") % ", ".join(shown)


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "..."
