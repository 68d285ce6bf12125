"""The input and result of a call, for `backend call` and `component run` alike."""

from typing import Annotated

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from ppl.api.fields import Json, flag, spills, wire
from ppl.api.results import Result, Truncated

DataFlag = Annotated[str | None, flag("The input as JSON, @FILE, or - for standard input.", metavar="JSON")]
ThenCall = Annotated[str | None, flag("Then call it with this input: JSON, @FILE or -.", metavar="JSON")]
FileFlag = Annotated[
    str | None, flag("Send this file as the input: bytes, text or CSV rows.", metavar="PATH")
]
UploadName = Annotated[str, wire("The name of the uploaded file."), Meta(max_length=255)]


def null() -> Raw:
    return Raw(b"null")


class TraceRow(Result, kw_only=True):
    vertex: str
    # Such as `shout v2`, or builtin:NAME.
    component: str
    input: str
    output: str
    ms: float


MOST_BATCH_ROWS = 4096


class Batch(Struct, kw_only=True, forbid_unknown_fields=True):
    # Each is the text of one JSON value.
    rows: Annotated[list[str], Meta(max_length=MOST_BATCH_ROWS)]
    # From the last answer. It spares this batch an audit entry of its own.
    receipt: str = ""


class BatchResult(Result, kw_only=True):
    # The text of {"output":...} or {"error":...} for each of the first rows. Send the others again.
    lines: list[str]
    receipt: str
    input_type: str
    # Whether the function checks its input itself, so that a value need not be of that type.
    validates: bool = False
    backend_id: str
    runtime_id: str


class CallResult(Result, kw_only=True):
    # An array where the graph can give several values.
    output: Raw
    output_type: str
    filename: str | UnsetType = UNSET
    trace: list[TraceRow] | UnsetType = UNSET
    batch: BatchResult | UnsetType = UNSET


class CallOutput(Result, kw_only=True):
    output: Annotated[Json, spills()] = UNSET
    output_type: str
    # If the output is a file that a function returned.
    filename: str | UnsetType = UNSET
    trace: list[TraceRow] | UnsetType = UNSET
    # Where `--output` saved it: a Bytes or Image result raw, anything else as JSON.
    path: str | UnsetType = UNSET
    truncated: Truncated | UnsetType = UNSET


class FailedInput(Result, kw_only=True):
    # Where it starts in the file of inputs, or its path in the folder.
    line: int | UnsetType = UNSET
    file: str | UnsetType = UNSET
    code: str
    error: str


class BackendCallOutput(CallOutput, kw_only=True):
    # With `--each`. They count the whole file, of which `resumed` lines were there from an earlier run.
    inputs: int | UnsetType = UNSET
    succeeded: int | UnsetType = UNSET
    failed: int | UnsetType = UNSET
    resumed: int | UnsetType = UNSET
    # The first few, if any failed.
    failures: list[FailedInput] | UnsetType = UNSET
