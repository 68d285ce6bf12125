"""What `--file` sends for each type of input, and what becomes of a returned file."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.in_process

APP = """
from pathlib import Path
from typing import TypedDict

class Room(TypedDict):
    w: int

def report(table: Path) -> Path:
    result = Path(f"{table.name}.md")
    result.write_bytes(table.read_bytes())
    return result

def echo(text: str) -> str:
    return text

def total(rooms: list[Room]) -> int:
    return sum(room["w"] for room in rooms)
"""


@pytest.fixture(scope="module")
def agent(workspace):
    workspace.write("app.py", APP)
    workspace.write("rooms.csv", b"\xef\xbb\xbfw\r\n2\r\n3\r\n")
    return workspace.agent()


def test_a_file_keeps_its_name_in_both_directions(workspace, agent):
    agent("deploy app.py:report")
    for command in ("backend call report", "component run app.py:report"):
        assert agent(f"{command} --file rooms.csv")["filename"] == "rooms.csv.md"
    workspace.write("large.bin", bytes(40_000))
    saved = Path(agent("backend call report --file large.bin")["truncated"]["path"])
    assert (saved.suffix, saved.read_bytes()) == (".md", bytes(40_000))


def test_a_file_is_read_as_text_rows_or_json_by_the_type_of_the_input(workspace, agent):
    assert agent("component run app.py:echo --file rooms.csv")["output"] == "w\r\n2\r\n3\r\n"
    agent("deploy app.py:total")
    workspace.write("rooms.json", '[{"w": 7}]')
    assert [agent(f"backend call total --file {name}")["output"] for name in ("rooms.csv", "rooms.json")] == [
        5,
        7,
    ]
    assert "must end in .json, .csv" in agent.fails("backend call total --file app.py")["error"]


def test_a_test_case_gives_a_file_with_its_name(workspace, agent):
    workspace.write("named/app.py", "import pathlib\ndef name(f: pathlib.Path) -> str:\n    return f.name")
    workspace.write("named/a.csv", "a")
    workspace.write("named/pyproject.toml", "")
    workspace.write("named/tests.yml", "name:\n  - input: {file: a.csv}\n    expect: a.csv\n")
    assert agent("component test named/app.py:name")["passed"] == 1
