"""Checks that a component's Python files compile. None of them runs."""

import json
import subprocess
from pathlib import Path

from ppl.errors import PplError
from ppl.formats.text import encoding_fault
from ppl.limits import SOURCE_FILE

# The component's own Python runs this, since its syntax may be newer or older than the server's.
_COMPILE = """
import sys

for path in sys.stdin.read().split("\\0"):
    try:
        with open(path, "rb") as file:
            compile(file.read(), path, "exec")
    except Exception as error:
        import json, traceback

        line = f":{error.lineno or 1}" if isinstance(error, SyntaxError) else ""
        problem = f"{path}{line}: {getattr(error, 'msg', str(error)) or 'nested too deeply'}"
        quoted = [each[:300].rstrip() for each in traceback.format_exception_only(type(error), error)]
        print(json.dumps([path, problem, "\\n".join(quoted) if line else problem]))
"""


def check_syntax(source: Path, python: Path) -> None:
    files = {str(path.relative_to(source)): path for path in source.glob("src/**/*.py") if path.is_file()}
    for name, path in files.items():
        SOURCE_FILE.check(path.stat().st_size, name)
    # With -I -S the base interpreter loads nothing from the component or its environment.
    command = [str(python.resolve()), "-I", "-S", "-X", "utf8", "-W", "ignore", "-c", _COMPILE]
    answer = subprocess.check_output(command, input="\0".join(sorted(files)).encode(), cwd=source)
    problems, details = {}, []
    for name, problem, detail in map(json.loads, answer.splitlines()):
        if fault := encoding_fault(files[name].read_bytes()):
            problem = detail = f"{name}: {fault}"
        problems[name] = problem
        details.append(detail)
    if problems:
        raise PplError(
            "build_failed",
            f"{', '.join(list(problems)[:3])} {'does' if len(problems) == 1 else 'do'} not compile.",
            detail="\n".join(details[:10]),
            suggestion="Correct the code, then run the command again.",
            fields=problems,
        )
