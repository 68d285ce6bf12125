"""Declares the `list` and `get` that nearly every noun has."""

from ppl.access.profiles import Capability
from ppl.api.operation import In, Operation, Out


def listing(
    noun: str, request: type[In], result: type[Out], summary: str, *, matches: str = ""
) -> Operation[In, Out]:
    return Operation(
        name=f"{noun} list",
        summary=summary,
        example=f"ppl {noun} list",
        kind="page",
        capability=Capability.READ,
        request=request,
        result=result,
        matches=matches,
    )


def getter(noun: str, request: type[In], result: type[Out], summary: str, sample: str) -> Operation[In, Out]:
    return Operation(
        name=f"{noun} get",
        summary=summary,
        example=f"ppl {noun} get {sample}",
        kind="record",
        capability=Capability.READ,
        request=request,
        result=result,
    )
