"""Tells when a function's hints cannot have changed, so that an edit of its body needs no second import."""

import ast
import hashlib
from pathlib import Path

from ppl import limits
from ppl.build.folders import files_in, hash_files
from ppl.worker.hints.outline import outline

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def hints_key(source: Path, entry: str) -> str | None:
    """Covers every other file of the project, and the part of the entry's file that reading its hints runs.

    None if this Python cannot compile the file.
    """
    path, _, name = entry.rpartition(":")
    file = source / path
    try:
        if file.stat().st_size > limits.SOURCE_FILE.value:
            return None
        whole = ast.parse(file.read_bytes())
        compile(whole, path, "exec", dont_inherit=True)
        module, skipped = outline(whole, name)
        for function in _never_called(module, name):
            function.body = [
                ast.Expr(ast.Constant(repr((ast.get_docstring(function, False), _yields(function)))))
            ]
        # Warnings name their lines.
        lines = [getattr(node, "lineno", 0) for node in ast.walk(module)]
        own = repr((entry, ast.dump(module), lines, sorted(skipped)))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    others = hash_files(source, (each for each in files_in(source) if each != file))
    return hashlib.sha256((own + others).encode()).hexdigest()


def _never_called(module: ast.Module, name: str) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    """The entry or its methods, unless a decorator, a base class or another statement could call them."""
    if any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(module)):
        return []
    found: list[ast.stmt] = []
    for statement in module.body:
        if isinstance(statement, _FUNCTIONS) and statement.name == name:
            found.append(statement)
        elif isinstance(statement, ast.ClassDef) and statement.name == name:
            is_plain = not (statement.decorator_list or statement.bases or statement.keywords)
            found += [each for each in statement.body if is_plain and _is_entry_method(each)]
    return [each for each in found if isinstance(each, _FUNCTIONS) and not each.decorator_list]


def _is_entry_method(statement: ast.stmt) -> bool:
    return isinstance(statement, _FUNCTIONS) and statement.name in ("__init__", "__call__")


def _yields(node: ast.AST) -> bool:
    """Whether the function is a generator. A yield in a function inside it does not count."""
    own = [each for each in ast.iter_child_nodes(node) if not isinstance(each, (*_FUNCTIONS, ast.Lambda))]
    return any(isinstance(each, (ast.Yield, ast.YieldFrom)) or _yields(each) for each in own)
