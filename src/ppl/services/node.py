"""Nodes. They are read from the real machines each time, and never stored."""

from collections.abc import Callable, Sequence

import msgspec
from sqlalchemy import select

from ppl.api import runtime as api
from ppl.api.results import Page
from ppl.errors import PplError
from ppl.runtime.capacity import Machine, this_machine
from ppl.services.common import lookup
from ppl.services.common.lookup import page_of
from ppl.services.context import Context, serves_slowly
from ppl.services.rollouts import clusters
from ppl.store.deployments import Runtime
from ppl.store.search import normalised

LOCAL_NODE = "nod_local"


@serves_slowly(api.LIST_NODES)
def list_nodes(ctx: Context, request: api.ListNodes) -> Callable[[], Page[api.NodeRow]]:
    with ctx.reading():
        only = lookup.find(ctx, Runtime, request.runtime) if request.runtime else None
    nodes, failures = _nodes(ctx, only)
    if only and failures:
        raise failures[0]
    query = normalised(request.query)
    found = [node for node in nodes if query in normalised(node.display_name)]
    found.sort(key=lambda node: normalised(node.display_name) != query)
    rows = [msgspec.convert(node, api.NodeRow, from_attributes=True) for node in found]
    return lambda: page_of(ctx, request, rows)


@serves_slowly(api.GET_NODE)
def get(ctx: Context, request: api.GetNode) -> Callable[[], api.Node]:
    nodes, failures = ([_local(_runtimes(ctx))], []) if request.node == LOCAL_NODE else _nodes(ctx)
    found = [node for node in nodes if request.node in (node.id, node.name)]
    if not found:
        missing = lookup.missing("node", request.node)
        missing.detail = "\n".join([missing.detail, *(failure.message for failure in failures)]).strip()
        raise missing
    # A machine that has joined again is also among the dead, under its former id.
    found = [node for node in found if node.status == "ready"] or found
    if len(found) > 1:
        raise lookup.ambiguous("node", request.node, [node.id for node in found])
    return lambda: found[0]


def _runtimes(ctx: Context) -> Sequence[Runtime]:
    with ctx.reading():
        return ctx.db.scalars(select(Runtime).order_by(Runtime.seq)).all()


def _nodes(ctx: Context, only: Runtime | None = None) -> tuple[list[api.Node], list[PplError]]:
    """The nodes, and an error for each cluster that did not tell its own."""
    runtimes = _runtimes(ctx)
    nodes = {} if only and only.ray else {LOCAL_NODE: _local(runtimes)}
    surveyed = clusters.survey_all(ctx.workspace.home, [only] if only else runtimes)
    for runtime in runtimes:
        cluster = surveyed.get(runtime.ray or "")
        for machine in [] if cluster is None or isinstance(cluster, PplError) else cluster.nodes:
            # Several nodes may have one host name.
            node = _node(machine, f"{machine.name} ({machine.address})", name=machine.address)
            nodes.setdefault(node.id, node).runtime_ids.append(runtime.id)
    return list(nodes.values()), [each for each in surveyed.values() if isinstance(each, PplError)]


def _local(runtimes: Sequence[Runtime]) -> api.Node:
    machine = this_machine()
    node = _node(machine, machine.name, name=machine.name)
    node.runtime_ids += [runtime.id for runtime in runtimes if not runtime.ray]
    return node


def _node(machine: Machine, display_name: str, *, name: str) -> api.Node:
    return api.Node(
        id=clusters.node_id(machine.id),
        name=name,
        display_name=display_name,
        status="ready" if machine.is_alive else "dead",
        runtime_ids=[],
        cpu=machine.resources.cpu,
        memory=machine.resources.memory,
        gpu=machine.resources.gpu,
        address=machine.address,
        gpus=machine.gpus,
    )
