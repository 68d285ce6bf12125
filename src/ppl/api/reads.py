"""Declares an operation that only reads, such as the `list` and `get` that nearly every noun has."""

from typing import Any, get_origin

from ppl.access.profiles import Capability
from ppl.api.operation import In, Kind, Operation, Out
from ppl.api.results import Page


def reader(name: str, request: type[In], result: type[Out], *texts: str, **more: Any) -> Operation[In, Out]:
    kinds: dict[object, Kind] = {Page: "page", list: "array"}
    more = {"capability": Capability.READ, "kind": kinds.get(get_origin(result), "record")} | more
    return Operation(name, request, result, *texts, **more)


def listing(noun: str, request: type[In], result: type[Out], *texts: str, **more: Any) -> Operation[In, Out]:
    return reader(f"{noun} list", request, result, *texts, **more)


def getter(noun: str, request: type[In], result: type[Out], summary: str, sample: str) -> Operation[In, Out]:
    return reader(f"{noun} get", request, result, summary, sample)
