"""The verbs of volumes. A deploy makes them (`deployments/volumes.py`)."""

import contextlib
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace
from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api import volume as api
from ppl.api.requests import Request
from ppl.api.results import Download, Page, Trashed
from ppl.errors import PplError
from ppl.graph.volumes import fault_of
from ppl.runtime.drivers.keeper.usage import folder_size
from ppl.runtime.volumes import VolumeFolder
from ppl.services.common import lookup
from ppl.services.common.deletion import move_to_trash
from ppl.services.common.proposable import fixes_names
from ppl.services.context import Context, serves
from ppl.services.deployments import volumes
from ppl.services.records import names, uses
from ppl.services.records.views import extended, moment, view
from ppl.store.deployments import Runtime
from ppl.store.snapshots import Tree
from ppl.store.volumes import Snapshot, Volume
from ppl.suggestions import WithFlag

_WAITING = "What uses it is stopped and started again, while its calls wait. A snapshot keeps what it holds."


@serves(api.LIST)
def list_volumes(ctx: Context, request: api.ListVolumes) -> Page[api.VolumeRow]:
    there = [Volume.runtime_id == lookup.find(ctx, Runtime, request.runtime).id] if request.runtime else []
    return lookup.page(ctx, request, Volume, lambda volume: _row(ctx, volume), *there)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Volume:
    volume = _find(ctx, request)
    snapshots = ctx.db.scalars(select(Snapshot).filter_by(volume_id=volume.id).order_by(Snapshot.seq.desc()))
    return extended(
        _row(ctx, volume),
        api.Volume,
        bytes=folder_size(str(VolumeFolder(ctx.workspace.home, volume.id).data)),
        used_by=uses.described_dependants(ctx.db, ctx.caller, volume.id),
        snapshots=[view(api.SnapshotRow, snapshot) for snapshot in snapshots],
    )


@serves(api.DOWNLOAD)
def download(ctx: Context, request: api.Fetch) -> Download:
    """Decides and audits. The content's route runs this too, and then sends `content`."""
    volume = _subject(ctx, request)
    effects = _effects_on(volume, f"download the volume {volume.label}", confirm=False, proposable=False)
    _authorize(ctx, volume, *effects)
    snapshot = _snapshot(ctx, volume, request.snapshot)
    size = snapshot.bytes if snapshot else 0
    return Download(id=volume.id, name=volume.name, digest="", bytes=size, is_folder=True)


@contextlib.contextmanager
def content(ctx: Context, record: Download) -> Iterator[Tree]:
    assert isinstance(ctx.request, api.Fetch)
    with ctx.reading():
        digest = ctx.db.scalar(select(Snapshot.digest).filter_by(id=ctx.request.snapshot)) or ""
    with ctx.workspace.snapshots.content(record.id, record.name, digest) as tree:
        yield tree


@serves(api.SNAPSHOT)
def snapshot(ctx: Context, request: api.OnVolume) -> api.Snapshotted:
    volume = _subject(ctx, request)
    action = f"take a snapshot of the volume {volume.label}"
    _authorize(ctx, volume, *_effects_on(volume, action, detail="It may push out the oldest manual one."))
    ctx.work.boundary.touch(volume)
    ctx.would(action)
    result = api.Snapshotted(id=volume.id, name=volume.name, snapshot_id="")

    def take() -> None:
        ctx.workspace.snapshots.take(taken := Snapshot(volume_id=volume.id, reason="manual"), volume.label)
        result.snapshot_id = taken.id

    ctx.then(take)
    return result


@serves(api.RESTORE)
def restore(ctx: Context, request: api.Restore) -> api.Filled:
    volume = _subject(ctx, request)
    ctx.check(*_effects_on(volume, f"restore the volume {volume.label}"))
    if not (kept := _snapshot(ctx, volume, request.snapshot)):
        raise lookup.missing("snapshot", "", suggestion=f"ppl volume get {volume.id}")
    action = f"put the volume {volume.label} back to {kept.id}, of {moment(kept.created_at):%F %T} UTC"
    _authorize(ctx, volume, *_effects_on(volume, action, detail=_WAITING))
    ctx.ask(action, _WAITING)
    return _fill(ctx, volume, volume, kept, action)


@serves(api.COPY)
def copy(ctx: Context, request: api.Copy) -> api.Filled:
    source = _subject(ctx, request)
    runtime = lookup.find(ctx, Runtime, request.to) if request.to else source.runtime
    name = request.name or source.name
    new = Volume(name=name, team_id=source.team_id, runtime_id=runtime.id, runtime=runtime, had_secret=False)
    existing = names.namesake(ctx.db, new, ctx.lease_id)
    target = existing or new
    copied = f"the snapshot {request.snapshot} of" if request.snapshot else "what is then in"
    action = f"copy {copied} the volume {source.label} {'over' if existing else 'to'} {target.label}"
    target.had_secret |= source.had_secret
    opened = f"Agents may read the copy of {source.label} in {target.label}."
    gains = (opened,) if source.is_sealed and not target.is_sealed else ()
    detail = " ".join([*gains, *[_WAITING] * bool(existing)])
    effect = Effect(action, source.team_id, detail=detail, gains=gains)
    _authorize(ctx, source, *[effect] * (source.is_sealed or target.is_sealed))
    if target is source:
        raise PplError("usage", "Give --to or --name, to say where the copy goes.", fields={"to": "missing"})
    if fault := fault_of(name):
        raise PplError("invalid", fault, fields={"name": fault})
    volumes.require_local(runtime, name)
    if existing:
        ctx.ask(action, _WAITING)
        _require_cleared(ctx, source, target)
    else:
        volumes.add(ctx, target)
    return _fill(ctx, target, source, _snapshot(ctx, source, request.snapshot), action)


@serves(api.DELETE)
def delete(ctx: Context, request: api.OnVolume) -> Trashed:
    volume = _subject(ctx, request)
    _authorize(ctx, volume, *_effects_on(volume, f"move the volume {volume.label} to the trash"))
    return move_to_trash(ctx, volume, ask_with=_row(ctx, volume))


@fixes_names(api.SNAPSHOT, api.RESTORE, api.COPY, api.DELETE)
def _fix_volume(ctx: Context, request: Any) -> Request:
    fixed = {"volume": _find(ctx, request).id, "runtime": ""}
    if isinstance(request, api.Copy) and request.to:
        fixed["to"] = lookup.find(ctx, Runtime, request.to).id
    with_ids: Request = replace(request, **fixed)
    return with_ids


def _effects_on(volume: Volume, action: str, **terms: Any) -> list[Effect]:
    return [Effect(action, volume.team_id, **terms)] if volume.is_sealed else []


def _authorize(ctx: Context, volume: Volume, *effects: Effect) -> None:
    ctx.authorize(*effects)
    ctx.caller.require_role(volume.team_id, "developer")


def _require_cleared(ctx: Context, source: Volume, target: Volume) -> None:
    """Code that an agent deployed must not find a secret in its volume."""
    if source.had_secret and not target.runtime.protected:
        uses.require_unused(ctx.db, ctx.caller, target)


def _fill(ctx: Context, target: Volume, source: Volume, kept: Snapshot | None, action: str) -> api.Filled:
    for user in uses.deployments_using(ctx.db, target.id):
        if user.status == "deploying" and not user.is_watched:
            message = f"{user.endpoint.name} is being deployed with the volume {target.name}."
            raise PplError("conflict", message, suggestion=f"ppl deployment get {user.id}")
    ctx.work.boundary.touch(target)
    ctx.would(action)
    result = api.Filled(id=target.id, name=target.name, runtime=target.runtime.name)

    def fill() -> None:
        snapshots = ctx.workspace.snapshots
        with snapshots.content(source.id, source.label, kept.digest if kept else "") as tree:
            if before := snapshots.replace(target.id, target.label, tree):
                result.undo_snapshot_id = before.id

    ctx.then(fill)
    return result


def _find(ctx: Context, request: api.Get | api.OnVolume | api.Copy) -> Volume:
    named = (Volume.id == request.volume) | (Volume.name == request.volume)
    found = ctx.db.scalars(
        select(Volume).where(named, lookup.in_scope(ctx, Volume)).order_by(Volume.seq)
    ).all()
    runtime = lookup.find(ctx, Runtime, request.runtime) if request.runtime else None
    there = [volume for volume in found if runtime in (None, volume.runtime)]
    runtimes = ", ".join(dict.fromkeys(volume.runtime.name for volume in found))
    if len(there) == 1:
        return there[0]
    if len({volume.runtime_id for volume in there}) > 1:
        flag = "from" if isinstance(request, api.Copy) else "runtime"
        raise PplError(
            "ambiguous",
            f"Several runtimes have a volume named {request.volume} ({runtimes}), so one must be named.",
            suggestion=WithFlag(f"--{flag}", "RUNTIME"),
            fields={flag: f"one of {runtimes}"},
        )
    if found and runtime and not there:
        message = f"{runtime.name} has no volume {request.volume}."
        raise PplError("not_found", message, detail=f"It is on {runtimes}.", suggestion="ppl volume list")
    # It is missing, in the trash, or in several teams, and the usual error says which.
    return lookup.find(ctx, Volume, request.volume)


def _subject(ctx: Context, request: api.Get | api.OnVolume | api.Copy) -> Volume:
    volume = _find(ctx, request)
    ctx.target, ctx.team_id = f"{volume.label} ({volume.id})", volume.team_id
    return volume


def _snapshot(ctx: Context, volume: Volume, reference: str) -> Snapshot | None:
    found = ctx.db.scalar(select(Snapshot).filter_by(volume_id=volume.id, id=reference))
    if reference and not found:
        raise lookup.missing(
            f"snapshot of {volume.label} called", reference, suggestion=f"ppl volume get {volume.id}"
        )
    return found


def _row(ctx: Context, volume: Volume) -> api.VolumeRow:
    status = "in_use" if uses.deployments_using(ctx.db, volume.id) else "unused"
    return view(api.VolumeRow, volume, status=status, runtime=volume.runtime.name, sealed=volume.is_sealed)
