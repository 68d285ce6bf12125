"""How two launches on one runtime differ: in the values that take effect there, and in power."""

from collections.abc import Iterator

from msgspec.structs import replace

from ppl.api.proposal import Gain
from ppl.formats.cron import in_words
from ppl.graph import builtins
from ppl.graph.diff import Change, diff
from ppl.graph.model import Graph, effective_parameters, effective_replicas, schedule_on
from ppl.services import graphs
from ppl.services.components.gains import all_fit
from ppl.services.deployments.launch import Launch
from ppl.services.deployments.web_apps import route_gains


def changes(old: Launch | None, new: Launch) -> list[Change]:
    """With names in place of ids."""
    names = (_names(old) if old else {}) | _names(new)
    return [
        replace(change, old=names.get(change.old, change.old), new=names.get(change.new, change.new))
        for change in diff(_effective(old) if old else Graph(), _effective(new))
    ]


def overridden(old: Launch, new: Launch) -> list[str]:
    """Names each edit that changes nothing on this runtime, because the runtime has a value of its own."""
    effective = {(change.subject, change.where) for change in changes(old, new)}
    there = {(each.subject, each.where): each.new for each in changes(None, new)}
    return [
        f"{change.subject} {change.where} stays {there.get(key, '1')} on {new.runtime.name}"
        for change in diff(old.graph, new.graph)
        if change.subject in ("parameter", "replicas")
        and change.runtime_id in ("", new.runtime.id)
        and (key := (change.subject, change.where)) not in effective
    ]


def gains(old: Launch | None, new: Launch) -> Iterator[Gain]:
    endpoint = f"{new.backend.name}@{new.runtime.name}"
    held = set(_secret_readers(old)) if old else set()
    for reader in _secret_readers(new):
        if reader not in held:
            vertex, _, secret_id = reader
            secret = new.secrets[secret_id]
            text = f"The vertex {vertex} reads the secret {secret.name}."
            if secret.hosts:
                text = f"The vertex {vertex} uses the secret {secret.name} at {', '.join(secret.hosts)}."
            yield Gain(kind="secret", text=text)
    for origin in new.graph.cors:
        if not (old and origin in old.graph.cors):
            pages = "any origin" if origin == "*" else origin
            yield Gain(
                kind="access", text=f"Pages on {pages} that have a key may read the replies of {endpoint}."
            )
    yield from route_gains(endpoint, old, new)
    ran, runs = _when_it_runs(old) if old else "", _when_it_runs(new)
    if ran != runs:
        text = f"runs by itself {runs}" if runs else f"no longer runs by itself {ran}"
        yield Gain(kind="trigger", text=f"{endpoint} {text}.")
    if old is None:
        return
    if new.workers > old.workers:
        yield Gain(kind="limit", text=f"{endpoint} runs {new.workers} workers instead of {old.workers}.")
    if new.most_workers > max(old.most_workers, new.workers):
        text = f"{endpoint} may grow to {new.most_workers} workers instead of {old.most_workers}."
        yield Gain(kind="limit", text=text)
    before, after = (graphs.edge_types(launch.typed()) for launch in (old, new))
    for side, verb in (("input_type", "takes"), ("output_type", "answers")):
        was, now = before[side] or "()", after[side] or "()"
        given, taken = (was, now) if verb == "takes" else (now, was)
        if was != now and not all_fit([given], [taken]):
            yield Gain(
                kind="type", text=f"{endpoint} {verb} {now} instead of {was}, which can break callers."
            )


def _when_it_runs(launch: Launch) -> str:
    if schedule := schedule_on(launch.graph, launch.runtime.id):
        return in_words(schedule)
    return "without end" if launch.graph.continuous else ""


def _effective(launch: Launch) -> Graph:
    """The graph with the defaults and this runtime's overrides written into each vertex."""
    vertices = {}
    for name, vertex in launch.graph.vertices.items():
        signature = builtins.signature_of(vertex, launch.signatures)
        vertices[name] = replace(
            vertex,
            parameters=effective_parameters(vertex, signature, launch.runtime.id) if signature else {},
            replicas=effective_replicas(vertex, launch.runtime.id),
            overrides={},
        )
    schedule = schedule_on(launch.graph, launch.runtime.id)
    return replace(launch.graph, vertices=vertices, schedules={"": schedule} if schedule else {})


def _names(launch: Launch) -> dict[str, str]:
    return {
        **{key: version.label for key, version in launch.versions.items()},
        **{key: f"file {file.name}" for key, file in launch.files.items()},
        # A change gives a parameter's value as JSON.
        **{f'"{key}"': f"secret {secret.name}" for key, secret in launch.secrets.items()},
    }


def _secret_readers(launch: Launch) -> Iterator[tuple[str, str, str]]:
    """The name of each vertex that reads a secret, with the ids of its component and of the secret."""
    for name, vertex in launch.graph.vertices.items():
        for _, secret_id in graphs.secrets_on(launch.runtime.id, vertex, launch.signatures):
            yield name, vertex.component_id, secret_id
