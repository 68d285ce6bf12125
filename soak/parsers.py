"""Coverage-guided fuzzing of every parser with atheris, one process for each."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from soak import tools
from soak.run import Run
from soak.targets import TARGETS

# Modules are instrumented as they are imported, so the targets are imported here and no sooner.
_FUZZER = """
import sys, atheris
with atheris.instrument_imports(include=["ppl"]):
    from soak.targets import TARGETS
atheris.Setup(sys.argv[1:], TARGETS[sys.argv[1]].survive)
atheris.Fuzz()
"""
_HANG_SECONDS = 10


def soak(run: Run) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for line in pool.map(partial(_fuzz, run, tools.installed()), TARGETS):
            run.say(line)


def _fuzz(run: Run, fuzzers: Path, name: str) -> str:
    corpus, found = run.folder / name, run.folder / f"{name}.found"
    corpus.mkdir()
    for number, sample in enumerate(TARGETS[name].samples):
        (corpus / str(number)).write_bytes(sample)
    options = {
        "seed": run.seed,
        "max_total_time": run.size(short=2, full=20),
        "timeout": _HANG_SECONDS,
        "rss_limit_mb": 512,
        "max_len": 8192,
        "print_final_stats": 1,
        "exact_artifact_path": found,
    }
    done = subprocess.run(
        [sys.executable, "-c", _FUZZER, name, corpus, *(f"-{key}={value}" for key, value in options.items())],
        env=os.environ | {"PYTHONPATH": str(fuzzers), "PYTHONHASHSEED": "0", "TMPDIR": str(run.folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        said = "\n".join(line for line in done.stdout.splitlines() if not re.match("#|INFO|stat::", line))
        cause = found.read_bytes() if found.exists() else "no input"
        run.violation(f"{name} fails on {cause!r:.1500}\n{said[-2400:]}")
    count = re.search(r"number_of_executed_units: (\d+)", done.stdout)
    return f"{name}: {int(count[1]) if count else 0:,} inputs"
