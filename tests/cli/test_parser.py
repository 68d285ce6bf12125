import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl.api.table import NOUNS, TABLE
from ppl.command.answers import json_line, made_runnable
from ppl.command.arguments import arguments_of, inline_data, read_data
from ppl.command.catalogue import COMMANDS
from ppl.command.completion import completions
from ppl.command.line import narrowing
from ppl.command.parser import Help, parse, parse_json
from ppl.errors import PplError


def parsed(line, profile="general"):
    return parse(shlex.split(line), profile)


def refusal(line, profile="general"):
    with pytest.raises(PplError) as caught:
        parsed(line, profile)
    assert caught.value.code == "usage"
    return caught.value


@pytest.mark.parametrize("operation", TABLE.values(), ids=TABLE)
def test_every_example_parses(operation):
    invocation = parsed(operation.example.removeprefix("ppl "), "human")
    assert invocation.operation is operation
    assert isinstance(invocation.arguments, operation.arguments or operation.request)
    assert {argument.names for argument in arguments_of(operation)} <= {"", *NOUNS}


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("--team a component --agent general list --limit=5 -y", {"team": "a", "limit": 5, "yes": True}),
        ("backend change-parameter d v k -1.5", {"backend": "d", "vertex": "v", "key": "k", "value": "-1.5"}),
        (
            "backend change-parameter d v k -- --x",
            {"backend": "d", "vertex": "v", "key": "k", "value": "--x"},
        ),
        ("backend call d --data -1", {"backend": "d", "data": "-1"}),
        ("backend deploy d --from staging", {"backend": "d", "from": "staging"}),
        ("component run --param a=1 --param=b=2", {"param": ["a=1", "b=2"]}),
        ("--limit 1 component list", {"limit": 1}),
        ("component --limit 1 list", {"limit": 1}),
        ("--dry-run backend --runtime list deploy d", {"dry_run": True, "runtime": "list", "backend": "d"}),
        (
            "proposal create --reason r -- backend restart d --dry-run --idempotency-key k -- --dry-run",
            {
                "reason": "r",
                "dry_run": True,
                "idempotency_key": "k",
                "command": ["backend", "restart", "d", "--", "--dry-run"],
            },
        ),
        ("component get help", {"component": "help"}),
        ("runtime update r --no-protected", {"runtime": "r", "protected": False}),
        ("proposal create --reason '- ok' -- x --help", {"reason": "- ok", "command": ["x", "--help"]}),
    ],
)
def test_values(line, values):
    assert parsed(line, "human").values == values


@pytest.mark.parametrize(
    ("command", "given", "line"),
    [
        (
            "component list",
            {"limit": "5", "fields": "id", "yes": False, "team": None},
            "--limit 5 --fields id",
        ),
        ("component run", {"param": "a=1", "bind": ["b=2", "c=3"]}, "--param a=1 --bind b=2 --bind c=3"),
        ("backend change-parameter", {"key": "k", "value": -1, "vertex": "v", "backend": "d"}, "d v k -1"),
        ("proposal create", {"reason": "r", "command": ["x", "--dry-run"]}, "--reason r --dry-run -- x"),
    ],
)
def test_json_means_what_the_line_does(command, given, line):
    invocation = parse_json(COMMANDS[command], given, "general")
    for typed in (parsed(f"{command} {line}"), parse(invocation.words, "general")):
        assert (invocation.values, invocation.options) == (typed.values, typed.options)


def test_every_fault_in_json_is_named_at_once():
    with pytest.raises(PplError) as caught:
        parse_json(COMMANDS["proposal create"], {"reason": "", "command": [], "yes": 1}, "general")
    assert set(caught.value.fields) == {"--reason", "command", "yes"}


def test_every_fault_is_named_at_once():
    error = refusal("backend connect demo --if-revision x --colour red --team")
    assert set(error.fields) == {"--if-revision", "--colour", "--team", "source", "target"}


@pytest.mark.parametrize("limit", ["x", "-1", "1.5", "", "٣", "1_0", "9" * 5000])
def test_a_limit_is_a_whole_number(limit):
    assert "whole number" in refusal(f"component list --limit={limit}").fields["--limit"]


@pytest.mark.parametrize("seconds", ["nan", "inf", "0", "soon"])
def test_a_timeout_is_a_positive_number(seconds):
    assert set(refusal(f"backend deploy d --timeout {seconds}").fields) == {"--timeout"}


@pytest.mark.parametrize(
    ("line", "suggestion"),
    [
        ("components list", "ppl component list"),
        ("component lst --limit 3", "ppl component list --limit 3"),
        ("backend ls", "ppl backend list"),
        ("backend add_vertex d c", "ppl backend add-vertex d c"),
        ("list backend", "ppl backend list"),
        ("publish shout", "ppl component publish shout"),
        ("deployment logs demo", "ppl backend logs demo"),
        ("component list --limt=3", "ppl component list --limit=3"),
        ("component promot x", "ppl component --help"),
        ("backend connect demo", "ppl backend connect --help"),
    ],
)
def test_the_nearest_is_suggested(line, suggestion):
    assert refusal(line).suggestion == suggestion


def test_each_surface_has_flags_of_its_own():
    assert "--query" in refusal("component list --query x", "human").fields
    assert "--follow" in refusal("backend logs d --follow").fields
    assert "--query" in refusal("secret list --query x").fields


def test_a_wrong_field_is_answered_with_the_valid_ones():
    assert "signature" in refusal("component list --fields id,colour").fields["--fields"]


def test_only_the_subject_of_an_always_sealed_command_is_read():
    assert parsed("runtime create --nonsense").values == {}
    assert parsed("user password mia --password hush --yes").values == {"user": "mia"}


@pytest.mark.parametrize(
    "line", ["", "help", "backend", "help backend call", "backend call -h", "--agent ci-cd"]
)
def test_help(line):
    assert isinstance(parsed(line), Help)


def test_narrowing():
    assert narrowing(["list", "--agent", "ci-cd"], "general") == "ci-cd"
    assert narrowing(["run", "--", "--agent=ci-cd"], "") is None
    for words, code in (
        (["--agent=human"], "login_required"),
        (["--agent"], "usage"),
        (["--agent=x"], "usage"),
    ):
        with pytest.raises(PplError) as caught:
            narrowing(words, "")
        assert caught.value.code == code


def received(code, suggestion):
    return PplError.from_envelope(PplError(code, "", suggestion=suggestion).envelope())


def test_suggestions_hold_the_real_line():
    words = ["--agent", "general", "component", "delete", "a b", "--yes"]
    error = received("sealed", "ppl proposal create --reason TEXT -- COMMAND")
    assert (
        made_runnable(error, words).suggestion
        == "ppl proposal create --reason TEXT -- component delete 'a b'"
    )


@pytest.mark.parametrize(
    ("line", "given", "made"),
    [
        ("--team a backend get d", "", "ppl backend get --help"),
        ("login", "ppl login --once -- COMMAND", "ppl login --once -- COMMAND"),
        (
            "--agent general proposal create --reason r --dry-run -- ppl backend restart d",
            "Run the command itself.",
            "ppl backend restart d --agent general --dry-run",
        ),
    ],
)
def test_every_error_suggests_something(line, given, made):
    assert made_runnable(received("invalid", given), shlex.split(line)).suggestion == made


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_data_as_windows_saves_it(encoding):
    assert bytes(read_data('{\r\n"ä": [1, 2.0]\r\n}\r\n'.encode(encoding), "x")) == '{"ä":[1,2.0]}'.encode()


@pytest.mark.parametrize(
    "text", ["NaN", "[Infinity]", "1e999", '"\\ud800"', "", "{a: 1}", "[" * 100_000], ids=len
)
def test_data_that_is_not_json(text):
    with pytest.raises(PplError, match="not valid JSON"):
        inline_data(text, [])


def test_completion():
    assert "promote" in completions(["component"], "", "human").words
    assert "promote" not in completions(["component"], "", "general").words
    assert "--trace" in completions(["backend", "call", "d"], "--", "general").words
    assert completions(["backend", "add-vertex", "--name", "n", "demo"], "", "human").names == "component"
    assert completions(["backend", "deploy", "--runtime", "="], "", "human").names == "runtime"


_WORDS = st.sampled_from(
    ["--", "-", "--limit", "--yes", "--fields", "--no-agents", "=", "-h", "\udcff", "--data"]
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from([*COMMANDS, "", "backend"]), st.lists(_WORDS | st.text(max_size=6), max_size=5))
def test_any_line_parses_or_is_a_usage_error(command, words):
    try:
        parse([*command.split(), *words], "human")
    except PplError as error:
        assert error.code == "usage"
        assert json_line(error.envelope()).count(b"\n") == 1
