"""Records a workspace as this release stores it: PYTHONPATH=tests python tests/store/record_release.py

Run it when a release changes a stored format. A recording of a published release is never made again.
"""

import contextlib
import gzip
import shutil
import sqlite3
import tempfile
from pathlib import Path

from harness import Workspace
from ppl import __version__
from scenes import API_KEY, application_folder, chain, release, upload


def fill(workspace):
    workspace.login()
    person = workspace.person
    person("secret create key --agents --yes", stdin="sesame")
    upload(person, "notes.txt", "one")
    code = "value + config.api_key[::-1] + open(config.notes).read()"
    slots = {"notes": {"file_type": "text", "config_key": "notes"}}
    release(workspace, "größe_prüfen", code, config_schema=API_KEY, file_schema=slots)
    chain(
        person,
        "demo",
        "größe_prüfen",
        "--deploy",
        parameters={"api_key": "key"},
        files={"notes": "notes.txt"},
    )
    person("application", "deploy", application_folder(workspace, "site", {}))
    person("runtime create production --protected --allow-unconfined --yes")
    workspace.agent()("proposal create --reason Ready -- backend deploy demo --runtime production")
    person("server backup backup.tar --yes")
    person("server stop --yes")


def dump(file):
    """The schema comes first, so that its triggers fill the full-text index, which a dump cannot hold."""
    with contextlib.closing(sqlite3.connect(file)) as db:
        schema = db.execute(
            "SELECT sql FROM sqlite_master WHERE sql NOT NULL AND name NOT GLOB '*substrings_*'"
        )
        rows = [line for line in db.iterdump() if line.startswith('INSERT INTO "')]
        kept = [row for row in rows if not row.startswith('INSERT INTO "search_substrings')]
        return "\n".join([*(f"{sql};" for (sql,) in schema), *kept, ""])


if __name__ == "__main__":
    folder = Path(__file__).with_name("releases") / __version__
    with tempfile.TemporaryDirectory() as root, Workspace(root, PPL_DATABASE_URL="") as workspace:
        fill(workspace)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(workspace.home / "blobs", folder / "home/blobs")
        for name in ("secret.key", "workspace.id"):
            shutil.copyfile(workspace.home / name, folder / "home" / name)
        (folder / "workspace.sql").write_text(dump(workspace.home / "workspace.db"), "utf-8")
        (folder / "backup.tar.gz").write_bytes(gzip.compress((workspace.folder / "backup.tar").read_bytes()))
