"""The rows of `scaling`, with both workspaces in a throwaway PostgreSQL cluster."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psycopg

from bench import scaling
from bench.installing import ROOT
from bench.report import Row


def measure(scratch: Path) -> Iterator[Row]:
    # The cluster lasts until `cat` sees the end of its input.
    command = [str(ROOT / ".ci" / "postgres"), "sh", "-c", 'echo "$PPL_TEST_DATABASE_URL"; cat']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        assert cluster.stdout
        url = cluster.stdout.readline().strip() or sys.exit("PostgreSQL did not start.")
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CREATE DATABASE many")
            connection.execute("CREATE DATABASE few")
        server = url.removesuffix("/postgres")
        yield from scaling.measure(scratch, f"{server}/many", f"{server}/few")
