"""The JSON that `--data` gives."""

import json
from collections.abc import Sequence

import msgspec

from ppl.command.line import adding, command_line, without
from ppl.errors import PplError


def is_inline(data: str) -> bool:
    return data != "-" and not data.startswith("@")


def is_bare_text(data: object) -> bool:
    """Whether `data` can only mean itself. Text that opens like JSON is taken for JSON, even if broken."""
    if not isinstance(data, str) or not is_inline(data) or data.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        read_data(data.encode(), "--data")
    except PplError:
        return True
    return False


def inline_data(data: str, words: Sequence[str]) -> msgspec.Raw:
    try:
        return read_data(data.encode(), "--data")
    except PplError as error:
        # The shell has probably taken the quotes off a string.
        if is_bare_text(data):
            quoted = json.dumps(data, ensure_ascii=False)
            error.suggestion = command_line(adding(without(words, valued=["--data"]), "--data", quoted))
        raise


def read_data(content: bytes, source: str) -> msgspec.Raw:
    try:
        text = json.dumps(json.loads(content), ensure_ascii=False, separators=(",", ":"), allow_nan=False)
        return msgspec.Raw(text.encode())
    except (ValueError, RecursionError) as error:
        problem = "nested too deeply" if isinstance(error, RecursionError) else str(error)
        raise PplError(
            "usage",
            f"{source} is not valid JSON.",
            detail=problem,
            suggestion="ppl docs get concepts/output",
            fields={"--data": "not valid JSON"},
        ) from None
