"""Turns a proposed command into steps that will mean the same thing whenever they are approved."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ppl.api import application, component, deployment
from ppl.api.operation import Operation
from ppl.api.requests import Change, Request
from ppl.services import application as applications
from ppl.services.common import lookup
from ppl.services.components import publishing
from ppl.services.context import Context
from ppl.services.deployments import deploying, endpoints
from ppl.services.people import token
from ppl.store.applications import Application
from ppl.store.assets import Component, File, Secret, Version
from ppl.store.backends import Backend
from ppl.store.base import Named
from ppl.store.deployments import Runtime
from ppl.store.oversight import TrashEntry
from ppl.store.people import Team, User

_KINDS: dict[str, type[Named]] = {
    kind.noun: kind
    for kind in (Application, Backend, Component, File, Runtime, Secret, Team, TrashEntry, User)
}


class Step(NamedTuple):
    operation: Operation[Any, Any]
    request: Any


def pin(ctx: Context, operation: Operation[Any, Any], request: Change) -> list[Step]:
    """`ctx` is the proposed operation's own, so that names resolve as they would for it."""
    request = replace(request, yes=False, confirming="", dry_run=False, idempotency_key=None)
    match request:
        case component.Promote():
            return [_promotion(publishing.promoted(ctx, request))]
        case component.Publish() if request.overwrite:
            request = replace(request, overwrite=publishing.overwritten(ctx, request).id)
        case application.Deploy() if not request.application:
            request = replace(request, team=lookup.working_team(ctx))
        case application.Rollback():
            subject = lookup.owned(ctx, Application, request.application)
            request = replace(request, to=applications.rollback_target(ctx, subject, request.to).number)
        case deployment.OnRuntime():
            return _on_runtime(ctx, operation, request)
    return [Step(operation, replace(request, **dict(_ids(ctx, request))))]


def _on_runtime(ctx: Context, operation: Operation[Any, Any], request: deployment.OnRuntime) -> list[Step]:
    backend = lookup.owned(ctx, Backend, request.backend)
    runtime = endpoints.chosen_runtime(ctx, backend, request.runtime)
    request = replace(request, backend=backend.id, runtime=runtime.id, team="")
    promotions = []
    if isinstance(request, deployment.Rollback):
        request = replace(request, to=deploying.rollback_target(ctx, backend, runtime, request.to).id)
    elif isinstance(request, deployment.Deploy):
        launch = deploying.launch_of(ctx, backend, runtime, request)
        if request.source:
            request = replace(request, source=deploying.source_of(ctx, backend, request.source).id)
        else:
            request = replace(request, revision=launch.revision)
        if runtime.protected:
            promotions = [
                _promotion(version) for version in sorted(launch.prereleases, key=lambda each: each.seq)
            ]
    return [*promotions, Step(operation, request)]


def _promotion(version: Version) -> Step:
    return Step(component.PROMOTE, component.Promote(component=version.component_id, version=version.id))


def _ids(ctx: Context, request: Request) -> Iterator[tuple[str, str]]:
    for field in msgspec.structs.fields(request):
        marks = [mark.extra for mark in getattr(field.type, "__metadata__", ()) if mark.extra]
        noun = next((mark["names"] for mark in marks if "names" in mark), None)
        if noun and (reference := getattr(request, field.name)):
            found = (
                token.find(ctx, reference) if noun == "token" else lookup.find(ctx, _KINDS[noun], reference)
            )
            yield field.name, found.id
