"""Diffs, drawings and invisible characters, without a server."""

import itertools
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl.api.backend import EdgeView, GraphView, VertexView
from ppl.api.proposal import Section
from ppl.server.review.diffs import laid_out
from ppl.server.review.drawing import draw
from ppl.server.review.markup import TEMPLATES, hides_something, marked


@pytest.mark.parametrize(
    "character", "\x00\x1b\r\x85\xa0\xad\u200b\u202e\u2066\u2028\u3164\ufe0f\ufeff\U000e0041"
)
def test_an_invisible_character_is_spelled_out_wherever_it_is_printed(character):
    code = f"U+{ord(character):04X}"
    assert marked(f"<{character}") == f'&lt;<mark class="unseen">{code}</mark>'
    assert TEMPLATES.from_string("{{ name }}").render(name=f"a{character}") == f"a&lt;{code}&gt;"


def test_text_of_any_script_is_left_alone():
    text = "naïve\tשלום 日本語 हिन्दी 🙂 ⚠\ufe0f 1\ufe0f\u20e3 👩\u200d💻 ❤\ufe0f\u200d🔥\n"
    assert marked(text) == text and not hides_something(text)
    assert hides_something("⚠\ufe0f\ufe0f") and hides_something("🙂\u200da") and hides_something("1\ufe0f")


def test_a_diff_is_numbered_and_what_changed_in_a_line_is_picked_out():
    lines = ["@@ -7,3 +9,3 @@", " @cache", "-top(5, 5)", "+top(5, limit, 5)", " end"]
    rows = laid_out(Section(title="main.py", kind="diff", lines=lines)).rows
    assert [(row.kind, row.old, row.new, row.text[row.start : row.end]) for row in rows[1:]] == [
        ("same", 7, 9, ""),
        ("removed", 8, None, ""),
        ("added", None, 10, "limit, "),
        ("same", 9, 11, ""),
    ]


def vertex(name):
    empty = {"input_types": [], "output_types": [], "parameters": {}, "files": {}, "runtimes": {}}
    return VertexView(name=name, component="builtin:pack", version_id=None, version=None, replicas=1, **empty)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.lists(st.integers(0, 20), max_size=3), max_size=12))
def test_boxes_neither_overlap_nor_leave_the_drawing(feeds):
    names = ["input", *(f"v{'ertex' * index}" for index in range(len(feeds)))]
    edges = [EdgeView(source=names[-1], target="output", type="String")]
    for index, sources in enumerate(feeds, 1):
        for port, source in enumerate(sources):
            edges.append(
                EdgeView(source=names[source % index], target=f"{names[index]}.{port}", type="Image")
            )
    drawing = draw(GraphView(vertices=[vertex(name) for name in names[1:]], edges=edges))

    assert len(drawing.paths) == len(edges) and len(drawing.boxes) == len(names) + 1 + len(edges)
    for box in drawing.boxes:
        assert box.width / 2 <= box.x <= drawing.width - box.width / 2
        assert box.height / 2 <= box.y <= drawing.height - box.height / 2
    for one, other in itertools.combinations(drawing.boxes, 2):
        is_beside = abs(one.x - other.x) >= (one.width + other.width) / 2
        assert is_beside or abs(one.y - other.y) >= (one.height + other.height) / 2


def test_a_server_that_shows_no_page_does_not_load_jinja():
    code = "import sys, ppl.server.app as app; app.create_app(None); sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
