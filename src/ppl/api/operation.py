"""How an operation is declared."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Literal, TypeVar, get_origin

from ppl.access.profiles import Capability, Profile, holds
from ppl.access.seals import Seal
from ppl.api.requests import Request
from ppl.api.results import Page
from ppl.limits import Limit

In = TypeVar("In", bound=Request)
Out = TypeVar("Out")

Kind = Literal["record", "page", "array", "mutation"]


@dataclass(frozen=True, eq=False)
class Operation(Generic[In, Out]):
    """`table.py` collects those that its modules declare."""

    # "NOUN VERB", which is also its route: POST /v1/NOUN/VERB.
    name: str
    request: type[In]
    result: type[Out]
    summary: str
    # What follows the command in its example.
    sample: str = ""
    _: KW_ONLY
    capability: Capability
    kind: Kind = "mutation"
    seal: Seal = Seal.NEVER
    # Whether an agent may file it as a proposal where it is sealed.
    proposable: bool = False
    # A flag that turns this read into a change, and the capability that it then needs.
    changes_with: tuple[str, Capability] | None = None
    # What --query matches.
    matches: str = ""
    # What is typed after `ppl`, where that is not the name.
    typed_as: str = ""
    # The command's arguments and output, where a step on the client makes them differ from the wire's.
    arguments: type[Request] | None = None
    output: type[Any] | None = None
    # False for a command that never reaches a server.
    served: bool = True
    # Content goes to POST /v1/NOUN/VERB/upload first, and the request names the id that comes back.
    upload: Limit | None = None
    # The same request, sent to POST /v1/NOUN/VERB/content, streams the bytes.
    download: bool = False
    # It reports progress, and may take minutes.
    long: bool = False
    # What a person is told after a change, or when a list is empty, and the command to run next. `{KEY}`
    # stands for a key of the result or an argument. Without them, a change is told from its verb and result.
    outcome: str = ""
    then: str = ""
    # False where the client has a part to play or stays to wait, so the launcher must not hand it over.
    shortcut: bool = True
    # False for a command that takes over the process or the login, which MCP therefore does not offer.
    tool: bool = True

    @property
    def command(self) -> str:
        return self.typed_as or self.name

    @property
    def example(self) -> str:
        return f"ppl {self.command} {self.sample}".strip()

    @property
    def route(self) -> str:
        return "/v1/" + self.name.replace(" ", "/")

    def offered_to(self, profile: Profile) -> bool:
        """Whether help, the skill and MCP show it."""
        return holds(profile, self.capability) and (profile == "human" or self.seal is not Seal.ALWAYS)

    def capability_for(self, request: In) -> Capability:
        if self.changes_with and getattr(request, self.changes_with[0]):
            return self.changes_with[1]
        return self.capability

    def is_read(self, request: Mapping[str, Any]) -> bool:
        return not request.get(self.changes_with[0]) if self.changes_with else self.kind != "mutation"


def reader(name: str, request: type[In], result: type[Out], *texts: str, **more: Any) -> Operation[In, Out]:
    """An operation that only reads."""
    kinds: dict[object, Kind] = {Page: "page", list: "array"}
    more = {"capability": Capability.READ, "kind": kinds.get(get_origin(result), "record")} | more
    return Operation(name, request, result, *texts, **more)


def listing(noun: str, request: type[In], result: type[Out], *texts: str, **more: Any) -> Operation[In, Out]:
    return reader(f"{noun} list", request, result, *texts, **more)


def getter(noun: str, request: type[In], result: type[Out], summary: str, sample: str) -> Operation[In, Out]:
    return reader(f"{noun} get", request, result, summary, sample)


def administration(
    name: str, request: type[In], result: type[Out], *texts: str, **more: Any
) -> Operation[In, Out]:
    """A change to how the workspace is run, which is never an agent's to make.

    Pass `proposable=False` if it takes or gives a credential, since a proposal is stored and shown.
    """
    more.setdefault("proposable", True)
    return Operation(
        name, request, result, *texts, capability=Capability.ADMINISTER, seal=Seal.ALWAYS, **more
    )
