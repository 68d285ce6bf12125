"""`python -m soak [--short] [--seed N] [PART...]`"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

from soak import processes
from soak.run import Run, Skipped

PARTS = (
    "kills",
    "disk",
    "calls",
    "draining",
    "jobs",
    "schedules",
    "volumes",
    "restarts",
    "limits",
    "transfer",
    "collection",
    "parsers",
    "api",
)
# Far more than a part needs, so that only a hang reaches it.
_SHORT_SECONDS, _FULL_SECONDS = 600, 1800


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m soak", description="Crash, starve and fuzz ppl.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--short", action="store_true", help="smaller counts, for CI")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if sys.platform != "linux":
        parser.error("the soak runs on Linux only")

    processes.adopt_orphans()
    began = time.monotonic()
    failed = [part for part in options.parts or PARTS if not _passes(part, options.seed, options.short)]
    verdict = f"FAILED: {', '.join(failed)}" if failed else "No violation"
    print(f"{verdict} (seed {options.seed}, {time.monotonic() - began:.0f} s)")
    return bool(failed)


def _passes(part: str, seed: int, is_short: bool) -> bool:
    """Each part has a process of its own, so it can set limits and mounts, and be ended if it hangs."""
    print(part, flush=True)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix=f"soak-{part}-") as folder:
        run = Run(Path(folder), seed, is_short)
        process = multiprocessing.get_context("fork").Process(target=_carry_out, args=(part, run))
        process.start()
        try:
            process.join(_SHORT_SECONDS if is_short else _FULL_SECONDS)
            status = process.exitcode
            if status is None:
                run.violation("the part did not end in time")
        finally:
            processes.kill_descendants()
    print(f"  {'ok' if status == 0 else 'FAILED'} in {time.monotonic() - began:.0f} s", flush=True)
    return status == 0


def _carry_out(part: str, run: Run) -> None:
    processes.adopt_orphans()
    try:
        import_module(f"soak.{part}").soak(run)
    except Skipped as reason:
        run.say(f"skipped: {reason}")
    except Exception as error:
        run.violation(traceback.format_exc(-8) + getattr(error, "detail", ""))
    # A thread that is stuck in a call must not hold the report up.
    os._exit(bool(run.violations))


sys.exit(main())
