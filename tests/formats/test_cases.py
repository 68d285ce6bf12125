import pytest

from ppl.errors import PplError
from ppl.formats.cases import compare, parse_cases
from ppl.formats.model import Case, FileSlot, Manifest, Parameter


def cases(text, folder, inputs=("String",), outputs=("Double",), **more):
    manifest = Manifest(
        name="x", display_name="x", input_types=list(inputs), output_types=list(outputs), **more
    )
    return parse_cases(text.encode(), manifest, folder)


@pytest.mark.parametrize(
    "text",
    [
        "- {input: 1.10, expect: 2}",
        "tests: [{inputs: [1.10], output: 2}]",
        "cases:\r\n- input: 1.10\r\n  expected: 2",
    ],
)
def test_spellings(text, tmp_path):
    assert cases(text, tmp_path) == [Case(name="case 1", inputs=["1.10"], has_expect=True, expect=2.0)]


def test_several_ports_and_streams(tmp_path):
    text = "- {input: [(a, 1), [2]], expect: [[1, no], [2, yes]]}"
    [case] = cases(text, tmp_path, ["(String, Int64)", "[Int64]"], ["Int64", "Bool"], streaming=True)
    assert (case.inputs, case.expect) == ([["a", 1], [2]], [[1, False], [2, True]])


def test_files_as_values_and_in_slots(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"hi")
    text = "- {input: {data: [{file: a.bin}, a.bin, aGk=], file: a.bin}, files: {m: ./a.bin}, error: no}"
    slots = {"m": FileSlot(file_types=["binary"], config_key="m")}
    [case] = cases(text, tmp_path, ["{data: [Bytes], file: String}"], files=slots)
    assert case.inputs == [{"data": ["aGk="] * 3, "file": "a.bin"}]
    assert (case.files, case.error, case.has_expect) == ({"m": "a.bin"}, "no", False)


def test_every_problem_comes_at_once(tmp_path):
    text = """\
- {input: {file: ../x}, parameters: {size: 1}, expect: high}
- {input: gone.png, parameters: {siz: 1}, expect: 1, error: x}
- {inptu: a, parameters: {size: 1}}
- text
"""
    with pytest.raises(PplError) as caught:
        cases(text, tmp_path, ["Bytes"], parameters={"size": Parameter(type="Int64")})
    assert {key: problem.split(":")[1] for key, problem in caught.value.fields.items()} == {
        **dict.fromkeys(["tests[0].input", "tests[0].expect"], "1"),
        **dict.fromkeys(
            ["tests[1].input", "tests[1].parameters.siz", "tests[1].parameters.size", "tests[1].error"], "2"
        ),
        **dict.fromkeys(["tests[2].inptu", "tests[2].input"], "3"),
        "tests[3]": "4",
    }


@pytest.mark.parametrize(
    ("expected", "found", "tolerance", "difference"),
    [
        (0.3, 0.1 + 0.2, 0, None),
        (1.0, 1.1, 0.1, None),
        ({"a": [1.0, 2.0]}, {"a": [1, 2.2]}, 0.1, "output.a[1]: expected 2.0, found 2.2"),
        (2**63, 2**63 + 1, 0, f"output: expected {2**63}, found {2**63 + 1}"),
        (1, True, 1, "output: expected 1, found true"),
        ([1], [1, 2], 0, "output: expected 1 item(s), found 2: [1, 2]"),
        ("x" * 99 + "a", "x" * 99 + "b", 0, 'output, from character 100: expected "a", found "b"'),
    ],
)
def test_compare(expected, found, tolerance, difference):
    assert compare(expected, found, tolerance) == difference
