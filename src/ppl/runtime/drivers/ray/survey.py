"""What a cluster consists of. The server runs this file to ask the head, in bounded time."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ppl.errors import PplError
from ppl.formats.model import Resources
from ppl.home import Home
from ppl.runtime.capacity import Machine
from ppl.runtime.drivers.ray import subprocesses
from ppl.runtime.drivers.ray.address import host_and_port

_T = TypeVar("_T")
_CONNECT_SECONDS, _ANSWER_SECONDS = 1.5, 5
# The child gives up on the cluster much sooner. This bounds the loading of Ray on a busy machine.
_LOADING_SECONDS = 60


class Cluster(Struct, kw_only=True):
    # The same by whichever address the cluster is reached.
    id: str
    nodes: list[Machine]
    # Ray takes work only from a machine that is one of its nodes.
    has_this_machine: bool

    @property
    def working_nodes(self) -> list[Machine]:
        """A node that offers no CPU, as a head or the server's own machine often does, gets no workers."""
        return [node for node in self.nodes if node.is_alive and node.resources.cpu]

    def require_joined(self, address: str) -> None:
        if not self.has_this_machine:
            raise PplError(
                "unavailable",
                f"The server's machine has not joined the Ray cluster at {address}.",
                detail=f"To join without running workers there: ray start --address {address} --num-cpus 0",
                suggestion=subprocesses.MANUAL,
            )


def survey(home: Home, address: str) -> Cluster:
    try:
        done = subprocess.run(
            subprocesses.command("survey", address),
            env=subprocesses.variables(home, address),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LOADING_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise subprocesses.unreachable(address, f"Ray's client hung for {_LOADING_SECONDS} s.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("*** StackTrace")[0].strip()[-1000:]
        raise subprocesses.unreachable(address, f"Ray's client ended with status {done.returncode}. {said}")
    found = msgspec.json.decode(done.stdout.splitlines()[-1], type=Cluster | str)
    if isinstance(found, str):
        raise subprocesses.unreachable(address, found)
    return found


def inspect(address: str) -> Cluster:
    # Ray would retry a closed port for minutes, and takes a second to load.
    _within(_CONNECT_SECONDS, address, lambda: socket.create_connection(host_and_port(address)).close())

    # Unlike ray.init, these need no node on this machine and start no job.
    from ray._private.services import find_node_ids
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    def ask() -> tuple[str, list[Any]]:
        head = GcsClient(address=address)
        return head.cluster_id.hex(), list(head.get_all_node_info().values())

    cluster_id, records = _within(_ANSWER_SECONDS, address, ask)
    nodes = sorted(map(_machine, records), key=lambda node: (not node.is_alive, node.address, node.id))
    here = find_node_ids()  # type: ignore[no-untyped-call]
    has_this_machine = any(node.is_alive and node.id in here for node in nodes)
    return Cluster(id=cluster_id, nodes=nodes, has_this_machine=has_this_machine)


def _within(seconds: float, address: str, action: Callable[[], _T]) -> _T:
    """A thread that overruns is left behind, so the process must end with os._exit."""
    try:
        return ThreadPoolExecutor().submit(action).result(seconds)
    except TimeoutError:
        raise subprocesses.unreachable(address, f"No Ray head answered there within {seconds:g} s.") from None
    except Exception as error:
        cause = str(error)
        if type(error).__name__ == "AuthenticationError":
            cause = f"Authentication failed. Its token belongs in PPL_HOME/ray-tokens/{address}.\n{cause}"
        raise subprocesses.unreachable(address, cause) from None


def _machine(record: Any) -> Machine:
    totals = dict(record.resources_total)
    resources = Resources(
        cpu=totals.get("CPU", 0), gpu=totals.get("GPU", 0), memory=int(totals.get("memory", 0))
    )
    return Machine(
        id=record.node_id.hex(),
        name=record.node_manager_hostname,
        address=record.node_manager_address,
        is_alive=record.state == record.ALIVE,
        resources=resources,
        gpus=[dict(record.labels).get("ray.io/accelerator-type", "GPU")] * int(resources.gpu),
    )


if __name__ == "__main__":
    try:
        found: Cluster | str = inspect(sys.argv[1])
    except PplError as error:
        found = error.detail
    print(f"\n{msgspec.json.encode(found).decode()}", flush=True)
    os._exit(0)
