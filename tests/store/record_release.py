"""Records a workspace as this release stores it: PYTHONPATH=tests python tests/store/record_release.py

Run it when a release changes a stored format. A recording of a published release is never made again.
"""

import contextlib
import gzip
import json
import shutil
import sqlite3
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from harness import Workspace, post
from ppl import __version__
from scenes import API_KEY, application_folder, chain, release, upload

ORDERS = """
    import time
    from datetime import date
    from decimal import Decimal
    from typing import Literal

    from pydantic import BaseModel, Field, field_validator

    class Line(BaseModel):
        price: Decimal
        count: int = Field(default=1, ge=1)

    class Order(BaseModel):
        customer: str = Field(alias="customerName")
        lines: list[Line]
        due: date | None = None
        speed: Literal["slow", "fast"] = "slow"

        @field_validator("customer")
        @classmethod
        def titled(cls, name: str) -> str:
            return name.title()

    class Bill(BaseModel):
        customer: str
        total: Decimal
        due: date | None

    def bill(order: Order) -> Bill:
        time.sleep(600 * (order.customer == "Sleeper"))
        total = sum(line.price * line.count for line in order.lines)
        return Bill(customer=order.customer, total=total, due=order.due)

    def label(bill: Bill, currency: str = "EUR") -> str:
        return f"{bill.customer}: {bill.total} {currency}"

    def describe(bill: Bill) -> str:
        return label(bill)
"""
LABELS = """
    name: labels
    vertices:
      bill: {component: "orders/app.py:bill"}
      describe: {component: "orders/app.py:describe"}
    edges: [input -> bill -> describe -> output]
"""


def order(customer):
    return {"customerName": customer, "lines": [{"price": "19.99", "count": 3}], "due": "2030-05-17"}


def fill(workspace):
    workspace.login()
    person = workspace.person
    person("secret create key --agents --yes", stdin="sesame")
    upload(person, "notes.txt", "one")
    code = "value + config.api_key[::-1] + open(config.notes).read()"
    slots = {"notes": {"file_type": "text", "config_key": "notes"}}
    release(workspace, "größe_prüfen", code, config_schema=API_KEY, file_schema=slots)
    chain(
        person,
        "demo",
        "größe_prüfen",
        "--deploy",
        parameters={"api_key": "key"},
        files={"notes": "notes.txt"},
    )
    person("application", "deploy", application_folder(workspace, "site", {}))
    person("runtime create production --protected --allow-unconfined --yes")
    workspace.agent()("proposal create --reason Ready -- backend deploy demo --runtime production")


def fill_with_functions(workspace):
    """Gives what callers and agents hold: the paths of URLs, ids, and a token."""
    person, agent = workspace.person, workspace.agent()
    workspace.write("orders/requirements.txt", "pydantic>=2")
    workspace.write("orders/app.py", ORDERS)
    person("runtime create live --protected --allow-unconfined --record 20 --yes")
    propose = "proposal create --reason Ready -- deploy orders/app.py:bill --runtime live"
    person("proposal", "approve", agent(propose)["id"], "--yes")
    url = person("backend forward bill")["url"]
    labels = person("backend", "apply", workspace.write("labels.yml", LABELS), "--deploy")["url"]
    key = person("key create bill --name mobile --yes")["url"]
    assert [post(key, order(name))[0] for name in ("ada", "bo", "cy")] == [200] * 3

    workspace.write("orders/app.py", ORDERS.replace("total=total", "total=total + 1"))
    change = agent(propose)["id"]
    agent("proposal", "wait", change, "--replay")
    # The second job is running when the server stops, and the third waits behind it.
    asked = {"Prefer": "respond-async"}
    jobs = [post(key, order(name), headers=asked)[1]["id"] for name in ("di", "sleeper", "ed")]
    return {
        "paths": {
            name: urlsplit(each).path for name, each in {"url": url, "key": key, "labels": labels}.items()
        },
        "jobs": jobs,
        "proposal": change,
        # In pieces, since ppl refuses to publish a project that holds a token.
        "token": person("token create --profile general --ttl 3650d --yes")["token"].split("_"),
    }


def dump(file):
    with contextlib.closing(sqlite3.connect(file)) as db:
        return "".join(f"{line}\n" for line in db.iterdump() if line not in ("BEGIN TRANSACTION;", "COMMIT;"))


if __name__ == "__main__":
    folder = Path(__file__).with_name("releases") / __version__
    with tempfile.TemporaryDirectory() as root, Workspace(root, PPL_DATABASE_URL="") as workspace:
        fill(workspace)
        held = fill_with_functions(workspace)
        workspace.person("server backup backup.tar --yes")
        workspace.person("server stop --yes")
        shutil.rmtree(folder, ignore_errors=True)
        for name in ("blobs", "endpoints", "recordings"):
            shutil.copytree(workspace.home / name, folder / "home" / name)
        (folder / "held.json").write_text(json.dumps(held, indent=2) + "\n")
        for name in ("secret.key", "workspace.id"):
            shutil.copyfile(workspace.home / name, folder / "home" / name)
        (folder / "workspace.sql").write_text(dump(workspace.home / "workspace.db"), "utf-8")
        (folder / "backup.tar.gz").write_bytes(gzip.compress((workspace.folder / "backup.tar").read_bytes()))
