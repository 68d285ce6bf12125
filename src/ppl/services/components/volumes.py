"""The volumes that a component's code will expect when it is imported or tested. It gets new, empty ones."""

from ppl.graph import volumes
from ppl.graph.model import Vertex
from ppl.graph.problem import refusal
from ppl.services.common import lookup
from ppl.services.context import Context
from ppl.services.records import uses
from ppl.store.assets import Component
from ppl.store.backends import Backend


def announce(ctx: Context, component_name: str, paths: dict[str, str]) -> None:
    """For a deploy or an apply, which builds the component before any graph has it."""
    if problems := list(volumes.problems(component_name, Vertex(volumes=paths))):
        raise refusal(problems)
    ctx.work.volumes[component_name] = paths


def expected(ctx: Context, team_id: str, component_name: str) -> dict[str, str]:
    """Paths by name: those that this request announced, or else those that a backend gives it."""
    if announced := ctx.work.volumes.get(component_name):
        return announced
    with ctx.reading():
        component = lookup.named_in_team(ctx, Component, component_name, team_id)
        for user in uses.dependants(ctx.db, component.id) if component else ():
            if not isinstance(user, Backend) or user.lease_id != ctx.lease_id:
                continue
            for vertex in user.graph.vertices.values():
                if component and vertex.component_id == component.id and vertex.volumes:
                    return vertex.volumes
    return {}
