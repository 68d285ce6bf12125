"""Evaluates hints that were written as text, and finds the line that a hint is on."""

from __future__ import annotations

import ast
import inspect
import re
import sys
import typing
from collections import ChainMap
from contextlib import suppress
from typing import Any

from ppl.worker.hints.forms import Unservable

# Python 3.14 evaluates hints when they are asked for, and by default fails on a name that is missing.
LENIENTLY: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    LENIENTLY = {"annotation_format": Format.FORWARDREF}


def hints_of(kind: type) -> dict[str, Any]:
    """A class's hints as they were written, some perhaps as text."""
    if sys.version_info >= (3, 14):
        return get_annotations(kind, format=Format.FORWARDREF)
    return getattr(kind, "__annotations__", {})


def evaluate(text: str, owner: Any) -> Any:
    """The hint that `text` spells where the function or class `owner` is defined."""
    classes = owner.__mro__ if isinstance(owner, type) else [owner]
    modules = [sys.modules.get(getattr(each, "__module__", "")) for each in classes]
    names: ChainMap[str, Any] = ChainMap({}, *(vars(module) for module in modules if module))
    # A class's own names come last, since a field may be named after its type, as in `date: date = None`.
    names.maps += [dict(vars(each)) for each in classes if isinstance(each, type)]
    names.maps.append({each.__name__: each for each in getattr(owner, "__type_params__", ())})
    try:
        tree = ast.parse(text.strip(), mode="eval")
        if sys.version_info < (3, 10):
            tree = ast.fix_missing_locations(_WithoutBars().visit(tree))
        code = compile(tree, "<hint>", "eval")
        if any(name not in names and name not in __builtins__ for name in _names_in(tree)):  # type: ignore[operator]
            names.maps += [_imported_for_checkers(module) for module in modules if module]
        return eval(code, {}, names.new_child({"_Union": typing.Union}))
    except Exception as error:
        raise Unservable(f"cannot be evaluated ({type(error).__name__}: {error})") from None


def line_of(owner: Any, name: str) -> tuple[str, int] | None:
    """The file and line of an argument's or a field's hint. The name `return` is the result's."""
    try:
        lines, first = inspect.getsourcelines(owner)
        file = inspect.getfile(owner)
    except (OSError, TypeError):
        return None
    start = next((at for at, line in enumerate(lines) if re.match(r"\s*(async def|def|class) ", line)), 0)
    pattern = r"\)\s*(->.*)?:" if name == "return" else rf"(^|[(,])\s*{re.escape(name)}\s*([:,=)]|$)"
    found = (at for at in range(start, len(lines)) if re.search(pattern, lines[at]))
    return file, first + next(found, start)


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - {"_Union"}


def _imported_for_checkers(module: Any) -> dict[str, Any]:
    """What the module defines under `if TYPE_CHECKING:`, as far as that can be run."""
    names = dict(vars(module))
    with suppress(OSError, TypeError):
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
                for statement in node.body:
                    with suppress(Exception):
                        exec(compile(ast.Module([statement], []), module.__file__, "exec"), names)
    return names


class _WithoutBars(ast.NodeTransformer):
    """Python 3.9 lets code write `int | None` in a hint that is text, but cannot evaluate it."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.BitOr):
            return node
        members = ast.Tuple([node.left, node.right], ast.Load())
        return ast.Subscript(ast.Name("_Union", ast.Load()), members, ast.Load())
