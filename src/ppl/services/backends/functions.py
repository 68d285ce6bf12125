"""`ppl deploy`: writes the backend file for one component, and applies it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from ppl.api import backend, component
from ppl.api import function as api
from ppl.errors import PplError
from ppl.formats.backend_file import dump_backend_file, to_scalars
from ppl.formats.cron import read_cron, read_timezone
from ppl.formats.model import BackendFile, FileVertex, Manifest, Override
from ppl.graph import volumes
from ppl.graph.model import Schedule
from ppl.services import graphs
from ppl.services.backends.backend_files import as_file
from ppl.services.common import lookup
from ppl.services.common.proposable import Step, begins_at_once
from ppl.services.components import origins, settings, trials
from ppl.services.components.packages import Package
from ppl.services.context import Context, serves_slowly
from ppl.services.deployments import endpoints
from ppl.services.records import names
from ppl.store.assets import Version
from ppl.store.backends import Backend
from ppl.store.deployments import Runtime
from ppl.suggestions import WithFlag


@serves_slowly(api.DEPLOY)
def deploy(ctx: Context, request: api.Deploy) -> Callable[[], backend.Applied]:
    apply = ctx.step(backend.APPLY, _as_apply(ctx, request, is_proposed=False))

    def change() -> backend.Applied:
        ctx.authorize()
        return apply()

    return change


@begins_at_once(api.DEPLOY)
def _publish_and_propose_deploy(ctx: Context, request: api.Deploy) -> Callable[[], Step]:
    own = Context(ctx.caller, api.DEPLOY, ctx.work)
    own.request = request
    return begins_at_once[backend.APPLY](ctx, _as_apply(own, request, is_proposed=True))


def _as_apply(ctx: Context, request: api.Deploy, *, is_proposed: bool) -> backend.Apply:
    with ctx.reading():
        team_id = lookup.working_team(ctx)
        sent = component.Publish(
            package=request.package,
            entry=request.entry,
            project=request.project,
            marks=request.marks,
            replace=request.replace,
        )
        package = Package(ctx, request, team_id)
        ctx.target = name = names.tidy(request.name or package.name)
        if not name:
            raise PplError("invalid", "The backend's name is empty.", fields={"name": "is empty"})
        existing = lookup.named_in_team(ctx, Backend, name, team_id)
        runtime = endpoints.chosen_runtime(ctx, existing, request.runtime, may_guess=True)
        # A refusal should not wait for the build.
        starting = endpoints.effects_of_starting(Backend(team_id=team_id), runtime, "deploy", name, [])
        ctx.check(*[] if is_proposed else starting)
        served = graphs.versions_in(ctx, existing.graph.vertices.values()).values() if existing else ()
        # --replace means the component that this backend serves, never another project's namesake.
        may_rename = not request.replace or any(each.component.name == name for each in served)
        if request.name and request.entry and may_rename and origins.taken(ctx, package, sent):
            # Another project has the function's name, so the component is named as the backend is.
            sent.name = name
            package = Package(ctx, request, team_id, name)
        earlier = as_file(ctx, existing, existing.graph) if existing else BackendFile(name=name)
        vertices, schedules = earlier.vertices, _schedules(earlier, request, runtime)
        if not request.replace and len(vertices) < 2:
            _require_own(ctx, served, name, package, sent)
        cors = existing.graph.cors if existing else []
        has_own_description = existing is not None and _has_own_description(existing, served)
    if len(vertices) > 1:
        raise PplError(
            "conflict",
            f"The backend {name} has {len(vertices)} vertices, which this would replace with one.",
            suggestion=WithFlag("--name", f"{name}_2"),
            fields={"name": "taken"},
        )
    had = next((vertex.volumes for vertex in vertices.values()), {})
    paths = _volumes(had, request)
    package.expect_volumes(paths)
    manifest = package.manifest()
    vertex_name, vertex = next(iter(vertices.items()), (_vertex_name(manifest), FileVertex(component="")))
    source = f"./{request.entry}"
    vertex = replace(_still_fitting(ctx, vertex, manifest), component=source, volumes=paths)
    vertex = _with_flags(vertex, manifest, request, runtime)
    settings.require_all(manifest, vertex.parameters | vertex.runtimes[runtime.name].parameters, vertex.files)
    is_continuous = bool(earlier.continuous) if request.continuous is None else request.continuous
    file = BackendFile(
        name=name,
        display_name="" if existing or request.name else manifest.display_name,
        description="" if has_own_description else manifest.description[:10_000],
        vertices={vertex_name: vertex},
        edges=_edges(vertex_name, manifest),
        cors=cors,
        schedules=schedules,
        continuous=(earlier.continuous or "wait") if is_continuous else "",
    )
    return backend.Apply(
        content=dump_backend_file(file).encode(),
        packages={source: request.package},
        entries={source: request.entry},
        projects={source: request.project},
        marks={source: request.marks},
        names={source: sent.name} if sent.name else {},
        replace=request.replace,
        git={source: request.git} if request.git else {},
        files=request.files,
        deploy=True,
        runtime=runtime.id,
        timeout=request.timeout,
        override=request.override,
        upgrade=request.upgrade,
        # The vertex's settings were read before the build, and an edit made since must not be lost.
        if_revision=existing.revision if existing else None,
        team=team_id,
    )


def _require_own(
    ctx: Context, served: Iterable[Version], name: str, package: Package, sent: component.Publish
) -> None:
    """Neither the component nor what the backend serves may come from another project."""
    foreign = [each for each in served if each.component.name != package.name]
    if other := origins.taken(ctx, package, sent):
        error = origins.conflict(f"The component {package.name}", other, package)
    elif other := next((each for each in foreign if not origins.is_same_project(ctx, each, sent)), None):
        error = origins.conflict(f"The backend {name}", other, package)
    else:
        return
    if sent.entry:
        error.suggestion = WithFlag("--name", f"{name}_2")
    raise error


def _has_own_description(existing: Backend, served: Iterable[Version]) -> bool:
    """False if it is empty or only a copy of the component's description.

    A copy must change with the docstring, or callers would see both the old text and the new.
    """
    return existing.description not in ["", *(each.content.manifest.description for each in served)]


def _vertex_name(manifest: Manifest) -> str:
    return "main" if manifest.name in ("input", "output") else manifest.name


def _edges(vertex: str, manifest: Manifest) -> list[tuple[str, str]]:
    inputs, outputs = (
        trials.ports("input", manifest.input_types),
        trials.ports("output", manifest.output_types),
    )
    return [
        *((name, f"{vertex}.{port}") for port, name in enumerate(inputs)),
        *((f"{vertex}.{port}", name) for port, name in enumerate(outputs)),
    ]


def _still_fitting(ctx: Context, vertex: FileVertex, manifest: Manifest) -> FileVertex:
    """What earlier deploys and edits set, without the parameters and slots that the code has lost."""

    def declared(values: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
        for key in sorted(values.keys() - known.keys()):
            ctx.warn(f"{manifest.name} no longer takes {key}, so its setting was dropped.")
        return {key: value for key, value in values.items() if key in known}

    return replace(
        vertex,
        parameters=declared(vertex.parameters, manifest.parameters),
        files=declared(vertex.files, manifest.files),
        runtimes={
            runtime: replace(there, parameters=declared(there.parameters, manifest.parameters))
            for runtime, there in vertex.runtimes.items()
        },
    )


def _schedules(earlier: BackendFile, request: api.Deploy, runtime: Runtime) -> dict[str, Schedule | None]:
    """As with a parameter, later deploys keep it, and with --runtime it is for that runtime alone."""
    if (request.schedule, request.timezone, request.schedule_input) == (None, None, None):
        return earlier.schedules
    key = runtime.name if request.runtime or runtime.name in earlier.schedules else ""
    schedule = earlier.schedules.get(key, earlier.schedules.get(""))
    if (request.schedule or "").lower() == "off":
        return earlier.schedules | {key: None}
    readers: dict[str, tuple[str, Callable[[str], Any]]] = {
        "schedule": ("cron", read_cron),
        "timezone": ("timezone", read_timezone),
        "schedule_input": ("input", lambda text: to_scalars(msgspec.json.decode(text))),
    }
    if not schedule and request.schedule is None:
        raise PplError("usage", "There is no schedule to change.", fields={"schedule": "is required"})
    for flag, (field, read) in readers.items():
        try:
            if (text := getattr(request, flag)) is not None:
                schedule = replace(schedule or Schedule(cron=""), **{field: read(text)})
        except ValueError as error:
            message = f"--{flag.replace('_', '-')} is wrong: {error}."
            page = "ppl docs get concepts/schedules"
            raise PplError("invalid", message, suggestion=page, fields={flag: str(error)}) from None
    return earlier.schedules | {key: schedule}


def _volumes(had: dict[str, str], request: api.Deploy) -> dict[str, str]:
    if unknown := sorted(set(request.no_volume) - had.keys()):
        message = f"The backend has no volume {unknown[0]} to stop using."
        raise PplError("invalid", message, suggestion="ppl volume list", fields={"no_volume": message})
    kept = {name: path for name, path in had.items() if name not in request.no_volume}
    # A name alone keeps its path, or the code's writes there would silently stop lasting.
    given = {name: path or kept.get(name, "") for name, path in map(volumes.parse, request.volume)}
    if len(given) < len(request.volume):
        raise PplError("invalid", "A volume is given twice.", fields={"volume": "each may have one path"})
    return kept | given


def _with_flags(vertex: FileVertex, manifest: Manifest, request: api.Deploy, runtime: Runtime) -> FileVertex:
    """With --runtime a value is for that runtime alone, so that production's secret is bound nowhere else."""
    values, secrets = settings.parameters(manifest, request.param), settings.pairs("secret", request.secret)
    settings.require_secret_parameters(manifest, secrets)
    if exposed := [key for key in values if manifest.parameters[key].secret]:
        message = f"{exposed[0]} takes a stored secret, which is bound with --secret {exposed[0]}=NAME."
        raise PplError("invalid", message, suggestion="ppl secret list", fields={"param": message})
    given = to_scalars(values | secrets)
    there = vertex.runtimes.get(runtime.name, Override())
    only_there = {key: value for key, value in given.items() if request.runtime or key in there.parameters}
    return replace(
        vertex,
        parameters=vertex.parameters | {key: given[key] for key in given if key not in only_there},
        files=vertex.files | settings.pairs("bind", request.bind, manifest.files),
        runtimes=vertex.runtimes | {runtime.name: replace(there, parameters=there.parameters | only_there)},
    )
