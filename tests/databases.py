"""Databases of a test's own, in the PostgreSQL cluster that `.ci/postgres` starts."""

import contextlib
import os
import secrets
from urllib.parse import urlsplit

import pytest

CLUSTER = os.environ.get("PPL_TEST_DATABASE_URL", "")
needs_postgres = pytest.mark.skipif(
    not CLUSTER, reason="PPL_TEST_DATABASE_URL is not set; run the tests under .ci/postgres"
)
BOTH = ["sqlite", pytest.param("postgresql", marks=needs_postgres)]


def as_superuser(*statements, url=CLUSTER):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def setting(name):
    import psycopg

    with psycopg.connect(CLUSTER) as connection:
        return connection.execute("SELECT current_setting(%s)", [name]).fetchone()[0]


def name_of(url):
    return urlsplit(url).path[1:]


@contextlib.contextmanager
def new_database(kind="postgresql", options="ENCODING 'UTF8' LOCALE 'C.UTF-8'"):
    """The value for PPL_DATABASE_URL, which is empty for SQLite."""
    if kind == "sqlite":
        yield ""
        return
    name = f"ppl_test_{secrets.token_hex(6)}"
    as_superuser(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
    try:
        yield urlsplit(CLUSTER)._replace(path=f"/{name}").geturl()
    finally:
        as_superuser(f"DROP DATABASE {name} WITH (FORCE)")
