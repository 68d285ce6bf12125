"""Loads PATH.py:NAME from a project, so that imports and relative paths work as they do for its author."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from types import ModuleType
from typing import Any

from ppl.worker.faults import Misuse

_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+\.", re.MULTILINE)
# Only a file with one of these endings can be a volume by itself.
SQLITE_ENDINGS = (".db", ".sqlite", ".sqlite3")
_DATABASES = (*SQLITE_ENDINGS, ".duckdb")
_LARGEST_COPY = 2**25


def enter(source: str, copies: bool = False) -> None:
    """Moves into a writable folder that has a link to each of the project's files, which are read-only.

    With `copies` it has read-only copies instead, since a server of static files refuses to follow links.
    """
    mirror = os.path.abspath("project")
    for folder, folders, files in os.walk(source):
        inside = mirror + folder[len(source) :]
        os.mkdir(inside)
        # A link among the folders leads to a volume.
        for name in files + [each for each in folders if os.path.islink(os.path.join(folder, each))]:
            original, mirrored = os.path.join(folder, name), os.path.join(inside, name)
            if copies and _is_worth_copying(original):
                import shutil  # It is slow to import, and only web apps need it.

                shutil.copy2(original, mirrored)
                os.chmod(mirrored, os.stat(original).st_mode & 0o555)
            else:
                os.symlink(original, mirrored)
    os.chdir(mirror)


def _is_worth_copying(path: str) -> bool:
    """Not weights, which are large, nor a database, since what is written to a copy would be lost."""
    return os.path.isfile(path) and os.path.getsize(path) < _LARGEST_COPY and not path.endswith(_DATABASES)


def doomed_databases() -> list[str]:
    """A warning for each that the code has made in its working directory."""
    return [
        f"{name} is made in the working directory, so it is lost whenever a worker ends. Keep it "
        + (f"with --volume db:{name}" if name.endswith(SQLITE_ENDINGS) else "in data/ with --volume db:data")
        for name in sorted(os.listdir())
        if name.endswith(_DATABASES) and not os.path.islink(name)
    ]


def load(source: str, entry: str) -> Any:
    """The function, class or callable object that the entry names. NAME() stands for what NAME returns."""
    path, _, name = entry.removesuffix("()").rpartition(":")
    file = os.path.join(source, path)
    if not os.path.isfile(file):
        raise Misuse(f"has no file {path}", "If the file is there, an ignore file leaves it out.")
    sys.argv = [file]
    module = _import(source, file)
    if not hasattr(module, name):
        own = (
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        )
        raise Misuse(
            f"has nothing called {name}", f"{path} defines {', '.join(own) or 'no function or class'}."
        )
    target = getattr(module, name)
    if entry.endswith("()") and not callable(target := target()):
        raise Misuse(f"has a {name}() that returns a {type(target).__name__}, not a web app")
    if isinstance(target, type) and not any("__call__" in vars(each) for each in target.__mro__):
        raise Misuse(f"has a class {name} with no __call__", "__init__ is the set-up, and __call__ answers.")
    if not callable(target):
        raise Misuse(f"has a {name} that is a {type(target).__name__}, not a function or a class")
    return target


def _import(source: str, file: str) -> ModuleType:
    folder, sources = os.path.dirname(file), os.path.join(source, "src")
    top = _import_root(source, file)
    sys.path[:0] = dict.fromkeys([top, *filter(os.path.isdir, [sources]), source])
    if folder not in sys.path:
        # Last, because a package's modules may have the names of the standard library's.
        sys.path.append(folder)
    parts = os.path.relpath(file, top).removesuffix(".py").split(os.sep)
    if parts[-1] == "__init__" and len(parts) > 1:
        parts.pop()
    if top == source and len(parts) == 1 and _imports_relatively(file) and not file.endswith("__init__.py"):
        # The project's folder is itself the package, and its name did not come with it.
        package = sys.modules["project"] = ModuleType("project")
        package.__path__ = [source]
        parts.insert(0, "project")
    elif len(parts) == 1 and (
        parts[0] in sys.modules or "." in parts[0] or parts[0] in sys.builtin_module_names
    ):
        return _import_under_another_name(file)
    return importlib.import_module(".".join(parts))


def _import_root(source: str, file: str) -> str:
    """The folder that the file's module is named from: above its package, or its own for a plain script."""
    folder, sources = os.path.dirname(file), os.path.join(source, "src")
    top = folder
    while top != source and os.path.isfile(os.path.join(top, "__init__.py")):
        top = os.path.dirname(top)
    if top == folder and _imports_relatively(file):
        # A package need not have an __init__.py.
        return sources if folder.startswith(sources + os.sep) else source
    return top


def _imports_relatively(file: str) -> bool:
    with open(file, "rb") as text:
        return bool(_RELATIVE_IMPORT.search(text.read()))


def _import_under_another_name(file: str) -> ModuleType:
    """For a file such as select.py or model.v2.py, which `import` would not find."""
    spec = importlib.util.spec_from_file_location("__component__", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
