"""Parses a component's Python files, and finds those that its main module can reach."""

import ast
import contextlib
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ppl.errors import PplError
from ppl.formats.text import encoding_fault
from ppl.limits import SOURCE_FILE

MAIN = "src/main.py"


@dataclass(frozen=True)
class Module:
    # Relative to the component's folder.
    path: str
    tree: ast.Module

    @cached_property
    def imports(self) -> list[ast.Import | ast.ImportFrom]:
        """Every import statement, however deep it lies."""
        return [node for node in ast.walk(self.tree) if isinstance(node, ast.Import | ast.ImportFrom)]

    @cached_property
    def imported_names(self) -> set[str]:
        """Every module that those statements could load."""
        names = {name for node in self.imports for name in self.imported(node)}
        for node in self.imports:
            if isinstance(node, ast.ImportFrom):
                names |= {f"{self.imported(node)[0]}.{alias.name}" for alias in node.names}
        return names

    def imported(self, node: ast.Import | ast.ImportFrom) -> list[str]:
        """The absolute names of the modules that the statement needs."""
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        package = PurePosixPath(self.path).parts[1 : -node.level] if node.level else ()
        if node.level and not package:
            return ["." * node.level + (node.module or "")]
        return [".".join([*package, *filter(None, [node.module])])]


def read_modules(source: Path, translate: Callable[[Path], bytes | None]) -> list[Module]:
    """Refuse the folder unless all of src compiles. Gives main.py first, then what it can import.

    `translate` is tried on a file that does not, which may be written for a newer Python.
    """
    if not (source / MAIN).is_file():
        raise PplError(
            "build_failed",
            f"The component has no {MAIN}.",
            detail="Its main.py must be inside src/." if (source / "main.py").exists() else "",
            suggestion="ppl docs get reference/component-yml",
            fields={MAIN: "missing, or left out by an ignore file"},
        )
    paths = {path.relative_to(source).as_posix() for path in (source / "src").rglob("*.py") if path.is_file()}
    faults: dict[str, tuple[str, str]] = {}
    modules: list[Module] = []
    pending, unread = [MAIN], paths - {MAIN}
    while pending:
        if module := _parse(source, pending.pop(), faults, translate):
            modules.append(module)
            reached = unread.intersection(_candidates(module))
            pending += sorted(reached)
            unread -= reached
    for path in sorted(unread):
        _parse(source, path, faults, translate)
    if faults:
        raise PplError(
            "build_failed",
            f"{', '.join(list(faults)[:3])} {'does' if len(faults) == 1 else 'do'} not compile.",
            detail="".join(shown for _, shown in list(faults.values())[:10]).rstrip(),
            suggestion="Correct the code, then run the command again.",
            fields={path: problem for path, (problem, _) in faults.items()},
        )
    return modules


def _parse(
    source: Path, path: str, faults: dict[str, tuple[str, str]], translate: Callable[[Path], bytes | None]
) -> Module | None:
    SOURCE_FILE.check((source / path).stat().st_size, path)
    content = (source / path).read_bytes()
    if problem := encoding_fault(content):
        faults[path] = (f"{path}: {problem}", f"{path}: {problem}\n")
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            # Parsing alone lets some faults through, such as a return outside a function.
            compile(content, path, "exec", dont_inherit=True)
            return Module(path, ast.parse(content, path))
    except SyntaxError as error:
        if translated := translate(source / path):
            with contextlib.suppress(SyntaxError):
                return Module(path, ast.parse(translated, path))
        shown = "".join(line[:300].rstrip() + "\n" for line in traceback.format_exception_only(error))
        faults[path] = (f"{path}:{error.lineno or 1}: {error.msg}", shown)
    except (ValueError, RecursionError, MemoryError) as error:
        problem = f"{path}: {str(error) or 'nested too deeply'}"
        faults[path] = (problem, problem + "\n")
    return None


def _candidates(module: Module) -> Iterator[str]:
    """Every file that an import anywhere in the module could load."""
    for name in module.imported_names:
        path = "src"
        for part in name.split("."):
            path += f"/{part}"
            yield from (f"{path}.py", f"{path}/__init__.py")
