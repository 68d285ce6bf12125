"""What an agent is told: one line of JSON, for a result and for an error alike."""

import contextlib
import json
import shlex
from collections.abc import Sequence
from typing import Any

from ppl.command.catalogue import find_command
from ppl.command.line import adding, after_dashes, before_dashes, command_line, in_same_lease, parted, without
from ppl.command.parser import Invocation
from ppl.errors import PplError
from ppl.json_lines import one_line
from ppl.limits import KB
from ppl.suggestions import AsProposal, InProfile, Unproposed, WithFlag

# A longer readme or result goes to a file.
INLINE_BYTES = 32 * KB
# They say what happened to the keys that were asked for.
_ALWAYS_KEPT = ("truncated", "warnings", "dry_run")


def json_line(value: Any) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    # A path or an argument that is not UTF-8 may be quoted in an error.
    return one_line(text.encode(errors="replace")) + b"\n"


def mutation(data: dict[str, Any], *, dry_run: bool = False) -> dict[str, Any]:
    return {"ok": True, "data": {"warnings": []} | data | ({"dry_run": True} if dry_run else {})}


def is_mutation(body: Any) -> bool:
    return isinstance(body, dict) and body.get("ok") is True and "data" in body


def data_of(body: Any) -> Any:
    return body["data"] if is_mutation(body) else body


def selected(invocation: Invocation, body: Any) -> Any:
    """`body` with only the keys that `--fields` names."""
    if not invocation.fields:
        return body

    def pick(record: dict[str, Any]) -> dict[str, Any]:
        return {key: record[key] for key in (*invocation.fields, *_ALWAYS_KEPT) if key in record}

    if is_mutation(body):
        return body | {"data": pick(body["data"])}
    if invocation.operation.kind == "page":
        return body | {"items": [pick(row) for row in body["items"]]}
    return [pick(row) for row in body] if isinstance(body, list) else pick(body)


def is_long(value: Any) -> bool:
    return len(value.encode() if isinstance(value, str) else json_line(value)[:-1]) > INLINE_BYTES


def made_runnable(error: PplError, words: Sequence[str]) -> PplError:
    """Put the real command line into a suggestion that the server could only give in outline."""
    bare = without(words, valued=["--agent"])
    match error.suggestion:
        case WithFlag(flag=flag, values=values):
            error.suggestion = command_line(_with_flag(words, flag, values))
        case InProfile(subject=profile) if bare != list(words):
            # A switch of the stored profile would not change what the flag asks for.
            error.suggestion = command_line([f"--agent={profile}", *bare])
        case Unproposed() if inner := after_dashes(words):
            flags, _ = parted(words, switches=["--dry-run"], valued=["--agent", "--team", "--lease"])
            error.suggestion = command_line(adding(inner[1:] if inner[0] == "ppl" else inner, *flags))
        case AsProposal():
            proposed = without(
                words,
                switches=("--yes", "-y", "--json", "--dry-run"),
                valued=("--agent", "--verbosity", "--fields", "--idempotency-key", "--data", "--output"),
            )
            error.suggestion = AsProposal.lead + shlex.join(proposed)
    error.suggestion = in_same_lease(error.suggestion, words)
    return with_help(error, words)


def with_help(error: PplError, words: Sequence[str]) -> PplError:
    """No error is a dead end: one that suggests nothing points to its command's help."""
    if not error.suggestion:
        command = ""
        with contextlib.suppress(PplError):
            noun, operation, _ = find_command(words, "human")
            command = operation.command if operation else noun
        error.suggestion = command_line([*command.split(), "--help"])
    return error


def _with_flag(words: Sequence[str], flag: str, value: list[str]) -> list[str]:
    head = before_dashes(words)
    if value and len(head) < len(words) and {"proposal", "create"} <= set(head):
        # The flag belongs to the command that is proposed.
        return [*head, "--", *_with_flag(words[len(head) + 1 :], flag, value)]
    # A flag whose value is KEY=VALUE repeats; any other replaces what was typed.
    return adding(without(words, valued=[flag] if value and "=" not in value[0] else []), flag, *value)
