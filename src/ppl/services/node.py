"""Nodes. They are read from the real machines each time, and never stored."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Callable, Sequence

import msgspec
import psutil
from sqlalchemy import select

from ppl.api import runtime as api
from ppl.api.results import Page
from ppl.services import lookup
from ppl.services.context import Context, serves_slowly
from ppl.services.paging import page_of
from ppl.store.graphs import Runtime
from ppl.store.search import normalised

LOCAL_NODE = "nod_local"


@serves_slowly(api.LIST_NODES)
def list_nodes(ctx: Context, request: api.ListNodes) -> Callable[[], Page[api.NodeRow]]:
    query = normalised(request.query)
    found = [node for node in _nodes(ctx, request.runtime) if query in normalised(node.display_name)]
    found.sort(key=lambda node: normalised(node.display_name) != query)
    rows = [msgspec.convert(node, api.NodeRow, from_attributes=True) for node in found]
    return lambda: page_of(ctx, request, rows)


@serves_slowly(api.GET_NODE)
def get(ctx: Context, request: api.GetNode) -> Callable[[], api.Node]:
    found = [node for node in _nodes(ctx) if request.node in (node.id, node.name)]
    if not found:
        raise lookup.missing("node", request.node)
    if len(found) > 1:
        raise lookup.ambiguous("node", request.node, [node.id for node in found])
    return lambda: found[0]


def node_id(reported: str) -> str:
    """The id of a node that the gateway reports a worker on."""
    return f"nod_{reported[:10]}"


def _nodes(ctx: Context, runtime: str = "") -> list[api.Node]:
    with ctx.reading():
        every = ctx.db.scalars(select(Runtime).order_by(Runtime.seq)).all()
        wanted = [lookup.find(ctx, Runtime, runtime)] if runtime else every
    is_wanted = any(not each.ray for each in wanted)
    return [_this_machine([each for each in every if not each.ray])] if is_wanted else []


def _this_machine(runtimes: Sequence[Runtime]) -> api.Node:
    gpus = _gpus()
    return api.Node(
        id=LOCAL_NODE,
        name=socket.gethostname(),
        display_name=socket.gethostname(),
        status="ready",
        runtime_ids=[runtime.id for runtime in runtimes],
        cpu=os.cpu_count() or 1,
        memory=psutil.virtual_memory().total,
        gpu=len(gpus),
        address="127.0.0.1",
        gpus=gpus,
    )


def _gpus() -> list[str]:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=10
        ).stdout.splitlines()
    return []
