"""Checks that a component's top-level imports resolve, without importing anything."""

import ast
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from ppl import sandbox
from ppl.build.environment import readable, site_packages, variables
from ppl.build.folders import files_in
from ppl.build.missing_modules import package_advice
from ppl.build.node import NodeState
from ppl.build.process import run_logged
from ppl.build.sources import Module
from ppl.errors import PplError
from ppl.progress import silent

_PROVIDED = {"ppl", "ppl.worker", "pipelogic", "pipelogic.worker"}
_CATCHES = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_SEARCH = {"sys.path", "sys.meta_path", "sys.modules", "site.addsitedir"}
_ASK = "import importlib.util as u, sys; [print('found', name) for name in sys.argv[1:] if u.find_spec(name)]"


def check_imports(modules: list[Module], source: Path, environment: Path, node: NodeState) -> None:
    if any(map(_changes_the_search, modules)):
        return
    missing: dict[str, str] = {}
    installed = site_packages(environment)
    for module in modules:
        for statement in _unconditional(module.tree.body):
            for name in module.imported(statement):
                if absent := _absent(name, source / "src", installed):
                    missing.setdefault(absent, f"{module.path}:{statement.lineno}")
    for name in _found_when_asked([name for name in missing if "." not in name], source, environment, node):
        missing.pop(name, None)
    if not missing:
        return
    problems = {name: f"{place}: No module named {name!r}" for name, place in missing.items()}
    raise PplError(
        "build_failed",
        f"The component imports {', '.join(list(missing)[:5])}, which its environment lacks.",
        detail="\n".join([*problems.values(), *dict.fromkeys(_advice(name, source) for name in missing)]),
        suggestion=_suggestion(source),
        fields=problems,
    )


def _changes_the_search(module: Module) -> bool:
    """Whether the module may alter where imports look, after which only running it tells what they find."""
    used = (
        f"{node.value.id}.{node.attr}"
        for node in ast.walk(module.tree)
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    )
    has_means = not {"sys", "site"}.isdisjoint(module.imported_names)
    return has_means and not _SEARCH.isdisjoint([*module.imported_names, *used])


def _suggestion(source: Path) -> str:
    if (source / "requirements.txt").exists() and not (source / "src/requirements.txt").exists():
        return "mv requirements.txt src/requirements.txt"
    return "ppl docs get troubleshooting/builds"


def _advice(name: str, source: Path) -> str:
    if name.startswith(("ppl.", "pipelogic.")):
        return "Import only ppl.worker from the platform: from ppl.worker import config, run"
    if "." in name or name == "src":
        return "Import the component's own modules by their path below src, as in: import helpers"
    if own := [
        path for path in files_in(source) if path.match(f"{name}.py") or path.match(f"{name}/__init__.py")
    ]:
        return f"The folder has {min(own).relative_to(source)}, but imports start at src."
    return package_advice(name, "src/requirements.txt")


def _unconditional(body: list[ast.stmt]) -> Iterator[ast.Import | ast.ImportFrom]:
    """The imports that are sure to run when the module loads, and whose failure nothing catches."""
    for node in body:
        match node:
            case ast.Import() | ast.ImportFrom():
                yield node
            case ast.If(test=ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
                yield from _unconditional(node.body)
            case ast.Try() if not any(each.type is None or _catches(each.type) for each in node.handlers):
                yield from _unconditional(node.body + node.orelse + node.finalbody)
            case ast.With() if not any(_catches(item.context_expr) for item in node.items):
                yield from _unconditional(node.body)
            case ast.ClassDef():
                yield from _unconditional(node.body)


def _catches(expression: ast.expr) -> bool:
    return any(isinstance(node, ast.Name) and node.id in _CATCHES for node in ast.walk(expression))


def _absent(name: str, own: Path, installed: Path) -> str:
    """The part of `name` that cannot be found, if any."""
    top = name.partition(".")[0]
    if top in _PROVIDED:
        return "" if name in _PROVIDED else name
    if not top:
        return name
    # Other packages can make their submodules as they load, so only their top name is checked.
    if (top in sys.stdlib_module_names and importlib.util.find_spec(top)) or _exists(installed, top):
        return ""
    if not _exists(own, top):
        return top
    *package, leaf = name.split(".")
    return "" if _exists(own.joinpath(*package), leaf) else name


def _exists(folder: Path, name: str) -> bool:
    files = (folder / f"{name}{suffix}" for suffix in importlib.machinery.all_suffixes())
    return len(name) < 200 and ((folder / name).is_dir() or any(file.is_file() for file in files))


def _found_when_asked(names: list[str], source: Path, environment: Path, node: NodeState) -> list[str]:
    """Another Python has other modules, and .pth files add more. Those are code, so this is confined."""
    if not names:
        return []
    with node.temporary() as scratch:
        command = [str(environment / "bin/python"), "-I", "-B", "-c", _ASK, *names[:50]]
        confined = sandbox.confined(
            command, read=[source, *readable(environment)], write=[scratch], hidden=[node.root]
        )
        given = sandbox.environment(scratch=scratch, cache=scratch) | variables(environment, source)
        answer = run_logged(confined, scratch, given, silent)
    return [line.removeprefix("found ") for line in answer.stdout.splitlines() if line.startswith("found ")]
