"""A database that is unfit, or is not the home's own, is refused and left as it was."""

import contextlib
import shutil
import socket
import sqlite3
import sys
from urllib.parse import urlsplit

import pytest
from sqlalchemy import inspect

from databases import as_superuser, name_of, needs_postgres, new_database
from ppl.errors import PplError
from ppl.home import Home
from ppl.store.assets import File, Secret
from ppl.store.database import Database
from ppl.store.identity import open_database
from ppl.store.people import Team, User
from ppl.store.vault import Vault


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def refusal(home, url=""):
    with pytest.raises(PplError) as caught:
        open_database(home, url).close()
    return str(caught.value.envelope())


def use(home, url=""):
    home.blobs.mkdir(parents=True)
    home.secret_key.touch()
    with contextlib.closing(open_database(home, url)) as database, database.writing() as db:
        named = {"name": "n", "display_name": "n"}
        db.add_all([User(**named), team := Team(**named)])
        db.flush()
        db.add(Secret(**named, team_id=team.id, encrypted="e", agents=False, rotated_at=0))
        db.add(
            File(**named, team_id=team.id, filename="f", type="text", digest="d", bytes=1, is_folder=False)
        )


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "mysql://ppl:hunter2@127.0.0.1/ppl",
        "postgresql://ppl:x@hunter2@127.0.0.1/ppl",
        "postgresql://ppl:hunter2/ppl",
        "postgresql://ppl:x@y/hunter2@127.0.0.1/ppl",
        "postgresql://ppl:x@y?hunter2@127.0.0.1/ppl",
        "host=127.0.0.1 password=x hunter2",
    ],
)
def test_a_bad_url(home, url):
    said = refusal(home, url)
    assert "not of the form" in said and "hunter2" not in said


def test_a_missing_driver(home, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "ppl-platform[postgres]" in refusal(home, "postgresql://127.0.0.1/ppl")


def test_an_unreachable_database(home):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        said = refusal(home, f"postgres://ppl:hunter2@127.0.0.1:{unused.getsockname()[1]}/ppl")
    assert "cannot connect" in said and "refused" in said and "hunter2" not in said
    assert not list(home.root.iterdir())


def test_an_sqlite_without_the_trigram_tokenizer(home, monkeypatch):
    class Older(sqlite3.Connection):
        def execute(self, statement):
            return super().execute(statement.replace("'trigram'", "'unheard_of'"))

    monkeypatch.setattr(sqlite3, "connect", Older)
    assert "SQLite 3.34 or newer" in refusal(home)


def test_a_damaged_file(home):
    home.database.write_bytes(b"not a database" * 100)
    assert "file is not a database" in refusal(home)


@needs_postgres
def test_the_encoding_must_be_utf8_but_any_locale_will_do(home):
    with new_database(options="ENCODING 'SQL_ASCII' LOCALE 'C'") as url:
        assert "encoding is SQL_ASCII" in refusal(home, url)
    with new_database(options="ENCODING 'UTF8' LOCALE 'C'") as url:
        use(home, url)


@needs_postgres
def test_an_account_that_cannot_add_the_extension_until_it_owns_the_database(home):
    with contextlib.ExitStack() as later, new_database() as url:
        name, parts = name_of(url), urlsplit(url)
        as_superuser(f"CREATE ROLE {name} LOGIN PASSWORD 'hunter2'")
        later.callback(as_superuser, f"DROP ROLE {name}")
        plain = parts._replace(netloc=f"{name}:hunter2@{parts.netloc.rpartition('@')[2]}").geturl()
        assert "lacks the pg_trgm extension" in refusal(home, plain)
        as_superuser(f"ALTER DATABASE {name} OWNER TO {name}")
        use(home, plain)


@needs_postgres
def test_a_database_has_one_server_and_one_home(home):
    other = Home(home.root / "other")
    with new_database() as url:
        use(home, url)
        with contextlib.closing(open_database(home, url)):
            assert "Another ppl server" in refusal(other, url)
        assert "names no workspace" in refusal(other, url)
        assert "PPL_DATABASE_URL is unset" in refusal(home)
        assert not home.database.exists() and not other.root.exists()


@needs_postgres
def test_an_embedded_home_refuses_a_new_database(home):
    use(home)
    with new_database() as url:
        assert "the database holds none" in refusal(home, url)
        with contextlib.closing(Database(home.database, url)) as database, database.reading() as db:
            assert inspect(db.connection()).get_table_names() == []
    open_database(home, "").close()


def test_a_home_with_a_part_swapped_or_lost(home):
    other = Home(home.root / "other")
    use(home)
    use(other)
    other.secret_key.unlink()
    other.blobs.rmdir()
    assert f"need {other.secret_key} and {other.blobs}" in refusal(other)
    shutil.copy(other.database, home.database)
    assert other.workspace_id.read_text().strip() in refusal(home)
    home.database.unlink()
    assert "does not belong" in refusal(home)
    home.workspace_id.unlink()
    (home.blobs / "kept").touch()
    assert "does not belong" in refusal(home)


def test_a_key_made_in_a_shell(home):
    home.secret_key.write_text("-_" * 21 + "A=\n")
    assert Vault(home).decrypt(Vault(home).encrypt(b"value")) == b"value"
    home.secret_key.write_text("hello")
    with pytest.raises(PplError, match="does not hold a key"):
        Vault(home)
