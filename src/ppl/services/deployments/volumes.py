"""What a deploy does about its volumes: makes them, checks who may have them, and says what is gained."""

from collections.abc import Iterator

from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api.proposal import Gain
from ppl.errors import PplError
from ppl.graph.volumes import MANUAL, contested, names_in
from ppl.services.context import Context
from ppl.services.deployments.launch import Launch
from ppl.services.records import names, uses
from ppl.store.deployments import Deployment, Runtime
from ppl.store.volumes import Volume


def effects_of_opening(ctx: Context, launch: Launch, code: str) -> Iterator[Effect]:
    """Code could pass on a secret that other code has left in a volume."""
    for volume in launch.volumes.values() if not launch.runtime.protected else ():
        if volume.had_secret:
            yield Effect(
                f"let {code} open the volume {volume.label}, which may hold a secret", volume.team_id
            )
        elif _has_closed_secret(launch) and (others := _sharers(ctx, launch, volume)):
            detail = f"If it saves its secret there, {others} can read it, and agents may have deployed that."
            yield Effect(f"let {code} share the volume {volume.label}", volume.team_id, detail=detail)


def provide(ctx: Context, launch: Launch) -> list[Volume]:
    """Makes those that are used for the first time."""
    runtime, volumes = launch.runtime, launch.volumes
    for name in sorted(names_in(launch.graph)):
        require_local(runtime, name)
        if name not in volumes:
            place = {"name": name, "team_id": launch.backend.team_id, "runtime_id": runtime.id}
            deleted = select(Volume.id).filter_by(**place, lease_id=ctx.lease_id)
            if trashed := ctx.db.scalar(deleted.order_by(Volume.seq.desc())):
                ctx.warn(f"The volume {name} starts anew. The deleted one is in the trash: {trashed}")
            volumes[name] = add(ctx, Volume(**place, runtime=runtime))
        volumes[name].had_secret |= _has_closed_secret(launch)
    return list(volumes.values())


def require_local(runtime: Runtime, name: str) -> None:
    if runtime.ray:
        raise PplError(
            "invalid",
            f"{runtime.name} is a Ray runtime, and so cannot have the volume {name}.",
            detail="A volume is a folder on the server's machine, and Ray may move a worker to any node.",
            suggestion=MANUAL,
        )


def add(ctx: Context, volume: Volume) -> Volume:
    # Not `names.add`, since a team has the same name on each of its runtimes.
    volume.display_name = volume.name
    ctx.db.add(volume)
    names.index(ctx.db, volume)
    return volume


def require_overlap(old: Deployment, new: Deployment) -> None:
    """A canary runs beside the old revision, so both must allow that for each volume that they share."""
    if shared := contested(old.graph, new.graph):
        raise PplError(
            "conflict",
            f"A canary would have the volume {min(shared)} open together with the old revision.",
            detail="Deploy without --canary. If two revisions can safely share the volume, first deploy "
            "with `overlap: true` on each vertex that has it.",
            suggestion=MANUAL,
        )


def gains(ctx: Context, old: Launch | None, new: Launch) -> Iterator[Gain]:
    held = set(_holders(old)) if old else set()
    for holder in _holders(new):
        if holder not in held:
            vertex, _, name = holder
            others = _sharers(ctx, new, new.volumes[name])
            shared = f", which it shares with {others}" if others else ""
            yield Gain(kind="volume", text=f"The vertex {vertex} reads and writes the volume {name}{shared}.")


def _has_closed_secret(launch: Launch) -> bool:
    return any(not secret.agents for secret in launch.secrets.values())


def _sharers(ctx: Context, launch: Launch, volume: Volume) -> str:
    """The names of the other backends that have it open."""
    users = uses.deployments_using(ctx.db, volume.id)
    return ", ".join(sorted({each.endpoint.backend.name for each in users} - {launch.backend.name}))


def _holders(launch: Launch) -> Iterator[tuple[str, str, str]]:
    """The name and component of each vertex that has a volume, with the volume's name."""
    for name, vertex in launch.graph.vertices.items():
        for volume in vertex.volumes:
            yield name, vertex.component_id, volume
