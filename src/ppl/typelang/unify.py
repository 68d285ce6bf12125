"""Makes two types equal by binding their variables, or says where they differ.

Two differences are allowed. A record with optional fields fits wherever all its values are welcome, and
Decimal is only another name for String.
"""

from collections.abc import Iterator
from itertools import chain, count
from operator import is_

from ppl.limits import TYPE_NESTING, TYPE_SIZE
from ppl.typelang.catalogue import DECIMAL
from ppl.typelang.types import (
    STRING,
    Atom,
    Enum,
    List,
    Named,
    Record,
    Tuple,
    Type,
    Union,
    Var,
    field_text,
    members_of,
    substitute,
    union,
    variables,
    with_parts,
)


class TypeMismatch(Exception):
    """Two types that cannot be made equal, and the parts of them, at `place`, that differ."""

    def __init__(self, found: Type, expected: Type, place: str, parts: tuple[Type, Type]) -> None:
        super().__init__()
        self.place = place
        self.found, self.expected, self.found_part, self.expected_part = tidy(found, expected, *parts)

    def __str__(self) -> str:
        where = f"At {self.place}" if self.place else "At the top level"
        if isinstance(self.found_part, Var) or isinstance(self.expected_part, Var):
            return f"{where}, {self.found_part} and {self.expected_part} would have to contain each other."
        return f"{where}, {self.found_part} is not {self.expected_part}."


class _Clash(Exception):
    def __init__(self, place: str, found: Type, expected: Type) -> None:
        self.place, self.found, self.expected = place, found, expected


class Unifier:
    """A growing set of bindings. A failed `unify` leaves it as it was."""

    def __init__(self) -> None:
        self._bindings: dict[str, Type] = {}
        self._resolved: dict[int, tuple[Type, Type]] = {}
        self._made: list[Var] = []
        self._deepest, self._largest = TYPE_NESTING.value, TYPE_SIZE.value

    def fresh(self) -> Var:
        # No parsed variable can have this name.
        self._made.append(Var(f"#{len(self._made)}"))
        return self._made[-1]

    def instantiate(self, *types: Type) -> list[Type]:
        """The types with new variables, shared between them and with nothing else."""
        renamed = {name: self.fresh() for name in variables(*types)}
        return [substitute(type_, renamed) for type_ in types]

    def name_unbound(self) -> None:
        """Give each fresh variable that is still unbound a name that parses."""
        unbound = [variable.name for variable in self._made if variable.name not in self._bindings]
        self._bindings.update(zip(unbound, _plain_variables(), strict=False))
        self._resolved.clear()

    def head(self, type_: Type) -> Type:
        """What a variable stands for, with its parts left unresolved."""
        while isinstance(type_, Var) and type_.name in self._bindings:
            type_ = self._bindings[type_.name]
        return type_

    def resolve(self, type_: Type, depth: int = 0) -> Type:
        """The type with every bound variable replaced. Raises too_large past the limits on types."""
        type_ = self.head(type_)
        if type_.is_generic and type_.parts:
            if id(type_) not in self._resolved:
                self._check(depth, 0)
                below = depth + (not isinstance(type_, Union))
                parts = [self.resolve(part, below) for part in type_.parts]
                # An unchanged type stays the same object, so that shared parts stay shared.
                resolved = type_ if all(map(is_, parts, type_.parts)) else with_parts(type_, parts)
                # The entry holds the type itself so that its id is not reused.
                self._resolved[id(type_)] = type_, resolved
            type_ = self._resolved[id(type_)][1]
        self._check(depth + type_.depth, type_.size)
        return type_

    def unify(self, found: Type, expected: Type) -> None:
        found, expected = self.resolve(found), self.resolve(expected)
        mark = len(self._bindings)
        try:
            self._unify(found, expected, "")
        except _Clash as clash:
            self._roll_back(mark)
            raise TypeMismatch(found, expected, clash.place, (clash.found, clash.expected)) from None

    def _check(self, depth: int, size: int) -> None:
        if depth > self._deepest or size > self._largest:
            TYPE_NESTING.check(depth, "The nesting of an inferred type")
            TYPE_SIZE.check(size, "The size of an inferred type")

    def _roll_back(self, mark: int) -> None:
        while len(self._bindings) > mark:
            self._bindings.popitem()
        self._resolved.clear()

    def _unify(self, found: Type, expected: Type, place: str) -> None:
        found, expected = self._current(found), self._current(expected)
        if found is expected or found == expected:
            return
        if isinstance(expected, Var):
            unified = self._bind(expected, found)
        elif isinstance(found, Var):
            unified = self._bind(found, expected)
        elif isinstance(found, Union) or isinstance(expected, Union):
            unified = self._unify_members(found, expected)
        elif unified := _same_form(found, expected):
            for step, left, right in _paired_parts(found, expected):
                self._unify(left, right, place + step)
        if not unified:
            raise _Clash(place, self.resolve(found), self.resolve(expected))

    def _current(self, type_: Type) -> Type:
        """Follow a binding made since `unify` began. A union's members may have merged meanwhile."""
        return self.resolve(type_) if isinstance(type_, Var | Union) else type_

    def _bind(self, variable: Var, type_: Type) -> bool:
        if self._occurs(variable, type_):
            return False
        self._bindings[variable.name] = type_
        self._resolved.clear()
        return True

    def _occurs(self, variable: Var, type_: Type) -> bool:
        pending, seen = [type_], set()
        while pending:
            current = self.head(pending.pop())
            if isinstance(current, Var) and current.name == variable.name:
                return True
            if current.is_generic and id(current) not in seen:
                seen.add(id(current))
                pending.extend(current.parts)
        return False

    def _unify_members(self, found: Type, expected: Type) -> bool:
        """Pair equal members, then the others with the first that fits. Bare variables take the rest."""
        shared = set(members_of(found)) & set(members_of(expected))
        left, right = ([m for m in members_of(side) if m not in shared] for side in (found, expected))
        is_generic = found.is_generic or expected.is_generic
        for member in [m for m in left if not isinstance(m, Var)]:
            for other in right:
                if not isinstance(other, Var) and self._attempt(member, other):
                    left.remove(member)
                    right.remove(other)
                    break
            else:
                if not is_generic:
                    return False
        if not left and not right:
            return True
        for bare, others in ((right, left), (left, right)):
            if bare and others and all(isinstance(member, Var) for member in bare):
                # One member each; the last variable takes all that remain.
                shares = [others[min(index, len(others) - 1)] for index in range(len(bare) - 1)]
                shares.append(union(others[min(len(shares), len(others) - 1) :]))
                return all(map(self._attempt, *((shares, bare) if bare is right else (bare, shares))))
        return False

    def _attempt(self, found: Type, expected: Type) -> bool:
        mark = len(self._bindings)
        try:
            self._unify(found, expected, "")
        except _Clash:
            self._roll_back(mark)
            return False
        return True


def fits(found: Type, expected: Type) -> bool:
    """Whether an output of one type could feed an input of the other. Each side has its own variables."""
    unifier = Unifier()
    try:
        unifier.unify(*unifier.instantiate(found), *unifier.instantiate(expected))
    except TypeMismatch:
        return False
    return True


def tidy(*types: Type) -> list[Type]:
    """The types with their variables renamed t, u, v and so on, for showing together."""
    renamed = dict(zip(variables(*types), _plain_variables(), strict=False))
    return [substitute(type_, renamed) for type_ in types]


def _plain_variables() -> Iterator[Var]:
    return map(Var, chain("tuvw", (f"t{number}" for number in count(5))))


def _same_form(found: Type, expected: Type) -> bool:
    match found, expected:
        case _ if found in (STRING, DECIMAL):
            return expected in (STRING, DECIMAL)
        case (Atom(name), Atom(other)) | (Named(name), Named(other)):
            return name == other
        case Enum(), Enum():
            return found == expected
        case Record(), Record():
            return expected.allows(found.required) and expected.allows(found.names)
    return type(found) is type(expected) and len(found.parts) == len(expected.parts)


def _paired_parts(found: Type, expected: Type) -> Iterator[tuple[str, Type, Type]]:
    """The parts of two types of the same form, each pair with the step that leads to it."""
    if isinstance(found, Record) and isinstance(expected, Record):
        wanted = dict(expected.fields)
        return ((f".{field_text(name)}", part, wanted[name]) for name, part in found.fields)
    if isinstance(found, Tuple):
        steps = [f"[{index}]" for index in range(len(found.items))]
    else:
        steps = ["[]" if isinstance(found, List) else "<t>"] * len(found.parts)
    return zip(steps, found.parts, expected.parts, strict=True)
