"""The copy of the database that is kept before a migration, which is the way back to the earlier release."""

import contextlib
import logging
import os
import sqlite3
import subprocess
import tempfile
from pathlib import Path

from ppl.errors import PplError
from ppl.home import Home

_log = logging.getLogger(__name__)


def keep(home: Home, url: str, revision: str) -> None:
    """Raises if it cannot, so nothing is migrated without a copy."""
    path = home.database_copies / f"format-{revision}.{'dump' if url else 'db'}"
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            (draft := Path(staging, path.name)).touch(0o600)
            _dump(url, draft) if url else _copy(home.database, draft)
            draft.replace(path)
    except (OSError, sqlite3.Error, subprocess.CalledProcessError) as error:
        needs = "a pg_dump on PATH that is as new as the database, and " if url else ""
        raise PplError(
            "unavailable",
            "The database cannot be copied, so it was not upgraded.",
            detail=str(getattr(error, "stderr", error)).strip(),
            suggestion=f"It takes {needs}room in {path.parent}.",
        ) from None
    _log.info("database copied", extra={"facts": {"path": str(path)}})


def _copy(source: Path, target: Path) -> None:
    with (
        contextlib.closing(sqlite3.connect(source)) as old,
        contextlib.closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)


def _dump(url: str, target: Path) -> None:
    from psycopg.conninfo import make_conninfo

    from ppl.store.postgres_driver import settings_of

    settings = settings_of(url)
    # Any account can read a process's arguments.
    password = {"PGPASSWORD": settings.pop("password")} if "password" in settings else {}
    command = [
        "pg_dump",
        "--format=custom",
        "--no-password",
        f"--file={target}",
        f"--dbname={make_conninfo(**settings)}",
    ]
    subprocess.run(command, env=os.environ | password, capture_output=True, text=True, check=True)
