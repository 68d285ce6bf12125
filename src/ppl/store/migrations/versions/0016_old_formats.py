"""Rewrites what release 0.1.0 stored in forms of its own, so that no other code has to read them.

Release 0.2.0 copied those forms into its plans and proposals, so they are rewritten there too.
"""

import contextlib
import hashlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import context, op
from cryptography.fernet import Fernet, InvalidToken

revision = "0016"
down_revision = "0015"

# Quoted text, or one of four words where a type goes. A word before `:` or `?` is a field's name.
_QUOTED_OR_VARIABLE = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![^ \[(<])(date|time|datetime|map)(?![^ \])}>,])')


def upgrade() -> None:
    folder: Path = context.config.attributes["folder"]
    for row in _rows("contents", "manifest", "lock"):
        lock = _lock(row["lock"])
        if lock != row["lock"]:
            _move(folder, "environments", _environment(row["lock"]), _environment(lock))
        row.update(lock=lock, manifest=_edited(row["manifest"], _manifest))
    for row in _rows("components", "signature"):
        row["signature"] = _type(row["signature"])
    _ports()
    _proposals()
    for row in _rows("deployments", "created_at", "failure", "caches", "encrypted_plan"):
        failure, caches = json.loads(row["failure"] or "null"), json.loads(row["caches"])
        if failure and "time" not in failure:
            row["failure"] = _json(failure | {"time": row["created_at"]})
        row["caches"] = _json(list(map(_cache, caches)))
        row["encrypted_plan"] = _encrypted_plan(folder, row["encrypted_plan"])
    for row in _rows("proposal_replays", "encrypted_candidate", key="proposal_id"):
        row["encrypted_candidate"] = _encrypted_plan(folder, row["encrypted_candidate"])
    for name in {path.name for path in folder.glob("*node/caches/draft-*")}:
        _move(folder, "caches", name, _cache(name))
        _move(folder, "draft-caches", name, _cache(name))


def _rows(table: str, *columns: str, key: str = "id") -> Iterator[dict[str, Any]]:
    """Gives one row at a time, and writes back what the loop changed in it."""
    db, rows = op.get_bind(), sa.table(table, *map(sa.column, (key, *columns)))
    for each in db.scalars(sa.select(rows.c[key])).all():
        stored = db.execute(sa.select(rows).where(rows.c[key] == each)).one()._asdict()
        yield (row := dict(stored))
        if row != stored:
            db.execute(sa.update(rows).where(rows.c[key] == each).values(row))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _edited(text: str, edit: Callable[[Any], None]) -> str:
    edit(value := json.loads(text))
    return _json(value)


def _type(text: str) -> str:
    """These variables now read as slips for Date, Time, DateTime and Map, so `date` becomes `any_date`."""
    return _QUOTED_OR_VARIABLE.sub(lambda found: f"any_{found[1]}" if found[1] else found[0], text)


def _manifest(manifest: dict[str, Any]) -> None:
    for side in ("input_types", "output_types"):
        manifest[side] = list(map(_type, manifest[side]))
    for parameter in manifest["parameters"].values():
        parameter["type"] = _type(parameter["type"])


def _ports() -> None:
    db = op.get_bind()
    rename = sa.text("UPDATE ports SET type = :new, type_hash = :hash WHERE type = :old")
    for old in db.scalars(sa.text("SELECT DISTINCT type FROM ports")).all():
        if (new := _type(old)) != old:
            db.execute(rename, {"old": old, "new": new, "hash": _hash(new)})


def _lock(text: str) -> str:
    """A lock was the output of `uv pip compile`, and is now JSON."""
    if text.startswith("{"):
        return text
    packages = []
    for line in map(str.strip, re.sub(r"\s*\\\n\s*", " ", text).splitlines()):
        if line and not line.startswith(("#", "--")):
            requirement, *hashes = line.removeprefix("-e ").split(" --hash=")
            packages.append({"requirement": requirement} | ({"hashes": hashes} if hashes else {}))
    return _json({"packages": packages}) if packages else ""


def _environment(lock: str) -> str:
    return _hash(f"{sys.base_prefix} {sys.implementation.cache_tag}\n{lock}")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _cache(name: str) -> str:
    """These were shared whatever the secrets and may hold one, so the ending keeps new drafts out of them."""
    return f"prerelease-{name.removeprefix('draft-')}-old" if name.startswith("draft-") else name


def _move(folder: Path, area: str, old: str, new: str) -> None:
    """Keeps what was built or cached. A folder that cannot be moved is made again when it is needed."""
    for node in ("node", "ray-node"):
        with contextlib.suppress(OSError):
            (folder / node / area / old).rename(folder / node / area / new)


def _encrypted_plan(folder: Path, encrypted: str | None) -> str | None:
    # A plan that the workspace's key cannot read is of no use as it is, and must not stop the upgrade.
    with contextlib.suppress(InvalidToken):
        if encrypted:
            cipher = Fernet((folder / "secret.key").read_bytes().strip())
            return cipher.encrypt(_edited(cipher.decrypt(encrypted).decode(), _plan).encode()).decode()
    return encrypted


def _plan(stored: dict[str, Any]) -> None:
    plan = stored.get("plan", stored)  # A replay's candidate wraps its plan.
    # The types of its ports need no change, since inference renames their variables.
    for vertex in plan["vertices"]:
        vertex["config_types"] = {name: _type(text) for name, text in vertex["config_types"].items()}
        if worker := vertex["worker"]:
            worker.update(lock=_lock(worker["lock"]), cache=_cache(worker["cache"]))


def _proposals() -> None:
    for row in _rows("proposals", "team_id", "status", "outcome", "decided_at", "preview"):
        preview = json.loads(row["preview"])
        if not preview.get("facts"):
            affected = _backend_ids(preview.pop("affected_backends", []), row["team_id"])
            preview["facts"] = {"graph": preview.pop("graph", None), "affects": affected}
            if row["status"] == "pending":
                reason = "ppl 0.1.0 filed it, and did not store enough to check that it still does the same."
                row.update(status="stale", outcome=_json(reason), decided_at=time.time())
        for part in preview["facts"].get("parts", []):
            for built in filter(None, (part["old"], part["new"]) if part["type"] == "Code" else ()):
                built["lock"] = _lock(built["lock"])
                _manifest(built["manifest"])
        row["preview"] = _json(preview)


def _backend_ids(names: list[str], team_id: str) -> list[str]:
    """Teams may share a name, and then the proposal's own team is the likeliest."""
    named = sa.text(
        "SELECT id FROM backends WHERE name = :name AND trashed_at IS NULL ORDER BY team_id <> :team, seq"
    )
    found = (op.get_bind().scalar(named, {"name": name, "team": team_id}) for name in names)
    return sorted(filter(None, found))
