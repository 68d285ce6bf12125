"""The audit says what really happened, to what, and can be narrowed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PASSWORD, eventually, post
from scenes import application_folder, chain, chain_file, data, publish

pytestmark = pytest.mark.in_process


def entries(actor, *flags):
    return actor("audit", "list", *flags)["items"]


def test_a_deploy_has_its_revision_and_the_outcome_that_happened(workspace):
    agent = workspace.agent()
    publish(agent, "sound")
    publish(agent, "unsound", "1 / 0\ndef process(value):\n    return value")
    chain(agent, "shop", "sound")
    good = agent("backend deploy shop")
    failed = agent.fails("backend", "apply", chain_file(workspace, "shop", "unsound"), "--deploy")
    again = agent.fails("backend deploy shop")
    agent("backend", "rollback", "shop", "--to", good["id"])

    def outcomes(error):
        found = entries(agent, "--target", "shop")
        return {
            (each["operation"], each["outcome"]) for each in found if each["trace_id"] == error["trace_id"]
        }

    assert outcomes(failed) == {("backend deploy", "deploy_failed"), ("backend apply", "deploy_failed")}
    assert outcomes(again) == {("backend deploy", "deploy_failed")}
    deploys = entries(agent, "--operation", "backend deploy")
    assert [each["outcome"] for each in deploys] == ["ok", "deploy_failed", "deploy_failed", "ok"]
    assert deploys[0]["operation"] == "backend rollback"
    assert deploys[-1]["target"].endswith(f"revision {good['revision']} as {good['id']}")
    (rollback,) = entries(agent, "--operation", "backend rollback")
    assert f"revision {good['revision']} as " in rollback["target"] and rollback["team"] and rollback["token"]

    for page in ("one", "two"):
        agent("application", "deploy", application_folder(workspace, "front", {}, page))
    agent("application rollback front")
    found = entries(agent, "--operation", "application")
    assert [each["target"].rpartition(", ")[2] for each in found] == ["release 1", "release 2", "release 1"]


def test_a_teams_maintainer_sees_a_refused_promotion(workspace):
    person, agent = workspace.person, workspace.agent()
    version = publish(agent, "eager")
    agent.fails("component promote ./eager")
    agent.fails("component promote eager --no-such-flag")
    agent.fails("component promote --version " + version["id"])
    data(person.post("user create", {"name": "mia", "role": "maintainer", "password": PASSWORD, "yes": True}))
    login = data(post(workspace.url + "/v1/session/login", {"user": "mia", "password": PASSWORD}))
    maintainer = workspace.holder_of(login["token"])

    by_version, by_name, by_folder = entries(maintainer, "--refusals", "--agents", "--target", "EAGER")
    assert by_name["target"] == by_folder["target"] == f"eager ({version['component_id']})"
    assert by_version["target"] == by_name["target"] + ", v1"
    assert (by_name["outcome"], by_name["team"]) == ("sealed", person("team list")["items"][0]["name"])
    assert by_name["token"] in [each["name"] for each in person("token list")["items"]]
    assert entries(maintainer, "--outcome", "Sealed") == [by_version, by_name, by_folder]
    assert entries(maintainer, "--target", "%") == []
    proposal = agent("proposal create --reason Ready -- component promote eager")
    agent.fails("proposal", "approve", proposal["id"])
    (approval,) = entries(maintainer, "--operation", "proposal approve")
    assert approval["outcome"] == "sealed" and proposal["id"] in approval["target"]
    assert "not_in_profile" in maintainer.fails("audit list --outcome seeled")["fields"]["outcome"]


def test_a_refused_create_or_delete_names_its_target_and_never_a_secret(workspace):
    agent = workspace.agent()
    for actor, command, target in [
        (agent, "runtime create vault", "vault"),
        (agent, "team create ghosts", "ghosts"),
        (agent, "runtime delete local", "local"),
        (agent, "team delete nobody", "nobody"),
        (agent, "webhook create http://127.0.0.1/KEY --name chat", "chat"),
        (workspace.agent("component"), "backend create depot", "depot"),
        (workspace.agent("ci-cd"), "backend delete depot", "depot"),
    ]:
        entry = agent("audit", "get", actor.fails(command)["trace_id"])
        assert entry["target"].partition(" (")[0] == target and "KEY" not in str(entry)


def test_a_mistyped_password_is_a_persons(workspace):
    _, answer = post(workspace.url + "/v1/session/login", {"user": "admin", "password": "a slip"})
    entry = workspace.person("audit", "get", answer["error"]["trace_id"])
    assert (entry["user"], entry["profile"]) == ("admin", "human")


def test_a_cancelled_deploy_is_no_failure(workspace):
    agent = workspace.agent()
    publish(agent, "tardy", "import time\ntime.sleep(600)\ndef process(value):\n    return value")
    chain(agent, "late", "tardy")
    with ThreadPoolExecutor() as pool:
        deploy = pool.submit(agent.post, "backend deploy", {"backend": "late"})
        eventually(lambda: data(agent.post("deployment list", {"backend": "late"}))["count"])
        data(agent.post("backend undeploy", {"backend": "late"}))
        assert deploy.result()[1]["error"]["code"] == "deploy_failed"
    assert [
        each["outcome"] for each in entries(agent, "--operation", "backend deploy", "--target", "late")
    ] == ["cancelled"]


def test_entries_are_found_by_date(workspace):
    agent = workspace.agent()
    entry = agent("audit", "get", agent.fails("team create dated")["trace_id"])
    day, time = entry["created_at"][:10], entry["created_at"]

    def count(*flags):
        return len(entries(agent, "--target", "dated", *flags))

    assert count("--since", day, "--until", day) == count("--since", time, "--until", time) == 1
    assert count("--until", "2020-01-01") == count("--since", "2999-01-01 09:30") == 0
    assert "2026-03-02" in agent.fails("audit list --since 3/2/26")["fields"]["since"]
