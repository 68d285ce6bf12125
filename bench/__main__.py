"""Installs this tree as a wheel, then runs the chosen parts with that installation's Python."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from bench import installing, report

# Each is a module with `measure`, and needs these programs.
PARTS = {
    "listing": ["kubectl"],
    "scaling": [],
    "postgres": [],
    "throughput": ["wrk"],
    "small": ["wrk"],
    "web": ["wrk"],
    "batching": ["wrk"],
    "arrays": ["wrk"],
    "tails": ["git"],
    "recording": ["wrk"],
    "proxying": [],
    "neighbours": ["wrk", "curl"],
    "redeploy": [],
    "memory": [],
    "idling": [],
    "graphs": [],
}


def main() -> None:
    parser = argparse.ArgumentParser("make bench", description="Measure ppl beside its peers.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parts = parser.parse_args().parts or list(PARTS)
    for part in parts:
        if part not in PARTS:
            parser.error(f"there is no part {part!r}; choose from {', '.join(PARTS)}")
        for program in PARTS[part]:
            installing.require(program, part)

    if Path(sys.prefix) != installing.PPL:
        python = installing.ppl()
        os.chdir(installing.ROOT)
        os.execv(python, [str(python), "-m", "bench", *parts])

    print(report.heading(), flush=True)
    for part in parts:
        with tempfile.TemporaryDirectory(prefix="ppl-bench-") as scratch:
            for row in importlib.import_module(f"bench.{part}").measure(Path(scratch)):
                print(row, flush=True)


main()
