"""Hints are read in the sandbox, and their objects pass through a real worker."""

import json
import random

import pytest

from ppl.build.interpreters import find_python
from ppl.build.lock import Lock
from ppl.formats.model import Parameter
from prerequisites import missing
from runtime.rig import failure, request
from worker.random_hints import Module


def assert_round_trip(projects, seed, count, lock=""):
    module = Module(random.Random(seed), count, with_libraries=not lock)
    echo = projects.serve(module.text, lock=lock)
    assert echo.interface.warnings == []
    assert "any" not in echo.interface.input_types[0] + echo.interface.output_types[0]
    for name, sample in module.samples.items():
        assert json.dumps(echo({name: sample.sent})) == json.dumps({name: sample.answer}), sample.hint


def test_random_hinted_values_go_through_a_worker_and_back(projects):
    assert_round_trip(projects, 0, 80)


def test_they_do_so_on_the_oldest_python(projects):
    if not find_python("==3.9.*"):
        missing("Python 3.9 is not on PATH.")
    assert_round_trip(projects, 2, 30, Lock(python="==3.9.*").text())


def test_hints_give_the_interface(projects):
    interface = projects.read("""
        from __future__ import annotations
        from dataclasses import InitVar, dataclass, field
        from typing import *
        if TYPE_CHECKING:
            from datetime import date
        T = TypeVar("T")
        @dataclass
        class Page(Generic[T]):
            items: list[T]
            seed: InitVar[int] = 0
            size: int = field(init=False, default=None)
        class Options(TypedDict):
            a: NotRequired[NewType("Id", int)]
        def f(page: Page[date], options: Options, loose, n: int | float = 1, *,
              word: Literal["a"] | str = None, either: str | bytes = "", **rest) -> Iterator[Page[None]]:
            '''Finds things.

            Quickly.'''
    """)
    assert interface.input_types == [
        "{either?: any2, loose: any1, n?: Double | Int64, options: {a?: Int64}, "
        "page: {items: [Date], seed?: Int64}, word?: Maybe<String>}"
    ]
    assert (interface.output_types, interface.streaming) == (["{items: [Null], size: Maybe<Int64>}"], True)
    assert interface.description == "Finds things.\n\nQuickly."
    assert interface.warnings == [
        "app.py:14: loose has no type hint, so it takes any value.",
        "app.py:15: JSON cannot tell Bytes from String, so the type is any value.",
    ]


def test_each_hint_that_cannot_be_served_is_named_with_its_line(projects):
    files = {
        "shapes.py": """
            import dataclasses, socket
            @dataclasses.dataclass
            class Job:
                n: int
                link: socket.socket
        """,
        "app.py": """
            from typing import Callable
            from shapes import Job
            def f(
                job: Job,
                table: dict[float, int],
                lost: "Missing",
            ) -> Callable: ...
        """,
    }
    error = failure(projects.read, files)
    assert error.code == "build_failed"
    assert error.fields == {
        "shapes.py:5": "the hint socket is not a kind of value that a caller can send or get",
        "app.py:5": "the hint dict[float, int] has keys that are neither text nor whole numbers",
        "app.py:6": "the hint Missing cannot be evaluated (NameError: name 'Missing' is not defined)",
        "app.py:7": "the hint Callable is not a kind of value that a caller can send or get",
    }


@pytest.mark.parametrize(
    ("code", "place", "said"),
    [
        ("def g(): ...", "app.py", "app.py defines g."),
        ("class f: ...", "app.py", "no __call__"),
        ("x = 1\ndef f(:", "app.py:2", "SyntaxError"),
        ("import absent\ndef f(): ...", "app.py:1", "No module named 'absent'"),
        ("import os\nos._exit(3)", "app.py", "status 3"),
    ],
)
def test_an_entry_that_cannot_be_loaded_says_why(projects, code, place, said):
    error = failure(projects.read, code)
    assert (error.code, list(error.fields)) == ("build_failed", [place])
    assert said in error.detail


def test_hints_are_read_in_the_sandbox_and_without_the_set_up(projects, tmp_path):
    (private := tmp_path / "private").write_text("x")
    code = f"""
        import os
        from typing import Literal
        model = os.environ["ONLY_A_WORKER_HAS_THIS"]
        model.strip()
        LABELS = (os.environ["GIVEN"],)
        try:
            open({str(private)!r})
        except PermissionError:
            LABELS += ("confined",)
        def f(label: Literal[LABELS]) -> str:
            return model
    """
    assert projects.read(code, variables={"GIVEN": "given"}).input_types == ['Enum<"confined", "given">']


def test_a_hint_made_from_a_registry_has_all_that_was_registered(projects):
    interface = projects.read("""
        import enum
        NAMES = ["first"]
        def register(function):
            NAMES.append(function.__name__)
        @register
        def second(): ...
        Name = enum.Enum("Name", {name: name for name in NAMES})
        def f(name: Name) -> None: ...
    """)
    assert interface.input_types == ['Enum<"first", "second">']


def test_the_fault_of_a_named_input_lies_under_its_name(projects):
    served = projects.serve("from uuid import UUID\ndef f(ids: list[UUID]) -> None: ...", port="input.ids")
    assert failure(served, {"ids": ["x"]}).fields == {"ids[0]": "not a UUID"}


def test_code_decides_whose_fault_a_failure_is(projects):
    served = projects.serve("""
        import dataclasses, datetime, enum, pathlib
        from ppl.worker import Invalid
        @dataclasses.dataclass
        class Found:
            day: datetime.date
        def f(n: int):
            if n == 0:
                raise Invalid("n must not be 0.", {"n": "is 0"})
            if n == 1:
                raise ValueError("a bug")
            return {1: Found(datetime.date(2024, 5, 17)), "set": {2, 1}, "path": pathlib.Path("app.py")}
    """)
    error = failure(served, 0)
    assert (error.status_code, error.message, error.fields) == (422, "n must not be 0.", {"n": "is 0"})
    error = failure(served, 1)
    assert error.status_code == 500
    assert error.detail.startswith('Traceback (most recent call last):\n  File "app.py", line 10, in f')
    # With no hint a result goes by its own class, but a path does not stand for its file.
    assert served(2) == {"1": {"day": "2024-05-17"}, "set": [1, 2], "path": "app.py"}


def test_a_result_has_only_what_its_hint_declares(projects):
    served = projects.serve("""
        from dataclasses import dataclass
        from typing import TypedDict
        @dataclass
        class Badge:
            name: str
        @dataclass
        class StoredBadge(Badge):
            pin: str
        class Row(TypedDict):
            name: str
        class Aged(Row):
            age: int
        def f(pin: str) -> tuple[Badge | None, Badge, list[Row], Row | Aged]:
            row = {"name": "Al", "pin": pin}
            return StoredBadge(**row), row, [row], row | {"age": 7}
    """)
    assert served("0000") == [{"name": "Al"}, {"name": "Al"}, [{"name": "Al"}], {"name": "Al", "age": 7}]


def test_no_call_sees_what_another_put_in_a_default(projects):
    served = projects.serve("""
        import threading
        from typing import Any, NamedTuple
        class Memo(NamedTuple):
            notes: list[str] = []
        def f(text: str, memo: Memo, seen: dict[str, list[str]] = {"all": []},
              locks: Any = [threading.Lock()]) -> list[str]:
            seen["all"].append(text)
            memo.notes.append(text)
            return seen["all"] + memo.notes
    """)
    assert [served({"text": text, "memo": {}}) for text in "ab"] == [["a", "a"], ["b", "b"]]


def test_a_class_is_set_up_once_with_its_parameters(projects):
    code = """
        import enum, os
        from pathlib import Path
        from pydantic import SecretStr
        class Size(enum.Enum):
            SMALL = "s"
            LARGE = "l"
        class f:
            '''Counts.'''
            def __init__(self, key: SecretStr, start: int, size: Size = Size.SMALL,
                         weights: Path = Path("w.txt"), log=print):
                self.count, self.text = start, f"{key.get_secret_value()} {size.name} {weights.read_text()}"
            def __call__(self) -> tuple[int, str, str]:
                self.count += 1
                return self.count, self.text, os.environ["REGION"]
    """
    config = {"key": "k", "start": 5, "size": "l", "REGION": "eu"}
    served = projects.serve({"app.py": code, "w.txt": "oak"}, config=config)
    assert [served({}), served(None)] == [[6, "k LARGE oak", "eu"], [7, "k LARGE oak", "eu"]]
    interface = served.interface
    assert interface.parameters == {
        "key": Parameter(type="String", secret=True),
        "start": Parameter(type="Int64"),
        "size": Parameter(type='Enum<"l", "s">', required=False, default="s"),
    }
    assert (interface.files["weights"].is_optional, interface.description) == (True, "Counts.")
    assert interface.warnings[0].startswith("app.py:10: log is no parameter and keeps its default")


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("async def f(day: date, /) -> date:\n    return day", "2024-05-17"),
        ("def f(day: date) -> Iterator[date]:\n    return iter([day, day])", ["2024-05-17"] * 2),
        ("async def f(day: date) -> AsyncIterator[int]:\n    yield day.year", [2024]),
        ("class f:\n    async def __call__(self, day: date):\n        yield day", ["2024-05-17"]),
        ("@functools.cache\ndef g(n: int, day: date) -> int:\n    return n\nf = functools.partial(g, 7)", 7),
    ],
)
def test_each_kind_of_function_answers(projects, code, answer):
    served = projects.serve(f"import functools\nfrom datetime import date\nfrom typing import *\n{code}")
    assert served("2024-05-17") == answer


def test_a_file_lasts_for_its_call_and_has_a_suffix_that_fits(projects):
    served = projects.serve("""
        from pathlib import Path
        seen = []
        def f(audio: Path) -> str:
            seen.append(audio)
            return f"{audio.suffix} {[each.exists() for each in seen]}"
    """)
    url = served.expose()
    replies = [request(url, body).json for body in (b"ID3...", b"other")]
    assert replies == [".mp3 [True]", " [False, True]"]


_ANSWER = "\ndef f(n: int) -> str:\n    return NAME"


@pytest.mark.parametrize(
    ("entry", "imports", "files"),
    [
        ("app.py", "from lib.names import NAME", ["lib/names.py"]),
        ("bin/my-app.py", "from names import NAME\nimport lib.other", ["bin/names.py", "lib/other.py"]),
        ("serve/app.py", "from shop.names import NAME", ["src/shop/__init__.py", "src/shop/names.py"]),
        ("src/shop/api/app.py", "from ..names import NAME", ["src/shop/names.py"]),
        (
            "a/shop/app.py",
            "from .names import NAME\nimport shop.json",
            ["a/shop/__init__.py", "a/shop/names.py", "a/shop/json.py"],
        ),
        ("app.py", "from .names import NAME", ["__init__.py", "names.py"]),
        ("select.py", "NAME = open('data/names.py').read()[8:11]\nopen('data/out', 'w')", ["data/names.py"]),
    ],
)
def test_imports_and_relative_paths_work_as_in_the_project(projects, entry, imports, files):
    served = projects.serve({entry: imports + _ANSWER} | dict.fromkeys(files, "NAME = 'oak'"), f"{entry}:f")
    assert served(0) == "oak"
