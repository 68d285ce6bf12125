import asyncio
import json
import subprocess

import pytest
import uvloop

from ppl import sandbox
from ppl.build.interpreters import OWN_PYTHON
from ppl.home import Home
from ppl.progress import silent
from ppl.runtime.drivers import driver_for
from ppl.worker.codec import encode
from runtime.rig import worker_plan
from runtime.test_drivers import SETUP, Probe

# Runs each action in a new, empty folder.
TRY_EACH = """
import ctypes, fcntl, json, multiprocessing, os, resource, shutil, signal, socket, subprocess, sys, tempfile
import re, threading, time, traceback
from pathlib import Path

def try_each(actions):
    outcomes = {}
    for name, code in json.loads(actions).items():
        os.chdir(tempfile.mkdtemp())
        try:
            exec(code, dict(globals()))
            outcomes[name] = "allowed"
        except PermissionError:
            outcomes[name] = "refused"
        except FileNotFoundError as error:
            # Where /proc hides other processes, that is how it refuses.
            is_hidden = re.match(r"/proc/[0-9]+/", str(error.filename))
            outcomes[name] = "refused" if is_hidden else traceback.format_exc()
        except Exception:
            outcomes[name] = traceback.format_exc()
    return json.dumps(outcomes)
"""
PLANS = {
    "worker": {},
    "offline worker": {"network": False},
    "listed worker": {"network": ("127.0.0.1:1",)},
    "throwaway worker": {"network": False, "throwaway": True},
}


@pytest.fixture(params=["build", "worker", "offline worker", "throwaway worker"])
def kind(request):
    if sandbox.level() == "none":
        pytest.skip("The kernel lacks Landlock.")
    if request.param == "listed worker" and "hosts" in sandbox.gaps():
        pytest.skip("This machine reports that gap.")
    return request.param


@pytest.fixture
def outside(tmp_path, monkeypatch):
    """A folder with a file, which confined code can read."""
    (folder := tmp_path / "outside").mkdir()
    (folder / "file").write_text("kept")
    monkeypatch.setenv("PPL_SANDBOX_READ", str(folder))
    return folder


@pytest.fixture
def attempt(kind, outside, tmp_path):
    """Has confined code try the actions, and checks that each has the outcome."""

    def in_build(actions):
        (scratch := tmp_path / "scratch").mkdir(exist_ok=True)
        code = f"{TRY_EACH}\nprint(try_each(sys.argv[1]))"
        command = sandbox.confined([OWN_PYTHON.path, "-c", code, actions], write=[scratch])
        variables = sandbox.environment(scratch=scratch, cache=scratch)
        return subprocess.check_output(command, cwd=scratch, env=variables, start_new_session=True)

    async def in_worker(actions):
        home = Home(tmp_path / "home")
        plan = worker_plan(home, f"{TRY_EACH}\nif __name__ == '__main__': run(try_each)", **PLANS[kind])
        driver, probe = driver_for(home, ""), Probe()
        probe.worker = await driver.start(plan, encode(SETUP), probe, silent)
        try:
            async with asyncio.timeout(120):
                await probe.frames.get()
                return await probe.call(actions)
        finally:
            await probe.stop()
            await driver.close()

    def check(outcome, actions):
        given = json.dumps(actions)
        found = json.loads(in_build(given) if kind == "build" else uvloop.run(in_worker(given)))
        assert found == dict.fromkeys(actions, outcome)

    return check
