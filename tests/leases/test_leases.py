"""What a lease holds, what it may touch, and what each way of ending it leaves."""

import shlex
import time
from functools import partial
from urllib.parse import urlsplit

import pytest
from sqlalchemy import select, update

from harness import eventually, post
from ppl.client import Client
from ppl.store.deployments import Deployment
from ppl.store.leases import Lease
from scenes import SUFFIX, application_folder, call, chain, code, data, publish, release, upload
from visitor import Visitor

pytestmark = pytest.mark.in_process

COUNTER = """
import os

def {name}(text: str) -> str:
    with open(os.environ["PPL_VOLUME_{name}".upper()] + "/seen", "a+") as seen:
        seen.write(text)
        seen.seek(0)
        return "{mark}:" + seen.read()
"""
WEB_APP = """
def web(environ, start_response):
    start_response("200 OK", [])
    return [b"up"]
"""


@pytest.fixture(scope="module")
def agent(workspace):
    workspace.person("runtime create production --protected --yes")
    return workspace.agent()


@pytest.fixture
def lease(agent):
    return agent("lease create")["id"]


def held(answer):
    return sorted(f"{each['kind']} {each['name']}" for each in answer["records"])


def publish_in(agent, lease, name, expression, **manifest):
    folder = agent.workspace.write_component(name, expression, **manifest)
    return agent("component", "publish", folder, "--lease", lease)


@pytest.mark.slow
def test_two_leases_deploy_one_function_beside_the_permanent_one(workspace, agent):
    def deploy(mark, *flags):
        workspace.write("shop/app.py", COUNTER.format(name="predict", mark=mark))
        return agent("deploy", "shop/app.py:predict", "--volume", "predict", *flags)["url"]

    deploy("main")
    one, two = (agent(f"lease create --name {name}")["name"] for name in ("one", "two"))
    url = deploy("one", "--lease", one)
    deploy("two", "--lease", two)
    assert call(agent, "predict", "a") == "main:a"
    assert call(agent, "predict", "b", "--lease", one) == "one:b"
    assert call(agent, "predict", "c", "--lease", two) == "two:c"
    for noun in ("component", "backend", "deployment", "volume"):
        lists = [agent(f"{noun} list --lease '{each}'")["items"] for each in ("", one, two)]
        ids = [[row["id"] for row in rows if row["name"].startswith("predict")] for rows in lists]
        assert [len(each) for each in ids] == [1, 1, 1] and len({each[0] for each in ids}) == 3, noun

    key = agent("key create predict --name reviewer --lease one")["url"]
    page = application_folder(workspace, "page", {"predict": "predict"})
    page_url = agent("application", "deploy", page, "--lease", one)["url"]
    assert post(page_url + "api/predict", "d") == (200, "one:bd")
    upload(agent, "weights.txt", "1", "--lease", one)
    workspace.write("cases.jsonl", '{"input": "a", "expect": "b"}\n')
    agent("eval create exam --backend predict --data cases.jsonl --lease one")
    agent("backend create fresh --lease one")
    previewed = agent("backend get predict --lease one")["id"]
    assert (
        agent(f"deployment list --backend {previewed}")["count"]
        == agent(f"key list {previewed}")["count"]
        == 1
    )
    everything = held(agent("lease get one"))
    assert everything == [
        *("application page", "backend fresh", "backend predict", "component predict"),
        *("deployment predict@local", "eval exam", "file weights.txt", "key reviewer", "volume predict"),
    ]

    assert held(agent("lease rollback one")) == everything
    assert [post(each, "x")[0] for each in (url, key, page_url + "api/predict")] == [404] * 3
    assert {"page", "predict", "weights.txt"} <= {row["name"] for row in agent("trash list")["items"]}
    assert agent("eval list")["count"] == 0
    assert call(agent, "predict", "e") == "main:ae"
    assert call(agent, "predict", "f", "--lease", two) == "two:cf"

    # A volume's files are no rows, and they are outside the lease all the same.
    outside = agent("volume get predict")["id"]
    assert agent.fails(f"volume snapshot {outside} --lease two")["code"] == "conflict"
    agent("lease create --name three")
    agent("volume copy predict --lease three")
    deploy("three", "--lease", "three")
    assert call(agent, "predict", "g", "--lease", "three") == "three:aeg"
    assert call(agent, "predict", "h") == "main:aeh"
    for each in (two, "three"):
        agent("lease", "rollback", each)


def test_a_change_to_an_existing_backend_is_refused_with_its_fork(agent, lease):
    publish(agent, "shout", "value + config.suffix", config_schema=SUFFIX)
    chain(agent, "loud", "shout")
    before = agent("backend get loud")
    edit = f"backend change-parameter loud step suffix ? --lease {lease}"
    for command in ("backend deploy loud", "backend delete loud", "backend update loud --name other"):
        assert "backend fork" in agent.fails(f"{command} --lease {lease}")["suggestion"]
    refusal = agent.fails(edit)
    assert refusal["suggestion"] == f"ppl backend fork {before['id']} loud --lease {lease}"
    agent(refusal["suggestion"])
    agent(edit)
    assert agent(f"backend get loud --lease {lease}")["vertices"][0]["parameters"] == {"suffix": "?"}
    assert agent("backend get loud") == before


def test_nothing_outside_reaches_into_a_lease(workspace, agent, lease):
    version = publish_in(agent, lease, "inner", "value")
    missing = agent.fails("component get inner")
    assert (missing["code"], missing["suggestion"]) == ("not_found", f"ppl lease get {lease}")
    other = agent("lease create")["id"]
    for flags in ("", f"--lease {other}"):
        backend = agent(f"backend create outer {flags}")["id"]
        assert (
            "only that may use it"
            in agent.fails(f"backend add-vertex {backend} {version['id']} {flags}")["error"]
        )
        refusal = agent.fails(f"component delete {version['component_id']} --yes {flags}")
        assert refusal["suggestion"].endswith(f"--lease {lease}")
    secret = workspace.person.fails(f"secret create token --lease {lease} --yes", stdin="value")
    assert "outside the lease" in secret["error"]


def test_a_commit_keeps_it_and_adds_its_prereleases_to_the_permanent_component(workspace, agent, lease):
    first = release(workspace, "tag", "'first'")
    version = publish_in(agent, lease, "tag", "'second'")
    chain(agent, "tagged", "tag", "--lease", lease)
    assert len(agent("component versions tag")) == 1
    assert held(agent("lease", "commit", lease)) == ["backend tagged", "component tag"]
    versions = [(each["id"], each["number"], each["status"]) for each in agent("component versions tag")]
    assert versions == [(first["id"], 1, "released"), (version["id"], 2, "prerelease")]
    assert agent("backend get tagged")["vertices"][0]["version"] == 2
    assert "at v2" in agent("component get tag")["used_by"][0]
    agent("backend scale tagged step 2")
    agent("backend undo tagged")
    assert agent.fails("lease", "rollback", lease)["fields"] == {"lease": "committed"}
    assert agent.fails(f"backend list --lease {lease}")["fields"] == {"lease": "committed"}


def test_a_commit_takes_no_name_from_anything_outside(agent, lease):
    outside = agent("backend create twin")["id"]
    agent(f"backend create twin --lease {lease}")
    refusal = agent.fails("lease", "commit", lease)
    agent(refusal["suggestion"].replace("NEW_NAME", "twin_2"))
    assert held(agent("lease", "commit", lease)) == ["backend twin_2"]
    assert agent("backend get twin")["id"] == outside


def test_a_proposed_release_outlasts_its_lease(workspace, agent, lease):
    release(workspace, "greet", "'old'")
    version = publish_in(agent, lease, "greet", "'new'")
    publish_in(agent, lease, "scrap", "value")
    refusal = agent.fails(f"component promote greet --lease {lease}")
    proposal = agent(refusal["suggestion"])
    assert proposal["actions"] == ["release greet v2 to every team"]
    assert held(agent("lease", "rollback", lease)) == ["component scrap"]
    workspace.person("proposal", "approve", proposal["id"], "--yes")
    assert agent("component get greet")["version_id"] == version["id"]


@pytest.mark.slow
def test_a_proposed_deploy_keeps_its_backend_but_not_its_preview(workspace, agent, lease):
    workspace.write("bill/app.py", COUNTER.format(name="bill", mark="new"))
    preview = agent(f"deploy bill/app.py:bill --volume bill --lease {lease}")["url"]
    assert post(preview, "a") == (200, "new:a")
    proposal = agent(
        f"proposal create --reason Ready --lease {lease} -- backend deploy bill --runtime production"
    )
    assert "backend bill, component bill" in proposal["warnings"][0]
    assert held(agent("lease", "rollback", lease)) == ["deployment bill@local", "volume bill"]
    assert post(preview, "a")[0] == 404
    assert workspace.person("proposal", "approve", proposal["id"], "--yes")["status"] == "approved"
    assert call(workspace.person, "bill", "b") == "new:b"

    again = agent("lease create")["id"]
    command = "proposal create --reason More -- deploy bill/app.py:bill --runtime production"
    refusal = agent.fails(f"{command} --lease {again}")
    assert refusal["code"] == "conflict" and "--lease ''" in refusal["detail"]
    assert held(agent("lease", "get", again)) == []


def test_a_lease_holds_nothing_released_or_protected(workspace, agent, lease):
    person = workspace.person
    publish_in(agent, lease, "draft", "value")
    assert "nothing released" in person.fails(f"component promote draft --lease {lease} --yes")["error"]
    release(workspace, "stable")
    chain(agent, "steady", "stable", "--lease", lease)
    deploy = f"backend deploy steady --runtime production --lease {lease} --yes"
    assert agent.fails(deploy)["code"] == "sealed"
    assert "protected runtime" in person.fails(deploy)["error"]
    person("runtime create staging --yes")
    page = application_folder(workspace, "front", {"api": {"backend": "steady", "runtime": "staging"}})
    agent("application", "deploy", page, "--lease", lease)
    assert person.fails("runtime update staging --protected --yes")["code"] == "in_use"
    agent("lease", "rollback", lease)
    person("runtime update staging --protected --yes")


def test_only_its_maker_or_a_maintainer_joins_or_ends_one(workspace):
    def member(name, role, profile):
        workspace.person(f"user create {name} --service --yes")
        workspace.person(f"team add-member default {name} --role {role} --yes")
        return workspace.holder_of(
            workspace.person(f"token create --profile {profile} --user {name} --yes")["token"]
        )

    maker, other = member("maker", "developer", "application"), member("other", "developer", "general")
    maker("lease create --name mine")
    maker("application create own --lease mine")
    assert maker.fails("backend create own --lease mine")["code"] == "not_in_profile"
    for command in ("backend create own --lease", "lease extend", "lease commit", "lease rollback"):
        assert other.fails(f"{command} mine")["code"] == "forbidden"
    assert member("reader", "viewer", "general").fails("lease create")["code"] == "forbidden"
    assert held(member("chief", "maintainer", "ci-cd")("lease rollback mine")) == ["application own"]


def test_it_holds_records_of_one_team(workspace, agent):
    team = workspace.person("team create search --yes")["id"]
    lease = agent("lease create --team search")["id"]
    assert agent(f"backend create finder --lease {lease}")["team_id"] == team
    assert agent.fails(f"backend create stray --team default --lease {lease}")["code"] == "conflict"


def test_the_end_of_its_time_is_a_rollback_and_the_trash_undoes_one(workspace, agent):
    lease = agent("lease create --name brief --ttl 1m")
    backend = agent("backend create fleeting --lease brief")["id"]
    longer = agent("lease extend brief --ttl 2d")["expires_at"]
    assert lease["expires_at"] < longer == agent("lease extend brief --ttl 1s")["expires_at"]
    with workspace.database.writing() as db:
        db.execute(update(Lease).filter_by(id=lease["id"]).values(expires_at=time.time()))
    assert agent.fails("backend create late --lease brief")["fields"] == {"lease": "expired"}
    eventually(lambda: agent.run("trash", "get", backend).returncode == 0)
    entries = agent("audit list --limit 5")["items"]
    assert ("server", "lease rollback") in [(each["user"], each["operation"]) for each in entries]
    assert agent("lease rollback brief")["status"] == "expired"
    assert "brief" not in [each["name"] for each in agent("lease list")["items"]]
    assert agent("lease create --name brief")["id"] == agent("lease get brief")["id"] != lease["id"]
    agent("trash", "restore", backend)
    assert agent("backend get fleeting")["id"] == backend


def test_a_person_is_shown_what_a_lease_held(workspace, agent, lease):
    backend = agent(f"backend create shown --lease {lease}")["id"]
    assert " lease" in workspace.person.text("status")
    assert f"backend shown ({backend})" in workspace.person.text("lease", "rollback", lease)
    assert "default" in workspace.person.text("lease", "get", lease)


def test_a_function_of_another_project_does_not_join_a_component_by_a_commit(workspace, agent, lease):
    for project, flags in (("ours", ""), ("theirs", f"--lease {lease}")):
        workspace.write(f"{project}/app.py", f"def rank(text: str) -> str: return '{project}'")
        agent(f"component publish {project}/app.py:rank {flags}")
    assert agent.fails("lease", "commit", lease)["fields"] == {"name": "taken"}


@pytest.mark.slow
def test_a_schedule_and_a_site_end_with_their_lease(workspace, agent, lease):
    workspace.write("clock/app.py", WEB_APP + "def tick(text: str) -> str: return text")
    agent(f"deploy clock/app.py:tick --schedule @yearly --schedule-input '\"a\"' --lease {lease}")
    site = urlsplit(agent(f"deploy clock/app.py:web --lease {lease}")["site_url"])
    visit = partial(post, f"http://127.0.0.1:{site.port}/", "", headers={"Host": site.netloc})
    assert visit() == (200, b"up")
    scheduled = agent(f"deployment get tick --lease {lease}")["id"]
    assert Visitor(workspace).log_in(f"/review/deployments/{scheduled}").status == 200
    assert (
        agent.fails(f"backend pause {agent('deployment', 'get', scheduled)['backend_id']}")["code"]
        == "conflict"
    )
    agent("lease", "rollback", lease)
    assert visit()[0] == 404
    with workspace.database.reading() as db:
        assert db.scalar(select(Deployment.status).filter_by(id=scheduled)) == "stopped"


def test_a_dry_run_ends_nothing(agent, lease):
    agent(f"backend create stays --lease {lease}")
    for verb in ("rollback", "commit"):
        assert held(agent("lease", verb, lease, "--dry-run")) == ["backend stays"]
    assert held(agent("lease", "get", lease)) == ["backend stays"]


def test_bad_input_names_its_cause(agent, lease):
    assert [agent.fails(f"lease create --ttl {ttl}")["code"] for ttl in ("0s", "31d", "soon")] == [
        *("invalid", "invalid", "usage")
    ]
    assert agent.fails("lease rollback")["fields"] == {"lease": "missing"}
    assert agent.fails("backend list --lease nowhere")["suggestion"] == "ppl lease list"
    agent("lease create --name twice")
    assert agent.fails("lease create --name twice")["fields"] == {"name": "taken"}
    inner = {"reason": "r", "operation": "backend undeploy", "request": {"backend": "x", "lease": lease}}
    assert code(agent.post("proposal create", inner)) == "usage"


def test_a_suggestion_stays_in_the_lease(workspace, agent, lease):
    agent(f"backend create hinted --lease {lease}")
    assert shlex.split(agent.fails(f"backend create hinted --lease {lease}")["suggestion"])[-2:] == [
        "--lease",
        lease,
    ]
    assert workspace.person.text(f"backend create told --lease {lease}").rstrip().endswith(f"--lease {lease}")


def test_the_python_client_and_http_work_in_a_lease(workspace, agent, lease):
    Client(workspace.url, agent.token, lease=lease).call("backend create", name="by_client")
    data(agent.post("backend create", {"name": "by_http", "lease": lease}))
    assert held(agent("lease", "get", lease)) == ["backend by_client", "backend by_http"]
