"""Keeps secret values out of logs, errors and traces, and cuts what workers print into lines."""

import codecs
import json
from collections.abc import Callable, Iterable
from urllib.parse import quote

MASK = "***"
_LONGEST_LINE = 8000
_SHORTEST_PIECE = 6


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
    """One worker's output. Memory stays bounded even if it never prints a line break."""

    def __init__(self, mask: Masker, emit: Callable[[list[str]], None]) -> None:
        self._mask = mask
        self._emit = emit
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._open = ""

    def feed(self, data: bytes) -> None:
        *whole, rest = self._mask(self._open + self._decode(data)).split("\n")
        # Enough is held back for a secret that has only begun to arrive.
        ready = max(len(rest) - self._mask.longest, 0) // _LONGEST_LINE * _LONGEST_LINE
        if ready:
            whole.append(rest[:ready])
        self._open = rest[ready:]
        if whole:
            self._emit([piece for line in whole for piece in _pieces(line.removesuffix("\r"))])

    def close(self) -> None:
        if self._open:
            self.feed(b"\n")


def _pieces(line: str) -> list[str]:
    return [line[start : start + _LONGEST_LINE] for start in range(0, len(line) or 1, _LONGEST_LINE)]
