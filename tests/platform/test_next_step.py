"""Each answer carries what the next step needs, and a dry run promises nothing that it made up."""

import json
import re
import shlex

import pytest

from harness import PASSWORD
from ppl.store.base import ID_PATTERN
from scenes import SUFFIX, application_folder, call, chain, chain_file, publish, release, upload

pytestmark = pytest.mark.in_process

PICKY = """
assert config.suffix != "stop", "cannot start"
def process(value):
    assert config.suffix != "fail", "cannot answer"
    return value + config.suffix
"""
SLOT = {"notes": {"file_type": "text", "config_key": "notes"}}


@pytest.fixture(scope="module")
def agent(workspace):
    workspace.person("runtime create production --protected --open-to-agents --yes")
    publish(workspace.agent(), "picky", PICKY, config_schema=SUFFIX, description="Adds a suffix.\nMore.")
    return workspace.agent()


def names(page):
    return [row["name"] for row in page["items"]]


def test_a_deploy_can_call_what_it_started_and_its_failures_name_the_change(agent):
    applied = chain(agent, "demo", "picky", "--deploy", "--data", '"hi"')
    assert (applied["status"], applied["output"]) == ("running", "hi!")
    assert agent("""backend call demo --data '"hi"' --trace""")["trace"][0]["component"] == "picky v1"

    agent("backend change-parameter demo step suffix stop")
    assert agent.fails("backend deploy demo --data '{cut'")["code"] == "usage"
    assert agent("deployment list --backend demo")["count"] == 1
    detail = agent.fails("backend deploy demo")["detail"]
    assert 'step.suffix: "!" -> "stop"' in detail and "Revision 1 still serves." in detail

    agent("backend change-parameter demo step suffix fail")
    error = agent.fails("""backend deploy demo --data '"hi"'""")
    assert error["code"] == "component_error" and error["detail"].startswith("The deploy worked: revision 3")
    assert "step runs picky v1." in error["detail"] and '"!" -> "fail"' in error["detail"]
    assert '\n"hi!"\n' in agent.workspace.person.text("""backend rollback demo --data '"hi"'""")


def test_data_needs_a_deploy_that_happens_now(agent):
    file = chain_file(agent.workspace, "later", "picky")
    assert agent.fails("backend", "apply", file, "--data", "1")["suggestion"].endswith("--deploy")
    deploy = ["backend", "apply", str(file), "--deploy", "--runtime", "production"]
    proposal = f"ppl proposal create --reason TEXT -- {shlex.join(deploy)}"
    assert agent.fails(*deploy, "--data", "1")["suggestion"] == proposal
    assert agent.fails(f"{proposal} --data 1")["suggestion"].endswith(proposal.removeprefix("ppl"))
    assert "later" not in names(agent("backend list"))


def test_a_refused_graph_names_the_edit_that_broke_it_and_what_fits_its_slots(agent):
    publish(agent, "reader", file_schema=SLOT)
    upload(agent, "words.txt")
    backend = chain(agent, "broken", "reader", files={"notes": "words.txt"})["id"]
    assert agent("backend get broken")["vertices"][0]["file_names"] == {"notes": "words.txt"}
    agent("backend remove-file broken step")
    for verb in ("validate", "deploy"):
        detail = agent.fails(f"backend {verb} broken")["detail"]
        assert "step.notes takes a file of type text (the team has words.txt)." in detail
        assert (
            f"until revision 2, by admin: unbind step.notes. To take that back: ppl backend undo {backend}"
            in detail
        )
    agent("backend scale broken step 2")
    agent("backend undo broken")
    assert agent("backend undo broken --dry-run")["summary"] == "undo 1 edit: unbind step.notes"


def test_an_open_input_is_offered_the_one_loose_output_that_fits(agent):
    vertices = dict.fromkeys("abc", "picky")
    content = {"name": "gap", "vertices": vertices, "edges": ["input -> a", "b -> c"]}
    agent("backend", "apply", agent.workspace.write("gap.yml", json.dumps(content)))
    assert agent.fails("backend validate gap")["suggestion"] == "ppl backend connect gap a b"


def test_what_only_a_person_can_resolve_suggests_the_proposal(workspace, agent):
    backend = chain(agent, "unreleased", "picky")["id"]
    for command in ("validate", "call"):
        suggestion = agent.fails(f"backend {command} unreleased --runtime production")["suggestion"]
        assert suggestion.startswith(
            f"ppl proposal create --reason TEXT -- backend deploy {backend} --runtime"
        )
    assert agent(suggestion)["status"] == "pending"
    told = workspace.person.fails("backend validate unreleased --runtime production")["suggestion"]
    assert told.startswith("ppl component promote")

    workspace.person("runtime create small --max-workers 1 --yes")
    agent("backend scale unreleased step 3")
    suggestion = agent.fails("backend deploy unreleased --runtime small")["suggestion"]
    assert suggestion.endswith("--max-workers 3") and agent(suggestion)["status"] == "pending"


def test_a_dry_run_says_what_would_happen_and_invents_no_id(workspace, agent):
    workspace.write_component("unsent", "value")
    planned = chain(agent, "planned", "./unsent", "--deploy", "--dry-run", "--data", '"hi"')
    assert (planned["status"], planned["would"]) == (
        "would_deploy",
        ["deploy revision 1 of planned on local"],
    )
    assert planned["published"] == {"unsent": ""} and not re.search(ID_PATTERN, json.dumps(planned))
    shown = workspace.person.text("backend apply planned.yml --deploy --dry-run")
    assert "It would deploy revision 1 of planned on local." in shown and "deploying" not in shown
    kept = agent("backend create kept")["id"]
    assert agent("backend delete kept --dry-run")["id"] == kept

    url = chain(agent, "steady", "picky", "--deploy")["url"]
    assert agent("backend restart steady --dry-run")["status"] == "would_deploy"
    assert agent("backend undeploy steady --dry-run")["status"] == "would_stop"
    assert agent("backend forward steady --rotate --dry-run")["url"] == ""
    assert agent("backend apply steady.yml --deploy --dry-run")["url"] == url
    workspace.write("page/index.html", "<p>Hello")
    workspace.write("page/application.json", '{"name": "page"}')
    assert agent("application deploy page --dry-run")["url"] == ""
    assert agent("proposal create --reason Ready --dry-run -- component promote picky")["review_url"] == ""
    assert workspace.person("token create unissued --profile ci-cd --dry-run")["token"] == ""
    agent("backend undeploy steady --yes")


def test_an_update_with_no_flag_says_so_and_a_token_takes_a_name(workspace, agent):
    assert "nothing changed" in agent("component update picky")["warnings"][0]
    assert agent("component update picky --name picky")["warnings"] == []
    done = workspace.person.run("component update picky")
    assert "nothing changed" in done.stderr and "Updated" not in done.stdout
    chain(agent, "pending", "picky")
    proposal = agent("proposal create --reason Ready -- backend deploy pending --runtime production")["id"]
    assert "nothing changed" in workspace.person("runtime update production")["warnings"][0]
    assert agent(f"proposal withdraw {proposal}")["status"] == "withdrawn"
    empty = agent("proposal create --reason Empty -- runtime update production")["id"]
    workspace.person(f"proposal approve {empty} --yes")
    assert agent(f"proposal get {empty}")["status"] == "approved"
    workspace.person("token create nightly --profile ci-cd --yes")
    assert agent("token get nightly")["profile"] == "ci-cd"
    assert workspace.person.fails("token create one --name two --profile ci-cd --yes")["code"] == "usage"


def test_rows_say_how_they_matched_and_what_they_are(agent):
    for name in ("invoice", "invoice_totals", "invoise"):
        agent(f"backend create {name}")
    found = agent("backend list --query invoice")["items"]
    assert [row["match"] for row in found] == ["exact", "substring", "similar"]
    assert agent("backend list --query invoice --exact")["count"] == 2
    assert agent("component list --query picky")["items"][0]["description"] == "Adds a suffix."


def test_one_delete_takes_several_kinds_in_any_order_or_deletes_nothing(workspace, agent):
    publish(agent, "old", file_schema=SLOT)
    upload(agent, "old.txt")
    upload(agent, "stray.txt")
    backend = chain(agent, "old", "old", "--deploy", files={"notes": "old.txt"})["id"]
    agent("application", "deploy", application_folder(workspace, "old_site", {"ask": "old"}))
    assert f"backend old ({backend}) at v1" in agent("component get old")["used_by"]
    assert {"stray.txt", "old.txt"} & set(names(agent("file list --unused"))) == {"stray.txt"}
    assert "old" not in names(agent("backend list --unused")) + names(agent("component list --unused"))

    everything = "delete old.txt component:old backend:old old_site"
    assert agent.fails("delete old --yes")["code"] == "ambiguous"
    assert agent.fails(f"{everything} --undeploy")["code"] == "confirmation_required"
    assert agent.fails(f"{everything} --yes")["code"] == "in_use"
    assert agent.fails(f"{everything} absent --undeploy --yes")["code"] == "not_found"
    assert workspace.agent("backend").fails(f"{everything} --undeploy --yes")["code"] == "not_in_profile"
    assert call(agent, "old", "hi") == "HI" and agent("trash list")["count"] == 0

    freed = agent("delete backend:old old_site --undeploy --dry-run")["now_unused"]
    assert freed == ["component:old", "file:old.txt"]
    deleted = agent(f"{everything} --undeploy --yes")["deleted"]
    assert [each["kind"] for each in deleted] == ["application", "backend", "component", "file"]
    assert agent("trash list")["count"] == 4
    upload(agent, "stray2.txt")
    assert len(agent("file delete stray.txt stray2.txt --yes")["deleted"]) == 2


def test_another_teams_records_are_told_only_by_their_team(workspace, agent):
    person = workspace.person
    release(workspace, "shared")
    person("team create search --yes")
    person("user create outsider --password-stdin --yes", stdin=PASSWORD)
    person("team add-member search outsider --role developer --yes")
    person("team remove-member default outsider --yes")
    for name in ("hidden_one", "hidden_two"):
        chain(agent, name, "shared")
    own = chain(agent, "own", "shared", "--team", "search")["id"]
    session = person.post("session login", {"user": "outsider", "password": PASSWORD})[1]["data"]
    outsider = workspace.holder_of(session["token"])
    assert outsider("component get shared")["used_by"] == [
        f"backend own ({own}) at v1",
        "a backend of the team default",
    ]
    assert len(agent("component get shared")["used_by"]) == 3


def test_a_backend_tells_its_recent_edits_with_the_values_that_they_replaced(agent):
    publish(agent, "tuned", config_schema={"count": {"type": "Int64", "default": 0}})
    chain(agent, "tuning", "tuned")
    for count in range(1, 7):
        agent(f"backend change-parameter tuning step count {count}")
    backend = agent("backend get tuning")
    assert backend["last_edit"]["summary"] == "set step.count to 6 (was 5)"
    assert backend["earlier_edits"] == [
        f"{count + 1}, by admin: set step.count to {count} (was {count - 1})" for count in (5, 4, 3, 2)
    ]
    assert agent("backend get tuning --revision 2")["last_edit"]["summary"] == "set step.count to 1"


def test_a_restored_backend_says_where_it_ran_and_returns_to_its_url(agent):
    publish(agent, "missed")
    url = chain(agent, "missing", "missed", "--deploy")["url"]
    agent("delete backend:missing --undeploy --yes")
    [warning] = agent("trash restore missing")["warnings"]
    assert "Revision 1 last ran on local" in warning
    assert agent("backend deploy missing")["url"] == url


def test_a_listed_proposal_has_the_first_line_of_its_reason(agent):
    publish(agent, "offered")
    agent(
        "proposal",
        "create",
        "--reason",
        "It is ready.\nSee the tests.",
        "--",
        "component",
        "promote",
        "offered",
    )
    assert agent("proposal list")["items"][0]["description"] == "It is ready."


def test_a_backend_says_how_its_graph_differs_from_what_runs(agent):
    publish(agent, "lagging", config_schema={"count": {"type": "Int64", "default": 0}})
    chain(agent, "behind", "lagging", "--deploy", parameters={"count": 1})
    assert agent("backend get behind")["deployments"][0]["undeployed"] == []
    agent("backend change-parameter behind step count 2")
    [deployment] = agent("backend get behind")["deployments"]
    assert deployment["undeployed"] == ["change parameter step.count: 1 -> 2"]
