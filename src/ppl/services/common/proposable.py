"""How a verb takes part in a proposal.

Most verbs need nothing from here: the names in the request become ids, and the preview lists the details of
the verb's effects. A verb that needs more registers it beside its service:

    @fixes_names(api.ROLLBACK)
    def _fix_target(ctx, request): ...              # gives the request to store

    @previews(api.ROLLBACK)
    def _preview(previewer, request, run): ...      # looks, calls run(), and looks again
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, get_args

import msgspec
from msgspec.structs import replace

from ppl.access.seals import Effect
from ppl.api.operation import Operation
from ppl.api.proposal import Gain, GainKind, Section
from ppl.api.requests import Request
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.common.facts import Facts, Shown
from ppl.services.context import Context
from ppl.services.records import uses
from ppl.store.base import Named
from ppl.store.replays import Replay
from ppl.suggestions import UNPROPOSED

F = TypeVar("F")


class Step(NamedTuple):
    operation: Operation[Any, Any]
    request: Any


class Previewer:
    """Gathers a proposal's facts while its steps run. They must not depend on who runs them, or when."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.facts = Facts()
        # What the proposal would replace, and what else it relies on. A change to either makes it stale.
        self.replaced: set[str] = set()
        self.needed: set[str] = set()
        # Kept apart from the facts, so that no replay can make the proposal stale.
        self.replay: Replay | None = None

    def add(self, title: str, lines: list[str]) -> None:
        self.facts.parts.append(Shown(Section(title=title, kind="text", lines=lines)))

    def gain(self, *gains: Gain) -> None:
        self.facts.gains += [gain for gain in gains if gain not in self.facts.gains]

    def affects(self, record_id: str) -> None:
        """A backend, or a record whose backends are affected."""
        self.facts.affects = sorted({*self.facts.affects, record_id})

    def watch(self, step: Step, run: Callable[[], Any]) -> None:
        preview = previews.get(step.operation) or preview_records
        preview(self, step.request, run)

    def conclude(self, effects: list[Effect]) -> None:
        facts = self.facts
        facts.actions = list(dict.fromkeys(effect.action for effect in effects))
        facts.roles = list(dict.fromkeys((effect.team_id, effect.role) for effect in effects))
        facts.relies_on = sorted(self.replaced | self.needed)
        self.gain(*(Gain(kind="access", text=text) for effect in effects for text in effect.gains))
        facts.gains.sort(key=lambda gain: get_args(GainKind).index(gain.kind))
        details = [line for effect in effects for line in effect.detail.splitlines()]
        if details and not facts.parts:
            self.add("Details", details)


class Hook(dict[Operation[Any, Any], F]):
    """A decorator that registers a function for some operations, and the table of those functions."""

    def __call__(self, *operations: Operation[Any, Any]) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.update(dict.fromkeys(operations, function))
            return function

        return register


# Gives a request that will mean the same whenever it is approved. The default is `with_ids`.
fixes_names = Hook[Callable[[Context, Any], Request]]()
# Given that request, gives the promotions that it needs.
needs_first = Hook[Callable[[Context, Any], list[Step]]]()
# Runs the step, and tells the previewer what it changed. The default is `preview_records`.
previews = Hook[Callable[[Previewer, Any, Callable[[], Any]], None]]()
# For a verb that is only partly sealed. Like a slow service, it returns a function to call in the
# transaction. That function does the unsealed part for good, and gives the rest to propose.
begins_at_once = Hook[Callable[[Context, Any], Callable[[], Step]]]()


def with_ids(ctx: Context, request: Request) -> Request:
    """Replace the value of each field that is declared to name a record by that record's id."""
    kinds = kinds_by_noun()
    ids = {field: lookup.find(ctx, kinds[noun], name).id for field, noun, name in _references(request)}
    return replace(request, **ids)


def kinds_by_noun() -> dict[str, type[Named]]:
    classes = [mapper.class_ for mapper in Named.registry.mappers]
    return {kind.noun: kind for kind in classes if issubclass(kind, Named)}


def preview_records(previewer: Previewer, request: Request, run: Callable[[], Any]) -> None:
    for _, _, record_id in _references(request):
        previewer.needed |= {record_id, uses.releases_of(record_id)}
        previewer.affects(record_id)
    run()


def not_sealed(operation: Operation[Any, Any]) -> PplError:
    message = f"This {operation.command} is not sealed, so it needs no proposal."
    return PplError("usage", message, suggestion=UNPROPOSED)


def naming_fields(kind: type[Request]) -> Iterator[tuple[str, str]]:
    """The name and noun of each field that names a record."""
    for field in msgspec.structs.fields(kind):
        for mark in getattr(field.type, "__metadata__", ()):
            if noun := (mark.extra or {}).get("names"):
                yield field.name, noun


def _references(request: Request) -> Iterator[tuple[str, str, str]]:
    """The name, noun and value of each of those that was given."""
    for name, noun in naming_fields(type(request)):
        if value := getattr(request, name):
            yield name, noun, value
