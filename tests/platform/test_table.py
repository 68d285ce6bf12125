"""Runs every command that an agent has, and holds its output to the schema and to the stored keys."""

import json
import os
from pathlib import Path

import jsonschema
import pytest

from harness import Workspace
from ppl.access.profiles import AGENT_PROFILES
from ppl.access.seals import Seal
from ppl.api.table import TABLE
from ppl.command.schemas import output_schema
from scenes import SUFFIX, application_folder, code, data

pytestmark = pytest.mark.in_process

SNAPSHOT = Path(__file__).with_name("output_keys.json")

# These print no JSON value, or are a whole story of their own, and have their own tests.
ELSEWHERE = {"mcp", "server run", "server restart", "demo", "login", "lease run"}

WALK = """
whoami
status
mode general
server start
server status
docs tree
docs search agent
docs get concepts/types
schema backend call
skill
skill install
completion bash
type list
type get BoundingBox
team list
team get default
user list
user get admin
token list
token get walker
secret list
secret get key
webhook list
webhook get chat
runtime list
runtime get local
node list
node get nod_local
component init shout
component run shout --data '"hi"'
component test shout
component publish reader
component publish reader
component list
component get reader --version 1
component versions reader
component diff reader
component pull reader pulled
component update reader --description Reads
file upload notes.txt --type text --readme Notes
file list
file get notes.txt
file download notes.txt copy.txt
file update notes.txt --readme More
backend create demo
backend add-vertex demo reader --name read
backend connect demo input read
backend connect demo read output
backend change-version demo read 1
backend change-parameter demo read suffix ? --runtime local
backend add-file demo read notes.txt
backend remove-file demo read
backend scale demo read 2
backend disconnect demo read output
backend delete-vertex demo read
backend undo demo --count 3
backend operations demo
backend validate demo
backend update demo --description Demo
backend fork demo copy
backend export demo
backend pull demo
backend deploy demo
backend test backend.yml
backend apply backend.yml --deploy --data '"hi"'
deploy plain/app.py:echo --volume notes --schedule @yearly --schedule-input '"hi"' --data '"hi"'
volume list
volume snapshot notes
volume get notes
volume restore notes --snapshot {snapshot} --yes
volume download notes
volume copy notes --name spare
volume delete spare --yes
backend redeploy demo
backend restart demo
backend rollback demo
backend list
backend get demo
backend call demo --data '"hi"' --trace
backend logs demo
backend pause echo
backend resume echo
backend runs echo
backend forward demo
key create demo --name mobile --rate 10/s --ttl 30d
key list
key get mobile
key revoke mobile
backend deploy demo --canary 10
eval create exam --backend demo --data cases.jsonl --min 0.5
eval list
eval get exam
eval update exam --min 1
eval run exam
deployment list
deployment get demo@local
deployment activity demo@local
application create site
application deploy site
application deploy site
application rollback site
application list
application get site
application update site --description Site
application delete site --yes
lease create --name trial
backend create tried --lease trial
lease list
lease get trial
lease extend trial --ttl 2h
lease rollback trial
lease create --name trial
backend create tried --lease trial
lease commit trial
domain list
domain get shop.example.com
proposal create --reason Ready -- backend deploy demo --runtime production
proposal list
proposal get {proposal}
proposal wait {proposal} --evals
proposal cases {proposal}
proposal withdraw {proposal}
eval delete exam --yes
proposal wait {approved}
backend undeploy demo
deployment stop demo@local
backend delete demo
unused
delete backend:copy --yes
file delete notes.txt --yes
component delete reader --yes
trash list
trash get reader
trash restore reader
audit list
audit get {audit}
logout
server stop
"""


def operation_of(line):
    fitting = [each for each in TABLE.values() if f"{line} ".startswith(f"{each.command} ")]
    return max(fitting, key=lambda each: len(each.command))


def keys_in(value, schema, path=""):
    """The path of each key that the schema names."""
    for option in schema.get("anyOf", ()):
        if jsonschema.Draft202012Validator(option).is_valid(value):
            yield from keys_in(value, option, path)
    if isinstance(value, dict) and "properties" in schema:
        for key, item in value.items():
            assert key in schema["properties"], f"{path}.{key} is not in the schema"
            yield f"{path}.{key}"
            yield from keys_in(item, schema["properties"][key], f"{path}.{key}")
    elif isinstance(value, list) and "items" in schema:
        for item in value:
            yield from keys_in(item, schema["items"], f"{path}[]")


def test_the_walk_leaves_no_command_out():
    walked = {operation_of(line).command for line in WALK.strip().splitlines()}
    assert walked | ELSEWHERE == {each.command for each in TABLE.values() if each.offered_to("general")}


@pytest.fixture
def fresh(tmp_path, package_cache):
    """With real processes, so that each of these commands runs through the real `ppl` at least once."""
    with Workspace(tmp_path, PPL_PACKAGE_CACHE=package_cache) as fresh:
        yield fresh


@pytest.mark.slow
def test_every_output_matches_its_schema_and_the_stored_keys(fresh, receiver):
    fresh.login()
    person, agent = fresh.person, fresh.agent()
    person("secret create key --yes", stdin="value")
    person("token create --profile ci-cd --name walker --yes")
    person(f"webhook create {receiver.url} --name chat --yes")
    approved = agent("proposal create --reason Needed -- runtime create production --protected")["id"]
    person("proposal approve " + approved + " --yes")
    person("application create shop")
    person("domain create shop.example.com --application shop --yes")
    fresh.write_component(
        "reader",
        "print(value) or value + config.suffix",
        config_schema=SUFFIX,
        file_schema={"notes": {"file_type": "text", "config_key": "notes", "is_optional": True}},
    )
    fresh.write("plain/app.py", "def echo(text: str) -> str: return text\n")
    fresh.write("cases.jsonl", '{"input": "a", "expect": "b"}\n')
    fresh.write("notes.txt", "one\n")
    fresh.write("backend.yml", "name: demo\nvertices: {read: reader}\nedges: [input -> read -> output]\n")
    application_folder(fresh, "site", {"read": "demo"})
    ids, seen = {"approved": approved}, {}
    for line in WALK.strip().splitlines():
        operation = operation_of(line)
        actor = fresh.agent("backend") if line == "logout" else agent
        output = json.loads(actor.text(line.format(**ids)))
        jsonschema.validate(output, output_schema(operation))
        if operation.command in ("server start", "server status"):
            output.get("data", output).pop("sandbox_gaps", None)  # Only some machines have any.
        seen[operation.command] = sorted(set(keys_in(output, output_schema(operation))))
        if line == "volume snapshot notes":
            ids["snapshot"] = output["data"]["snapshot_id"]
        if line in ("proposal list", "audit list"):
            ids[line.split()[0]] = output["items"][0]["id"]
    if os.environ.get("UPDATE_SNAPSHOTS"):
        rows = (f"  {json.dumps(name)}: {json.dumps(' '.join(keys))}" for name, keys in seen.items())
        SNAPSHOT.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    # A released key must never go. For a new one, run this with UPDATE_SNAPSHOTS=1.
    assert seen == {name: keys.split() for name, keys in json.loads(SNAPSHOT.read_text()).items()}


READS = {
    "list",
    "get",
    "versions",
    "diff",
    "logs",
    "pull",
    "download",
    "export",
    "validate",
    "operations",
    "forward",
}
READS |= {"activity", "runs", "status", "unused"}
EVERYONES = {"session", "proposal", "lease", "docs"}


def may_run(profile, name):
    """The rule as the manual states it, written apart from the table that it checks."""
    noun, verb = name.split()
    is_read = verb in READS and name != "volume download"
    if profile == "general" or is_read or noun in EVERYONES:
        return True
    if name in ("trash restore", "workspace delete"):
        return profile != "ci-cd"
    return {
        "component": noun in ("component", "file"),
        "backend": noun in ("backend", "deployment", "key", "eval", "file", "volume"),
        "ci-cd": noun in ("component", "backend", "deployment", "key", "eval", "file", "volume", "function")
        and verb != "delete",
        "application": noun == "application" or name == "backend call",
    }[profile]


@pytest.mark.parametrize("profile", AGENT_PROFILES)
def test_each_verb_is_in_exactly_the_right_profiles(workspace, profile):
    agent = workspace.agent(profile)
    for name, operation in TABLE.items():
        if not operation.served or operation.seal is Seal.ALWAYS:
            continue
        assert operation.offered_to(profile) == may_run(profile, name), name
        # A field that no request has gets as far as the profile allows, and no further.
        refusal = code(agent.post(name, {"no_such_field": 1}))
        assert refusal == ("usage" if may_run(profile, name) else "not_in_profile"), name


def test_a_change_outside_the_profile_names_one_that_has_the_verb(workspace):
    error = workspace.agent("component").fails("backend create demo")
    assert error["code"] == "not_in_profile" and "the backend profile may" in error["error"]
    assert data(workspace.agent().post("backend list")) == {"count": 0, "items": []}


def test_every_list_with_no_match_is_empty_and_succeeds(workspace):
    agent = workspace.agent()
    for operation in TABLE.values():
        if operation.kind == "page" and operation.name != "backend runs":  # That one needs a backend.
            page = agent(operation.command + " --query zzzzqq" * bool(operation.matches))
            assert set(page) == {"count", "items"}
            assert not operation.matches or page == {"count": 0, "items": []}
            assert agent(f"{operation.command} --offset 5000")["items"] == []
    assert agent("docs search zzzzqq") == []
