"""How much of the sandbox this machine can provide."""

import os
import subprocess
import sys
from functools import cache
from typing import Literal

from ppl.errors import PplError
from ppl.hosts import Network
from ppl.sandbox import landlock, mounts, seccomp

_GAPS = {
    "files": "Code can read and change all that the account can.",
    "truncation": "Code can empty the account's files.",
    "metadata": "Code can change the mode and times of the account's files.",
    "signals": "Code can stop the account's other processes.",
    "priorities": "Code can change the priority and limits of the account's other processes.",
    "abstract_sockets": "Code that has the network can connect to abstract sockets, such as X11's.",
    "socket_files": "Code that has the network can connect to the account's socket files, such as Docker's.",
    "shared_memory": "Workers share /dev/shm, and can open no terminal.",
    "oom_scores": "Since CUDA must write to /proc, code can change other processes' OOM scores.",
    "titles": "Code can read the titles of other processes, so a replay can pass data to a draft.",
    "hosts": "Code cannot be held to a list of hosts, so what has one does not start.",
    "installs": "No dependency can be installed, since files cannot move between folders.",
    "own_sockets": "With `network: false`, code cannot connect even to its own sockets.",
    "replay": "In a replay, code that uses multiprocessing may fail.",
}


def level() -> Literal["full", "partial", "none"]:
    if os.environ.get("PPL_SANDBOX") == "none" or "files" not in landlock.features():
        return "none"
    return (
        "full" if {"signals", "abstract sockets"} <= landlock.features() and seccomp.can_ask() else "partial"
    )


def gaps() -> dict[str, str]:
    """Each promise of the sandbox that this machine cannot keep, and what that means."""
    if level() == "none":
        return {"files": _GAPS["files"]}
    has, has_broker, has_mounts = landlock.features(), seccomp.can_ask(), _allows_mounts()
    is_closed = {
        "truncation": "truncation" in has or not seccomp.obstacle(),
        "metadata": has_broker,
        "signals": "signals" in has or has_broker,
        "priorities": has_broker,
        "abstract_sockets": "abstract sockets" in has,
        "socket_files": "socket files" in has,
        "shared_memory": has_mounts,
        "oom_scores": not landlock.has_cuda(),
        "titles": _hides_processes(),
        "hosts": has_broker,
        "installs": "moves" in has or has_broker,
        "own_sockets": "socket files" in has or has_broker,
        "replay": has_broker or (has_mounts and "socket files" in has),
    }
    return {name: _GAPS[name] for name, closed in is_closed.items() if not closed}


def warnings(place: str) -> list[str]:
    """What a deploy says, unless the level is `full`."""
    if level() == "none":
        return [f"Components run unconfined on {place}, so their code can read all that the account can."]
    if level() == "full":
        return []
    return [" ".join([f"The sandbox on {place} is partial.", *gaps().values()])]


def require_means(network: Network) -> None:
    """Raises unless this machine can hold code to `network`."""
    if network is True:
        return
    obstacle = seccomp.obstacle()
    if network and not obstacle and (level() == "none" or not seccomp.can_ask()):
        obstacle = "it has no sandbox" if level() == "none" else "it allows no seccomp broker"
    if obstacle:
        what = "hold code to a list of hosts" if network else "take the network from a worker"
        setting = "worker.network" if network else "worker.network: false"
        message = f"This machine cannot {what} ({setting}, or the runtime's --network): {obstacle}."
        raise PplError("unavailable", message, suggestion="ppl docs get concepts/network")


def _hides_processes() -> bool:
    """Root mounts such a /proc for each sandbox. Other accounts may be given one, as by systemd."""
    if os.geteuid() == 0 and _allows_mounts():
        return True
    with open("/proc/self/mounts", errors="replace") as table:
        return mounts.HIDING in [line for line in table if line.split()[1] == "/proc"][-1]


@cache
def _allows_mounts() -> bool:
    return subprocess.run([sys.executable, "-I", "-S", mounts.__file__]).returncode == 0
