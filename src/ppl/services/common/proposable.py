"""How a verb takes part in a proposal.

Most verbs need nothing from here: the names in the request become ids, and the preview lists the details of
the verb's effects. A verb that needs more registers it beside its service:

    @fixes_names(api.ROLLBACK)
    def _fix_target(ctx, request): ...              # gives the request to store

    @previews(api.ROLLBACK)
    def _preview(previewer, request, run): ...      # looks, calls run(), and looks again
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ppl.api.backend import GraphView
from ppl.api.operation import Operation
from ppl.api.proposal import Section
from ppl.api.requests import Request
from ppl.errors import PplError
from ppl.services.common import lookup, uses
from ppl.services.common.source_diff import folder_diff, line_diff
from ppl.services.context import Context
from ppl.store.backends import Backend
from ppl.store.base import Named
from ppl.store.deployments import Deployment
from ppl.suggestions import UNPROPOSED

F = TypeVar("F")


class Step(NamedTuple):
    operation: Operation[Any, Any]
    request: Any


class Preview(Struct, kw_only=True):
    changes: list[Section] = []
    affected_backends: list[str] = []
    graph: GraphView | None = None


class Previewer:
    """Gathers the preview of a proposal while its steps are rehearsed."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.preview = Preview()
        # What the proposal would replace, and what else it relies on. A change to either makes it stale.
        self.replaced: set[str] = set()
        self.needed: set[str] = set()
        # Pairs of content ids. A promotion and the deploy after it would otherwise show the same code twice.
        self.compared: set[tuple[str | None, str]] = set()

    def add(self, title: str, lines: list[str]) -> None:
        self.preview.changes.append(Section(title=title, kind="text", lines=lines))

    def compare(self, title: str, old: list[str], new: list[str]) -> None:
        if lines := line_diff(old, new):
            self.preview.changes.append(Section(title=title, kind="diff", lines=lines))

    def compare_folders(self, label: str, old_digest: str | None, new_digest: str) -> None:
        old = self._path(old_digest) if old_digest else None
        self.preview.changes += folder_diff(label, old, self._path(new_digest))

    def affects(self, backend_name: str) -> None:
        self.preview.affected_backends = sorted({*self.preview.affected_backends, backend_name})

    def affects_users_of(self, used_id: str) -> None:
        caller = self.ctx.caller
        for dependant in uses.dependants(self.ctx.db, used_id):
            backend = dependant.endpoint.backend if isinstance(dependant, Deployment) else dependant
            if isinstance(backend, Backend):
                is_seen = caller.has_role(backend.team_id, "viewer")
                self.affects(backend.name if is_seen else uses.described(backend, caller))

    def _path(self, digest: str) -> Path:
        arrived = {upload.digest: upload.path for upload in self.ctx.work.kept}
        return arrived.get(digest) or self.ctx.workspace.blobs.path(digest)


class Hook(dict[Operation[Any, Any], F]):
    """A decorator that registers a function for some operations, and the table of those functions."""

    def __call__(self, *operations: Operation[Any, Any]) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.update(dict.fromkeys(operations, function))
            return function

        return register


# Gives a request that will mean the same whenever it is approved. The default is `with_ids`.
fixes_names = Hook[Callable[[Context, Any], Request]]()
# Given that request, gives the steps that must run before it.
needs_first = Hook[Callable[[Context, Any], list[Step]]]()
# Runs the step, and tells the previewer what it changed. The default is `preview_records`.
previews = Hook[Callable[[Previewer, Any, Callable[[], Any]], None]]()
# For a verb that is only partly sealed. Like a slow service, it returns a function to call in the
# transaction. That function does the unsealed part for good, and gives the rest to propose.
begins_at_once = Hook[Callable[[Context, Any], Callable[[], Step]]]()


def with_ids(ctx: Context, request: Request) -> Request:
    """Replace the value of each field that is declared to name a record by that record's id."""
    classes = [mapper.class_ for mapper in Named.registry.mappers]
    kinds = {kind.noun: kind for kind in classes if issubclass(kind, Named)}
    ids = {field: lookup.find(ctx, kinds[noun], name).id for field, noun, name in _references(request)}
    return replace(request, **ids)


def preview_records(previewer: Previewer, request: Request, run: Callable[[], Any]) -> None:
    for _, _, record_id in _references(request):
        previewer.needed |= {record_id, uses.releases_of(record_id)}
        previewer.affects_users_of(record_id)
    run()


def not_sealed(operation: Operation[Any, Any]) -> PplError:
    message = f"This {operation.command} is not sealed, so it needs no proposal."
    return PplError("usage", message, suggestion=UNPROPOSED)


def _references(request: Request) -> Iterator[tuple[str, str, str]]:
    """The name, noun and value of each field that names a record."""
    for field in msgspec.structs.fields(request):
        for mark in getattr(field.type, "__metadata__", ()):
            if (noun := (mark.extra or {}).get("names")) and (value := getattr(request, field.name)):
                yield field.name, noun, value
