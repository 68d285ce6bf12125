"""A plain function that takes batches: its hints are lists, and its callers see single values."""

import pytest

from ppl.formats.model import Batch
from runtime.rig import failure
from runtime.test_batches import together

SCALE = """
import numpy as np, pydantic
from ppl.worker import Invalid

class Item(pydantic.BaseModel):
    amount: int = pydantic.Field(ge=0)

class Scale:
    {kind} __call__(self, item: list[Item], times: list[int]) -> list[np.ndarray | Invalid]:
        scaled = [np.array([each.amount * n, len(item)]) for each, n in zip(item, times)]
        return [array if n else Invalid("Not by zero.") for array, n in zip(scaled, times)]
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_call_that_its_hints_refuse_never_joins_the_batch(projects, kind):
    graph = projects.serve(SCALE.format(kind=kind), "app.py:Scale", batch=Batch(size=3, wait=600))
    assert graph.interface.input_types == ["{item: {amount: Int64}, times: Int64}"]
    assert graph.interface.output_types == ["Array<Float>"]
    bodies = [{"item": {"amount": amount}, "times": times} for amount, times in [(-1, 1), (2, 3), (4, 0)]]
    refused, answer, invalid = together(graph, *bodies)
    assert (list(refused.fields), answer, invalid.message) == (["item.amount"], [6, 2], "Not by zero.")
    assert [error.code for error in together(graph, *bodies[:1] * 3)] == ["invalid"] * 3


def test_each_call_gets_a_row_of_an_array(projects):
    code = (
        "import numpy as np\ndef f(texts: 'list[str]') -> np.ndarray:\n    return np.c_[[*map(len, texts)]]"
    )
    graph = projects.serve(code, batch=Batch(size=2, wait=600))
    assert (graph.interface.input_types, together(graph, "a", "abc")) == (["String"], [[1], [3]])


@pytest.mark.parametrize(
    ("code", "problems"),
    [
        (
            "def f(text: str, top: list[int] = []) -> str: ...",
            ["text has one item for each call", "top holds every call's value", "the result has one item"],
        ),
        ("def f(texts: list[str]):\n    yield texts", ["a generator cannot take batches"]),
        ("def f() -> list[str]: ...", ["no arguments"]),
    ],
)
def test_hints_that_describe_no_batch_are_refused(projects, code, problems):
    error = failure(projects.read, code, takes_batches=True)
    assert all(problem in error.fields["app.py:1"] for problem in problems), error.detail
