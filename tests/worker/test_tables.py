"""DataFrames and Series, as arguments and as results."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from ppl.formats.table import read_rows
from ppl.typelang.parse import parse_type
from ppl.typelang.values import from_python
from ppl.worker.faults import Misuse
from ppl.worker.hints.signature import Signature
from runtime.rig import failure, request
from runtime.test_bodies import curl

ODD = 2**53 + 1
SALES = pd.DataFrame({"town": ["a", "b", "a"], "n": [1, 2, 3]})
DAY = pd.Timestamp("2024-05-17")


def signature(hint):
    def function(table): ...

    function.__annotations__ = {"table": hint} | ({"return": hint} if hint else {})
    return Signature(function)


def answer(value, hint):
    """As JSON text, which tells 1 from 1.0 and shows the order of the columns."""
    result = signature(hint).result
    return json.dumps(from_python(result.type)(result.convert(value)))


@pytest.mark.parametrize(
    ("table", "right"),
    [
        (pd.DataFrame({"z": [ODD], "a": [0.5]}), [{"z": ODD, "a": 0.5}]),
        (SALES[SALES.n > 1].sort_values("town"), [{"town": "a", "n": 3}, {"town": "b", "n": 2}]),
        (SALES.groupby("town").sum(), [{"town": "a", "n": 4}, {"town": "b", "n": 2}]),
        (SALES.set_index("n", drop=False)[:1], [{"town": "a", "n": 1}]),
        (SALES.set_index(["n", "town"])[:1], [{"n": 1, "town": "a"}]),
        (SALES.groupby("town").agg(["min", "max"])[:1], [{"town": "a", "n.min": 1, "n.max": 3}]),
        (SALES.describe()[:1], [{"index": "count", "n": 3.0}]),
        (pd.DataFrame([[7]], index=[DAY]), [{"index": "2024-05-17T00:00:00", "0": 7}]),
        (SALES[:0], []),
        (
            pd.DataFrame(
                {"a": pd.array([ODD, None]), "b": [np.nan, 1], "c": ["x", None], "d": [pd.NaT, DAY]}
            ),
            [
                {"a": ODD, "b": None, "c": "x", "d": None},
                {"a": None, "b": 1.0, "c": None, "d": DAY.isoformat()},
            ],
        ),
        (
            pd.DataFrame({"a": [pd.Timedelta("90s")], "b": [DAY.to_period("M")], "c": [Decimal("2.50")]}),
            [{"a": 90.0, "b": "2024-05", "c": "2.50"}],
        ),
        (pd.DataFrame({"a": [np.array([1, 2])], "b": pd.cut([1], [0, 5])}), [{"a": [1, 2], "b": "(0, 5]"}]),
        (pd.Series([ODD, None], dtype="category"), [ODD, None]),
        (SALES.n[SALES.n > 1], [2, 3]),
        (SALES.town.value_counts(), {"a": 2, "b": 1}),
        (SALES.n.value_counts()[:1], {"1": 1}),
        (SALES.town.value_counts()[:0], {}),
        (SALES.set_index("town").n[::2], [{"town": "a", "n": 1}, {"town": "a", "n": 3}]),
        (SALES.groupby(["town", "n"]).size()[:1], [{"town": "a", "n": 1, "value": 1}]),
    ],
)
def test_a_result_keeps_its_rows_labels_and_digits_with_or_without_a_hint(table, right):
    assert answer(table, type(table)) == answer(table, None) == json.dumps(right)


def test_a_frame_under_a_hint_for_a_list_gives_its_rows():
    assert answer(SALES[:1], list) == answer(SALES[:1], list[dict]) == '[{"town": "a", "n": 1}]'


@pytest.mark.parametrize(
    "table",
    [pd.concat([SALES, SALES], axis=1), pd.DataFrame({1: [1], "1": [2]}), SALES.set_index(SALES.n * 2)],
)
def test_columns_of_one_name_are_an_error_and_not_a_loss(table):
    with pytest.raises(Misuse, match="more than one column named"):
        answer(table, pd.DataFrame)


def test_an_argument_has_the_dtypes_that_pandas_gives_unless_they_would_round():
    rows = [{"n": 1, "gap": 1, "id": ODD, "zip": "007"}, {"n": 2, "id": None, "zip": "8"}]
    frame = signature(pd.DataFrame).load(rows)["table"]
    assert (list(frame), frame.n.dtype, frame.gap.dtype) == (["n", "gap", "id", "zip"], "int64", "float64")
    assert (frame.id.tolist(), frame.zip.tolist()) == ([ODD, None], ["007", "8"])
    assert len(signature(pd.DataFrame).load([{}, {}])["table"]) == 2
    assert signature(pd.Series).load({"a": ODD, "b": 0.5})["table"].to_dict() == {"a": ODD, "b": 0.5}


def test_gaps_and_grouped_digits_leave_a_column_of_a_csv_file_numeric():
    row = parse_type("Map<t>")
    rows = read_rows('land,n,sum\nNA,NA,"1,200.25"\n  \nDE,2,#N/A', "The body", row)
    assert rows == [{"land": "NA", "n": None, "sum": 1200.25}, {"land": "DE", "n": 2, "sum": None}]
    assert read_rows("a;b\n1 200,25;1.200,5", "The body", row) == [{"a": 1200.25, "b": 1200.5}]
    assert "starts with a title" in failure(read_rows, "Report,\na,b\n1,2", "The body", row).message


def test_rows_come_as_json_as_csv_or_in_a_form(projects, tmp_path):
    url = projects.serve("""
        import pandas as pd
        def f(rooms: pd.DataFrame) -> pd.DataFrame:
            return rooms.assign(area=rooms.w * rooms.h)
    """).expose()
    right = [{"no": "007", "w": 2, "h": 1.5, "area": 3.0}, {"no": "12", "w": 1, "h": None, "area": None}]
    assert request(url, '[{"no":"007","w":2,"h":1.5},{"no":"12","w":1}]').json == right
    assert request(url, "no,w,h\n007,2,1.5\n12,1,", {"content-type": "text/csv"}).json == right
    (saved := tmp_path / "Rooms.CSV").write_bytes("no;w;h\r\n007;2;1,5\r\n12;1;\r\n".encode("utf-8-sig"))
    assert curl(url, "-F", f"rooms=@{saved}") == right
    assert "text/csv" in request(url, "w,h\n1,2").json["error"]["suggestion"]
    refused = request(url, "w,h\n1,2\n3,4,5", {"content-type": "text/csv"})
    assert refused.status == 422 and "Line 3" in refused.json["error"]["error"]


def csv_rows(text):
    return read_rows(text, "The body", parse_type("Map<t>"))


def test_a_cell_that_a_float_would_round_is_refused():
    error = failure(csv_rows, "sum\n12345678901234567.89")
    assert error.message.startswith("Line 2 of the body") and "Decimal" in error.detail
    printed = csv_rows(f"a,b,c,d\n{0.1:.18e},{0.1 + 0.2},{ODD},{0:.20f}")
    assert printed == [{"a": 0.1, "b": 0.1 + 0.2, "c": ODD, "d": 0}]


def test_whole_numbers_with_separators_do_not_make_their_column_text():
    assert csv_rows('n,x\n"1,500",0.25\n3,1') == [{"n": 1500, "x": 0.25}, {"n": 3, "x": 1}]
    assert "could mean" in failure(csv_rows, 'n,x\n"1,500",a').detail


@pytest.mark.parametrize("text", ["Report\na,b\n1,2", "# By: me\n# May\n\na;b\n1;2", "```csv\na,b\n1,2\n```"])
def test_a_title_with_no_delimiter_is_refused(text):
    assert "start with a title" in failure(csv_rows, text).message


@pytest.mark.parametrize("text", ["n\n1,5\n2,5", "n\nHello, you\nBye", 'n\n"Doe, Jo"\n"Roe, Al"'])
def test_one_column_may_hold_delimiters(text):
    assert [list(row) for row in csv_rows(text)] == [["n"], ["n"]]
