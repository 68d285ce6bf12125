"""Keeps secret values out of logs, errors and traces, and cuts what workers print into lines."""

import codecs
import json
import re
from collections.abc import Callable, Iterable
from itertools import groupby, zip_longest
from urllib.parse import quote

from ppl.worker.frames import CALL_MARK

MASK = "***"
_LONGEST_LINE = 8000
_SHORTEST_PIECE = 6
_LINE_END = re.compile(f"(?:{CALL_MARK}([0-9]{{1,18}}))?\n")


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = set()
        for secret in secrets:
            forms |= {secret, secret.strip(), json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, "")}
            # Logs go line by line. Very short lines, such as a lone brace, give nothing away.
            forms |= {line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST_PIECE}
        self._forms = sorted(filter(None, forms), key=len, reverse=True)
        self.longest = len(self._forms[0]) if self._forms else 0

    def __call__(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text

    def shortened(self, text: str) -> str:
        """Also masks the two ends of a secret whose middle a message has replaced with '...'."""
        text = self(text)
        for form in self._forms if "..." in text else ():
            for size in range(min(len(form), 64), _SHORTEST_PIECE - 1, -1):
                for cut in ("...", "'..."):
                    text = text.replace(form[:size] + cut, MASK + cut)
                text = text.replace("..." + form[-size:], "..." + MASK)
        return text


class Lines:
    """One worker's output. Memory stays bounded even if it never prints a line break.

    `emit` gets lines, and the number of the call that printed them, or 0.
    """

    def __init__(self, mask: Masker, emit: Callable[[list[str], int], None]) -> None:
        self._mask = mask
        self._emit = emit
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._open = ""

    def feed(self, data: bytes) -> None:
        parts = _LINE_END.split(self._open + self._decode(data))
        *whole, rest = self._mask("\n".join(parts[::2])).split("\n")
        # Masking a secret of several lines joins them, and then the marks no longer fit.
        calls = parts[1::2] if len(whole) == len(parts) // 2 else []
        # Enough is held back for a secret that has only begun to arrive.
        ready = max(len(rest) - self._mask.longest, 0) // _LONGEST_LINE * _LONGEST_LINE
        if ready:
            whole.append(rest[:ready])
        self._open = rest[ready:]
        for call, lines in groupby(zip_longest(whole, calls), key=lambda pair: pair[1]):
            self._emit(
                [piece for line, _ in lines for piece in _pieces(line.removesuffix("\r"))], int(call or 0)
            )

    def close(self) -> None:
        if self._open:
            self.feed(b"\n")


def _pieces(line: str) -> list[str]:
    return [line[start : start + _LONGEST_LINE] for start in range(0, len(line) or 1, _LONGEST_LINE)]
