"""Every problem of a graph at once."""

from collections.abc import Iterable, Iterator
from typing import Any

from ppl.errors import PplError
from ppl.graph import triggers, volumes
from ppl.graph.builtins import BUILTINS, PREFIX, TYPE_PARAMETERS, signature_of
from ppl.graph.edits import on_runtime
from ppl.graph.infer import TypedGraph, infer
from ppl.graph.model import (
    INPUT,
    OUTPUT,
    Graph,
    Signature,
    Signatures,
    Vertex,
    effective_parameters,
    highest_count,
    is_name,
    layers_of,
    short_port,
    split_port,
    starting_count,
)
from ppl.graph.problem import Problem, command, refusal, runtime_flag, unknown
from ppl.typelang.parse import parse_type
from ppl.typelang.types import STRING, Type
from ppl.typelang.values import ValueMismatch, from_json


def problems(graph: Graph, signatures: Signatures, backend: str, runtime_id: str = "") -> list[Problem]:
    """The errors, then what is incomplete for a deploy on the runtime."""
    return _checked(graph, signatures, backend, runtime_id)[1]


def deployable(
    graph: Graph, signatures: Signatures, backend: str, runtime_id: str = "", also: Iterable[Problem] = ()
) -> TypedGraph:
    """The graph's types, or one `invalid` error that holds every problem, those in `also` too."""
    typed, found = _checked(graph, signatures, backend, runtime_id)
    found += also
    if typed is None or found:
        raise refusal(found, "invalid")
    return typed


def _checked(
    graph: Graph, signatures: Signatures, backend: str, runtime_id: str
) -> tuple[TypedGraph | None, list[Problem]]:
    try:
        typed = infer(graph, signatures, backend)
    except PplError as error:
        return None, [
            Problem(
                where="graph",
                code=error.code,
                message=error.message,
                detail=error.detail,
                suggestion=error.suggestion,
            )
        ]
    return typed, problems_of_typed(graph, signatures, backend, runtime_id, typed)


def errors(graph: Graph, signatures: Signatures, backend: str) -> list[Problem]:
    """What is wrong, leaving out what is merely incomplete."""
    return [problem for problem in problems(graph, signatures, backend) if not problem.incomplete]


def problems_of_typed(
    graph: Graph, signatures: Signatures, backend: str, runtime_id: str, typed: TypedGraph
) -> list[Problem]:
    found: list[Problem] = []
    for name, vertex in graph.vertices.items():
        found += _name_problems(name, backend)
        found += volumes.problems(name, vertex)
        if signature := signature_of(vertex, signatures):
            found += _parameter_problems(name, vertex, signature, backend)
            found += _file_and_replica_problems(name, vertex, signature, backend)
            found += _unset(name, vertex, signature, backend, runtime_id)
        else:
            found.append(missing_signature(name, vertex, backend))
    found += typed.problems
    found += _unconnected(graph, typed, backend)
    found += triggers.problems(graph, typed, runtime_id)
    return sorted(found, key=lambda problem: problem.incomplete)


def missing_signature(name: str, vertex: Vertex, backend: str) -> Problem:
    if vertex.builtin:
        message = unknown("ppl", "built-in", vertex.runs, [PREFIX + builtin for builtin in BUILTINS])
        return Problem(
            where=name, code="not_found", message=message, suggestion="ppl docs get reference/builtins"
        )
    return Problem(
        where=name,
        code="not_found",
        message=f"The version {vertex.version_id} that {name} runs is not available.",
        suggestion=command("change-version", backend, name, "VERSION"),
    )


def _name_problems(name: str, backend: str) -> Iterator[Problem]:
    if not is_name(name) or name in (INPUT, OUTPUT):
        yield Problem(
            where=name,
            message=f"{name!r} cannot name a vertex.",
            detail="Use letters, digits, _ and - (not first). The names input and output are taken.",
            suggestion=command("add-vertex", backend, "COMPONENT", "--name", "NAME"),
        )


def _parameter_problems(name: str, vertex: Vertex, signature: Signature, backend: str) -> Iterator[Problem]:
    for runtime_id, layer in layers_of(vertex).items():
        for key, value in layer.parameters.items():
            where = f"{name}.{key}{on_runtime(runtime_id)}"
            last, flags = "VALUE", runtime_flag(runtime_id)
            if key not in signature.parameters:
                fault, last = unknown(signature.label, "parameter", key, signature.parameters), "--unset"
            elif runtime_id and vertex.builtin and key != "value":
                fault, flags = f"{name}.{key} decides types, so it cannot differ by runtime.", []
            elif fault := _value_fault(vertex, signature, key, value):
                fault = f"The value of {where} is wrong: {fault}."
                last = "--unset" if vertex.builtin == "constant" and key == "value" else last
            if fault:
                suggestion = command("change-parameter", backend, name, key, last, *flags)
                yield Problem(where=where, message=fault, suggestion=suggestion)


def _value_fault(vertex: Vertex, signature: Signature, key: str, value: Any) -> str:
    parameter = signature.parameters[key]
    try:
        from_json(STRING if parameter.secret else parse_type(parameter.type))(value)
        if key == TYPE_PARAMETERS.get(vertex.builtin) and parse_type(value).is_generic:
            return f"{value} holds a type variable"
    except (ValueMismatch, PplError) as error:
        return str(error).removesuffix(".")
    if vertex.builtin == "pack" and len(set(value)) < len(value):
        return "a field is repeated"
    return ""


def _file_and_replica_problems(
    name: str, vertex: Vertex, signature: Signature, backend: str
) -> Iterator[Problem]:
    for slot in vertex.files:
        if slot not in signature.file_slots:
            yield Problem(
                where=f"{name}.{slot}",
                message=unknown(signature.label, "file slot", slot, signature.file_slots),
                suggestion=command("remove-file", backend, name, "--key", slot),
            )
    for runtime_id, layer in layers_of(vertex).items():
        if (replicas := layer.replicas) is None or replicas == 1:
            continue
        if highest_count(replicas) < 1:
            reason = "it needs at least one"
        elif highest_count(replicas) < starting_count(replicas):
            reason = "min is more than max"
        elif vertex.builtin:
            reason = "a built-in has no process of its own"
        else:
            continue
        yield Problem(
            where=name + on_runtime(runtime_id),
            message=f"{name} cannot have {replicas} replicas: {reason}.",
            suggestion=command("scale", backend, name, "1", *runtime_flag(runtime_id)),
        )


def _unset(
    name: str, vertex: Vertex, signature: Signature, backend: str, runtime_id: str
) -> Iterator[Problem]:
    values = effective_parameters(vertex, signature, runtime_id)
    for key, parameter in signature.parameters.items():
        if key not in values:
            kind = "secret" if parameter.secret else "parameter"
            yield Problem(
                where=f"{name}.{key}",
                incomplete=True,
                message=f"The required {kind} {key} of {name} is not set.",
                detail=f"Its type is {parameter.type}.",
                suggestion=command(
                    "change-parameter", backend, name, key, "SECRET" if parameter.secret else "VALUE"
                ),
            )
    for key, slot in signature.file_slots.items():
        if not slot.optional and key not in vertex.files:
            yield Problem(
                where=f"{name}.{key}",
                incomplete=True,
                message=f"The required file {key} of {name} is not bound.",
                detail=f"It takes a file of type {' or '.join(slot.file_types)}." if slot.file_types else "",
                suggestion=command("add-file", backend, name, "FILE", "--key", key),
            )


def _likely_source(graph: Graph, typed: TypedGraph, port: str, wanted: Type) -> str:
    """The one output of that type that leads nowhere, where the vertices after `port` are left out."""
    if not typed.inputs:
        return INPUT
    sources, after = {edge.source for edge in graph.edges}, {split_port(port)[0]}
    loose = []
    for name, vertex in typed.vertices.items():
        if name in after or any(split_port(source)[0] in after for source in vertex.sources if source):
            after.add(name)
        else:
            outputs = (
                f"{name}.{index}" for index, type_ in enumerate(vertex.output_types) if type_ == wanted
            )
            loose += [output for output in outputs if output not in sources]
    return short_port(loose[0]) if len(loose) == 1 else "SOURCE"


def _unconnected(graph: Graph, typed: TypedGraph, backend: str) -> Iterator[Problem]:
    # An input whose edge is faulty has been reported already.
    targets = {edge.target for edge in graph.edges}
    is_first = True
    for name, vertex in typed.vertices.items():
        for index, type_ in enumerate(vertex.input_types):
            if (port := f"{name}.{index}") not in targets:
                # Only the first problem's suggestion is shown, and a search for each would be quadratic.
                source = _likely_source(graph, typed, port, type_) if is_first else "SOURCE"
                is_first = False
                yield Problem(
                    where=port,
                    incomplete=True,
                    message=f"The input {port} is not connected.",
                    detail=f"It takes {type_}.",
                    suggestion=command("connect", backend, source, short_port(port)),
                )
    if not any(split_port(port)[0] == OUTPUT for port in targets):
        last = next(reversed(typed.vertices), None)
        yield Problem(
            where=OUTPUT,
            incomplete=True,
            message="The graph's output is not connected.",
            suggestion=command("connect", backend, last, OUTPUT)
            if last
            else command("add-vertex", backend, "COMPONENT"),
        )
