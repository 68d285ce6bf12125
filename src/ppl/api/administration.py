"""Declares a change to how the workspace is run, which is never an agent's to make."""

from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.operation import In, Operation, Out
from ppl.api.requests import Request


def administration(
    name: str,
    request: type[In],
    result: type[Out],
    summary: str,
    sample: str,
    *,
    arguments: type[Request] | None = None,
    proposable: bool = True,
) -> Operation[In, Out]:
    """Whatever takes or gives a credential must not be `proposable`: a proposal is stored and shown."""
    return Operation(
        name=name,
        summary=summary,
        example=f"ppl {name} {sample}".strip(),
        kind="mutation",
        capability=Capability.ADMINISTER,
        seal=Seal.ALWAYS,
        proposable=proposable,
        arguments=arguments,
        request=request,
        result=result,
    )
