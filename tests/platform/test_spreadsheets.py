"""Tables as spreadsheets save them, through `--each` to deployed functions."""

import json

import pytest

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

APP = """
    from datetime import datetime, time
    from decimal import Decimal
    import pydantic

    def visit(arrived: datetime, alarm: time) -> str:
        return f"{arrived.isoformat()} {alarm}"

    def parcel(name: str | None, price: Decimal, weight: float) -> str:
        return f"{name} {name is None} {price} {weight}"

    class Order(pydantic.BaseModel):
        paid: bool
        price: Decimal

    def order(order: Order) -> str:
        return f"{order.paid} {order.price}"
"""


@pytest.mark.parametrize(
    ("name", "table", "outputs"),
    [
        (
            "visit",
            "\ufeffArrived,Alarm\r\n5/17/2024 9:30,7:05\r\n6/1/2024 2:45 PM,16:20\r\n",
            ["2024-05-17T09:30:00 07:05:00", "2024-06-01T14:45:00 16:20:00"],
        ),
        ("order", "paid;price\n1;2.500\nn;0,10\n", ["True 2500", "False 0.10"]),
        (
            "parcel",
            "name;price;weight\nNull;2.500;2.500\na\u2028b;12;12,50\n;0,10;1\n",
            ["Null False 2500 2500.0", "a\u2028b False 12 12.5", "None True 0.10 1.0"],
        ),
    ],
)
def test_each_cell_arrives_as_it_was_meant(workspace, name, table, outputs):
    workspace.write("app.py", APP)
    workspace.write("requirements.txt", "pydantic")
    agent, source = workspace.agent(), workspace.write(f"{name}.csv", table.encode())
    agent("deploy", f"app.py:{name}")
    written = agent("backend", "call", name, "--each", source, "--output", source.with_suffix(".jsonl"))
    lines = source.with_suffix(".jsonl").read_text().splitlines()
    assert (written["failed"], [json.loads(line)["output"] for line in lines]) == (0, outputs)
