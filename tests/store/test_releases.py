"""Every release must read what each earlier one stored. `record_release.py` makes the recordings."""

import contextlib
import gzip
import json
import shutil
import sqlite3
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from harness import PASSWORD, eventually, post
from scenes import code, data

RELEASES = Path(__file__).with_name("releases")
pytestmark = pytest.mark.parametrize(
    "recording",
    [RELEASES / "0.1.0", pytest.param(RELEASES / "0.2.0", marks=pytest.mark.downloads)],
    ids=lambda path: path.name,
)
# The stored jobs are as old as their release.
KEEPS_JOBS = {"PPL_MAX_JOB_SECONDS": str(10**10)}
ORDER = {"customerName": "ada", "lines": [{"price": "19.99", "count": 3}], "due": "2030-05-17"}
BILL = {"customer": "Ada", "total": "59.97", "due": "2030-05-17"}


def check(workspace, recording):
    workspace.login()

    def ask(operation, **request):
        return data(workspace.person.post(operation, request))

    def names(noun, **request):
        return [row["name"] for row in ask(f"{noun} list", **request)["items"]]

    assert names("component", query="GRÖSSE") == names("component", query="größe_prüfn") == ["größe_prüfen"]
    assert [names(noun) for noun in ("file", "secret", "application")] == [["notes.txt"], ["key"], ["site"]]
    assert (names("backend")[-1], names("runtime")[-2:]) == ("demo", ["production", "local"])
    assert ask("backend operations", backend="demo")
    assert ask("backend call", backend="demo", data="a")["output"] == "aemasesone"
    assert post(ask("backend deploy", backend="demo")["url"], "b") == (200, "bemasesone")
    proposal = ask("proposal get", proposal=ask("proposal list")["items"][-1]["id"])
    assert proposal["affected_backends"] == ["demo"] and proposal["changes"] and proposal["graph"]
    if recording.name == "0.1.0":
        assert proposal["status"] == "stale"
        assert code(workspace.person.post("proposal approve", {"proposal": proposal["id"]})) == "stale"
        return
    if not workspace.environment.get("PPL_DATABASE_URL"):
        # A command would mark the proposal stale for good, and approval's own check would go untried.
        with contextlib.closing(sqlite3.connect(workspace.home / "workspace.db", timeout=60)) as db:
            db.executescript("UPDATE files SET name = 'other.txt'")
            refusal = workspace.person.post("proposal approve", {"proposal": proposal["id"], "dry_run": True})
            assert code(refusal) == "stale"
            db.executescript("UPDATE files SET name = 'notes.txt'")
    assert ask("proposal approve", proposal=proposal["id"], yes=True)["status"] == "approved"
    assert ask("backend call", backend="demo", runtime="production", data="c")["output"] == "cemasesone"


def check_functions(workspace, recording, has_files):
    """0.1.0 had no functions. A backup leaves out the files of jobs and recordings."""
    if not (recording / "held.json").exists():
        return
    held, person = json.loads((recording / "held.json").read_text()), workspace.person
    agent = workspace.holder_of("_".join(held["token"]))
    gateway = urlsplit(person("backend forward bill")["url"])
    url, key, labels = (
        gateway._replace(path=held["paths"][name]).geturl() for name in ("url", "key", "labels")
    )
    eventually(lambda: post(url, ORDER) == (200, BILL), 120)
    eventually(lambda: post(labels, ORDER) == (200, "Ada: 59.97 EUR"), 120)
    assert post(key, ORDER) == (200, BILL)
    assert post(url, ORDER | {"lines": [{"price": "1", "count": 0}]})[0] == 422

    replay = agent("proposal", "get", held["proposal"])["evidence"]["replay"]
    assert (replay["calls"], replay["different"]) == (3, 3)
    if has_files:

        def job(job_id):
            with urlopen(f"{key}/jobs/{job_id}") as reply:
                return json.load(reply)

        answered, interrupted, queued = held["jobs"]
        assert job(answered)["output"] == BILL | {"customer": "Di"}
        assert job(interrupted)["status"] == "failed"
        assert eventually(lambda: job(queued).get("output")) == BILL | {"customer": "Ed"}
        assert person("key get mobile")["calls"] == 7
        assert "60.97" in person.text("proposal", "answers", held["proposal"])
        # The calls that the release recorded are replayed with those of today.
        again = person("proposal", "replay", held["proposal"], "--isolated", "--yes")
        assert (again["calls"], again["different"]) == (7, 7)

    assert person("proposal", "approve", held["proposal"], "--yes")["status"] == "approved"
    assert post(key, ORDER) == (200, BILL | {"total": "60.97"})


def test_its_home(recording, new_workspace):
    with new_workspace(PPL_DATABASE_URL="", **KEEPS_JOBS) as workspace:
        shutil.copytree(recording / "home", workspace.home)
        with contextlib.closing(sqlite3.connect(workspace.home / "workspace.db")) as db:
            db.executescript(f"BEGIN; {(recording / 'workspace.sql').read_text('utf-8')} COMMIT;")
        assert workspace.person.fails("server start")["code"] == "sealed"
        workspace.person("server restart --password-stdin", stdin=PASSWORD)
        check(workspace, recording)
        check_functions(workspace, recording, has_files=True)


@pytest.mark.slow
def test_its_backup(recording, fresh):
    fresh.write("backup.tar", gzip.decompress((recording / "backup.tar.gz").read_bytes()))
    fresh.person("server restore backup.tar --yes")
    check(fresh, recording)
    check_functions(fresh, recording, has_files=False)
