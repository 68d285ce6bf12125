"""The cluster that .ci/ray starts, and further nodes. No test reaches Ray but through `address`."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

RAY = str(Path(sys.executable).with_name("ray"))


def address():
    if not (head := os.environ.get("PPL_TEST_RAY_ADDRESS")):
        pytest.skip("needs a Ray cluster: .ci/ray .venv/bin/pytest -m ray")
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray may run only where .ci/ray puts it"
    return head


def state_folder(node):
    return Path(os.environ["RAY_TEST_FOLDER"], node, "ray-node")


def start_node(node, *flags, **variables):
    address()
    ports = 10_000 * int(node.rpartition(".")[2]) - 10_000
    command = [RAY, "start", "--node-ip-address", node, "--disable-usage-stats", *flags]
    command += ["--memory", 2 << 30, "--object-store-memory", 300 << 20]
    command += ["--min-worker-port", ports, "--max-worker-port", ports + 999]
    environment = os.environ | {"PPL_HOME": state_folder(node).parent} | variables
    log = state_folder(node).parent.with_name(f"{node}.log")
    with log.open("w") as output:
        done = subprocess.run(list(map(str, command)), env=environment, stdout=output, stderr=output)
    assert done.returncode == 0, log.read_text()


def kill_node(node):
    """As if the machine had lost power: every process that was started with its home, and their children."""
    address()
    doomed = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("PPL_HOME") == str(state_folder(node).parent):
                doomed += [process, *process.children(recursive=True)]
    assert doomed
    for end in (psutil.Process.suspend, psutil.Process.kill):
        for process in doomed:
            with contextlib.suppress(psutil.NoSuchProcess):
                end(process)
