import pytest

from graph_examples import SIGNATURES, graph, vertex
from ppl.errors import PplError
from ppl.graph.infer import infer
from ppl.graph.validate import deployable, errors, problems
from ppl.graph.wiring import layers
from ppl.typelang.parse import parse_type

NAMES = [f"v{number}" for number in range(1000)]


def ports(typed):
    return {port: str(type_) for port, type_ in (typed.inputs | typed.outputs).items()}


@pytest.mark.parametrize(
    ("built", "input_", "output", "streams"),
    [
        (graph("input output"), "t", "t", False),
        (graph("input same length output"), "String", "Int64", False),
        (graph("input a length b output", a="same", b="same"), "String", "Int64", False),
        (graph("input tokens length output"), "String", "Int64", True),
        (graph("input flatten length output"), "[String]", "Int64", True),
        (graph("input flatten collect output"), "[t]", "[t]", False),
        (graph("input pack output", "input length pack.1"), "String", "(String, Int64)", False),
        (graph("input pack greet output", pack=vertex("pack", fields=["name"])), "String", "String", False),
        (graph("input locate pick output", pick=vertex("pick", field="x")), "String", "Double", False),
        (graph("input pick shout output", pick=vertex("pick", field="1")), "(t, String)", "String", False),
        (
            graph("input pick output", "input repeat", pick=vertex("pick", field="1")),
            "(String, Int64)",
            "Int64",
            False,
        ),
        (
            graph("input length convert output", convert=vertex("convert", to="Float")),
            "String",
            "Float",
            False,
        ),
        (
            graph(
                "input filter output",
                "constant filter.1",
                constant=vertex("constant", type="Bool", value=True),
            ),
            "t",
            "t",
            True,
        ),
    ],
)
def test_the_types_at_the_edge_are_inferred(built, input_, output, streams):
    typed = deployable(built, SIGNATURES, "demo")
    assert ports(typed) == {"input": input_, "output": output}
    assert typed.streams is streams
    for each in typed.vertices.values():
        assert all(parse_type(str(type_)) == type_ for type_ in each.input_types + each.output_types)


def test_named_ports_and_order():
    built = graph("add output.sum", "length add.1", "input.text length output.length", "input.n add")
    typed = deployable(built, SIGNATURES, "demo")
    assert ports(typed) == {
        "input.text": "String",
        "input.n": "Int64",
        "output.sum": "Int64",
        "output.length": "Int64",
    }
    assert typed.order == ["length", "add"]
    assert typed.vertices["add"].sources == ["input.n", "length.0"]
    assert layers(built) == [["length"], ["add"]]


def test_an_input_that_is_only_picked_from_has_the_picked_fields():
    picks = {name: vertex("pick", field=name[0]) for name in ("a1", "a2", "b", "c")}
    typed = deployable(graph("input a1 b shout output", "input a2 c", **picks), SIGNATURES, "demo")
    assert ports(typed)["input"] == "{a: {b: String, c: t}}"


def test_every_problem_is_reported_at_once():
    built = graph("length shout", "a b a", "c.1 c", a="same", b="same", c="same", m="model", gone="ver_1")
    found = problems(built, SIGNATURES, "demo")
    assert [problem.where for problem in found if not problem.incomplete] == [
        "gone",
        "c.1 -> c",
        "a -> b",
        "length -> shout",
    ]
    incomplete = {problem.where for problem in found if problem.incomplete}
    assert incomplete == {"m.size", "m.key", "m.weights", "m.0", "length.0", "output"}
    with pytest.raises(PplError) as raised:
        deployable(built, SIGNATURES, "demo")
    assert raised.value.code == "invalid"
    assert set(raised.value.fields) == {problem.where for problem in found}


def test_a_half_built_pack_is_incomplete_rather_than_wrong():
    found = problems(graph("input pack repeat output"), SIGNATURES, "demo")
    assert [(problem.where, problem.incomplete, problem.detail) for problem in found] == [
        ("pack.1", True, "It takes Int64.")
    ]


@pytest.mark.parametrize("order", [NAMES, NAMES[::-1]], ids=["forward", "backward"])
def test_a_chain_of_a_thousand(order):
    built = graph(f"input {' '.join(order)} output", **dict.fromkeys(NAMES, "same") | {order[-1]: "length"})
    typed = deployable(built, SIGNATURES, "demo")
    assert typed.order == order
    assert ports(typed) == {"input": "String", "output": "Int64"}
    assert len(layers(built)) == 1000


@pytest.mark.parametrize(
    "built",
    [
        graph(" ".join(NAMES), *map("{} {}.1".format, NAMES, NAMES[1:]), **dict.fromkeys(NAMES, "pack")),
        graph(" ".join(NAMES), **dict.fromkeys(NAMES, "half")),
        graph(" ".join(NAMES), **dict.fromkeys(NAMES, "collect")),
        graph(" ".join(NAMES), **dict.fromkeys(NAMES, "flatten")),
        graph(" ".join(NAMES), **dict.fromkeys(NAMES, vertex("pick", field="a"))),
        graph(**dict.fromkeys([*NAMES, "more"], "same")),
    ],
    ids=["doubling", "doubling backward", "nesting", "nesting backward", "picking", "vertices"],
)
def test_growth_past_a_limit_is_too_large(built):
    assert [problem.code for problem in errors(built, SIGNATURES, "demo")] == ["too_large"]
    with pytest.raises(PplError):
        infer(built, SIGNATURES, "demo")
