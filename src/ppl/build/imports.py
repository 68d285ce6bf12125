"""Checks that a component's top-level imports resolve, without importing anything."""

import ast
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from ppl import sandbox
from ppl.build.environment import site_packages
from ppl.build.node import NodeState
from ppl.build.process import run_logged
from ppl.build.sources import Module
from ppl.errors import PplError
from ppl.progress import silent

_PROVIDED = {"ppl", "ppl.worker", "pipelogic", "pipelogic.worker"}
_CATCHES = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_PACKAGES = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "fitz": "pymupdf",
    "jwt": "pyjwt",
    "llama_cpp": "llama-cpp-python",
    "magic": "python-magic",
    "PIL": "pillow",
    "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "whisper": "openai-whisper",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}
_ASK = "import importlib.util as u, sys; [print('found', name) for name in sys.argv[1:] if u.find_spec(name)]"


def check_imports(modules: list[Module], source: Path, environment: Path, node: NodeState) -> None:
    missing: dict[str, str] = {}
    for module in modules:
        for statement in _unconditional(module.tree.body):
            for name in module.imported(statement):
                if absent := _absent(name, source / "src", site_packages(environment)):
                    missing.setdefault(absent, f"{module.path}:{statement.lineno}")
    for name in _found_by_hooks([name for name in missing if "." not in name], environment, node):
        missing.pop(name, None)
    if not missing:
        return
    problems = {name: f"{place}: No module named {name!r}" for name, place in missing.items()}
    raise PplError(
        "build_failed",
        f"The component imports {', '.join(list(missing)[:5])}, which its environment lacks.",
        detail="\n".join([*problems.values(), _advice(list(missing))]),
        suggestion=_suggestion(source),
        fields=problems,
    )


def _suggestion(source: Path) -> str:
    if (source / "requirements.txt").exists() and not (source / "src/requirements.txt").exists():
        return "mv requirements.txt src/requirements.txt"
    return "ppl docs get troubleshooting/builds"


def _advice(missing: list[str]) -> str:
    if any(name.startswith(("ppl.", "pipelogic.")) for name in missing):
        return "Import only ppl.worker from the platform: from ppl.worker import config, run"
    if pins := [
        f"{_PACKAGES.get(name, name)}==VERSION" for name in missing if "." not in name and name != "src"
    ]:
        return f"Add {', '.join(pins)} to src/requirements.txt, with the version that you want."
    return "Import the component's own modules by their path below src, as in: import helpers"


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


def _found_by_hooks(names: list[str], environment: Path, node: NodeState) -> list[str]:
    """A package's .pth file can add modules. It is code, so only a confined interpreter may load it."""
    if not names or not any(site_packages(environment).glob("*.pth")):
        return []
    with node.temporary() as scratch:
        command = [str(environment / "bin/python"), "-I", "-B", "-c", _ASK, *names[:50]]
        confined = sandbox.confined(command, read=[environment], write=[scratch], hidden=[node.root])
        answer = run_logged(confined, scratch, sandbox.environment(scratch=scratch, cache=scratch), silent)
    return [line.removeprefix("found ") for line in answer.stdout.splitlines() if line.startswith("found ")]
