import shlex

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strategies
from graph_examples import SIGNATURES, graph, vertex
from ppl.errors import PplError
from ppl.graph import edits as e
from ppl.graph.apply import apply_edit, declared_parameter
from ppl.graph.diff import diff
from ppl.graph.edits import apply_undo, numbers_in_effect, replay
from ppl.graph.model import Graph, Vertex, effective_parameters, effective_replicas
from ppl.graph.validate import errors, problems
from ppl.typelang.literals import parse_literal
from ppl.typelang.parse import parse_type

BASE = graph(
    "input shout same output",
    "locate pick",
    **{name: name for name in ("length", "add", "model", "either")},
    constant=vertex("constant", type="Int64", value=1),
    convert=vertex("convert", to="[Bool]"),
    fresh="constant",
    pack=vertex("pack", fields=["a"]),
)


def edited(built, *edits):
    for edit in edits:
        built = apply_edit(built, edit, SIGNATURES, "my demo")
    return built


def refused(built, *edits):
    with pytest.raises(PplError) as raised:
        edited(built, *edits)
    return raised.value


def connect(source, target):
    return e.Connect(source=source, target=target)


def change(name, parameter, value=None, **more):
    return e.ChangeParameter(name=name, parameter=parameter, value=value, **more)


@pytest.mark.parametrize(
    ("edit", "code", "said"),
    [
        (e.AddVertex(name="shout", vertex=vertex("same")), "conflict", "already has a vertex named shout"),
        (e.AddVertex(name="input", vertex=vertex("same")), "invalid", "cannot name a vertex"),
        (e.AddVertex(name="a.b", vertex=vertex("same")), "invalid", "cannot name a vertex"),
        (e.AddVertex(name="", vertex=vertex("same")), "invalid", "cannot name a vertex"),
        (
            e.AddVertex(name="x", vertex=Vertex(builtin="flaten")),
            "not_found",
            "did you mean builtin:flatten?",
        ),
        (e.DeleteVertex(name="shuot"), "not_found", "did you mean shout?"),
        (connect("shuot", "length"), "invalid", "did you mean shout?"),
        (connect("length", "add.2"), "invalid", "add has no input '2' (it has add.0 to add.1)"),
        (connect("length.x", "add"), "invalid", "length has no output 'x'"),
        (connect("length", "pack.1"), "invalid", "it has only pack.0"),
        (connect("length", "constant"), "invalid", "it has none"),
        (connect("output", "length"), "invalid", "cannot start at output"),
        (connect("length", "input"), "invalid", "cannot end at input"),
        (connect("input.a b", "length"), "invalid", "may hold only letters"),
        (connect("input", "shout.0"), "conflict", "already exists"),
        (connect("model", "shout"), "invalid", "shout is already connected to input"),
        (connect("add", "add.1"), "invalid", "add -> add form a cycle"),
        (connect("input.text", "length"), "invalid", "both input and input.text"),
        (connect("length", "output.n"), "invalid", "both output and output.n"),
        (connect("same", "add"), "type_mismatch", "same gives String, but add takes Int64"),
        (connect("input", "add"), "type_mismatch", "input gives String, but add takes Int64"),
        (connect("length", "convert"), "type_mismatch", "cannot convert Int64 to [Bool]"),
        (e.Disconnect(source="input", target="same"), "not_found", "has no edge 'input -> same'"),
        (e.ChangeVersion(name="pick", version_id="add", component_id="c"), "invalid", "has no versions"),
        (change("shout", "sufix", "?"), "invalid", "did you mean suffix?"),
        (change("model", "size", -1), "invalid", "outside 0 to"),
        (change("pick", "field", "z"), "type_mismatch", "Point<Double>, has no field 'z' (it has x, y)"),
        (change("pick", "field", "x", runtime_id="run_1"), "invalid", "cannot differ by runtime"),
        (change("pack", "fields", ["a", "a"]), "invalid", "a field is repeated"),
        (change("convert", "to", "str"), "invalid", "did you mean String?"),
        (change("convert", "to", "[t]"), "invalid", "holds a type variable"),
        (change("constant", "type", "Bool"), "invalid", "expected Bool, found 1"),
        (change("fresh", "value", 1), "invalid", "must be set before its value"),
        (e.AddFile(name="model", slot="weight", file_id="f"), "invalid", "did you mean weights?"),
        (e.Scale(name="shout", replicas=0), "invalid", "at least one"),
        (e.Scale(name="shout", replicas=0, runtime_id="run_1"), "invalid", "at least one"),
        (e.Scale(name="pick", replicas=2), "invalid", "no process of its own"),
        (e.Replace(graph=graph("input either output")), "invalid", "JSON cannot tell Int32 from Int64"),
        (e.Replace(graph=graph("length shout", "shout nowhere")), "invalid", "2 problems"),
    ],
)
def test_a_wrong_edit_is_refused(edit, code, said):
    error = refused(BASE, edit)
    assert error.code == code
    assert said in error.message
    assert error.suggestion.startswith("ppl ")


def test_a_new_version_must_fit_its_edges():
    edit = e.ChangeVersion(name="shout", version_id="length", component_id="cmp_length")
    assert refused(graph("shout split"), edit).code == "type_mismatch"
    assert edited(BASE, edit).vertices["shout"] == vertex("length")


@pytest.mark.parametrize(("old", "new"), [("plain", "model"), ("model", "plain")])
def test_a_new_version_cannot_turn_a_value_into_a_secret_or_back(old, new):
    edit = e.ChangeVersion(name="a", version_id=new, component_id="cmp_1")
    assert refused(graph(a=vertex(old, key="sec_1")), edit).suggestion.endswith("a key --unset")
    assert edited(graph(a=old), edit).vertices["a"].version_id == new


@pytest.mark.parametrize("name", ["größe", "हिन्दी", "语音-2", "7"])
def test_names_in_any_script(name):
    built = edited(Graph(), e.AddVertex(name=name, vertex=vertex("shout")), connect("input", name))
    assert built.edges[0].target == f"{name}.0"


@pytest.mark.parametrize(
    ("source", "target", "builtin"),
    [
        ("split", "shout", "flatten"),
        ("shout", "flatten", "collect"),
        ("length", "shout", "convert"),
        ("named", "shout", "pick"),
        ("length", "repeat", "pack"),
        ("shout", "greet", "pack"),
    ],
)
def test_the_suggested_bridge_works_as_written(source, target, builtin):
    built = graph(source, target, "convert", named=vertex("constant", type="{name: String}"))
    for line in refused(built, connect(source, target)).suggestion.split(" && "):
        match shlex.split(line):
            case ["ppl", "backend", "add-vertex", "my demo", runs, "--name", name]:
                assert runs == f"builtin:{builtin}"
                edit = e.AddVertex(name=name, vertex=vertex(builtin))
            case ["ppl", "backend", "change-parameter", "my demo", name, key, text]:
                declared = declared_parameter(name, built.vertices[name], key, SIGNATURES, "my demo")
                edit = change(name, key, parse_literal(text, parse_type(declared.type)))
            case ["ppl", "backend", "connect", "my demo", start, end]:
                edit = connect(start, end)
            case _:
                pytest.fail(line)
        built = edited(built, edit)
    assert built.edges[-1].target == f"{target}.0"


def test_an_error_that_was_already_there_blocks_no_other_edit():
    broken = graph("length shout", shout=vertex("shout", dropped=1))
    mended = edited(broken, change("shout", "suffix", "?"), change("shout", "dropped", unset=True))
    assert [problem.where for problem in errors(mended, SIGNATURES, "demo")] == ["length -> shout"]


def test_a_runtime_can_differ():
    built = edited(
        graph("input model output"),
        change("model", "key", "sec_1"),
        change("model", "size", 3, runtime_id="run_1"),
        e.AddFile(name="model", slot="weights", file_id="fil_1"),
        e.Scale(name="model", replicas=4, runtime_id="run_1"),
    )
    model = built.vertices["model"]
    assert problems(built, SIGNATURES, "demo", "run_1") == []
    assert [problem.where for problem in problems(built, SIGNATURES, "demo", "run_2")] == ["model.size"]
    assert effective_parameters(model, SIGNATURES["model"], "run_1") == {"key": "sec_1", "size": 3}
    assert effective_parameters(vertex("shout"), SIGNATURES["shout"]) == {"suffix": "!"}
    assert (effective_replicas(model, "run_1"), effective_replicas(model, "run_2")) == (4, 1)


def test_a_diff_lists_each_change():
    old = graph("input shout length output", shout=vertex("shout", suffix="a"))
    new = edited(
        old,
        e.DeleteVertex(name="length"),
        e.AddVertex(name="model", vertex=vertex("model", size=2)),
        e.AddFile(name="model", slot="weights", file_id="fil_1"),
        change("shout", "suffix", "ü"),
        e.Scale(name="shout", replicas=2, runtime_id="run_1"),
        connect("shout", "output"),
    )
    assert list(map(str, diff(old, new))) == [
        "remove vertex length: length",
        'change parameter shout.suffix: "a" -> "ü"',
        "add replicas shout on run_1: 2",
        "add vertex model: model",
        "add parameter model.size: 2",
        "add file model.weights: fil_1",
        "remove edge shout -> length",
        "remove edge length -> output",
        "add edge shout -> output",
    ]


START = graph("input a b output", "a c", a="shout", b="same", c="pack")
NAMES = st.sampled_from("aabcd")
RUNTIMES = st.sampled_from(["", "run_1"])
ENDS = {"source": NAMES | st.just("input"), "target": NAMES | st.sampled_from(["output", "c.1"])}
EDITS = st.one_of(
    st.builds(
        e.AddVertex, name=NAMES, vertex=st.sampled_from(["shout", "length", "collect", "pack"]).map(vertex)
    ),
    st.builds(e.DeleteVertex, name=NAMES),
    st.builds(e.Connect, **ENDS),
    st.builds(e.Disconnect, **ENDS),
    st.builds(e.ChangeVersion, name=NAMES, version_id=st.just("same"), component_id=st.just("cmp_same")),
    st.builds(
        change, NAMES, st.just("suffix"), st.sampled_from("?\n"), unset=st.booleans(), runtime_id=RUNTIMES
    ),
    st.builds(e.Scale, name=NAMES, replicas=st.integers(0, 3), runtime_id=RUNTIMES),
    st.just(e.Replace(graph=START)),
    st.builds(e.Undo, count=st.integers(0, 3)),
)


@strategies.seeded
@given(st.lists(EDITS, min_size=10, max_size=30))
def test_any_edits_and_undos_equal_the_replay_of_their_stored_log(edits):
    log, history = [e.Replace(graph=START)], [Graph(), START]
    for edit in edits:
        before = history[-1]
        try:
            if isinstance(edit, e.Undo):
                after = apply_undo(log, edit, "demo")
                del history[-edit.count :]
                assert after == history[-1]
            else:
                history.append(edited(before, edit))
        except PplError:
            continue
        log.append(edit)
        assert "\n" not in e.describe(edit)
        assert replay(msgspec.json.decode(msgspec.json.encode(log), type=list[e.Edit])) == history[-1]
        assert len(numbers_in_effect(log)) == len(history) - 1
        same = before.vertices == history[-1].vertices and set(before.edges) == set(history[-1].edges)
        assert (diff(before, history[-1]) == []) == same
