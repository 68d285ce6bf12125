"""Failures of component code, put in the words that its author needs."""

import os

from ppl.worker.codec import encode

_PLATFORM = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LONGEST = 16_000


class Misuse(Exception):
    """The component broke a rule of the platform. The text completes 'Vertex NAME ...'."""

    def __init__(self, summary: str, detail: str = "", code: str = "component_error") -> None:
        super().__init__(summary)
        self.summary, self.detail, self.code = summary, detail, code


def report(error: BaseException, source: str) -> bytes:
    """The one part of an ERROR frame. The gateway shortens the texts further, after it has masked secrets."""
    if isinstance(error, Misuse):
        return encode([error.code, error.summary, error.detail])
    summary, detail = _describe(error, source + os.sep)
    return encode(["component_error", summary[:_LONGEST], detail[-_LONGEST:]])


def _describe(error: BaseException, source: str) -> tuple[str, str]:
    import traceback

    described = traceback.TracebackException.from_exception(error)
    pending = [described]
    while pending:
        link = pending.pop()
        own = [frame for frame in link.stack if frame.filename.startswith(source)]
        link.stack[:] = own or [frame for frame in link.stack if not frame.filename.startswith(_PLATFORM)]
        pending += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    name = type(error).__name__
    lines = "".join(described.format_exception_only()).splitlines()
    headline = next((line for line in lines if name in line and not line.startswith(" ")), name)
    return f"raised {headline}".replace(source, ""), "".join(described.format()).replace(source, "").rstrip()
