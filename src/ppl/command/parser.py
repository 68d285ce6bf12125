"""Turns the words after `ppl` into a command with checked values, naming every fault at once."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from ppl.access.profiles import Profile
from ppl.access.seals import Seal
from ppl.api import proposal
from ppl.api.audit import NAME_FIELDS
from ppl.command.arguments import (
    AnyOperation,
    Argument,
    Options,
    arguments_of,
    named_arguments,
    output_keys,
    words_for,
)
from ppl.command.catalogue import SHORT_FLAGS, asks_help, find_command, nearest
from ppl.command.line import after_dashes, before_dashes, command_line, is_flag, parted
from ppl.errors import PplError

_SHORT_FLAG = re.compile(r"-[A-Za-z][A-Za-z-]*")
_MISSING = "missing"
# The key, among the faults, of words that no argument takes.
_SURPLUS = "arguments"


class Help(NamedTuple):
    """Of one command, of a noun, or with neither of `ppl` itself."""

    noun: str = ""
    operation: AnyOperation | None = None


@dataclass(frozen=True)
class Invocation:
    operation: AnyOperation
    # As typed, for suggestions.
    words: Sequence[str]
    # Only what was given, by its key in JSON.
    values: dict[str, Any] = field(default_factory=dict)
    options: Options = field(default_factory=Options)

    @property
    def arguments(self) -> Any:
        """The values with their defaults, as the operation's own type."""
        return msgspec.convert(self.values, self.operation.arguments or self.operation.request)

    @property
    def request(self) -> dict[str, Any]:
        """The values that go to the server as they are."""
        sent = self.operation.request.__struct_encode_fields__
        return {key: value for key, value in self.values.items() if key in sent}

    @property
    def fields(self) -> list[str]:
        return [name.strip() for name in self.options.fields.split(",") if name.strip()]


def is_sealed_for(operation: AnyOperation, profile: Profile) -> bool:
    return profile != "human" and operation.seal is Seal.ALWAYS


def parse(words: Sequence[str], profile: Profile) -> Invocation | Help:
    """An operation that is always sealed for `profile` comes back with only its subject, and no fault."""
    noun, operation, others = find_command(words, profile)
    if operation is None or asks_help(words):
        return Help(noun, operation)
    return _Reader(operation, profile, words).read(others)


def parse_json(operation: AnyOperation, given: dict[str, Any], profile: Profile) -> Invocation:
    """Reads arguments by name, as MCP gives them. A value may also be the text that one would type."""
    known = named_arguments(operation, profile)
    values = [(known[key], given[key]) for key in known if given.get(key) is not None]
    # Only suggestions use the words.
    words = [*operation.command.split(), *words_for(values)]
    faults = {key: f"unknown; known: {', '.join(known)}" for key in given if key not in known}
    if faults and not is_sealed_for(operation, profile):
        raise PplError("usage", f"Wrong arguments for {operation.command}.", fields=faults)
    return _Reader(operation, profile, words).read_json(values)


def parse_proposed(words: Sequence[str], profile: Profile) -> Invocation:
    """The command after the `--` of `proposal create`, where a sealed one is read in full."""
    words = words[1:] if words[0] == "ppl" else words
    noun, operation, others = find_command(words, profile)
    if operation is None:
        raise PplError("usage", "The command after -- has no verb.", suggestion=f"ppl {noun} --help")
    return _Reader(operation, profile, words, is_proposed=True).read(others)


class _Reader:
    def __init__(
        self, operation: AnyOperation, profile: Profile, words: Sequence[str], *, is_proposed: bool = False
    ) -> None:
        self._is_refused = is_sealed_for(operation, profile) and not is_proposed
        self._operation = operation
        self._profile = profile
        self._words = words
        self._arguments = arguments_of(operation)
        self._flags = {argument.label: argument for argument in self._arguments if argument.place == "flag"}
        self._given: dict[str, tuple[Argument, Any]] = {}
        self._faults: dict[str, str] = {}
        self._respelt: dict[str, str] = {}

    def read(self, words: Sequence[str]) -> Invocation:
        pending = deque(before_dashes(words))
        tail = list(after_dashes(words))
        if self._operation is proposal.CREATE:
            # No proposal can hold these flags, so wherever they stand they are about filing it.
            valued = ["--idempotency-key", "--fields", "--lease", "--verbosity"]
            flags, tail = parted(tail, switches=["--dry-run", "--json"], valued=valued)
            pending += flags
        plain = []
        while pending:
            word = pending.popleft()
            if is_flag(word) or _SHORT_FLAG.fullmatch(word):
                self._read_flag(SHORT_FLAGS.get(word, word), pending)
            else:
                plain.append(word)
        self._read_positionals(plain, tail)
        for argument in self._arguments:
            if argument.required and argument.label not in self._given:
                self._faults.setdefault(argument.label, _MISSING)
        given = self._given.values()
        if self._is_refused:
            # The audit names what the command was about. Nothing else is sent, and no fault matters.
            sent = ("version", *NAME_FIELDS)
            subject = {each.name: value for each, value in given if each.names or each.name in sent}
            return Invocation(self._operation, self._words, subject)
        invocation = Invocation(
            self._operation,
            self._words,
            {argument.name: value for argument, value in given if not argument.is_option},
            Options(**{argument.name: value for argument, value in given if argument.is_option}),
        )
        self._check_fields(invocation.fields)
        if self._faults:
            raise self._refusal()
        return invocation

    def read_json(self, values: Sequence[tuple[Argument, Any]]) -> Invocation:
        tail = []
        for argument, value in values:
            if argument.place == "rest":
                tail = argument.texts(value)
            elif not argument.is_switch:
                for text in argument.texts(value):
                    self._take(argument, text)
            elif not isinstance(value, bool):
                self._faults[argument.name] = "expected true or false"
            elif value or argument.is_negatable:
                self._given[argument.label] = argument, value
        return self.read(["--", *tail])

    def _read_flag(self, word: str, pending: deque[str]) -> None:
        label, has_value, text = word.partition("=")
        negated = self._flags.get(label.replace("--no-", "--", 1)) if label not in self._flags else None
        argument = negated if negated and negated.is_negatable else self._flags.get(label)
        if argument is None:
            argument = self._unknown_flag(label)
            if (
                not has_value
                and pending
                and not is_flag(pending[0])
                and not (argument and argument.is_switch)
            ):
                pending.popleft()
        elif argument.is_switch:
            if has_value:
                self._faults[label] = "takes no value"
            self._given[argument.label] = argument, argument is not negated
        elif has_value or (pending and not is_flag(pending[0])):
            self._take(argument, text if has_value else pending.popleft())
        else:
            self._faults[label] = f"no {argument.metavar} follows it"
        # --json changes nothing for an agent, so there is no reason to refuse it.
        if argument and not argument.is_option and not argument.offered_to(self._profile):
            self._faults[label] = f"only for {'agent profiles' if self._profile == 'human' else 'people'}"

    def _unknown_flag(self, label: str) -> Argument | None:
        known = [name for name, flag in self._flags.items() if flag.offered_to(self._profile)]
        guess = nearest(label.lstrip("-"), (name[2:] for name in known))
        if guess is None:
            self._faults[label[:100]] = "unknown flag"
            return None
        self._faults[label] = f"unknown flag; did you mean --{guess}?"
        self._respelt[label] = f"--{guess}"
        return self._flags[f"--{guess}"]

    def _read_positionals(self, plain: list[str], tail: list[str]) -> None:
        rest = next((argument for argument in self._arguments if argument.place == "rest"), None)
        if rest is None:
            plain += tail
        elif tail:
            self._given[rest.label] = rest, tail
        positionals = [argument for argument in self._arguments if argument.place == "positional"]
        if positionals and positionals[-1].repeats:
            positionals += positionals[-1:] * (len(plain) - len(positionals))
        for argument, text in zip(positionals, plain, strict=False):
            self._take(argument, text)
        if extra := plain[len(positionals) :]:
            hint = "; the command goes after --" if rest else ""
            self._faults[_SURPLUS] = f"has no place for {' '.join(extra)[:200]!r}{hint}"

    def _take(self, argument: Argument, text: str) -> None:
        try:
            text.encode()
            value = argument.read(text)
        except ValueError as error:
            self._faults[argument.label] = "not UTF-8 text" if isinstance(error, UnicodeError) else str(error)
            return
        _, earlier = self._given.get(argument.label, (argument, [] if argument.repeats else value))
        if argument.repeats:
            value = [*earlier, value]
        elif earlier != value:
            self._faults[argument.label] = "given twice"
        self._given[argument.label] = argument, value

    def _check_fields(self, names: list[str]) -> None:
        valid = output_keys(self._operation)
        if wrong := [name for name in names if name not in valid]:
            self._faults["--fields"] = f"no field {', '.join(wrong)[:200]}; valid: {', '.join(valid)}"

    def _refusal(self) -> PplError:
        command = self._operation.command
        corrected = [*command.split(), "--help"]
        if self._respelt and self._faults.keys() <= {*self._respelt, *self._respelt.values()}:
            parts = [word.partition("=") for word in self._words]
            corrected = [self._respelt.get(label, label) + sign + value for label, sign, value in parts]
        return PplError(
            "usage",
            f"ppl {command} {self._complaint()}",
            detail=f"Usage: {usage(self._operation)}",
            suggestion=command_line(corrected),
            fields=self._faults,
        )

    def _complaint(self) -> str:
        if set(self._faults.values()) == {_MISSING}:
            *others, last = (argument.usage for argument in self._arguments if argument.label in self._faults)
            return f"needs {', '.join(others)} and {last}." if others else f"needs {last}."
        (label, fault), *more = self._faults.items()
        if more:
            return f"has {len(self._faults)} faulty arguments: {', '.join(self._faults)}."
        ending = "" if fault.endswith("?") else "."
        return (fault if label == _SURPLUS else f"cannot use {label}: {fault}") + ending


def usage(operation: AnyOperation) -> str:
    arguments = arguments_of(operation)

    def shown(place: str) -> list[str]:
        return [
            argument.usage if argument.required else f"[{argument.usage}]"
            for argument in arguments
            if argument.place == place and (argument.required or place != "flag")
        ]

    return " ".join(
        ["ppl", operation.command, *shown("positional"), *shown("flag"), "[flags]", *shown("rest")]
    )
