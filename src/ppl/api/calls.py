"""The input and result of a call, for `backend call` and `component run` alike."""

from typing import Annotated

from msgspec import UNSET, Raw, UnsetType

from ppl.api.fields import Json, flag, spills
from ppl.api.results import Result, Truncated

DataFlag = Annotated[str | None, flag("The input as JSON, @FILE, or - for standard input.", metavar="JSON")]
ThenCall = Annotated[str | None, flag("Then call it with this input: JSON, @FILE or -.", metavar="JSON")]
FileFlag = Annotated[str | None, flag("Send this file as a Bytes or Image input.", metavar="PATH")]


def null() -> Raw:
    return Raw(b"null")


class TraceRow(Result, kw_only=True):
    vertex: str
    # Such as `shout v2`, or builtin:NAME.
    component: str
    input: str
    output: str
    ms: float


class CallResult(Result, kw_only=True):
    # An array where the graph can give several values.
    output: Raw
    output_type: str
    trace: list[TraceRow] | UnsetType = UNSET


class CallOutput(Result, kw_only=True):
    output: Annotated[Json, spills()] = UNSET
    output_type: str
    trace: list[TraceRow] | UnsetType = UNSET
    # Where `--output` saved it: a Bytes or Image result raw, anything else as JSON.
    path: str | UnsetType = UNSET
    truncated: Truncated | UnsetType = UNSET
