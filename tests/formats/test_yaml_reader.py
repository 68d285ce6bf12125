import pytest

from ppl.errors import PplError
from ppl.formats import yaml_reader
from ppl.formats.yaml_reader import read_in_python, read_yaml


def outline(value):
    if isinstance(value, dict):
        return value.lines, {key: outline(each) for key, each in value.items()}
    if isinstance(value, list):
        return value.lines, [outline(each) for each in value]
    return type(value), value


@pytest.mark.parametrize(
    "text",
    [
        "a: &b [1.10, 'no', \"\\u00e9\"]\r\nc: *b\r\nd:\r\n  - |\r\n    e\r\n  -\r\n",
        "\ufeffa: {<<: {b: c}, b: d, b: !e f}",
        "a: {b: builtin:pick, c: what?}",
        'a: "\\ud83d\\ude00"',
        "a: 'b\u2028c'\nd: e",
        "{&a: b: c}",
        "a: [what?, {: b}]",
        "a: {: b}",
        "a: &b.c 1\nd: *b.c",
        "a: |\n \tb",
        '{\n\t"a": "b\tc"\n}',
    ],
)
@pytest.mark.parametrize("is_large", [False, True])
def test_both_parsers_give_the_same_values_lines_and_problems(text, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(yaml_reader, "_SMALL_BYTES", 0)
    found, expected = (read(text.encode(), "file", "page") for read in (read_yaml, read_in_python))
    assert (outline(found.value), found.problems) == (outline(expected.value), expected.problems)


def test_a_dense_file_does_not_need_the_slow_parser(monkeypatch):
    monkeypatch.delattr(yaml_reader, "read_in_python")
    assert read_yaml(b"[" + b"0.5," * 20_000 + b"]", "file", "page").value == ["0.5"] * 20_000


@pytest.mark.parametrize(
    ("fault", "said"),
    [(b"b: [", "indentation"), (b"b: c: d", "quotes"), (b"\tb: c", "a tab"), (b"b: \xff", "UTF-8")],
)
def test_nor_does_a_dense_file_with_a_fault(monkeypatch, fault, said):
    monkeypatch.delattr(yaml_reader, "read_in_python")
    with pytest.raises(PplError) as caught:
        read_yaml(b"a: [" + b"0.5," * 20_000 + b"]\n" + fault, "file", "page")
    assert caught.value.detail.startswith(("file:2:", "file:3:")) and said in caught.value.detail
