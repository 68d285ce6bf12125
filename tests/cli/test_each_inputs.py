"""What `--each` reads from JSON Lines, CSV and folders."""

import csv
import io
import json
import random

import pytest

from ppl.cli.each.inputs import inputs_at
from ppl.errors import PplError
from ppl.formats.table import read_rows
from ppl.typelang.parse import parse_type

ORDER = "{item: String, count: Int64, price: Double, note: Maybe<String>}"
ORDERS = [
    {"item": "café, black", "count": 1200, "price": 2.5, "note": None},
    {"item": "007", "count": 3, "price": 1234.75, "note": "two\nlines"},
]
CLEAN = 'item,count,price,note\n"café, black",1200,2.5,\n007,3,1234.75,"two\nlines"\n'
GERMAN = 'item;count;price;note\ncafé, black;1200;2,5\n007;3;1.234,75;"two\nlines"\n'
PIECES = ["a", "Z", " ", ",", ";", "\t", "|", '"', "'", "\n", "é", "😀", "\u2028", "\\", "1", "null", "sep="]


def read(path, type_, encoding=None):
    """Each input's value, or the message of its error."""
    values = []
    for each in inputs_at(path, parse_type(type_), encoding).all():
        try:
            values.append(json.loads(each.read()))
        except PplError as error:
            values.append(error.message)
    return values


@pytest.fixture
def saved(tmp_path):
    def save(content, name="in.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        GERMAN,
        "sep=;\n" + GERMAN,
        "Orders in May,,,\n,,,\n" + CLEAN + ",,,\n\n",
        ' Price ,ITEM,Count,Note,,\n2.5,"café, black",1 200,,,\n"1,234.75",007,3.0,"two\nlines",,',
    ],
)
def test_a_table_as_spreadsheets_save_it(saved, content):
    assert read(saved(content), ORDER) == ORDERS


@pytest.mark.parametrize(
    ("content", "type_", "expected"),
    [
        ("a;b\n1.234;0,25", "Double", [1234, 0.25]),
        ("a;b\n1.234;0.25", "Double", [1.234, 0.25]),
        ("a;b\n1,234;1", "Double", [1.234, 1]),
        ("a;b\n1.234E+03;1", "Double", [1234, 1]),
        ("a,b\n1.234,1", "Double", [1.234, 1]),
        ('a,b\n"1,200",3.0', "Int64", [1200, 3]),
        ("a,b\n1/2/2024,5/17/2024", "Date", ["2024-01-02", "2024-05-17"]),
        ("a,b\n01/02/2024,17/05/2024", "Date", ["2024-02-01", "2024-05-17"]),
        ("a;b\n01.02.2024;2024/5/7", "Maybe<Date>", ["2024-02-01", "2024-05-07"]),
    ],
)
def test_other_cells_show_what_an_ambiguous_one_means(saved, content, type_, expected):
    assert read(saved(content), f"Map<{type_}>") == [dict(zip("ab", expected, strict=True))]


@pytest.mark.parametrize(
    ("content", "type_", "complaint"),
    [
        ("a;b\n1.234;5", "Double", "1.234 could mean 1.234 or 1234"),
        ("a,b\n1/2/2024,2024-05-17", "Date", "could mean 2024-02-01 or 2024-01-02"),
        ("a,b\n1/2/2024 9:30,", "DateTime", "could mean 2024-02-01T09:30 or 2024-01-02T09:30"),
        ("a,b\n5/17/24 9:30,", "DateTime", "does not say which century"),
        ("a,b\n5/17/2024 9:30,", "Date", "expected Date"),
        ("a,b\n45429.4,", "DateTime", "a spreadsheet's count of days"),
        ("a,b\n13:00 PM,", "Time", "expected Time"),
        ("a,b\n1/2/2024,\n17/5/2024,5/17/2024", "Date", "could mean"),
    ],
)
def test_a_cell_that_stays_ambiguous_is_not_guessed(saved, content, type_, complaint):
    with pytest.raises(PplError) as caught:
        next(inputs_at(saved(content), parse_type(f"Map<{type_}>")).all()).read()
    assert complaint in caught.value.detail


@pytest.mark.parametrize(
    ("cells", "type_", "expected"),
    [
        (["5/17/2024 9:30", "1/2/2024 14:45"], "DateTime", ["2024-05-17T09:30", "2024-01-02T14:45"]),
        (["17/05/2024, 09:30:15", "1/2/2024"], "DateTime", ["2024-05-17T09:30:15", "2024-02-01T00:00"]),
        (["May 17, 2024 12:05 AM"], "DateTime", ["2024-05-17T00:05"]),
        (["17.05.2024 9:30 UTC"], "Maybe<DateTime>", ["2024-05-17T09:30Z"]),
        (["2024-05-17T09:30:00.25+02:00"], "DateTime", ["2024-05-17T09:30:00.25+02:00"]),
        (["7:05", "4:20:00\u202fPM", "12:00 p.m."], "Time", ["07:05", "16:20:00", "12:00"]),
        (["5/17/2024 0:00", "17-May-2024"], "Date", ["2024-05-17", "2024-05-17"]),
        (["2.500", "12,50", "0,10"], "Decimal", ["2500", "12.50", "0.10"]),
        (["2.500", "12,50", "3"], "Int64 | Double", [2500, 12.5, 3]),
        (["Null", "NULL", "~", "", " "], "Maybe<String>", ["Null", "NULL", "~", None, " "]),
        (["007", "+4930", "555 123", "7"], "Int64 | String", ["007", "+4930", "555 123", 7]),
        (["NULL", "null"], 'Maybe<Enum<"NULL">>', ["NULL", None]),
        (["NULL", "1"], "Maybe<Int64>", [None, 1]),
    ],
)
def test_a_column_is_read_by_its_type(saved, cells, type_, expected):
    table = "a;b\n" + "".join(f"{cell};x\n" for cell in cells)
    assert [row["a"] for row in read(saved(table), f"{{a: {type_}}}")] == expected


def test_a_column_with_no_type_is_read_as_all_its_cells_allow(saved):
    table = (
        f";weight;id;zip;paid;note;\n0;2.500;{2**70};01067;TRUE;null\n;;;\n1;12,50;7;10115;false;[1]\n;;\n"
    )
    first = {"weight": 2500, "id": 2**70, "zip": "01067", "paid": True, "note": "null"}
    last = {"weight": 12.5, "id": 7, "zip": "10115", "paid": False}
    assert read(saved(table), "Map<t>") == [first, last | {"note": [1]}]
    whole = read_rows(table, "The body", parse_type("Map<t>"))
    assert whole == [
        {"Unnamed: 0": 0} | first,
        dict.fromkeys(["Unnamed: 0", *first]),
        {"Unnamed: 0": 1} | last | {"note": "[1]"},
    ]
    assert list(whole[0]) == ["Unnamed: 0", *first]
    assert read_rows('n\n1\n""\n2.5\n', "The body", parse_type("t")) == [1, None, 2.5]


def test_a_whole_table_does_not_lose_a_misspelt_column():
    type_ = parse_type("{a: Int64, note?: String}")
    assert read_rows("a,note,other\n1,x,y", "The body", type_) == [{"a": 1, "note": "x"}]
    with pytest.raises(PplError, match="no column named note"):
        read_rows("a,noet\n1,x", "The body", type_)


def test_another_encoding_must_be_named(saved):
    path = saved(CLEAN.encode("cp1252"))
    with pytest.raises(PplError, match="not UTF-8") as caught:
        read(path, ORDER)
    assert "caf" in caught.value.detail and caught.value.suggestion.endswith("--encoding cp1252")
    assert read(path, ORDER, "cp1252") == ORDERS
    with pytest.raises(PplError, match="no text encoding"):
        read(path, ORDER, "base64")


def test_a_bad_row_spoils_only_itself(saved):
    assert read(saved('a,b\n1,x\n"1,234",2\n1,2,3\n"1"2,3\n5,6'), "{a: Double, b: Int64}") == [
        "Line 2 of in.csv is not of the graph's input type, {a: Double, b: Int64}.",
        "Line 3 of in.csv is not of the graph's input type, {a: Double, b: Int64}.",
        "Line 4 of in.csv has 3 cells, and the header has 2.",
        "Line 5 of in.csv is not valid CSV.",
        {"a": 5, "b": 6},
    ]
    assert read(saved(b'1\n"\xff"\n3', "in.jsonl"), "Int64") == [1, "Line 2 has bytes that are not text.", 3]


def test_any_other_type_takes_one_column(saved):
    assert read(saved('text\nyes, please\n"a ""b"""\n'), "String") == ["yes, please", 'a "b"']
    assert read(saved('sizes\n"[1, 2]"\n'), "[Int64]") == [[1, 2]]
    assert read(saved("a,b\n1,\n"), "Map<Int64>") == [{"a": 1}]


@pytest.mark.parametrize(
    ("name", "content", "type_", "complaint"),
    [
        ("in.csv", "item,count\na,1", ORDER, "no column named price"),
        ("in.csv", "a,A\n1,2", "{a_: Int64}", "no column named a_"),
        ("in.csv", "a,a\n1,2", "{a: Int64}", "2 columns named a"),
        ("in.csv", "a,b\n1,2", "String", "the graph takes one value"),
        ("in.csv", "1\n2", "Int64", "must be a header"),
        ("in.csv", 'a,b\n"1,2\n3,4\n', "{a: Int64}", "quote on line 2"),
        ("in.csv", "", "String", "no header"),
        ("in.xlsx", b"PK\3\4\x14\0", "String", "is not text"),
        ("in.json", "[\n1,\n2\n]", "Int64", "one JSON document"),
        ("in.txt", "some words\n", "String", "does not start with a line of JSON"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_whole(saved, name, content, type_, complaint):
    with pytest.raises(PplError, match=complaint):
        read(saved(content, name), type_)


def test_a_folder_gives_its_files_by_name_and_without_clutter(saved, tmp_path):
    for name in ("b.txt", "a/z.txt", ".DS_Store", "Thumbs.db", "__MACOSX/b.txt"):
        saved("12", name)
    assert [each.about["file"] for each in inputs_at(tmp_path, parse_type("String")).all()] == [
        "a/z.txt",
        "b.txt",
    ]
    named = "data:application/octet-stream;name=z.txt;base64,MTI="
    assert [read(tmp_path, type_)[0] for type_ in ("String", "Bytes", "Int64")] == ["12", named, 12]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_saved_reads_back(saved, seed):
    dice, type_ = random.Random(seed), "{text: String, count: Int64, score: Double}"
    for _ in range(60):
        rows = [
            {
                "text": "".join(dice.choices(PIECES, k=dice.randrange(6))),
                "count": dice.randint(-(2**63), 2**63 - 1) >> dice.randrange(64),
                "score": dice.uniform(-1, 1) * 10 ** dice.randint(-20, 20),
            }
            for _ in range(dice.randrange(5))
        ]
        ending, encoding = dice.choice(["\n", "\r\n"]), dice.choice(["utf-8", "utf-8-sig", "utf-16"])
        table = io.StringIO()
        writer = csv.DictWriter(
            table,
            dice.sample(["text", "count", "score", "other"], 4),
            delimiter=dice.choice(",;\t|"),
            lineterminator=ending,
            quoting=dice.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        )
        writer.writeheader()
        writer.writerows(rows)
        lines = (ending * dice.randint(1, 2)).join(json.dumps(row, ensure_ascii=False) for row in rows)
        for name, text in (("in.csv", table.getvalue()), ("in.jsonl", lines)):
            assert read(saved(text.encode(encoding), name), type_) == rows, text
