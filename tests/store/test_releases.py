"""Every release must read what each earlier one stored. `record_release.py` makes the recordings."""

import contextlib
import gzip
import shutil
import sqlite3
from pathlib import Path

import pytest

from harness import Workspace, post
from scenes import code, data

pytestmark = pytest.mark.parametrize(
    "recording", sorted(Path(__file__).with_name("releases").iterdir()), ids=lambda path: path.name
)


def check(workspace):
    workspace.login()

    def ask(operation, **request):
        return data(workspace.person.post(operation, request))

    def names(noun, **request):
        return [row["name"] for row in ask(f"{noun} list", **request)["items"]]

    assert names("component", query="GRÖSSE") == names("component", query="größe_prüfn") == ["größe_prüfen"]
    assert [names(noun) for noun in ("backend", "file", "secret", "application", "runtime")] == [
        ["demo"],
        ["notes.txt"],
        ["key"],
        ["site"],
        ["production", "local"],
    ]
    assert ask("backend operations", backend="demo")
    assert ask("backend call", backend="demo", data="a")["output"] == "aemasesone"
    assert post(ask("backend deploy", backend="demo")["url"], "b") == (200, "bemasesone")
    proposal = ask("proposal get", proposal=ask("proposal list")["items"][0]["id"])
    assert (proposal["status"], proposal["affected_backends"]) == ("pending", ["demo"])
    assert proposal["changes"] and proposal["graph"]
    ask("file update", file="notes.txt", name="other.txt")
    refusal = workspace.person.post("proposal approve", {"proposal": proposal["id"], "dry_run": True})
    assert code(refusal) == "stale"
    ask("file update", file="other.txt", name="notes.txt")
    assert ask("proposal approve", proposal=proposal["id"], yes=True)["status"] == "approved"
    assert ask("backend call", backend="demo", runtime="production", data="c")["output"] == "cemasesone"


def test_its_home(recording, tmp_path, package_cache):
    with Workspace(tmp_path, PPL_PACKAGE_CACHE=package_cache, PPL_DATABASE_URL="") as workspace:
        shutil.copytree(recording / "home", workspace.home)
        with contextlib.closing(sqlite3.connect(workspace.home / "workspace.db")) as db:
            db.executescript(f"BEGIN; {(recording / 'workspace.sql').read_text('utf-8')} COMMIT;")
        check(workspace)


def test_its_backup(recording, fresh):
    fresh.write("backup.tar", gzip.decompress((recording / "backup.tar.gz").read_bytes()))
    fresh.person("server restore backup.tar --yes")
    check(fresh)
