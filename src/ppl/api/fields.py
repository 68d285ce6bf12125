"""Marks on fields: how a request's are typed on the command line, and how a result's are shown."""

from typing import Annotated, Any, Literal, TypedDict, Unpack

from msgspec import Meta

LARGEST_INTEGER = 2**31 - 1


class Marks(TypedDict, total=False):
    # The noun whose records it names, by id or name. Completion offers them, and a proposal stores the id.
    names: str
    # The only surface that has it.
    surface: Literal["agent", "human"]
    # What help shows for its value, where the field's name in capitals will not do.
    metavar: str
    # The step in `cli/steps.py` that fills it in from the client's disk, standard input or keyboard.
    step: str


def flag(description: str, **marks: Unpack[Marks]) -> Meta:
    """`--field-name VALUE`. A bool takes no value, `bool | None` also has `--no-`, and a list repeats."""
    return Meta(description=description, extra={"place": "flag", **marks})


def positional(description: str, **marks: Unpack[Marks]) -> Meta:
    return Meta(description=description, extra={"place": "positional", **marks})


def rest(description: str) -> Meta:
    """Everything after `--`."""
    return Meta(description=description, extra={"place": "rest"})


def wire(description: str, **marks: Unpack[Marks]) -> Meta:
    """Only in the request's body: the client fills it in."""
    return Meta(description=description, extra={"place": "wire", **marks})


def spills() -> Meta:
    """On a result's field: past 32 KB the CLI leaves it out, saves it to a file and sets `truncated`."""
    return Meta(extra={"spills": True})


def alone() -> Meta:
    """On a result's field: people get only this value, so that a script or a redirection can take it."""
    return Meta(extra={"alone": True})


Count = Annotated[int, Meta(ge=0, le=LARGEST_INTEGER)]
Positive = Annotated[int, Meta(ge=1, le=LARGEST_INTEGER)]
Seconds = Annotated[float, Meta(gt=0, le=86_400)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]
Sentence = Annotated[str, Meta(max_length=10_000)]
Duration = Annotated[str, Meta(pattern=r"^[0-9]{1,6}[smhd]$")]
Json = Any
# In a result: a number of bytes, which people see as a size such as 1.2 GB.
Size = Annotated[int, Meta(extra={"size": True})]


def seconds_in(duration: Duration) -> int:
    return int(duration[:-1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400}[duration[-1]]
