"""How much of each port's type the vertices after it rely on.

A function whose input pydantic checks relies on none of it, and may accept more than its type says. So what
only such functions read is passed on unchecked.
"""

from collections.abc import Mapping

from ppl.runtime.plan import DeploymentPlan, VertexPlan
from ppl.typelang.types import List, Record, Type, Var, with_parts

UNCHECKED = Var("unchecked")


def relied_on(plan: DeploymentPlan, types: Mapping[str, Type], by_callers: bool) -> dict[str, Type]:
    """Each port's type, with UNCHECKED for the parts that none relies on. An unread port is left out."""
    relied: dict[str, Type] = {}
    for output in plan.outputs.values():
        relied[output.source] = types[output.type] if by_callers else UNCHECKED
    for vertex in reversed(plan.vertices):
        for index, source in enumerate(vertex.sources):
            whole = types[vertex.input_types[index]]
            part = _by_vertex(vertex, index, whole, relied.get(f"{vertex.name}.0"))
            relied[source] = _by_both(relied.get(source, UNCHECKED), part, whole)
    return relied


def _by_vertex(vertex: VertexPlan, index: int, whole: Type, result: Type | None) -> Type:
    """`result` is what is relied on in the vertex's own result."""
    match vertex.builtin, whole:
        case "", _ if vertex.worker and vertex.worker.validates:
            return UNCHECKED
        case "pack" | "collect", _ if result == UNCHECKED:
            return UNCHECKED
        case "filter", _ if result and index == 0:
            return result
        case "flatten", List() if result:
            return List(result)
        case "pick", Record(fields) if result == UNCHECKED:
            return with_parts(whole, [UNCHECKED] * len(fields))
    return whole


def _by_both(one: Type, other: Type, whole: Type) -> Type:
    return other if one in (UNCHECKED, other) else one if other == UNCHECKED else whole
