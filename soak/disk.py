"""A home on a small file system that fills up, and then turns read-only."""

import contextlib
import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from ppl.errors import PplError
from ppl.limits import KB, MB
from soak.rig import Rig, ask, rigged
from soak.run import Run, Skipped
from soak.workloads import Approvals, Deploys, Edits, Publishes, Uploads, Workload

_CLONE_NEWNS = 0x20000
_NAMES_THE_CAUSE = re.compile("no space|disk is full|read-only|readonly", re.IGNORECASE)


def soak(run: Run) -> None:
    home = run.folder / "home"
    home.mkdir()
    # The mounts are private to this process and its children, and go when they do.
    if ctypes.CDLL(None).unshare(_CLONE_NEWNS):
        raise Skipped("a mount namespace needs root")
    try:
        _mount("--make-rprivate", "/")
        _mount("-t", "tmpfs", "-o", "size=128m,mode=700", "tmpfs", home)
    except subprocess.CalledProcessError:
        raise Skipped("a tmpfs cannot be mounted here") from None
    with rigged(run) as rig:
        rig.publish(rig.write_component("echo"))
        url = rig.apply("steady", "echo", suffix="/", deploy=True)["url"]
        workloads = [Publishes(rig), Uploads(rig), Edits(rig), Deploys(rig), Approvals(rig)]
        _recover(rig, workloads)
        _fill_up(rig, workloads, url)
        _start_on_a_full_disk(rig, workloads)
        _turn_read_only(rig, workloads, url)
        _start_read_only(rig, workloads)


def _fill_up(rig: Rig, workloads: list[Workload], url: str) -> None:
    """With a different amount of room each time, so that each write of a change gets its turn to fail."""
    run, refusals = rig.run, 0
    dice, rounds = run.dice("room"), run.size(short=2, full=10)
    for room in [0, *(dice.randrange(400 * KB) for _ in range(rounds - 1))]:
        # The database reuses its log, so it needs no room until that has been emptied.
        rig.stop()
        rig.start()
        filler = _fill(rig, room)
        refusals += _attempt(rig, dice.sample(workloads, len(workloads)), url)
        filler.unlink()
        _recover(rig, workloads)
    run.expect(refusals >= len(workloads), "a full disk refused too little")
    run.say(f"full disk, {rounds} times: {refusals} changes refused with the cause; reads and calls went on")


def _start_on_a_full_disk(rig: Rig, workloads: list[Workload]) -> None:
    rig.stop()
    filler = _fill(rig, 0)
    rig.start()
    rig.log_in_again()
    filler.unlink()
    _recover(rig, workloads)
    rig.run.say("start on a full disk: a person logged in, and all was well once there was room")


def _turn_read_only(rig: Rig, workloads: list[Workload], url: str) -> None:
    """A mount over the home stops every write but those to files that are already open."""
    _mount("--bind", "-o", "ro", rig.home.root, rig.home.root)
    refusals = _attempt(rig, workloads, url)
    subprocess.run(["umount", "--lazy", rig.home.root], check=True)
    _recover(rig, workloads)
    rig.run.expect(refusals, "a read-only home refused nothing")
    rig.run.say(f"read-only under a running server: {refusals} changes refused with the cause")


def _start_read_only(rig: Rig, workloads: list[Workload]) -> None:
    rig.stop()
    # The kernel refuses for a moment, until it has closed the files of the processes that just ended.
    remount = ["mount", "-o", "remount,ro", str(rig.home.root)]
    rig.run.settles(lambda: subprocess.run(remount, check=False, capture_output=True, text=True).stderr)
    agent = rig.workspace.agent()
    for command in ("server start", "backend list", "backend create refused", "component publish echo"):
        _expect_clear(rig.run, command, agent.fails(command))
    rig.run.expect(agent("docs tree"), "the manual needs a writable home")
    _mount("-o", "remount,rw", rig.home.root)
    rig.start()
    _recover(rig, workloads)
    rig.run.say("start in a read-only home: refused with the cause, and all well once it was writable")


def _attempt(rig: Rig, workloads: list[Workload], url: str) -> int:
    """Try one change of each kind, a call and a read. Gives the count of changes that were refused."""
    refusals = 0
    for workload in workloads:
        try:
            workload.step()
        except PplError as error:
            refusals += 1
            _expect_clear(rig.run, workload.name, error.envelope()["error"])
    rig.run.expect(ask(url, "x") == (200, "x/"), "a call failed")
    rig.run.expect(rig.workspace.agent()("backend list")["count"], "a read failed")
    return refusals


def _fill(rig: Rig, room: int) -> Path:
    path = rig.home.root / "filler"
    with path.open("wb", buffering=0) as stream, contextlib.suppress(OSError):
        while shutil.disk_usage(path).free:
            stream.write(bytes(MB))
    os.truncate(path, path.stat().st_size - room)
    return path


def _expect_clear(run: Run, what: str, error: Any) -> None:
    has_cause = _NAMES_THE_CAUSE.search(error["error"] + error["detail"])
    is_clear = error["code"] in ("unavailable", "deploy_failed") and has_cause and error["suggestion"]
    run.expect(is_clear, f"{what} did not name the cause: {error}")


def _recover(rig: Rig, workloads: list[Workload]) -> None:
    rig.run.settles(rig.unfinished)
    for workload in workloads:
        if workload.acknowledged:
            workload.check(everything=False)
        workload.step()
        workload.check(everything=True)


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", *arguments], check=True, capture_output=True)
