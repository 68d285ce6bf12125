"""Help, the skill, schemas and the manual: all of them work with no login and no server."""

import json
import re
import shlex
import subprocess
import sys

import jsonschema
import pytest

from ppl.access.profiles import AGENT_PROFILES
from ppl.access.seals import Seal
from ppl.api.table import TABLE
from ppl.command.catalogue import noun_of, offered, verb_of
from ppl.command.help import help_text
from ppl.command.openapi import openapi
from ppl.command.parser import Help, parse
from ppl.command.schemas import arguments_schema, output_schema
from ppl.command.skill import skill_text
from ppl.docs import reference, registry


@pytest.mark.parametrize("profile", AGENT_PROFILES)
def test_budgets(profile):
    assert len(help_text(Help(), profile).encode()) <= 2.5 * 1024
    assert len(skill_text(profile).encode()) < 7000


@pytest.mark.parametrize("profile", AGENT_PROFILES)
def test_the_skill_teaches_only_commands_that_parse_and_that_the_profile_has(profile):
    text, _, for_people = skill_text(profile).partition("Only a person runs")
    lines = [line for line in re.findall(r"`ppl ([^`]+)`", text) if "NOUN" not in line]
    assert len(lines) > 5
    for line in lines:
        assert parse(shlex.split(line), profile).operation.offered_to(profile), line
    for line in re.findall(r"`ppl ([a-z]+ create[^`]+)`", for_people):
        assert parse(shlex.split(line), "human").operation.seal is Seal.ALWAYS


@pytest.mark.parametrize(
    ("words", "path"),
    [
        ("requirements", "concepts/dependencies"),
        ("websocket", "concepts/endpoints"),
        ("prometheus", "concepts/shared-server"),
        ("CI token", "flows/staging-to-production"),
    ],
)
def test_a_search_falls_back_to_the_text_of_the_pages(words, path):
    excerpts = {page.path: page.excerpt for page in registry.search(words)}
    assert words.split()[0].lower() in excerpts[path].lower()


@pytest.mark.parametrize(
    ("word", "page"),
    [("fastapi", "web-apps"), ("flask", "web-apps"), ("cron", "schedules"), ("persistent", "volumes")],
)
def test_a_search_finds_what_ppl_hosts_by_its_usual_name(word, page):
    assert registry.search(word)[0].path == f"concepts/{page}"


@pytest.mark.parametrize("profile", ["human", *AGENT_PROFILES])
def test_help_lists_exactly_what_the_profile_may_run(profile):
    for operation in filter(noun_of, TABLE.values()):
        is_listed = f"\n  {verb_of(operation)} " in help_text(Help(noun_of(operation)), profile)
        assert is_listed == operation.offered_to(profile), operation.name


def test_agent_help_has_an_example_and_the_output():
    for operation in offered("general"):
        text = help_text(Help(operation=operation), "general")
        assert operation.example in text and "Output schema:\n" in text
        assert ("--query matches" in text) == bool(operation.matches)
        assert "--query" not in help_text(Help(operation=operation), "human")


def test_schemas_are_valid_and_every_route_is_described():
    schemas = [
        schema for op in TABLE.values() for schema in (output_schema(op), arguments_schema(op, "human"))
    ]
    jsonschema.Draft202012Validator.check_schema({"anyOf": schemas})
    paths = openapi()["paths"]
    assert {operation.route for operation in TABLE.values() if operation.served} < set(paths)
    assert {"/v1/file/upload/upload", "/v1/file/download/content"} < set(paths)


def test_the_reference_pages_are_current():
    assert reference.main(["--check"]) == 0


def test_none_of_it_starts_a_server(fresh):
    person = fresh.person
    assert {"path": "concepts/output", "title": "Output for people and for agents"} in person("docs tree")
    assert [page["path"] for page in person("docs search PYTHON_client")] == ["reference/python-client"]
    assert person("docs search CI token") == person("docs search 'CI token'") != person("docs search CI")
    assert person.fails("docs get output")["suggestion"] == "ppl docs get concepts/output"
    assert "##" not in person.text("docs get concepts/mcp")
    assert "worker" in person("schema component.yml")["properties"]
    assert "data" in person("schema backend call")["arguments"]["properties"]
    path = person("--agent=backend skill install")["path"]
    assert (fresh.folder / path).read_text() == skill_text("backend")
    assert person("server status")["running"] is False
    assert person("server stop")["running"] is False
    assert person.fails("component list")["code"] == "not_logged_in"
    assert not fresh.home.exists()


def test_an_agent_call_loads_no_heavy_library(fresh):
    probe = (
        "import json, sys; from ppl.cli.main import main; main(['--agent=general', 'component', 'list']);"
        "print(json.dumps(list(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", probe], env=fresh.environment, capture_output=True, check=True
    )
    loaded = {name.partition(".")[0] for name in json.loads(done.stdout)}
    assert not loaded & {
        "starlette",
        "uvicorn",
        "sqlalchemy",
        "rich",
        "ruamel",
        "lark",
        "asyncio",
        "httpx2",
        "psutil",
        "mcp",
    }


def test_over_64_kib_piped_into_head(fresh):
    script = (
        "set -o pipefail; COLUMNS=80 ppl schema backend | head -c1; ppl --agent=general schema backend | true"
    )
    done = subprocess.run(["bash", "-c", script], env=fresh.environment, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"{", b"")


def test_init(fresh):
    made = fresh.person("component", "init", "Größe: 1", "--idempotency-key", "k")
    assert made["name"] == "größe_1"
    assert fresh.person("component", "init", "Größe: 1", "--idempotency-key", "k") == made
    assert fresh.person.fails("component", "init", "Größe: 1")["code"] == "conflict"
    assert fresh.person("component init other --dry-run")["dry_run"] is True
    error = fresh.person.fails("--agent=backend component init other")
    assert error["code"] == "not_in_profile" and error["suggestion"].startswith("ppl --agent=component ")
    assert [path.name for path in fresh.folder.iterdir()] == ["Größe: 1"]
