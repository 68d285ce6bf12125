"""What libpq accepts reaches PostgreSQL."""

import contextlib
import socket
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
from sqlalchemy import text

from databases import as_superuser, name_of, needs_postgres, new_database, setting
from ppl.errors import PplError
from ppl.home import Home
from ppl.store import postgres_driver, search
from ppl.store.database import Database
from ppl.store.identity import open_database
from ppl.store.people import Team

pytestmark = needs_postgres
PASSWORD = "a/b%c?#"


@pytest.fixture
def account():
    """The name of a new database and of the account that owns it, and the superuser's URL for it."""
    with contextlib.ExitStack() as later, new_database() as url:
        name = name_of(url)
        as_superuser(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
        later.callback(as_superuser, f"DROP ROLE {name}")
        as_superuser(f"ALTER DATABASE {name} OWNER TO {name}")
        yield name, url


def ask(url, question="SELECT current_database()"):
    with contextlib.closing(Database(Path("unused"), url)) as database, database.reading() as db:
        return db.scalar(text(question))


def test_every_form_of_address(account):
    name, url = account
    port, folder = urlsplit(url).port, setting("unix_socket_directories")
    login = f"{name}:{quote(PASSWORD, safe='')}"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = unused.getsockname()[1]
        for form in [
            f"postgres://{login}@127.0.0.1:{closed},127.0.0.1:{port}/{name}?target_session_attrs=read-write",
            f"postgresql://{login}@{quote(folder, safe='')}:{port}/{name}",
            f"postgresql://{login}@/{name}?host={folder}&port={port}",
            f"postgresql://{login}@/{name}?host=127.0.0.1:{closed}&host=127.0.0.1:{port}",
            f"postgresql+psycopg://{name}:{PASSWORD}@127.0.0.1:{port}/{name}",
            f"postgresql://127.0.0.1:{port}/{name}?user={name}&password={quote(PASSWORD)}&application_name=a@b",
            f"host=127.0.0.1 port={port} dbname={name} user={name} password='{PASSWORD}'",
        ]:
            assert ask(form) == name


def test_a_verified_certificate(account, monkeypatch, tmp_path):
    url, certificate = account[1], setting("ssl_cert_file")
    is_encrypted = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    monkeypatch.setenv("HOME", str(tmp_path))
    assert ask(f"{url}?sslmode=verify-full&sslrootcert={certificate}", is_encrypted)
    for query in ("sslmode=verify-full", "sslrootcert=system"):
        with pytest.raises(PplError) as caught:
            ask(f"{url}?{query}")
        assert "certificate verify failed" in caught.value.detail
        with monkeypatch.context() as trusting:
            trusting.setenv("SSL_CERT_FILE", certificate)
            assert ask(f"{url}?{query}", is_encrypted)


def test_the_extension_in_another_schema(account, tmp_path):
    name, url = account
    own = f"host=127.0.0.1 port={urlsplit(url).port} user={name} password={PASSWORD}"
    as_superuser('CREATE SCHEMA "Add ons"', 'CREATE EXTENSION pg_trgm SCHEMA "Add ons"', url=url)
    with pytest.raises(PplError) as caught:
        ask(own)
    assert 'GRANT USAGE ON SCHEMA "Add ons"' in str(caught.value.envelope())
    as_superuser(f'GRANT USAGE ON SCHEMA "Add ons" TO {name}', url=url)
    with contextlib.closing(open_database(Home(tmp_path), own)) as database, database.writing() as db:
        db.add(team := Team(name="invoices", display_name="invoices"))
        search.index(db, team, [team.name])
        assert list(search.ranked(db, Team, "invoces", similar=True)) == [team.seq]
        assert db.scalar(text("SELECT to_regclass('public.teams')"))


def test_a_slow_statement_is_not_taken_for_an_outage(account, monkeypatch):
    monkeypatch.setattr(postgres_driver, "_SILENCE_SECONDS", 0.05)
    assert ask(account[1], "SELECT 'done' FROM pg_sleep(0.4)") == "done"
