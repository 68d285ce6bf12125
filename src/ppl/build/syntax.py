"""Lets the server check code that is written for a newer Python than its own."""

import subprocess
from pathlib import Path

# The newer interpreter runs this. It drops the new syntax, none of which the checks look at.
_TRANSLATE = """
import ast, sys

class Older(ast.NodeTransformer):
    def visit_TypeAlias(self, node):
        return ast.Pass()

    def visit_JoinedStr(self, node):
        return ast.Constant("")

    visit_TemplateStr = visit_JoinedStr

    def generic_visit(self, node):
        if hasattr(node, "type_params"):
            node.type_params = []
        return super().generic_visit(node)

code = sys.stdin.buffer.read()
compile(code, "", "exec")
sys.stdout.buffer.write(ast.unparse(Older().visit(ast.parse(code))).encode() + b"\\n")
"""


def in_older_syntax(file: Path, environment: Path) -> bytes | None:
    """The file's outline as the server can parse it, or None if the environment's Python refuses it too."""
    # With -I -S the base interpreter loads nothing from the environment, and the file is only compiled.
    command = [str((environment / "bin/python").resolve()), "-I", "-S", "-c", _TRANSLATE]
    result = subprocess.run(command, input=file.read_bytes(), capture_output=True)
    return None if result.returncode else result.stdout
