"""Cuts a module down to what one function's or class's hints need.

A module's top level often imports large libraries and loads a model. Running that in the build as well would
double the time of a deploy, and the build has neither the worker's secrets nor its GPU.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
# A change to these can decide what an import finds.
_ALWAYS_NEEDED = {"sys", "os", "*", "annotations"}
_REGISTRY = re.compile(r"^(\[|\{|(list|set|[\w.]*[dD]ict)\()|__subclasses__")


def outline(module: ast.Module, name: str) -> tuple[ast.Module, set[str]]:
    """The statements that `name` may depend on, and the packages that the others would have imported."""
    needed = {name, *_ALWAYS_NEEDED}
    left = {each: _subjects(each) for each in module.body if not _is_main_block(each)}
    kept = _take_needed(left, needed, name)
    if any(map(_may_be_filled_later, kept)) or needed & _assigned_by_functions(module):
        return module, set()
    # `model = load(cfg)` may fill in `cfg.labels`. If a build cannot run it, the worker checks the result.
    shared = _users_of(_sources_of_choices(kept), module, name)
    left.update({each: None for each in left if not isinstance(each, _DEFINITIONS) and _uses(each, shared)})
    kept += map(_attempted, _take_needed(left, needed, name))
    kept.sort(key=lambda statement: (statement.lineno, statement.col_offset))
    return ast.Module(kept, []), {package for each in left for package in _packages(each)}


def _take_needed(left: dict[ast.stmt, set[str] | None], needed: set[str], name: str) -> list[ast.stmt]:
    """Moves statements out of `left`, and adds the names that they use to `needed`."""
    kept = []
    while found := [each for each, subjects in left.items() if subjects is None or subjects & needed]:
        for statement in found:
            del left[statement]
            kept.append(statement)
            is_called = isinstance(statement, _FUNCTIONS) and statement.name != name
            needed.update(_names_used(statement, with_bodies=is_called))
    return kept


def _sources_of_choices(kept: list[ast.stmt]) -> set[str]:
    """The objects that the values of a Literal or an enum are worked out from, such as `cfg`."""
    nodes = [node for statement in kept for node in ast.walk(statement)]
    parts: list[ast.AST] = []
    for node in nodes:
        if isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith("Literal"):
            parts.append(node.slice)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Enum"):
            parts += node.args
    sources = {each for part in parts for each in _names_used(part)}
    for statement in sorted(kept, key=lambda each: -each.lineno):
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value:
            targets = (_subjects(statement) or set()) & sources
            if all(
                isinstance(each, (ast.Constant, ast.Tuple, ast.Load)) for each in ast.walk(statement.value)
            ):
                sources -= targets
            elif targets:
                sources.update(_names_used(statement.value))
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    modules = {each for node in nodes if isinstance(node, ast.Import) for each in _subjects(node) or ()}
    return sources - called - modules


def _users_of(names: set[str], module: ast.Module, entry: str) -> set[str]:
    """The names, and those of the module's functions and classes whose code can reach them."""
    definitions = [each for each in module.body if isinstance(each, _DEFINITIONS) and each.name != entry]
    while found := {each.name for each in definitions if each.name not in names and _uses(each, names)}:
        names = names | found
    return names


def _uses(statement: ast.stmt, names: set[str]) -> bool:
    return bool(names) and not names.isdisjoint(_names_used(statement, with_bodies=True))


def _attempted(statement: ast.stmt) -> ast.stmt:
    attempt = ast.Try([statement], [ast.ExceptHandler(None, None, [ast.Pass()])], [], [])
    return ast.fix_missing_locations(ast.copy_location(attempt, statement))


def _may_be_filled_later(statement: ast.stmt) -> bool:
    """Whether it makes a registry, to which any statement that was left out could have added."""
    if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value:
        return bool(_REGISTRY.search(ast.unparse(statement.value)))
    return False


def _assigned_by_functions(module: ast.Module) -> set[str]:
    return {name for node in ast.walk(module) if isinstance(node, ast.Global) for name in node.names}


def _is_main_block(statement: ast.stmt) -> bool:
    is_plain_if = isinstance(statement, ast.If) and not statement.orelse
    return is_plain_if and ast.unparse(statement).startswith("if __name__ == '__main__':")


def _subjects(statement: ast.stmt) -> set[str] | None:
    """The names that a statement defines or changes. None if that cannot be told, so that it has to run."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    if isinstance(statement, (ast.Assign, ast.AnnAssign, ast.AugAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return {name for target in targets for name in _names_used(target)}
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        if isinstance(call.func, ast.Attribute):
            return set(_names_used(call.func))
        if ast.unparse(call.func) == "print":
            return set()
    return None


def _names_used(node: ast.AST, with_bodies: bool = False, in_hint: bool = False) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    if in_hint and isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield from re.findall(r"\w+", node.value)
    for field, value in ast.iter_fields(node):
        if field == "body" and isinstance(node, _FUNCTIONS) and not with_bodies:
            continue
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from _names_used(
                    child, with_bodies, in_hint or field in ("annotation", "returns", "slice")
                )


def _packages(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
        return [statement.module.partition(".")[0]]
    return []
