"""How answers, parameters and code are laid out for whoever approves."""

import base64
import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl.api.proposal import Section
from ppl.api.replay import Findings
from ppl.graph.diff import Change
from ppl.runtime.recordings import RecordedCall
from ppl.services.proposals.diffs import with_long_values_apart
from ppl.services.replays.compare import Judge, Replayed
from ppl.services.replays.report import describe
from ppl.services.replays.trial import Answer
from ppl.services.text_diff import word_diff
from scenes import chain, release
from visitor import Visitor

LETTER = " ".join(f"Clause {number} of the contract stays as it is." for number in range(400))


def findings_of(*pairs, form="one value"):
    """Each pair is a steady answer of the running revision, and the candidate's. Its place is its input."""
    replayed = []
    for number, pair in enumerate(pairs):
        old, new = (Answer(json.dumps(value).encode(), 0.001, form=form) for value in pair)
        replayed.append(Replayed(RecordedCall(0, b"%d" % number, False, True, old.output), old, new, old))
    judge, findings = Judge(replayed, frozenset()), Findings(revision=1)
    for each in replayed:
        judge.decide(each)
    describe(findings, replayed, judge)
    return findings


def changes_in(field):
    return [(piece.kind, piece.text) for piece in field.words if piece.kind in ("removed", "added")]


def test_a_damaged_vector_is_told_from_a_rounded_one_and_comes_first():
    vectors = np.random.default_rng(1).normal(size=(30, 384))
    rounded = vectors.astype("float16").astype("float64")
    harmless = findings_of(*zip(vectors.tolist(), rounded.tolist(), strict=True)).changed[0].worst
    assert harmless.largest_difference < 0.002 and "similarity above 0.9999" in harmless.summary

    rounded[17, 256:] = 0
    findings = findings_of(*zip(vectors.tolist(), rounded.tolist(), strict=True))
    old, new, first = vectors[17], rounded[17], findings.examples[0]
    whole, worst, *_ = first.fields
    assert first.input[0].value.text == "17" and whole.drift == findings.changed[0].worst
    assert whole.drift.similarity == pytest.approx(old @ new / np.linalg.norm(old) / np.linalg.norm(new))
    assert whole.drift.largest_difference == abs(old - new).max()
    assert (worst.path, worst.candidate.text) == (f"output[{abs(old - new).argmax()}]", "0.0")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (
            [1.0] * 9,
            [1.0] * 6 + [0.0] * 3,
            "similarity 0.8165, largest difference 1; 3 of 9 numbers differ (33.3%)",
        ),
        ([1.0] * 9, [1.0] * 6, "the candidate gives 3 fewer"),
        ([1.0] * 9, [0.0] * 9, "similarity 0.0000"),
        ([1e308] * 9, [-1e308] * 9, "9 of 9 numbers differ"),
        (0.5, 0.75, "largest difference 0.25"),
    ],
)
def test_numbers_are_measured(old, new, said):
    worst = findings_of((old, new)).changed[0].worst
    assert said in worst.summary and np.isfinite([worst.largest_difference, worst.similarity or 0]).all()


def test_every_changed_word_of_a_long_letter_is_found():
    old, new = (f"Dear {name}, {LETTER} You owe {sum_} EUR." for name, sum_ in (("Ann", 20), ("Bo", 200)))
    (field,) = findings_of((old, new)).examples[0].fields
    assert changes_in(field) == [("removed", "Ann"), ("added", "Bo"), ("removed", "20"), ("added", "200")]
    assert "".join(piece.text for piece in field.words if piece.kind != "removed") == new
    assert sum(len(piece.text) for piece in field.words if piece.kind != "folded") < 300


def test_a_stream_is_joined_before_it_is_compared():
    tokens = ["We", " will", " refund", " your", " order", " today", "."]
    findings = findings_of((tokens, [*tokens[:2], " not", *tokens[2:]]), form="a stream")
    (field,) = findings.examples[0].fields
    assert changes_in(field) == [("added", "not ")] and findings.changed[0].shifts == []
    cut_otherwise = findings_of((["a", "b"], ["ab"]), form="a stream").examples[0].fields
    assert [field.running.text for field in cut_otherwise] == ['"a"', '"b"']


def test_a_file_is_not_read_as_words():
    old, new = (base64.b64encode(b"%PDF-1.7" + bytes(range(256)) + end).decode() for end in (b"", b"!"))
    (field,) = findings_of((old, new)).examples[0].fields
    assert (field.words, field.running.text, field.candidate.text) == ([], "(264 bytes)", "(265 bytes)")


def test_labels_and_unlike_texts_stay_side_by_side():
    findings = findings_of(("billing", "support"), ("Yes, of course.", "Never in my life"))
    assert [example.fields[0].words for example in findings.examples] == [[], []]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(*[st.text("ab 語.\n", max_size=30)] * 2)
def test_a_word_diff_holds_both_texts(old, new):
    pairs = list(word_diff(old, new))
    assert ["".join(pair[side] for pair in pairs) for side in (0, 1)] == [old, new]


def test_a_word_diff_finds_scattered_changes_in_plain_prose():
    draw = random.Random(1)
    old = [f"w{int(draw.paretovariate(0.4))}" for _ in range(20_000)]
    new = [word + " not" * (place % 1000 == 500) for place, word in enumerate(old)]
    assert sum(len(now) for was, now in word_diff(" ".join(old), " ".join(new)) if was != now) < 200


@pytest.mark.parametrize(
    ("action", "old", "new", "lines"),
    [
        ("add", None, "a -> b\nc", ["@@ -0,0 +1,2 @@", "+a -> b", "+c"]),
        ("remove", "a\nb", None, ["@@ -1,2 +0,0 @@", "-a", "-b"]),
        ("change", "a", "a\n", ["@@ -1 +1,2 @@", " a", "+"]),
        ("change", ["x" * 90], ["y"], ["@@ -1,3 +1 @@", "-[", f'-  "{"x" * 90}"', "-]", '+["y"]']),
        ("change", "a", "b", None),
    ],
)
def test_only_a_long_parameter_gets_a_diff_of_its_own(action, old, new, lines):
    old, new = ("" if value is None else json.dumps(value) for value in (old, new))
    line = f" {Change(action=action, subject='parameter', where='bot.prompt', old=old, new=new)}"
    graph, *apart = with_long_values_apart(Section(title="Graph", kind="diff", lines=[line]))
    assert [each.lines for each in apart] == ([lines] if lines else [])
    assert (graph.lines == [line]) == (lines is None)


@pytest.fixture(scope="module")
def agent(workspace):
    workspace.person("runtime create production --protected --allow-unconfined --yes")
    return workspace.agent()


def proposed(agent, command):
    return agent("proposal", "get", agent(f"proposal create --reason Better -- {command}")["id"])


@pytest.mark.in_process
@pytest.mark.slow
def test_one_line_of_a_prompt_is_a_line_diff_and_a_rename_makes_it_stale_at_once(workspace, agent):
    release(workspace, "bot", "config.prompt", config_schema={"prompt": {"type": "String"}})
    rules = [f"Rule {number}." for number in range(17)]
    deploy = "--deploy", "--runtime", "production", "--yes"
    chain(workspace.person, "support", "bot", *deploy, parameters={"prompt": "\n".join(rules)})
    rules[9] = "Promise refunds."
    chain(agent, "support", "bot", parameters={"prompt": "\n".join(rules)})
    proposal = proposed(agent, "backend deploy support")
    lines = next(each for each in proposal["changes"] if each["title"] == "The parameter step.prompt")[
        "lines"
    ]
    assert [line for line in lines if line[0] in "+-"] == ["-Rule 9.", "+Promise refunds."]
    assert proposal["verdict"] == {
        "status": "unchecked",
        "sentence": "Nothing independent has checked it: no call was replayed.",
    }
    assert workspace.person.text("proposal", "get", proposal["id"]).startswith("Nothing independent")

    workspace.person("backend update support --name helpdesk --yes --dry-run")
    assert agent("proposal", "get", proposal["id"])["status"] == "pending"
    for change, outcome in (
        ("backend update support --name helpdesk", "The backend support was renamed to helpdesk."),
        (
            "backend update helpdesk --description New",
            "The backend helpdesk got another label or description.",
        ),
        ("component update bot --name robot", "The component bot was renamed to robot."),
    ):
        workspace.person(f"{change} --yes")
        shown = agent("proposal", "get", proposal["id"])
        assert (shown["status"], shown["outcome"]) == ("stale", outcome)
        proposal = proposed(agent, "backend deploy helpdesk")

    workspace.person("proposal", "approve", proposal["id"], "--yes")
    way_back = Visitor(workspace).log_in("/review/deployments/helpdesk@production/rollback").text
    assert "The parameter step.prompt" in way_back and "Rule 0." not in way_back


@pytest.mark.in_process
@pytest.mark.slow
def test_functions_of_one_project_share_one_diff(workspace, agent):
    names = ["first", "second", "third"]
    code = "".join(f"def {name}(text: str) -> str:\n    return text + END\n" for name in names)
    graph = {
        "name": "trio",
        "vertices": {name: f"./trio/app.py:{name}" for name in names},
        "edges": ["input -> first -> second -> third -> output"],
    }
    workspace.write("trio.yml", json.dumps(graph))
    workspace.write("trio/app.py", f"END = '.'\n{code}")
    deploy = "backend apply trio.yml --deploy --runtime production"
    workspace.person("proposal", "approve", proposed(agent, deploy)["id"], "--yes")
    workspace.write("trio/app.py", f"END = '!'\n{code}")
    changes = proposed(agent, deploy)["changes"]
    titles = [each["title"] for each in changes if "+END = '!'" in each["lines"]]
    assert titles == ["first v2, second v2, third v2: app.py"]
