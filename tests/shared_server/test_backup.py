"""A backup of a running workspace, restored on either database."""

import contextlib
import http.client
import io
import json
import sqlite3
import tarfile
from hashlib import sha256
from urllib.parse import urlsplit

import pytest

from databases import needs_postgres
from harness import eventually, post
from in_process import InProcessWorkspace
from ppl.client import Client, PplError
from ppl.home import Home
from ppl.store.blobs import Blobs
from scenes import API_KEY, call, chain, code, data, release, upload

pytestmark = pytest.mark.slow

NOUNS = ["component", "backend", "file", "secret", "team", "user", "runtime", "deployment", "trash"]


def listed(actor):
    lists = {noun: data(actor.post(f"{noun} list")) for noun in NOUNS}
    return lists | {"found": data(actor.post("component list", {"query": "größe_prüfn"}))}


@pytest.fixture(scope="module")
def source(tmp_path_factory, package_cache):
    root = tmp_path_factory.mktemp("source")
    with InProcessWorkspace(root, PPL_PACKAGE_CACHE=package_cache, PPL_DATABASE_URL="") as source:
        source.login()
        person = source.person
        person("secret create key --agents --yes", stdin="sesame-1234")
        release(source, "größe_prüfen", "value + config.api_key[::-1]", config_schema=API_KEY)
        source.deployed = chain(person, "demo", "größe_prüfen", "--deploy", parameters={"api_key": "key"})
        upload(person, "notes.txt", "x" * 30_000_000)
        data(person.post("backend create", {"name": "old"}))
        data(person.post("backend delete", {"backend": "old"}))
        source.saved = person("server backup all.tar --yes")
        yield source


@pytest.mark.parametrize("route", ["sqlite", pytest.param("postgresql-sqlite", marks=needs_postgres)])
def test_the_same_records_and_graphs(source, home_on, route):
    saved = source.saved
    for kind in route.split("-"):
        target = home_on(kind)
        restored = target.person("server", "restore", saved["path"], "--yes")
        assert (restored["records"], restored["blobs"]) == (saved["records"], 2)
        target.login()
        eventually(lambda target=target: target.person("deployment list")["items"][0]["health"] != "failing")
        assert (lists := listed(target.person)) == listed(source.person)
        assert lists["found"]["count"] == 1
        saved = target.person("server backup again.tar --yes")

    url = target.person("backend forward demo")["url"]
    assert urlsplit(url).path == urlsplit(source.deployed["url"]).path
    assert call(target.person, "demo", "a") == "a4321-emases"


@needs_postgres
@pytest.mark.in_process
def test_a_workspace_restored_into_postgres_goes_on(source, home_on):
    target = home_on("postgresql")
    target.login(password="another password")
    assert target.person("server", "restore", source.saved["path"], "--dry-run")["blobs"] == 2
    assert target.person("backend list")["count"] == 0 and not list((target.home / "blobs").iterdir())
    target.person("server", "restore", source.saved["path"], "--yes")
    assert code(target.person.post("backend list")) == "not_logged_in"
    target.login()
    assert post(target.person("backend deploy demo")["url"], "b") == (200, "b4321-emases")
    data(target.person.post("backend create", {"name": "newer"}))
    assert [row["name"] for row in target.person("backend list")["items"]] == ["newer", "demo"]
    assert target.person("file download notes.txt") and (target.folder / "notes.txt").stat().st_size == 3e7


def rewritten(file, change):
    with tarfile.open(file) as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    change(members)
    with tarfile.open(fileobj=(result := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return result.getvalue()


@pytest.mark.in_process
def test_a_damaged_or_newer_backup_changes_nothing(source, home_on, tmp_path):
    def newer_format(members):
        members["backup.json"] = b'{"format": 2, "release": "9.0"}'

    def newer_schema(members):
        (tmp_path / "db").write_bytes(members["workspace.db"])
        with contextlib.closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as db:
            db.execute("UPDATE alembic_version SET version_num = '9999'")
        members["workspace.db"] = (tmp_path / "db").read_bytes()
        header = json.loads(members["backup.json"]) | {"release": "9.1"}
        header["sha256"]["workspace.db"] = sha256(members["workspace.db"]).hexdigest()
        members["backup.json"] = json.dumps(header).encode()

    file = source.folder / "all.tar"
    cases = [
        (b"", "not a backup"),
        (b"hello" * 500, "not a backup"),
        (file.read_bytes()[:1_000_000], "unexpected end"),
        (file.read_bytes().replace(b"xxxx", b"xxxy", 1), "does not match its checksum"),
        (rewritten(file, dict.popitem), "Part of it is missing"),
        (rewritten(file, lambda members: members.update({"../out": b""})), "which no backup does"),
        (rewritten(file, newer_format), "Install ppl 9.0"),
        (rewritten(file, newer_schema), "Install ppl 9.1"),
    ]
    target = home_on()
    target.login()
    client = Client(target.url, target.person.token)
    for content, cause in cases:
        with pytest.raises(PplError) as caught:
            sent = client.upload("server restore", target.write("bad.tar", content))
            client.call("server restore", upload=sent, yes=True)
        assert cause in str(caught.value.envelope())
    assert client.call("backend list")["count"] == 0
    assert not [*(target.home / "blobs").iterdir(), *(target.home / "uploads").iterdir()]


def test_refusals(source):
    error = source.person.fails("server restore all.tar --yes")
    assert error["code"] == "conflict" and "1 component(s)" in error["detail"]
    content = "/v1/server/backup/content"
    assert code(source.agent().post(content, {"yes": True})) == "sealed"
    assert code(source.person.post(content)) == "confirmation_required"
    assert code(source.person.post(content, {"dry_run": True})) == "usage"
    assert (source.folder / "all.tar").stat().st_mode & 0o777 == 0o600


def test_a_backup_that_is_not_read_holds_up_no_writer_and_is_cleared_away(source):
    def stagings():
        return list((source.home / "uploads").glob("staging.*"))

    with contextlib.closing(http.client.HTTPConnection(urlsplit(source.url).netloc)) as connection:
        connection.request("POST", "/v1/server/backup/content", b'{"yes": true}', source.person.headers)
        with connection.getresponse() as response:
            assert response.status == 200 and stagings()
            data(source.person.post("token create", {"profile": "general", "yes": True}))
    eventually(lambda: not stagings())


def test_the_collector_waits_for_a_backup(tmp_path):
    blobs = Blobs(Home(tmp_path))
    blobs.path("unwanted").touch()
    with blobs.uncollected() as staging:
        blobs.collect(set())
        blobs.expire_uploads(0)
        assert blobs.path("unwanted").exists() and staging.exists()
    blobs.collect(set())
    assert not blobs.path("unwanted").exists()
