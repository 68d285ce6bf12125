"""No number loses digits in silence, and what NumPy and pandas use for a missing value is null."""

import json

import numpy as np
import pandas as pd
import pytest

from ppl.command.arguments import read_data
from ppl.typelang.literals import from_scalars
from ppl.typelang.parse import parse_type
from ppl.typelang.unify import fits
from ppl.typelang.values import ValueMismatch, from_json, from_python
from ppl.worker.codec import decode, encode
from runtime.rig import failure, request

ODD = 2**53 + 1
NUMPY = "import numpy as np\nfrom numpy.typing import NDArray\n"


def sent(type_, value):
    return decode(encode(from_python(parse_type(type_), packed=True)(value)))


def test_an_array_with_no_dtype_in_its_hint_is_returned_with_all_its_digits(projects):
    served = projects.serve(NUMPY + "def f(numbers: list) -> np.ndarray:\n    return np.array(numbers)")
    assert served([20240517]) == [20240517]
    assert served([[0.1, 48.8583701]]) == [[0.1, 48.8583701]]
    error = failure(served, [1, ODD])
    assert error.status_code == 500 and "NDArray[np.int64]" in error.detail


def test_an_argument_is_rounded_to_float32_only_where_that_was_meant(projects):
    served = projects.serve(
        NUMPY + "def f(bare: np.ndarray, narrow: NDArray[np.float32], ids: NDArray[np.int64]) -> list:\n"
        "    return [str(bare.dtype), bare, narrow, ids]"
    )
    body = {"bare": [0.5, 2**25, 1e30], "narrow": [20240517], "ids": [ODD]}
    assert served(body) == ["float32", [0.5, 2**25, float(np.float32(1e30))], [20240516], [ODD]]
    error = failure(served, body | {"bare": [[1], [20240517]]})
    assert error.status_code == 422
    assert "20240517" in error.fields["bare"] and "NDArray[np.int64]" in error.fields["bare"]


def test_a_hint_that_allows_whole_numbers_keeps_them(projects):
    served = projects.serve("def f(value: int | float) -> int | float:\n    return value")
    assert [json.dumps(served(each)) for each in (ODD, 3, 3.0)] == [str(ODD), "3", "3.0"]
    assert failure(served, 2**64 + 1).status_code == 422


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("Double", ODD),
        ("Float", np.int64(-ODD)),
        ("[Double]", [0.5] * 20 + [ODD]),
        ("Embedding", np.array([ODD] * 20)),
        ("Array<Double>", np.array([[ODD]], "u8")),
        ("Tensor", np.array([ODD])),
    ],
)
def test_a_whole_number_that_a_float_would_round_is_refused(type_, value):
    with pytest.raises(ValueMismatch, match=r"lose digits.*`int`"):
        sent(type_, value)


def test_so_is_one_that_was_typed_in_a_form_or_a_table():
    assert "lose digits" in failure(from_scalars, str(ODD), parse_type("Double")).message
    assert repr(from_scalars(str(2**60), parse_type("Double"))) == repr(2.0**60)


def test_a_large_float_passes_as_javascript_spells_it():
    assert from_json(parse_type("[Double]"))([123456789012345680000, 2**60]) == [1.2345678901234568e20, 2**60]


@pytest.mark.parametrize(
    "missing", [float("nan"), np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT")], ids=repr
)
def test_a_missing_value_is_null_where_the_type_allows_it(missing):
    for type_ in ("Maybe<Double>", "Maybe<Int64>", "Maybe<String>", "Maybe<DateTime>", "t"):
        assert sent(type_, missing) is None
        assert sent(f"{{a: [{type_}]}}", {"a": [missing]}) == {"a": [None]}
    for type_ in ("Double", "String", "DateTime"):
        with pytest.raises(ValueMismatch):
            sent(type_, missing)


def test_infinity_is_not_a_missing_value():
    with pytest.raises(ValueMismatch, match="not a finite"):
        sent("Maybe<Double>", float("inf"))


def test_numpy_times_are_not_bare_counts_of_nanoseconds():
    moments = np.array(["2024-05-17T09:30:00.000000001", "NaT"], "M8[ns]")
    assert sent("t", moments) == ["2024-05-17T09:30:00.000000001", None]
    assert sent("[Double]", np.array([1_500_000_000], "m8[ns]")) == [1.5]


def test_pandas_gives_null_for_what_it_could_not_work_out(projects):
    served = projects.serve("""
        import datetime, pandas as pd
        def f(values: list[float]) -> tuple[float | None, datetime.datetime | None]:
            return pd.Series(values).std(), pd.NaT
    """)
    assert [served([4.0]), served([4.0, 4.0])] == [[None, None], [0, None]]


def test_two_spellings_of_one_key_are_refused(projects):
    served = projects.serve("""
        from decimal import Decimal
        from uuid import UUID
        def f(n: dict[int, str] = {}, prices: dict[Decimal, str] = {}, ids: dict[UUID, str] = {}) -> dict:
            return {1: "a", "1": "b"} if not n else n
    """)
    assert served({"n": {"007": "a", "8": "b"}}) == {"7": "a", "8": "b"}
    for name, keys in {"n": ("7", "007"), "prices": ("1.0", "1.00"), "ids": ("a" * 32, "A" * 32)}.items():
        error = failure(served, {name: dict.fromkeys(keys, "x")})
        assert error.status_code == 422 and f'same key as "{keys[0]}"' in str(error.fields)
    assert failure(served, {}).status_code == 500


def test_a_decimal_connects_to_text_in_both_directions():
    decimals, texts = parse_type("{price: [Decimal]}"), parse_type("{price: [String]}")
    assert fits(decimals, texts) and fits(texts, decimals)
    assert not fits(parse_type("Decimal"), parse_type("Date"))


def test_a_decimal_takes_a_number_with_all_its_digits(projects):
    url = projects.serve("""
        from decimal import Decimal
        def f(exact: list[Decimal], either: list[Decimal | float], rest: list) -> str:
            return " ".join(map(str, exact)) + repr(either + rest)
    """).expose()
    typed = b'{"exact": [19.90, 12, 12345678901234567.89], "either": [0.5, 1, "2"], "rest": [0.5]}'
    reply = request(url, bytes(read_data(typed, "--data")).decode())
    assert reply.json == "19.90 12 12345678901234567.89[0.5, 1.0, Decimal('2'), 0.5]"
    with pytest.raises(ValueMismatch, match="send it as text"):
        from_json(parse_type("Decimal"))(0.1)
