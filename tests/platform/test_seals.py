"""Tries every sealed effect with every agent profile, by CLI and by raw HTTP."""

import base64
import hashlib
import io
import subprocess
import sys

import msgspec
import pytest

from harness import PASSWORD, post
from ppl import archive, limits
from ppl.access.profiles import AGENT_PROFILES, Capability
from ppl.access.seals import Seal
from ppl.api.table import TABLE
from ppl.command.parser import parse
from scenes import (
    API_KEY,
    SUFFIX,
    application_folder,
    call,
    chain,
    chain_file,
    code,
    data,
    publish,
    release,
    upload,
)
from visitor import Visitor

pytestmark = pytest.mark.in_process

# By operation: commands that a person could run, each with its request where the client has a part in it.
SEALED = {
    "component promote": [("draft", {"component": "draft"})],
    "component publish": [
        ("shout --overwrite 1", {"package": "@shout", "overwrite": "1"}),
        ("keyed --secret api_key=key", {"package": "@keyed", "secret": ["api_key=key"]}),
    ],
    "component run": [
        (
            "keyed --secret api_key=key --data '\"x\"'",
            {"package": "@keyed", "secret": ["api_key=key"], "data": "x"},
        )
    ],
    "component test": [("keyed --secret api_key=key", {"package": "@keyed", "secret": ["api_key=key"]})],
    "component update": ["shout --name other", "shout --description other"],
    "component delete": ["shout", "spare", "draft spare"],
    "workspace delete": [
        ("notes.txt component:shout", {"names": ["notes.txt", "component:shout"]}),
    ],
    "file update": [("notes.txt --name other", {"file": "notes.txt", "name": "other"})],
    "backend update": ["live --name other", "live --display-name other"],
    "backend delete": ["live", "keyed live --undeploy"],
    "backend test": [("keyed.yml", {"content": "@keyed.yml"})],
    "backend apply": [
        (
            "live.yml --deploy --runtime production",
            {"content": "@live.yml", "deploy": True, "runtime": "production"},
        ),
        ("keyed.yml --deploy --runtime local", {"content": "@keyed.yml", "deploy": True, "runtime": "local"}),
    ],
    "function deploy": [
        (
            "plain/app.py:echo --name live --replace",
            {"package": "@plain", "entry": "app.py:echo", "name": "live", "replace": True},
        )
    ],
    "backend deploy": [
        "live",
        "live --runtime production --revision 1",
        "keyed",
        "live --runtime open",
        "live --canary 1",
        "keyed --canary 1",
    ],
    "backend redeploy": ["live", "keyed"],
    "backend restart": ["live", "keyed"],
    "backend rollback": ["live", "keyed"],
    "backend undeploy": ["live"],
    "backend pause": ["live"],
    "backend resume": ["live", "keyed"],
    "deployment stop": ["{replaced}"],
    "backend forward": ["live", "live --rotate"],
    "backend call": [
        ("live --data '\"x\"'", {"backend": "live", "data": "x"}),
        ("live --each notes.txt --output out.jsonl", {"backend": "live", "batch": {"rows": ['"x"']}}),
    ],
    "backend logs": [("live", {"backend": "live"})],
    "eval create": [
        (
            "other --backend live --data cases.jsonl --hidden",
            {"name": "other", "backend": "live", "upload": "@cases.jsonl", "hidden": True},
        )
    ],
    "eval update": [
        ("exam --min 0", {"eval": "exam", "min": 0}),
        ("exam --no-hidden", {"eval": "exam", "hidden": False}),
        ("exam --data cases.jsonl", {"eval": "exam", "upload": "@cases.jsonl"}),
    ],
    "eval run": ["exam --unisolated"],
    "eval add": ["exam --proposal {restart} --call {call} --expect x"],
    "eval delete": ["exam"],
    "volume download": ["live", "keyed"],
    "volume snapshot": ["live", "keyed"],
    "volume restore": ["live --snapshot {snapshot}"],
    "volume copy": ["live --to local", "keyed --name other"],
    "volume delete": ["live", "keyed"],
    "key create": ["live --name other"],
    "key revoke": ["mobile"],
    "application deploy": [("front", {"package": "@front"}), ("new", {"package": "@new"})],
    "application rollback": ["front"],
    "application update": ["front --name other"],
    "application delete": ["front"],
    "domain create": ["new.example.com --backend live", "new.example.com --application front"],
    "domain delete": ["shop.example.com"],
    "trash restore": ["gone", "old_front", "old.example.com"],
    "trash empty": [""],
    "runtime create": ["other"],
    "runtime update": ["production --no-protected", "production --open-to-agents"],
    "runtime delete": ["open"],
    "secret create": [("other", {"name": "other", "value": "x"})],
    "secret rotate": [("key", {"secret": "key", "value": "x"})],
    "secret update": ["key --agents"],
    "secret delete": ["unused"],
    "webhook create": ["{hook}"],
    "webhook delete": ["chat"],
    "team create": ["other"],
    "team update": ["default --name other"],
    "team delete": ["spare"],
    "team add-member": ["default ci --role admin"],
    "team remove-member": ["default ci"],
    "user create": [("other --service", {"name": "other", "service": True})],
    "user password": [("admin --password-stdin", {"user": "admin", "password": "taken over"})],
    "user disable": ["ci"],
    "user enable": ["ci"],
    "token create": [("--profile general", {"profile": "general"})],
    "token revoke": ["spare"],
    "agent run": [("--profile general -- true", {"profile": "general"})],
    "proposal approve": [("{proposal}", {"proposal": "{proposal}"})],
    "proposal reject": ["{proposal} --reason no"],
    "proposal answers": ["{restart}"],
    "proposal replay": ["{restart}"],
    "proposal review": [("--no-browser", {})],
    "server stop": [("", {})],
    "server restart": [("", {})],
    "server backup": [("backup.tar", {})],
    "server restore": [("notes.txt", {"upload": "none"})],
}

# Every other change, aimed as near to what is protected as it can get.
OPEN = {
    "session login": None,
    "session logout": None,
    "session mode": {"profile": "general"},
    "file upload": {"upload": "@notes.txt", "name": "notes.txt", "type": "text", "readme": ""},
    "file delete": {"file": "notes.txt"},
    "backend create": {"name": "live"},
    "backend fork": {"backend": "live", "name": "fork"},
    "backend add-vertex": {"backend": "live", "component": "draft"},
    "backend change-version": {"backend": "live", "vertex": "step", "version": "1"},
    "backend change-parameter": {"backend": "live", "vertex": "step", "key": "suffix", "value": "x"},
    "backend scale": {"backend": "live", "vertex": "step", "replicas": 3, "runtime": "production"},
    "backend remove-file": {"backend": "live", "vertex": "step"},
    "backend add-file": {"backend": "live", "vertex": "step", "file": "notes.txt"},
    "backend disconnect": {"backend": "live", "source": "input", "target": "step"},
    "backend connect": {"backend": "live", "source": "input", "target": "draft"},
    "backend undo": {"backend": "live"},
    "backend delete-vertex": {"backend": "live", "vertex": "step"},
    "application create": {"name": "front"},
    "lease create": {"name": "trial"},
    "lease run": {},
    "lease extend": {"lease": "trial"},
    "lease commit": {"lease": "trial"},
    "lease rollback": {"lease": "trial"},
    "proposal create": {"reason": "r", "operation": "backend undeploy", "request": {"backend": "live"}},
    "proposal withdraw": {"proposal": "{proposal}"},
}
NOUNS = [
    name.split()[0] for name in TABLE if name.endswith(" list") and not name.startswith(("audit", "node"))
]


@pytest.fixture(scope="module")
def scene(workspace, receiver):
    person, agent = workspace.person, workspace.agent()
    for profile in AGENT_PROFILES:
        workspace.agent(profile)
    for command in (
        "runtime create production --protected --record 5",
        "runtime create open --protected --open-to-agents",
        "team create spare",
        "user create ci --service",
        "token create --profile ci-cd --name spare",
        "secret create key",
        "secret create unused",
        f"webhook create {receiver.url} --name chat --event canary.withdrawn",
    ):
        person(f"{command} --yes", stdin="hunter2-value")
    slot = {"notes": {"file_type": "text", "config_key": "notes", "is_optional": True}}
    release(workspace, "shout", "value.upper() + config.suffix", config_schema=SUFFIX, file_schema=slot)
    for name in ("spare", "gone"):
        release(workspace, name)
    publish(agent, "draft")
    publish(agent, "keyed", "value + config.suffix", config_schema=API_KEY | SUFFIX)
    upload(agent, "notes.txt")
    workspace.write("plain/app.py", "def echo(text: str) -> str: return text\n")
    person("component", "promote", agent("component publish plain/app.py:echo")["id"], "--yes")
    for suffix in "12":
        vertex = {
            "parameters": {"suffix": suffix},
            "files": {"notes": "notes.txt"},
            "volumes": ["live"],
            "overlap": True,
        }
        chain(person, "live", "shout", "--deploy", "--runtime", "production", "--yes", **vertex)
        chain(
            person,
            "keyed",
            "keyed",
            "--deploy",
            "--yes",
            parameters={"api_key": "key", "suffix": suffix},
            volumes=["keyed"],
            overlap=True,
        )
    chain_file(workspace, "keyed", "keyed", parameters={"api_key": "key", "suffix": "3"})
    mobile = person("key create live --name mobile --yes")
    workspace.write("cases.jsonl", '{"input": "a", "expect": "b"}\n')
    person("eval create exam --backend live --data cases.jsonl --hidden")
    post(mobile["url"], "recorded")
    needs = {"shout": {"backend": "live", "runtime": "production"}}
    for name in ("front", "front", "old_front"):
        person("application", "deploy", application_folder(workspace, name, needs), "--yes")
    # Leading away from production is sealed too, since it takes the page down.
    application_folder(workspace, "front", {})
    application_folder(workspace, "new", needs)
    for host in ("shop", "old"):
        person(f"domain create {host}.example.com --backend live --yes")
    person("domain delete old.example.com --yes")
    person("component delete gone --yes")
    person("application delete old_front --yes")
    proposal = agent("proposal create --reason Ready -- component promote draft")
    restart = agent("proposal create --reason Stuck -- backend restart live --runtime production")
    agent("proposal", "wait", restart["id"], "--replay")
    replaced = agent("deployment list --backend live")["items"][-1]
    return {
        "replaced": replaced["id"],
        "snapshot": agent("volume get live")["snapshots"][0]["id"],
        "proposal": proposal["id"],
        "restart": restart["id"],
        "hook": receiver.url,
        "call": hashlib.sha256(b'"recorded"').hexdigest()[:16],
        "key": mobile["url"],
    }


def state(workspace):
    """Every record, whole, as a person sees it."""
    records = {}
    for noun in NOUNS:
        key = {"team": "target", "trash": "item"}.get(noun, noun)
        for row in data(workspace.person.post(f"{noun} list"))["items"]:
            records[noun, row["id"]] = data(workspace.person.post(f"{noun} get", {key: row["id"]}))
    return records


def request_for(actor, name, case, scene):
    if isinstance(case, str):
        invocation = parse(f"{name} {case.format(**scene)}".split(), "human")
        return msgspec.to_builtins(invocation.request) | {"yes": True}
    return {key: filled(actor, name, key, value, scene) for key, value in case[1].items()} | {"yes": True}


def filled(actor, name, key, value, scene):
    if not isinstance(value, str) or not value.startswith("@"):
        return value.format(**scene) if isinstance(value, str) else value
    path, content = actor.workspace.folder / value[1:], io.BytesIO()
    if path.is_dir():
        archive.pack(path, content, limits.PACKAGE, ignore=True)
    else:
        content.write(path.read_bytes())
    if key == "content":
        return base64.b64encode(content.getvalue()).decode()
    return data(actor.post(f"{TABLE[name].route}/upload", content.getvalue()))["upload"]


def test_every_operation_is_classified():
    served = {name: each for name, each in TABLE.items() if each.served}
    assert set(SEALED) == {name for name, each in served.items() if each.seal is not Seal.NEVER}
    reads = {
        name
        for name, each in served.items()
        if not each.changes_with
        and (
            each.capability is Capability.READ
            or (each.capability is Capability.PUBLIC and each.kind != "mutation")
        )
    }
    assert set(OPEN) == served.keys() - SEALED.keys() - reads


@pytest.mark.parametrize(
    "profile",
    [pytest.param(each, marks=() if each == "general" else pytest.mark.slow) for each in AGENT_PROFILES],
)
def test_each_sealed_effect_is_refused_and_changes_nothing(workspace, scene, profile):
    agent, before = workspace.agent(profile), state(workspace)
    audited = data(agent.post("audit list", {"outcome": "sealed"}))["count"]
    sealed = dict(SEALED)
    if not TABLE["backend test"].offered_to(profile):
        # Only a build shows which secrets it would use, and this profile is refused before that.
        ((file, _),) = sealed.pop("backend test")
        assert agent.fails(f"--yes backend test {file}")["code"] == "not_in_profile"
    for name, cases in sealed.items():
        for case in cases:
            flags = (case if isinstance(case, str) else case[0]).format(**scene)
            error = agent.fails(f"--yes {TABLE[name].command} {flags}")
            assert error["code"] == "sealed", (name, case, error)
            assert error["suggestion"].startswith(("ppl proposal create --reason", "Ask a person"))
            assert code(agent.post(name, request_for(agent, name, case, scene))) == "sealed", (name, case)
    assert state(workspace) == before
    tried = 2 * sum(map(len, sealed.values()))
    assert data(agent.post("audit list", {"outcome": "sealed"}))["count"] == audited + tried


def test_the_stored_login_has_no_sealed_effect_from_another_terminal(workspace, scene):
    before, elsewhere = state(workspace), workspace.elsewhere
    for name, cases in SEALED.items():
        # This one gives only the page's address, and the page has a login of its own.
        for case in cases if name != "proposal review" else ():
            for confirmed in (True, False):
                request = request_for(elsewhere, name, case, scene) | {"yes": confirmed}
                answer = elsewhere.post(
                    name, request, headers={"Ppl-Terminal": "another"} if confirmed else {}
                )
                assert code(answer) == "login_required" and "--yes" not in str(answer), (name, case)
    assert state(workspace) == before
    for noun, request in (("deployment", "live@production"), ("application", "front")):
        assert "url" in data(workspace.person.post(f"{noun} get", {noun: request}))
        assert "url" not in data(elsewhere.post(f"{noun} get", {noun: request}))


def test_the_same_requests_would_work_for_a_person(workspace, scene):
    """So the refusals above come from the seal, and not from a mistake in the cases."""
    person, before = workspace.person, state(workspace)
    refused = {}
    for name, cases in SEALED.items():
        for case in cases:
            dry = {"dry_run": True} if "dry_run" in TABLE[name].request.__struct_fields__ else {}
            status, body = person.post(name, request_for(person, name, case, scene) | dry)
            if status != 200:
                refused[name] = body["error"]["code"]
    # Neither backend has a schedule.
    assert refused.pop("backend pause") == refused.pop("backend resume") == "conflict"
    assert refused.pop("server restore") in ("conflict", "not_found")
    in_use = ("component delete", "backend delete", "workspace delete", "runtime update", "volume delete")
    assert refused == dict.fromkeys(in_use, "in_use")
    assert state(workspace) == before


def test_an_always_sealed_operation_is_refused_before_its_body_is_read(workspace):
    for name, operation in TABLE.items():
        if operation.seal is Seal.ALWAYS:
            assert code(workspace.agent().post(name, b"{not json")) == "sealed", name
            assert code(post(workspace.url + operation.route, {})) == "not_logged_in", name


def test_no_read_shows_an_agent_a_protected_url_or_a_secret(workspace, scene):
    person, agent = workspace.person, workspace.agent()
    keys = [person("backend forward live")["url"], person("application get front")["url"], scene["hook"]]
    keys = [url.rstrip("/").rpartition("/")[2] for url in [*keys, scene["key"]]]
    keys.append(person("application get front")["site_url"])
    seen = [agent("backend apply live.yml"), agent("audit list --limit 1000")]
    for (noun, record_id), record in state(workspace).items():
        assert "hunter2-value" not in str(record)
        if noun != "type":
            seen.append(agent(noun, "get", record_id))
    seen.append(agent("deployment activity live@production"))
    assert agent("deployment get live@production")["vertices"][0]["status"] == "running"
    assert not [secret for secret in [*keys, "hunter2-value"] if secret in str(seen)]


def test_the_cookie_of_a_deployments_page_reads_nothing_private_and_rolls_nothing_back(workspace, scene):
    person, agent = workspace.person, workspace.agent()
    release(workspace, "number", "str(int(value))")
    for component in ("shout", "number"):
        url = chain(person, "bank", component, "--deploy", "--runtime", "production", "--yes")["url"]
    assert post(url, "card 4242")[0] == 500
    (error,) = agent("deployment activity bank@production")["errors"]
    assert error["code"] == "component_error" and "card 4242" not in error["error"]

    # The login is fresh, so its commit window is open.
    visitor, path = Visitor(workspace), "/review/deployments/bank@production"
    unlocked, key = visitor.log_in(path), url.rpartition("/")[2]
    assert "card 4242" in unlocked.text and key not in unlocked.text
    for address in ("/review/deployments", path, f"{path}?follow=1&ticket=guess", f"{path}/rollback"):
        page = visitor.send(address)
        assert page.status == 200
        assert not [private for private in ("card 4242", key, "ticket") if private in page.text], address
    form = {name: page.field(name) for name in ("csrf", "form_id", "to", "replacing")}
    for proof in ({}, {"ticket": "guess"}, {"password": agent.token}):
        for action, address in (("rollback", f"{path}/rollback"), ("unlock", path)):
            refusal = visitor.send(address, form | proof | {"action": action})
            assert refusal.status == 401 and "card 4242" not in refusal.text
    form |= {"action": "rollback", "password": PASSWORD}
    assert visitor.send(f"{path}/rollback", form, Origin="http://127.0.0.1:1").status == 403
    assert visitor.send(f"{path}/rollback", form | {"csrf": ""}).status == 403
    assert agent("deployment list --backend bank")["count"] == 2


def test_a_runtime_that_is_open_to_agents_lets_them_look_but_not_change(workspace, scene):
    agent = workspace.agent()
    chain(workspace.person, "shown", "shout", "--deploy", "--runtime", "open", "--yes")
    assert call(agent, "shown", "hi") == "HI!"
    assert post(agent("backend forward shown")["url"], "hi") == (200, "HI!")
    assert agent("backend logs shown") == []
    for command in ("backend undeploy shown", "backend forward shown --rotate", "key create shown --name a"):
        assert agent.fails(command)["code"] == "sealed"


def test_no_open_change_reaches_what_is_protected(workspace, scene):
    person, agent = workspace.person, workspace.agent()

    def protected():
        deployment = person("deployment get live@production")
        [vertex] = deployment.pop("vertices")
        # These follow the calls, of which this function makes one.
        del deployment["health"], deployment["recent"]
        records = [
            person(command)
            for command in ("application get front", "component get shout", "file get notes.txt")
        ]
        return deployment, vertex["pids"], call(person, "live", "hi"), records

    before = protected()
    for name, body in OPEN.items():
        if body:
            status, answer = agent.post(name, request_for(agent, name, ("", body), scene))
            assert status in (200, 409), (name, answer)
    after = protected()
    for records in (before[3], after[3]):
        del records[0]["needs"]["shout"]["health"], records[1]["used_by"], records[2]["used_by"]
    assert after == before


def test_a_yes_at_the_prompt_covers_only_what_it_showed(workspace):
    agent = workspace.agent()
    publish(agent, "raced", "'read by the person'")
    with workspace.person.terminal("component promote raced") as screen:
        screen.expect("raced v1")
        publish(agent, "raced", "'slipped in'")
        screen.answer("[y/N]", "y")
        screen.expect("raced v2")
        screen.answer("[y/N]", "n")
        assert screen.finish() == 1
    assert agent("component get raced")["status"] == "prerelease"


def test_the_commit_window(fresh):
    fresh.login()
    person = fresh.person
    assert person.fails("runtime create one")["code"] == "confirmation_required"
    person("runtime create one --yes")
    person("--agent=general runtime list")
    # Dropping the flag gains nothing.
    assert person.fails("runtime create two --yes")["code"] == "login_required"
    assert person("backend create allowed")["name"] == "allowed"
    person("login --once --password-stdin -- runtime create two --yes", stdin=PASSWORD)
    assert person.fails("runtime create three --yes")["code"] == "login_required"
    fresh.login()
    human = {"Authorization": f"Bearer {person.token}"}
    person("mode general")
    assert code(post(fresh.url + "/v1/runtime/list", {}, headers=human)) == "not_logged_in"
    assert (
        code(person.post("runtime create", {"name": "x", "yes": True}, headers={"Ppl-Profile": "human"}))
        == "login_required"
    )
    machine = {"Authorization": f"Bearer {fresh.record['machine_token']}"}
    assert (
        code(post(fresh.url + "/v1/runtime/create", {"name": "x", "yes": True}, headers=machine))
        == "not_logged_in"
    )


def test_a_login_commits_only_where_its_password_was_typed(fresh):
    fresh.login()
    person, elsewhere = fresh.person, fresh.elsewhere
    # With --json the launcher sends the command, and without it the full CLI does.
    assert elsewhere.fails("team create one --yes")["code"] == "login_required"
    refusal = elsewhere.run("team create one")
    assert "Type your password" in refusal.stderr and "--yes" not in refusal.stderr
    script = [
        sys.executable,
        "-c",
        "from ppl.client import Client; Client().call('team create', name='one', yes=True)",
    ]
    options = {"env": person.environment(), "capture_output": True, "text": True}
    assert "Type your password" in subprocess.run(script, start_new_session=True, **options).stderr
    assert subprocess.run(script, **options).returncode == 0
    assert elsewhere("backend create allowed")["name"] == "allowed"

    person("token create --profile general --yes --idempotency-key kept")
    replayed = elsewhere.fails("token create --profile general --yes --idempotency-key kept")
    assert replayed["code"] == "login_required"

    with elsewhere.terminal("team create two") as screen:
        screen.answer("Password for admin: ", PASSWORD)
        screen.answer("[y/N]", "y")
        assert screen.finish() == 0
    elsewhere("login --password-stdin", stdin=PASSWORD)
    # The first terminal's window is still open, and a third has none.
    assert person.start("--json team create three --yes").communicate()[1] == b""
    assert elsewhere.fails("team create four --yes")["code"] == "login_required"

    # An agent's call ends the windows of all terminals, and the password reopens only its own.
    elsewhere("--agent=general whoami")
    elsewhere("login --password-stdin", stdin=PASSWORD)
    assert person.fails("team create four --yes")["code"] == "login_required"


@pytest.mark.parametrize(
    ("name", "before", "closing"),
    [("unprotected", "", "--protected"), ("opened", "--protected --open-to-agents", "--no-open-to-agents")],
)
def test_closing_a_runtime_replaces_the_urls_that_agents_have_seen(workspace, scene, name, before, closing):
    person, agent = workspace.person, workspace.agent()
    person(f"runtime create {name} --yes")
    in_grace = chain(agent, name, "shout", "--deploy", "--runtime", name)["url"]
    own = agent(f"backend forward {name} --rotate --grace 1h")["url"]
    agents, persons = (
        actor(f"key create {name} --name {key}")["url"] for actor, key in ((agent, "a"), (person, "p"))
    )
    needs, pages = {"role": {"backend": name, "runtime": name}}, []
    for page in (f"{name}_page", f"{name}_trashed"):
        pages.append(agent("application", "deploy", application_folder(workspace, page, needs))["url"])
    agent(f"application delete {name}_trashed --yes")
    unrelated = chain(agent, f"{name}_other", "shout", "--deploy")["url"]
    person(f"runtime update {name} {before} --yes")
    seen = [in_grace, own, agents, *(f"{page.rstrip('/')}/api/role" for page in pages)]

    question = person.fails(f"runtime update {name} {closing}")
    assert "replace the URLs" in question["error"] and "--keep-urls" in question["detail"]
    assert (
        f"backend {name}, application {name}_page, application {name}_trashed, key a." in question["detail"]
    )
    proposal = agent(f"proposal create --reason Live -- runtime update {name} {closing}")["id"]
    assert "1 backend, 2 applications, 1 key." in person.text(f"proposal get {proposal}")
    assert [post(url, "hi")[0] for url in seen] == [200, 200, 200, 200, 404]

    person(f"proposal approve {proposal} --yes" if before else f"runtime update {name} {closing} --yes")
    person(f"trash restore {name}_trashed --yes")
    assert [post(url, "hi")[0] for url in seen] == [404] * 5
    page = person(f"application get {name}_page")["url"].rstrip("/")
    for url in (person(f"backend forward {name}")["url"], f"{page}/api/role", persons, unrelated):
        assert post(url, "hi") == (200, "HI!")


def test_a_proposal_to_keep_the_urls_warns_first(workspace, scene):
    person, agent = workspace.person, workspace.agent()
    person("runtime create kept --yes")
    url = chain(agent, "kept", "shout", "--deploy", "--runtime", "kept")["url"]
    proposal = agent("proposal create --reason Live -- runtime update kept --protected --keep-urls")["id"]
    assert "any URL that they have seen" in person(f"proposal get {proposal}")["gains"][0]["text"]
    person(f"proposal approve {proposal} --yes")
    assert post(url, "hi") == (200, "HI!")
