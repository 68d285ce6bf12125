"""Runtimes. They belong to the workspace, not to a team."""

import math
import shlex
from collections.abc import Callable

from msgspec.structs import asdict
from sqlalchemy import select

from ppl import hosts, sandbox
from ppl.access.seals import Effect
from ppl.api import runtime as api
from ppl.api.fields import LARGEST_INTEGER, seconds_in
from ppl.api.requests import Search
from ppl.api.results import Named, Page
from ppl.errors import PplError
from ppl.formats.quantities import size_in_flag, size_text
from ppl.graph.model import duration_text
from ppl.runtime.drivers.ray import address
from ppl.services import domain
from ppl.services.common import confinement, lookup
from ppl.services.common.lookup import page
from ppl.services.common.runtimes import load
from ppl.services.context import Context, serves, serves_slowly
from ppl.services.deployments import canaries, endpoints, rules
from ppl.services.deployments.key import active_keys
from ppl.services.records import names, uses
from ppl.services.records.names import LOCAL_RUNTIME
from ppl.services.records.views import counted, view
from ppl.services.replays import retention
from ppl.services.rollouts import clusters
from ppl.store.assets import Version
from ppl.store.deployments import Endpoint, Runtime
from ppl.store.volumes import Volume


@serves(api.CREATE)
def create(ctx: Context, request: api.Create) -> api.Runtime:
    runtime = Runtime(
        name=request.name,
        display_name=request.display_name,
        protected=request.protected,
        open_to_agents=request.open_to_agents,
        ray=request.ray and address.canonical(request.ray),
        record=request.record or 0,
        rules=rules.named(request.require or ""),
    )
    _set_bounds(runtime, request)
    ctx.authorize(Effect(f"create the runtime {request.name}", None, detail=_terms(runtime)))
    if request.protected:
        confinement.require("protect a runtime", allow_unconfined=request.allow_unconfined)
    lookup.add(ctx, runtime)
    _require_own_cluster(ctx, runtime)
    if runtime.record:
        _enforce_retention(ctx)
    return _whole(ctx, runtime)


@serves(api.LIST)
def list_runtimes(ctx: Context, request: Search) -> Page[api.RuntimeRow]:
    return page(ctx, request, Runtime, lambda runtime: _row(ctx, runtime))


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Runtime:
    return _whole(ctx, lookup.find(ctx, Runtime, request.runtime))


@serves_slowly(api.UPDATE)
def update(ctx: Context, request: api.Update) -> Callable[[], api.Runtime]:
    _require_no_neighbours(ctx, request)
    return lambda: _update(ctx, request)


def _update(ctx: Context, request: api.Update) -> api.Runtime:
    runtime = lookup.subject(ctx, Runtime, request.runtime)
    before, was_protected, was_closed = _terms(runtime), runtime.protected, runtime.closed_to_agents
    old_bounds, old_network = _bounds(runtime), runtime.network
    if request.protected is not None:
        runtime.protected = request.protected
    if request.open_to_agents is not None:
        runtime.open_to_agents = request.open_to_agents
    _set_bounds(runtime, request)
    is_otherwise_alike = before == _terms(runtime) and request.name is None
    was_recording, old_rules = runtime.record, runtime.rules
    if request.require is not None:
        runtime.rules = rules.named(request.require)
    if request.record is not None:
        runtime.record = request.record
        _enforce_retention(ctx)
        ctx.then(ctx.workspace.rollouts.publish_routes)
        ctx.then(
            lambda: retention.resize(ctx.workspace.home, ctx.workspace.database, runtime.id, runtime.record)
        )
    action = f"change the runtime {runtime.name}" + (f" and rename it {request.name}" if request.name else "")
    gains = [
        f"{runtime.name} allows more: {name} is raised or dropped."
        for name, bound in _bounds(runtime).items()
        if bound > old_bounds[name]
    ]
    if gained := hosts.gain(old_network, runtime.network):
        gains.append(f"Code on {runtime.name} may {gained}.")
    gains += [f"{runtime.name} no longer requires {rule}." for rule in old_rules if rule not in runtime.rules]
    if was_protected and not runtime.protected:
        gains.append(f"Agents may deploy on {runtime.name}, and change what runs there.")
    if was_closed and not runtime.closed_to_agents:
        gains.append(f"Agents may call what runs on {runtime.name}, and read its logs.")
    if runtime.record > was_recording:
        gains.append(f"Callers' data is kept on {runtime.name}, and replayed through proposed code.")
    deletion = "\nThe calls that it has recorded are deleted." * bool(was_recording and not runtime.record)
    detail = f"Now: {before}\nThen: {_terms(runtime)}{deletion}"
    if hosts.gain(runtime.network, old_network):
        detail += "\nA worker that loses a host starts again at once, and the calls that it has begun fail."
    if runtime.closed_to_agents and not was_closed:
        if request.keep_urls:
            gains.append(f"Agents can still call {runtime.name} by any URL that they have seen.")
            ctx.warn(
                f"{gains[-1]} To replace one: ppl backend forward BACKEND --runtime {runtime.id} --rotate"
            )
        elif ended := _replace_urls(ctx, runtime):
            action += ", and replace the URLs that agents may have seen"
            detail += f"\nThe present URLs stop working at once, for: {ended}."
            detail += "\n`runtime update --keep-urls` would keep them."
    ctx.authorize(Effect(action, None, detail=detail, gains=tuple(gains)))
    if request.name not in (None, runtime.name):
        _require_not_local(runtime, "renamed")
    names.update(ctx.db, runtime, request.name, request.display_name)
    if runtime.protected and not was_protected:
        confinement.require("protect a runtime", allow_unconfined=request.allow_unconfined)
        _require_only_releases(ctx, runtime)
        canaries.require_none(ctx, runtime)
    if was_protected and not runtime.protected:
        domain.require_none(ctx, runtime)
    _require_own_cluster(ctx, runtime)
    # Someone may well turn recording or a rule on for the sake of a proposal that is pending.
    if (request.record is None and request.require is None) or not is_otherwise_alike:
        uses.moved(ctx.db, runtime.id, f"The runtime {runtime.name} was changed.")
    whole = _whole(ctx, runtime)
    if whole.deployments:
        if runtime.protected != was_protected:
            ctx.warn("Its deployments start again. No call is lost, but the state of vertices starts afresh.")
            if ctx.db.scalar(select(Volume.id).filter_by(runtime_id=runtime.id, trashed_at=None).limit(1)):
                ctx.warn("Those with a volume are the exception: they refuse calls until they are ready.")
        ctx.then(ctx.workspace.rollouts.publish_routes)
    return whole


def _replace_urls(ctx: Context, runtime: Runtime) -> str:
    """Ends every way in that an agent may know, and says which they were. A key's URL cannot be made anew."""
    reached = ctx.db.scalars(select(Endpoint).filter_by(runtime_id=runtime.id).order_by(Endpoint.seq)).all()
    applications = {each.id: each for one in reached for each in endpoints.applications_reaching(ctx, one)}
    keys = [key for endpoint in reached for key in active_keys(ctx, endpoint) if key.made_by_agent]
    advice = []
    for endpoint in reached:
        endpoint.key, endpoint.old_keys = endpoints.new_key(), {}
        forward = f"ppl backend forward {endpoint.backend_id} --runtime {runtime.id}"
        advice.append(f"{endpoint.name} has a new URL: {forward}")
    for each in applications.values():
        each.key = endpoints.new_key()
        advice.append(f"The application {each.name} has a new URL: ppl application get {each.id}")
    for key in keys:
        key.is_revoked = True
        create = (
            f"ppl key create {key.endpoint.backend_id} --runtime {runtime.id} --name {shlex.quote(key.name)}"
        )
        advice.append(f"The key {key.name}, which an agent made, is revoked. For a new one: {create}")
    if reached:
        ctx.then(ctx.workspace.rollouts.publish_routes)
    names = {
        "backend": [endpoint.backend.name for endpoint in reached],
        "application": [each.name for each in applications.values()],
        "key": [key.name for key in keys],
    }
    if not ctx.work.rehearsing:
        ctx.warn(*advice)
    if ctx.work.rehearsing or ctx.work.proposal_id:
        # A proposal's readers may not be in the teams that own these.
        return ", ".join(counted(len(found), noun) for noun, found in names.items() if found)
    return ", ".join(f"{noun} {name}" for noun, found in names.items() for name in found)


def _bounds(runtime: Runtime) -> dict[str, float]:
    return {name: getattr(runtime, name) or math.inf for name in ("max_workers", "max_memory", "max_cache")}


def _set_bounds(runtime: Runtime, request: api.Create | api.Update) -> None:
    if request.max_workers is not None:
        runtime.max_workers = request.max_workers or None
    if request.max_memory is not None:
        runtime.max_memory = size_in_flag("max-memory", request.max_memory) or None
    if request.max_cache is not None:
        runtime.max_cache = size_in_flag("max-cache", request.max_cache) or None
    if request.idle is not None:
        runtime.idle = min(seconds_in(request.idle), LARGEST_INTEGER) or None
    if request.network:
        runtime.hosts = _read_hosts(request.network)
        if not runtime.ray:
            sandbox.require_means(runtime.network)


def _read_hosts(given: list[str]) -> str | None:
    words = " ".join(given).replace(",", " ").lower().split()
    if words in (["any"], ["none"]):
        return None if words == ["any"] else ""
    try:
        if not words or {"any", "none", "true", "false"}.intersection(words):
            raise ValueError("give either hosts, or any, or none")
        return " ".join(hosts.listed(map(hosts.read, words)))
    except ValueError as error:
        raise PplError("invalid", f"--network: {error}.") from None


@serves(api.DELETE)
def delete(ctx: Context, request: api.Delete) -> Named:
    runtime = lookup.subject(ctx, Runtime, request.runtime)
    ctx.authorize(Effect(f"delete the runtime {runtime.name}, with its URLs and past deployments", None))
    _require_not_local(runtime, "deleted")
    uses.require_unused(ctx.db, ctx.caller, runtime)
    if volume := ctx.db.scalar(select(Volume).filter_by(runtime_id=runtime.id).order_by(Volume.seq)):
        where = ", in the trash" if volume.trashed_at else ""
        raise PplError(
            "in_use",
            f"The runtime {runtime.name} has the volume {volume.name}{where}.",
            suggestion=f"ppl {'trash' if volume.trashed_at else 'volume'} get {volume.id}",
        )
    uses.moved(ctx.db, runtime.id, f"The runtime {runtime.name} was deleted.")
    names.remove(ctx.db, runtime)
    _enforce_retention(ctx)
    return Named(id=runtime.id, name=runtime.name)


def _enforce_retention(ctx: Context) -> None:
    ctx.then(lambda: retention.enforce(ctx.workspace.home, ctx.workspace.database))


def _terms(runtime: Runtime) -> str:
    access = "Agents may deploy there"
    if runtime.protected:
        may = "may not" if runtime.closed_to_agents else "may"
        access = f"Protected; agents {may} call it or read its logs"
    where = f"the Ray cluster at {runtime.ray}" if runtime.ray else "the server's machine"
    terms = f"{access}. It runs {runtime.max_workers or 'any number of'} workers on {where}."
    if runtime.max_memory:
        terms += f" A worker may use {size_text(runtime.max_memory)} of memory."
    if runtime.max_cache:
        terms += f" A cache may hold {size_text(runtime.max_cache)}."
    if runtime.hosts is not None:
        terms += f" A worker may connect to {runtime.hosts.replace(' ', ', ') or 'no host'}."
    if runtime.idle:
        terms += f" A worker that is unneeded for {duration_text(runtime.idle)} is stopped."
    if runtime.record:
        terms += f" It records each endpoint's latest {runtime.record} calls."
    if runtime.rules:
        terms += f" A deploy requires {', '.join(runtime.rules)}."
    return terms


def _require_not_local(runtime: Runtime, change: str) -> None:
    if runtime.name == LOCAL_RUNTIME:
        message = f"The {LOCAL_RUNTIME} runtime is the default, so it cannot be {change}."
        raise PplError("conflict", message, suggestion="ppl runtime create NAME")


def _require_own_cluster(ctx: Context, runtime: Runtime) -> None:
    clusters.require_other_address(runtime, clusters.rivals_of(ctx.db, runtime, protected=runtime.protected))


def _require_no_neighbours(ctx: Context, request: api.Update) -> None:
    """A deploy asks the clusters whether they are one. That comes too late for what already runs."""
    if request.protected is None or ctx.work.rehearsing:
        return
    with ctx.reading():
        runtime = lookup.find(ctx, Runtime, request.runtime)
        rivals = clusters.rivals_of(ctx.db, runtime, protected=request.protected)
        is_in_use = any(load(ctx, each)[0] for each in (runtime, *rivals))
    if rivals and is_in_use:
        clusters.require_other_cluster(ctx.workspace.home, runtime, rivals)


def _require_only_releases(ctx: Context, runtime: Runtime) -> None:
    for deployment in uses.deployments_using(ctx.db, runtime.id):
        if draft := ctx.db.scalar(
            select(Version).where(Version.id.in_(deployment.content_ids), Version.status != "released")
        ):
            raise PplError(
                "conflict",
                f"{deployment.endpoint.name} runs {draft.label}, and a protected runtime runs only releases.",
                suggestion=f"ppl component promote {draft.component_id} --version {draft.id}",
            )


def _row(ctx: Context, runtime: Runtime) -> api.RuntimeRow:
    deployments, _ = load(ctx, runtime)
    return view(
        api.RuntimeRow,
        runtime,
        status="active" if deployments else "idle",
        driver="ray" if runtime.ray else "local",
        deployments=deployments,
    )


def _whole(ctx: Context, runtime: Runtime) -> api.Runtime:
    _, workers = load(ctx, runtime)
    return view(
        api.Runtime,
        runtime,
        **asdict(_row(ctx, runtime)),
        workers=workers,
        idle_seconds=runtime.idle,
        require=runtime.rules,
    )
