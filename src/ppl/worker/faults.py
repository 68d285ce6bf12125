"""Failures of component code, put in the words that its author needs."""

from __future__ import annotations

import errno
import os

from ppl.typelang.scalars import MOST_FAULTS
from ppl.worker import Invalid
from ppl.worker.codec import encode

_PLATFORM = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LONGEST, _LONGEST_PROBLEM = 16_000, 1000
_SQLITE_CANNOT_WRITE = ("unable to open database file", "attempt to write a readonly database")


class Misuse(Exception):
    """The component broke a rule of the platform. The text completes 'Vertex NAME ...'."""

    def __init__(self, summary: str, detail: str = "", code: str = "component_error") -> None:
        super().__init__(summary)
        self.summary, self.detail, self.code = summary, detail, code


class Mismatch(Invalid):
    """A value of the wrong type, where the gateway has left the check to the worker."""


def report(error: BaseException, source: str) -> bytes:
    """The one part of an ERROR frame. The gateway shortens the texts further, after it has masked secrets."""
    if isinstance(error, Misuse):
        return encode([error.code, error.summary, error.detail, {}])
    if isinstance(error, Invalid):
        listed = list(error.fields.items())[:MOST_FAULTS]
        fields = {str(place)[:200]: str(problem)[:_LONGEST_PROBLEM] for place, problem in listed}
        code = "type_mismatch" if isinstance(error, Mismatch) else "invalid"
        return encode([code, str(error)[:_LONGEST], "", fields])
    summary, detail = describe_error(error, source)
    return encode(["component_error", summary[:_LONGEST], detail[-_LONGEST:], {}])


def describe_error(error: BaseException, source: str) -> tuple[str, str]:
    """'raised ...', and the traceback with only the component's own frames."""
    import traceback

    prefix = source + os.sep
    described = traceback.TracebackException.from_exception(error)
    pending = [described]
    while pending:
        link = pending.pop()
        own = [frame for frame in link.stack if frame.filename.startswith(prefix)]
        link.stack[:] = own or [frame for frame in link.stack if not frame.filename.startswith(_PLATFORM)]
        pending += filter(
            None, (link.__cause__, link.__context__, *(getattr(link, "exceptions", None) or ()))
        )
    name = type(error).__name__
    lines = "".join(described.format_exception_only()).splitlines()
    headline = next((line for line in lines if name in line and not line.startswith(" ")), name)
    detail = "".join(described.format()).replace(prefix, "").rstrip()
    detail += _where_the_file_is(error, source) + _where_to_write(error, source)
    return f"raised {headline}".replace(prefix, ""), detail


def _where_the_file_is(error: BaseException, source: str) -> str:
    """Advice for a relative path that would have worked from one of the component's folders."""
    name = error.filename if isinstance(error, FileNotFoundError) else None
    if not isinstance(name, (str, os.PathLike)) or os.path.isabs(name):
        return ""
    for folder, _, _ in os.walk(source):
        found = os.path.normpath(os.path.join(folder, name))
        if found.startswith(source + os.sep) and os.path.exists(found):
            return (
                f"\nThe file is at {os.path.relpath(found, source)}, but a worker runs in another folder. "
                f"Name it from the module that opens it, as in: Path(__file__).parent / {os.fspath(name)!r}"
            )
    return ""


def _where_to_write(error: BaseException, source: str) -> str:
    """Advice for code that keeps its data beside its source, as most web apps do."""
    if isinstance(error, OSError):
        is_refusal = error.errno in (errno.EACCES, errno.EROFS)
        has_path = is_refusal and isinstance(error.filename, (str, os.PathLike))
        applies = has_path and os.path.realpath(error.filename).startswith(os.path.realpath(source) + os.sep)
    else:
        # By name, since SQLAlchemy, Django and others wrap sqlite3's error in one of their own.
        is_sqlite = type(error).__name__ == "OperationalError"
        applies = is_sqlite and any(text in str(error) for text in _SQLITE_CANNOT_WRITE)
    if not applies:
        return ""
    return (
        "\nThe project is read-only. A folder or SQLite file that the code writes needs a volume, "
        "as with `ppl deploy --volume NAME:PATH`. See `ppl docs get concepts/volumes`."
    )
