"""Which edits make a build read a function's hints again."""

import pytest

from ppl.build.hints import hints_key

CODE = """
from models import Size
LIMIT = 3
def helper(): return 1
def f(size: Size, limit: int = LIMIT):
    "Counts."
    def inner(): yield 2
    return helper() + 10
class Model:
    def __call__(self, x: int): return 20
@cache
def decorated(x: int): return 30
def called(x: int): return 40
def user(x: called(0)): ...
"""


@pytest.mark.parametrize(
    ("name", "old", "new", "is_read_again"),
    [
        ("f", "+ 10", "+ 11", False),
        ("f", "return 1\n", "return 2\n", False),
        ("Model", "return 20", "return 21", False),
        ("f", "limit: int", "limit: float", True),
        ("f", "LIMIT = 3", "LIMIT = 4", True),
        ("f", "Counts.", "Adds.", True),
        ("f", "return helper() + 10", "yield 10", True),
        ("f", "return helper() + 10", "await helper()", True),
        ("f", "def f(", "async def f(", True),
        ("f", "def f(", "\ndef f(", True),
        ("f", "def helper(): return 1", "import absent", True),
        ("f", "Size = int", "Size = str", True),
        ("decorated", "return 30", "return 31", True),
        ("user", "return 40", "return 41", True),
    ],
)
def test_only_what_cannot_reach_the_hints_keeps_the_key(tmp_path, name, old, new, is_read_again):
    def key(edit):
        (tmp_path / "app.py").write_text(edit(CODE))
        (tmp_path / "models.py").write_text(edit("Size = int"))
        return hints_key(tmp_path, f"app.py:{name}")

    before = key(str)
    assert before and (key(lambda text: text.replace(old, new)) != before) == is_read_again
