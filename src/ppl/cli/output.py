"""What happens to an answer before it is shown: long values go to files, and ids become names."""

import base64
import contextlib
import hashlib
import re
import time
from pathlib import Path
from typing import Any

from ppl.cli.context import Cli
from ppl.client.transfer import save
from ppl.command.answers import data_of, is_long, json_line
from ppl.command.arguments import marked_key, output_keys
from ppl.command.parser import Invocation
from ppl.errors import PplError
from ppl.home import Home, write_private

_PREVIEW_CHARACTERS = 500
_KEEP_SECONDS = 7 * 86_400
# A deployment's name is BACKEND@RUNTIME.
_IN_THE_NAME = ("backend_id", "runtime_id")


def spilled(invocation: Invocation, cli: Cli, body: Any) -> Any:
    """Saves a long result or readme to a file, leaving `truncated` in its place, and honours `--output`."""
    key, record = marked_key(invocation.operation, "spills"), data_of(body)
    if key is None or key not in record or record.get("dry_run"):
        return body
    value, chosen = record[key], invocation.options.output
    is_binary = key == "output" and record["output_type"] in ("Bytes", "Image") and isinstance(value, str)
    is_shown = key in invocation.fields or not invocation.fields
    if cli.surface.is_human:
        # People read a long readme or diff, but never base64.
        leaves_out = is_shown and key == "output" and (is_binary or is_long(value))
    else:
        leaves_out = is_shown and is_long(value)
    if not (leaves_out or chosen):
        return body

    content, suffix = _content(key, value, is_binary, record.get("filename", ""))
    path = _store(content, suffix, chosen, cli.client.home)
    if leaves_out:
        del record[key]
        record["truncated"] = {
            "bytes": len(content),
            "preview": _preview(content, is_binary),
            "path": str(path),
        }
    elif "path" in output_keys(invocation.operation):
        record["path"] = str(path)
    return body


def _preview(content: bytes, is_binary: bool) -> str:
    if is_binary:
        from ppl.typelang.catalogue import image_media_type

        picture = image_media_type(content)
        return f"<{picture.removeprefix('image/')} image>" if picture else "<binary data>"
    return content[: 4 * _PREVIEW_CHARACTERS].decode(errors="ignore")[:_PREVIEW_CHARACTERS]


def _content(key: str, value: Any, is_binary: bool, filename: str) -> tuple[bytes, str]:
    if is_binary:
        from ppl.typelang.catalogue import guess_suffix

        content = base64.b64decode(value)
        # The component chose the name, so only a plain suffix is taken from it.
        stated = re.search(r"(\.[A-Za-z0-9]{1,10}){1,2}\Z", filename)
        return content, stated[0] if stated else guess_suffix(content) or ".bin"
    if key == "read_me":
        return value.encode(), ".md"
    return json_line(value), ".json"


def _store(content: bytes, suffix: str, chosen: str, home: Home) -> Path:
    path = (
        Path(chosen).absolute()
        if chosen
        else home.results / f"{hashlib.sha256(content).hexdigest()[:16]}{suffix}"
    )
    try:
        if not chosen:
            _forget_old(home)
            write_private(path, content)
        elif path.exists() and not path.is_file():
            path.write_bytes(content)
        else:
            save([content], path.resolve())
    except OSError as error:
        raise PplError(
            "unavailable",
            f"The command ran, but its result cannot be saved at {path}.",
            detail=str(error),
            suggestion="Name a file that can be written with --output FILE.",
        ) from None
    return path


def _forget_old(home: Home) -> None:
    for path in home.results.glob("*"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEEP_SECONDS:
                path.unlink()


def with_names(invocation: Invocation, cli: Cli, body: Any) -> Any:
    """For a person, `body` with names in place of the ids of teams and runtimes."""
    kind = invocation.operation.kind
    if not cli.surface.is_human or invocation.fields or not invocation.operation.served:
        return body
    if kind == "record":
        return _named([body], cli, shows_team=True)[0]
    if kind == "page":
        teams = {row.get("team_id") for row in body["items"]}
        return body | {"items": _named(body["items"], cli, shows_team=len(teams) > 1)}
    return body


def _named(rows: list[dict[str, Any]], cli: Cli, *, shows_team: bool) -> list[dict[str, Any]]:
    teams = _names("team", cli) if shows_team and any(row.get("team_id") for row in rows) else {}
    runtimes = _names("runtime", cli) if any(row.get("runtime_ids") for row in rows) else {}

    def named(key: str, value: Any) -> tuple[str, Any]:
        if key == "team_id":
            return "team", teams.get(value, value) if shows_team else None
        if key == "runtime_ids":
            return "runtimes", [runtimes.get(each, each) for each in value]
        return key, value

    return [dict(named(*item) for item in row.items() if item[0] not in _IN_THE_NAME) for row in rows]


def _names(noun: str, cli: Cli) -> dict[str, str]:
    """By id. The answer is already here, so failing to name its parts must not lose it."""
    with contextlib.suppress(PplError):
        return {row["id"]: row["name"] for row in cli.client.call(f"{noun} list", lease="")["items"]}
    return {}
