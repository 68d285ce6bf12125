"""Sends the inputs in batches, one at a time, and saves their results. A batch's rows run in parallel."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from ppl import limits
from ppl.api import deployment
from ppl.api.calls import MOST_BATCH_ROWS
from ppl.cli.context import Cli
from ppl.cli.each.inputs import Input, inputs_at
from ppl.cli.failures import explained
from ppl.cli.requests import send
from ppl.command.answers import mutation
from ppl.command.line import command_line
from ppl.command.parser import Invocation
from ppl.errors import PplError
from ppl.home import try_lock, write_private
from ppl.json_lines import one_line
from ppl.suggestions import WithFlag
from ppl.typelang.parse import parse_type

_OUTPUT, _ERROR = b'{"output":', b'{"error":'
_FEWEST_ROWS, _MOST_BYTES = 16, 32 * limits.MB
_FAILURES_NAMED, _LONGEST_CAUSE = 5, 300


class Results:
    """The output file. Its whole lines are the only record of how far a run has come."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.count = self.failed = 0
        self.first_failures: list[dict[str, Any]] = []

    def add(self, lines: list[bytes]) -> None:
        self._stream.write(b"".join(lines))
        self._stream.flush()
        os.fsync(self._stream.fileno())
        for line in lines:
            self._count(line)

    def _count(self, line: bytes) -> None:
        self.count += 1
        if line.startswith(_ERROR):
            self.failed += 1
            if self.failed <= _FAILURES_NAMED:
                with contextlib.suppress(msgspec.DecodeError):
                    self.first_failures.append(_failure_in(line))

    def resume(self, most: int) -> bool:
        """Counts the whole lines, and cuts off a torn one. False if ppl cannot have written them."""
        self._stream.seek(end := 0)
        for line in self._stream:
            is_ours = any(start.startswith(line[: len(start)]) for start in (_OUTPUT, _ERROR))
            if not is_ours or self.count == most:
                return False
            if line.endswith(b"\n"):
                end += len(line)
                self._count(line)
        self._stream.truncate(end)
        return True


def _failure_in(line: bytes) -> dict[str, Any]:
    result = msgspec.json.decode(line)
    error = PplError.from_envelope(result)
    # A component's detail is its traceback, whose last line the message has already.
    cause = error.message if error.code == "component_error" else f"{error.message} {error.detail}"
    place = {key: result[key] for key in ("line", "file") if key in result}
    return place | {"code": error.code, "error": " ".join(cause.split())[:_LONGEST_CAUSE]}


@contextlib.contextmanager
def results_at(path: Path, origin: str, most: int) -> Iterator[Results]:
    """`origin` stands for the input and the backend. A hidden file beside the output remembers it."""
    note = path.with_name(f".{path.name}.origin")
    with path.open("a+b") as stream:
        if not try_lock(stream.fileno()):
            raise PplError(
                "conflict", f"Another run is writing {path.name}.", suggestion="Wait for it to end."
            )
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


class _Row(NamedTuple):
    about: dict[str, Any]
    # One of these: what to send, or the line for an input that could not be read.
    json: str | None
    refusal: bytes = b""


def call_each(invocation: Invocation, cli: Cli) -> Any:
    source, destination = _paths(invocation)
    # An empty batch passes the seals and is audited. It gives the types, and a receipt for the others.
    asked = {key: value for key, value in invocation.request.items() if key != "idempotency_key"}
    opened = send(deployment.CALL, asked | {"batch": {"rows": []}}, cli)["data"]
    place = {key: opened["batch"][f"{key}_id"] for key in ("backend", "runtime")}
    type_, validates = parse_type(opened["batch"]["input_type"]), opened["batch"].get("validates", False)
    inputs = inputs_at(source, type_, invocation.arguments.encoding, validates, invocation.arguments.keep)
    cli.surface.progress("step", f"Reading {source.name}")
    total = sum(1 for _ in inputs.all())
    data = {"output_type": opened["output_type"], "inputs": total, "warnings": inputs.warnings}
    if invocation.arguments.dry_run:
        return mutation(data, dry_run=True)
    with results_at(destination, " ".join([inputs.digest, *place.values()]), total) as results:
        resumed = results.count
        rows = map(_read, itertools.islice(inputs.all(), resumed, None))
        _show_progress(results, total, cli)
        try:
            for warnings in _send_all(rows, results, place, opened["batch"]["receipt"], cli):
                inputs.warnings += [each for each in warnings if each not in inputs.warnings]
                _show_progress(results, total, cli)
        except (KeyboardInterrupt, PplError, OSError) as cause:
            error = explained(cause)
            saved = f"{results.count:,} of {total:,} lines are saved. The same command goes on from there."
            if isinstance(cause, KeyboardInterrupt):
                error.detail, error.suggestion = saved, command_line(invocation.words)
            else:
                error.detail = f"{error.detail}\n{saved}".strip()
            raise error from None
    counts = {"succeeded": results.count - results.failed, "failed": results.failed, "resumed": resumed}
    failures = {"failures": results.first_failures} if results.failed else {}
    return mutation({"path": str(destination), **counts, **failures, **data})


def _paths(invocation: Invocation) -> tuple[Path, Path]:
    if others := [f"--{flag}" for flag in ("data", "file", "trace") if flag in invocation.values]:
        fields = dict.fromkeys(others, "not with --each")
        raise PplError("usage", f"--each does not go with {' or '.join(others)}.", fields=fields)
    if not invocation.options.output:
        raise PplError(
            "usage",
            "--each needs --output, the file for its results.",
            suggestion=WithFlag("--output", "results.jsonl"),
            fields={"--output": "missing"},
        )
    source = Path(invocation.arguments.each).expanduser()
    destination = Path(invocation.options.output).expanduser().absolute()
    if invocation.arguments.each in ("", "-") or not (
        source.stat() and (source.is_file() or source.is_dir())
    ):
        raise PplError("usage", "--each takes a plain file or a folder, since resuming reads it again.")
    for flag in ("encoding", "keep"):
        if source.is_dir() and flag in invocation.values:
            raise PplError(
                "usage", f"--{flag} is for one file, not a folder.", fields={f"--{flag}": "needs a file"}
            )
    if destination.exists() and not destination.is_file():
        raise PplError("usage", "With --each, --output must be a plain file, since resuming reads it.")
    if destination.resolve().is_relative_to(source.resolve()):
        raise PplError("usage", "--output must lie outside what --each reads.")
    return source, destination


def _read(given: Input) -> _Row:
    try:
        json = given.read()
        # The rest of the request needs some room too.
        limits.CALL_BODY.check(len(msgspec.json.encode(json)) + limits.KB, "The input")
        return _Row(given.about, json)
    except (PplError, OSError) as cause:
        error = explained(cause)
    return _Row(given.about, None, msgspec.json.encode({"error": error.envelope()["error"]}))


def _send_all(
    rows: Iterator[_Row], results: Results, place: dict[str, str], receipt: str, cli: Cli
) -> Iterator[list[str]]:
    """Gives the warnings of each batch, once its lines are saved.

    The gateway answers as many of a batch's rows as it can in a moment, and the others are sent again.
    """
    waiting: deque[_Row] = deque()
    wanted = _FEWEST_ROWS
    while batch := _next_batch(waiting, rows, wanted):
        sent = {"rows": [row.json for row in batch if row.json is not None], "receipt": receipt}
        answer = send(deployment.CALL, place | {"batch": sent}, cli)["data"]
        receipt, answers, lines = answer["batch"]["receipt"], deque(answer["batch"]["lines"]), []
        while waiting and (answers or waiting[0].refusal):
            row = waiting.popleft()
            line = row.refusal or answers.popleft().encode()
            lines.append(one_line(b"%b,%b" % (line[:-1], msgspec.json.encode(row.about)[1:])) + b"\n")
        results.add(lines)
        wanted = min(max(2 * len(lines), _FEWEST_ROWS), MOST_BATCH_ROWS)
        yield answer["warnings"]


def _next_batch(waiting: deque[_Row], rows: Iterator[_Row], wanted: int) -> list[_Row]:
    """The first rows of `waiting`, which is filled from `rows` as far as it takes."""
    # JSON inside JSON can take twice the room, and a character four bytes.
    batch, room = list[_Row](), min(_MOST_BYTES, limits.CALL_BODY.value // 5)
    while len(batch) < wanted:
        if len(batch) == len(waiting):
            if (row := next(rows, None)) is None:
                break
            waiting.append(row)
        room -= len(waiting[len(batch)].json or "") + 1
        if batch and room < 0:
            break
        batch.append(waiting[len(batch)])
    return batch


def _show_progress(results: Results, total: int, cli: Cli) -> None:
    """Without a terminal only the steps are printed, so they change ten times at most."""
    cli.surface.progress("step", f"{10 * results.count // max(total, 1) * 10}% of {total:,} inputs")
    cli.surface.progress("build", f"{results.count:,} done, {results.failed:,} failed")
