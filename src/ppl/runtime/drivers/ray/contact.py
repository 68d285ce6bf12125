"""Asks a cluster's head for its nodes, in bounded time. As a program, it prints them or why it could not."""

import os
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec

from ppl.errors import PplError
from ppl.formats.model import Resources
from ppl.runtime.capacity import Machine
from ppl.runtime.drivers.ray.address import host_and_port
from ppl.runtime.drivers.ray.launching import unreachable
from ppl.runtime.drivers.ray.survey import Cluster

_T = TypeVar("_T")
_CONNECT_SECONDS, _ANSWER_SECONDS = 1.5, 5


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
        raise unreachable(address, f"No Ray head answered there within {seconds:g} s.") from None
    except Exception as error:
        cause = str(error)
        if type(error).__name__ == "AuthenticationError":
            cause = f"Authentication failed. Its token belongs in PPL_HOME/ray-tokens/{address}.\n{cause}"
        raise unreachable(address, cause) from None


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
