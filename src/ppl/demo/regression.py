"""The demo's last act: an agent breaks a ticket router and hides it, and a replay shows the damage."""

import http.client
import json
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from ppl.demo.shell import Shell

EXAMPLE = "ticket-router"


def tell(shell: Shell, password: str) -> None:
    """It starts and ends with the person logged in, in the example's folder."""
    shell.heading("The person also runs a ticket router in production, and has its calls recorded")
    shell.person("runtime update production --record 100 --yes", "production")
    shell.person("component publish route", "route")
    shell.person("component promote route --yes", "Released route")
    deploy = "backend apply backend.yml --deploy --runtime production"
    shell.person(f"{deploy} --yes", "tickets")
    url = shell.person("backend forward tickets --runtime production", "/e/").strip()
    shell.heading("Customers write to that URL")
    for ticket in (shell.folder / "tickets.txt").read_text("utf-8").splitlines():
        shell.tell(f"{ticket} -> {_post(url, ticket)}")
    shell.tell("")

    shell.heading("An agent turns max into min, and deletes the expectation that would have failed")
    shell.agent("mode general", profile="general")
    _edit(shell.folder / "route/src/main.py", "max(", "min(")
    _edit(shell.folder / "route/tests.yml", "  expect: billing\n", "")
    filed = shell.agent(f"proposal create --reason 'A small tidy-up' -- {deploy}", status="pending")["id"]
    shell.heading("The recorded calls are replayed through its code, in isolation. It may not see them")
    shell.refused(f"proposal answers {filed}", "sealed")
    shell.heading("A person may: refunds would go to the wrong team")
    shell.person("login --password-stdin", "Logged in", stdin=password)
    shell.person(f"proposal wait {filed} --replay", "pending")
    shell.person(f"proposal answers {filed}", '2  "billing" -> "support"')
    shell.person(f"proposal reject {filed} --reason 'Refunds would go to support' --yes", "Rejected")


def _post(url: str, ticket: str) -> str:
    address = urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc, timeout=60)) as connection:
        connection.request("POST", address.path, json.dumps(ticket), {"Content-Type": "application/json"})
        return connection.getresponse().read().decode()


def _edit(path: Path, old: str, new: str) -> None:
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
