"""A proposal lists every value that its command sets, on the page and in the CLI."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import select

from harness import post
from ppl.api.requests import Change
from ppl.api.table import TABLE
from ppl.services import all as _all_services  # noqa: F401 (it registers the hooks)
from ppl.services.common import proposable
from ppl.services.proposals import previews
from ppl.store import migrations
from ppl.store.oversight import Proposal
from scenes import application_folder, chain, release, upload
from visitor import Visitor

pytestmark = pytest.mark.in_process

# The fields that are not listed as values, because an action or a diff shows what they pick.
PICKED = {
    "component publish": {"overwrite", "package", "entry", "project", "marks", "git"},
    "component promote": {"version", "project", "marks"},
    "backend deploy": {"revision"},
    "backend redeploy": {"revision"},
    "backend rollback": {"to"},
    "application deploy": {"package"},
    "application rollback": {"to"},
    # No proposal can carry a scorer or cases: only a person gives those to a sealed eval.
    "eval update": {"package", "entry"},
    "key revoke": {"key"},
    "token revoke": {"token"},
}
NAMES = "--name NEW_name --display-name 'NEW label'"
# Each value that starts with NEW must be shown.
COMMANDS = [
    f"backend update live {NAMES} --description 'NEW first\nNEW second'",
    f"component update shout {NAMES} --description 'NEW text'",
    f"file update notes.txt {NAMES} --readme 'NEW text'",
    f"application update front {NAMES} --description 'NEW text' --rotate",
    f"runtime update production {NAMES}",
    "runtime create NEW_name --display-name 'NEW label'",
    f"team update default {NAMES}",
    "team create NEW_name --display-name 'NEW label'",
]


@pytest.fixture(scope="module")
def production(workspace):
    person = workspace.person
    person("runtime create production --protected --yes")
    release(workspace, "shout", file_schema={"notes": {"file_type": "text", "config_key": "notes"}})
    upload(person, "notes.txt")
    chain(
        person, "live", "shout", "--deploy", "--runtime", "production", "--yes", files={"notes": "notes.txt"}
    )
    needs = {"shout": {"backend": "live", "runtime": "production"}}
    person("application", "deploy", application_folder(workspace, "front", needs), "--yes")
    return workspace


# The proposal of a command that begins at once holds a backend deploy instead.
@pytest.mark.parametrize(
    "name",
    [name for name, each in TABLE.items() if each.proposable and each not in proposable.begins_at_once],
)
def test_each_field_of_a_proposable_operation_is_listed_or_picks_what_is_shown(name):
    operation = TABLE[name]
    fields = {each.name: each.encode_name for each in msgspec.structs.fields(operation.request)}
    own = (
        fields.keys()
        - set(Change.__struct_fields__)
        - dict(proposable.naming_fields(operation.request)).keys()
    )
    step = {"operation": name, "request": {fields[each]: f"<{each}>" for each in own}}
    listed = "\n".join(previews.settings(SimpleNamespace(steps=[step])))
    assert {each for each in own if f"<{each}>" not in listed} <= PICKED.get(name, set())


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: " ".join(command.split()[:2]))
@pytest.mark.slow
def test_the_page_the_cli_and_the_question_list_each_value(production, command):
    proposal = production.agent()(f"proposal create --reason Tidy -- {command}")["id"]
    page = (
        Visitor(production).log_in(f"/review/proposals/{proposal}").text.partition("The exact operations")[0]
    )
    question = production.person.fails(f"proposal approve {proposal}")["detail"]
    for shown in (page, production.person.text(f"proposal get {proposal}"), question):
        assert [value for value in re.findall(r"NEW.\w+", command) if value not in shown] == []


def test_a_value_cannot_pass_for_a_flag_and_an_empty_one_is_seen(production):
    agent = production.agent()
    for description, lines in (
        ("", ['--description: ""']),
        ("a\n--rotate", ["--description: a", "| --rotate"]),
    ):
        command = ["application", "update", "front", "--description", description]
        proposal = agent("proposal", "create", "--reason", "Tidy", "--", *command)["id"]
        assert agent("proposal", "get", proposal)["changes"][0]["lines"] == lines


def test_what_follows_without_a_flag_is_listed_too(production):
    agent = production.agent()
    agent("application", "deploy", application_folder(production, "later", {}))
    application_folder(production, "later", {"shout": {"backend": "live", "runtime": "production"}})
    proposal = agent("proposal create --reason Ready -- application deploy later")["id"]
    assert "The application has a new URL" in production.person.text(f"proposal get {proposal}")


def test_a_proposal_filed_before_urls_were_replaced_keeps_them(production):
    person, agent = production.person, production.agent()
    runtime = person("runtime create old --yes")["id"]
    url = chain(agent, "old", "shout", "--deploy", "--runtime", "old", files={"notes": "notes.txt"})["url"]
    proposal = agent("proposal create --reason Live -- runtime update old --protected --keep-urls")["id"]
    (migration,) = Path(migrations.__file__).parent.glob("versions/*_kept_urls.py")
    with production.database.writing() as db:
        # This is how 0.2.0 stored the command, which had no such flag.
        row = db.scalars(select(Proposal).filter_by(id=proposal)).one()
        row.steps = [{"operation": "runtime update", "request": {"runtime": runtime, "protected": True}}]
        row.preview = {"facts": row.preview["facts"] | {"gains": []}}
        db.flush()
        with Operations.context(MigrationContext.configure(db.connection())):
            runpy.run_path(str(migration))["upgrade"]()
    assert "--keep-urls" in person.text(f"proposal get {proposal}")
    assert person(f"proposal approve {proposal} --yes")["status"] == "approved"
    assert post(url, "hi") == (200, "HI")
