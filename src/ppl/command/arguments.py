"""What each command takes, read from its request type, and the JSON that `--data` gives."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import inspect as kinds

from ppl.access.profiles import AGENT_PROFILES, Profile
from ppl.api.fields import LARGEST_INTEGER, flag
from ppl.api.operation import Operation
from ppl.api.requests import Change
from ppl.command.line import adding, command_line, without
from ppl.errors import PplError

AnyOperation = Operation[Any, Any]
Verbosity = Literal["quiet", "build", "all"]

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,20}")


class Options(msgspec.Struct, kw_only=True):
    """Flags that shape the answer on the client, and never reach a server."""

    fields: Annotated[str, flag("Give only these keys.", metavar="A,B")] = ""
    output: Annotated[str, flag("Save the result or readme here.", metavar="FILE")] = ""
    verbosity: Annotated[Verbosity, flag("Stream the build log, or everything, to stderr.")] = "quiet"
    agent: Annotated[Profile | None, flag("Make this call in an agent profile.", metavar="PROFILE")] = None
    json: Annotated[bool, flag("Answer in JSON, as for an agent, and never prompt.", surface="human")] = False


@dataclass(frozen=True, kw_only=True)
class Argument:
    # Its key in JSON.
    name: str
    place: Literal["flag", "positional", "rest"]
    description: str
    metavar: str
    required: bool
    default: Any
    annotation: Any
    # Without its `| None`.
    kind: kinds.Type
    # The kind of record that it names, if any.
    names: str
    # The only surface that has it, if only one does.
    surface: str
    is_option: bool = False

    @property
    def label(self) -> str:
        """What errors call it."""
        return "--" + self.name.replace("_", "-") if self.place == "flag" else self.name

    @property
    def is_switch(self) -> bool:
        return isinstance(self.kind, kinds.BoolType)

    @property
    def is_negatable(self) -> bool:
        return self.is_switch and self.default is None

    @property
    def repeats(self) -> bool:
        return isinstance(self.kind, kinds.ListType)

    @property
    def is_common(self) -> bool:
        """Whether nearly every command has it, so that help names it only in passing."""
        if self.is_option:
            return self.name != "output"
        return self.name in Change.__struct_fields__

    @property
    def choices(self) -> tuple[str, ...]:
        if self.is_option and self.name == "agent":
            return AGENT_PROFILES
        return tuple(map(str, self.kind.values)) if isinstance(self.kind, kinds.LiteralType) else ()

    @property
    def usage(self) -> str:
        if self.place == "rest":
            return f"-- {self.metavar}..."
        if self.place == "positional":
            return self.metavar + "..." * self.repeats
        if self.is_negatable:
            return self.label.replace("--", "--[no-]")
        return self.label if self.is_switch else f"{self.label} {self.metavar}"

    def offered_to(self, profile: Profile) -> bool:
        return self.surface in ("", "human" if profile == "human" else "agent")

    def read(self, text: str) -> Any:
        """The value that `text` stands for. Raises ValueError, saying what was expected."""
        value: Any = text
        try:
            if isinstance(self.kind, kinds.IntType) and _WHOLE_NUMBER.fullmatch(text):
                value = int(text)
            elif isinstance(self.kind, kinds.FloatType):
                value = float(text)
            return text if self.repeats else msgspec.convert(value, self.annotation)
        except ValueError:
            raise ValueError(f"expected {self._expected()}, not {text[:60]!r}") from None

    def texts(self, value: Any) -> list[str]:
        """What one would type for a value, once for each time that the argument is repeated."""
        items = value if self.repeats and isinstance(value, list) else [value]
        return [item if isinstance(item, str) else json.dumps(item, ensure_ascii=False) for item in items]

    def _expected(self) -> str:
        match self.kind:
            case kinds.IntType(ge=least, le=most):
                return f"a whole number from {least} to {most or LARGEST_INTEGER}"
            case kinds.FloatType(le=most):
                return f"a positive number up to {most}"
            case kinds.StrType(pattern=str()):
                return "a duration such as 90s, 30m, 8h or 7d"
            case kinds.StrType(min_length=least, max_length=most):
                return f"{least or 0} to {most} characters"
        return "one of " + ", ".join(self.choices)


def _declared(struct: type[msgspec.Struct]) -> list[Argument]:
    found = []
    for field in msgspec.structs.fields(struct):
        marked = kinds.type_info(field.type)
        assert isinstance(marked, kinds.Metadata) and marked.extra and marked.extra_json_schema
        if marked.extra["place"] == "wire":
            continue
        kind = marked.type.types[0] if isinstance(marked.type, kinds.UnionType) else marked.type
        found.append(
            Argument(
                name=field.encode_name,
                place=marked.extra["place"],
                description=marked.extra_json_schema["description"],
                metavar=marked.extra.get("metavar", field.encode_name.upper()),
                required=field.required,
                default=field.default,
                annotation=field.type,
                kind=kind,
                names=marked.extra.get("names", ""),
                surface=marked.extra.get("surface", ""),
            )
        )
    return found


@cache
def options() -> tuple[Argument, ...]:
    return tuple(replace(option, is_option=True) for option in _declared(Options))


@cache
def arguments_of(operation: AnyOperation) -> tuple[Argument, ...]:
    own = _declared(operation.arguments or operation.request)
    keys = output_keys(operation)
    has = {"fields": bool(keys), "output": "truncated" in keys}
    return (*own, *(option for option in options() if has.get(option.name, True)))


def named_arguments(operation: AnyOperation, profile: Profile) -> dict[str, Argument]:
    """Those that can be given in JSON, by their keys."""
    offered = (argument for argument in arguments_of(operation) if argument.offered_to(profile))
    return {each.name: each for each in offered if not each.is_option or each.name in ("fields", "output")}


def words_for(values: Sequence[tuple[Argument, Any]]) -> list[str]:
    """What one would type to give these arguments these values."""
    flags, plain, needs_dashes = [], [], False
    for argument, value in values:
        if argument.place != "flag":
            plain += argument.texts(value)
            needs_dashes |= argument.place == "rest" or any(text.startswith("-") for text in plain)
        elif not argument.is_switch:
            flags += [f"{argument.label}={text}" for text in argument.texts(value)]
        elif value or argument.is_negatable:
            flags.append(argument.label if value else argument.label.replace("--", "--no-", 1))
    return [*flags, "--", *plain] if needs_dashes else [*plain, *flags]


@cache
def _output_fields(operation: AnyOperation) -> tuple[kinds.Field, ...]:
    """The fields of the record, or of one row of a list."""
    kind = kinds.type_info(operation.output or operation.result)
    if operation.kind == "page" and isinstance(kind, kinds.StructType):
        kind = kind.fields[1].type
    if isinstance(kind, kinds.ListType):
        kind = kind.item_type
    return kind.fields if isinstance(kind, kinds.StructType) else ()


def output_keys(operation: AnyOperation) -> list[str]:
    return [field.encode_name for field in _output_fields(operation)]


def marked_key(operation: AnyOperation, mark: Literal["spills", "alone"]) -> str | None:
    """The key of the output that has this mark from `api.fields`."""
    return next(
        (field.encode_name for field in _output_fields(operation) if mark in _marks(field.type)), None
    )


@cache
def steps_of(operation: AnyOperation) -> tuple[str, ...]:
    """The local steps that its request's fields name, in their order."""
    marks = (_marks(kinds.type_info(field.type)) for field in msgspec.structs.fields(operation.request))
    return tuple(each["step"] for each in marks if "step" in each)


def _marks(kind: kinds.Type) -> dict[str, Any]:
    return (kind.extra or {}) if isinstance(kind, kinds.Metadata) else {}


def is_inline(data: str) -> bool:
    return data != "-" and not data.startswith("@")


def is_bare_text(data: object) -> bool:
    """Whether `data` can only mean itself. Text that opens like JSON is taken for JSON, even if broken."""
    if not isinstance(data, str) or not is_inline(data) or data.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        read_data(data.encode(), "--data")
    except PplError:
        return True
    return False


def inline_data(data: str, words: Sequence[str]) -> msgspec.Raw:
    try:
        return read_data(data.encode(), "--data")
    except PplError as error:
        # The shell has probably taken the quotes off a string.
        if is_bare_text(data):
            quoted = json.dumps(data, ensure_ascii=False)
            error.suggestion = command_line(adding(without(words, valued=["--data"]), "--data", quoted))
        raise


def read_data(content: bytes, source: str) -> msgspec.Raw:
    try:
        # This only finds faults. What it writes has rounded numbers, where a Decimal needs every digit.
        json.dumps(json.loads(content), ensure_ascii=False, allow_nan=False).encode()
        text = content.decode(json.detect_encoding(content))
        return msgspec.Raw(msgspec.json.format(text, indent=-1).encode())
    except (ValueError, RecursionError) as error:
        problem = "nested too deeply" if isinstance(error, RecursionError) else str(error)
        raise PplError(
            "usage",
            f"{source} is not valid JSON.",
            detail=problem,
            suggestion="ppl docs get concepts/output",
            fields={"--data": "not valid JSON"},
        ) from None
