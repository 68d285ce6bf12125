import sqlite3

import pytest

from harness import PASSWORD, post
from scenes import chain, code, data, publish, upload

pytestmark = pytest.mark.in_process


@pytest.fixture(scope="module")
def people(workspace):
    """Logins by user name: one of each role in the team `search`, and a developer in `ads`."""
    admin, logins = workspace.person, {}
    for team in ("search", "ads"):
        admin(f"team create {team} --yes")
    roles = {"viewer": "search", "developer": "search", "maintainer": "search"}
    for name, role, team in [
        *((role, role, team) for role, team in roles.items()),
        ("outsider", "developer", "ads"),
    ]:
        admin(f"user create {name} --role {role} --team {team} --password-stdin --yes", stdin=PASSWORD)
        logins[name] = workspace.holder_of(log_in(workspace, name, PASSWORD)[1]["data"]["token"])
    return logins


def log_in(workspace, user, password, **more):
    return post(workspace.url + "/v1/session/login", {"user": user, "password": password} | more)


def agent_of(person):
    return person.workspace.holder_of(person("token create --profile general --yes")["token"])


def test_a_teams_records_are_its_own_until_a_release(people):
    developer, outsider = people["developer"], people["outsider"]
    first = publish(developer, "ranker")
    file = upload(developer, "private.txt")
    chain(developer, "ranking", "ranker")
    for noun in ("component", "file", "backend"):
        assert outsider(f"{noun} list")["count"] == 0
    outsider("backend create theirs")
    for command in (
        f"component get {first['id']}",
        f"backend add-vertex theirs {first['id']}",
        f"file download {file['id']}",
    ):
        assert outsider.fails(command)["code"] == "not_found"
    assert "ranker" not in str(outsider.fails("component get rankr")) + str(outsider("audit list"))
    people["maintainer"]("component promote ranker --yes")
    publish(developer, "ranker", "value", "Int64", "Int64")
    [row] = outsider("component list")["items"]
    assert (row["versions"], row["signature"]) == (1, "String -> String")
    assert [version["id"] for version in outsider("component versions ranker")] == [first["id"]]
    assert outsider("component diff ranker")["version"] == 1
    assert outsider.fails("component diff ranker --against 2")["code"] == "not_found"
    assert outsider("backend add-vertex theirs ranker@newest")["summary"] == "add ranker (ranker v1)"
    assert outsider.fails("component update ranker --description mine")["code"] == "forbidden"
    # Names are unique within a team only.
    own = publish(outsider, "ranker")
    assert outsider.fails("component get ranker")["code"] == "ambiguous"
    assert outsider("component get ranker --team ads")["id"] == own["component_id"]


def test_roles_bound_people_and_their_agents(workspace, people):
    viewer, developer, maintainer = people["viewer"], people["developer"], people["maintainer"]
    publish(developer, "gated")
    assert viewer("component get gated")["name"] == "gated"
    for actor in (viewer, agent_of(viewer)):
        assert actor.fails("backend create mine")["code"] == "forbidden"
        assert actor.fails("component publish gated")["code"] == "forbidden"
    assert developer.fails("component promote gated --yes")["code"] == "forbidden"
    proposal = agent_of(developer)("proposal create --reason Ready -- component promote gated")["id"]
    assert developer.fails(f"proposal approve {proposal} --yes")["code"] == "forbidden"
    assert people["outsider"].fails(f"proposal get {proposal}")["code"] == "not_found"
    for command in (
        "runtime create mine",
        "team add-member search viewer --role admin",
        "user disable viewer",
    ):
        assert maintainer.fails(f"{command} --yes")["code"] == "forbidden"
    # Approving lends a proposal no rights that the approver lacks.
    raised = developer("proposal create --reason Please -- team add-member search developer --role admin")[
        "id"
    ]
    assert maintainer.fails(f"proposal approve {raised} --yes")["code"] == "forbidden"
    assert maintainer(f"proposal get {raised}")["status"] == "pending"
    publish(maintainer, "gated")
    assert maintainer.fails("component promote gated --yes")["code"] == "ambiguous"
    assert maintainer(f"proposal approve {proposal} --yes")["status"] == "approved"


def test_tokens_and_service_users(workspace, people):
    admin = workspace.person
    admin("user create ci --service --role maintainer --yes")
    printed = admin.text("token create --profile ci-cd --user ci --name nightly --yes")
    ci = workspace.holder_of(printed.removesuffix("\n"))
    assert ci("whoami --fields user,profile") == {"user": "ci", "profile": "ci-cd"}
    for command in ("mode general", "--agent=general whoami"):
        assert ci.fails(command)["code"] == "forbidden"
    assert ci.fails("runtime create mine --yes")["code"] == "sealed"
    assert code(log_in(workspace, "ci", "")) == "not_logged_in"
    assert admin.fails("token create --profile general --user viewer --yes")["code"] == "forbidden"
    assert people["maintainer"].fails("token create --profile general --user ci --yes")["code"] == "forbidden"
    assert printed.strip() not in str(admin("token list"))
    admin("token revoke nightly --yes")
    assert ci.fails("whoami")["code"] == "not_logged_in"
    expired = workspace.holder_of(admin("token create --profile general --ttl 0s --yes")["token"])
    assert expired.fails("whoami")["code"] == "not_logged_in"


def test_a_disabled_user_and_the_last_admin(workspace, people):
    admin = workspace.person
    admin("user create leaver --password-stdin --yes", stdin=PASSWORD)
    agent = agent_of(workspace.holder_of(data(log_in(workspace, "leaver", PASSWORD))["token"]))
    admin("user disable leaver --yes")
    assert agent.fails("whoami")["code"] == code(log_in(workspace, "leaver", PASSWORD)) == "not_logged_in"
    for command in (
        "user disable admin",
        "team remove-member default admin",
        "team add-member default admin --role viewer",
    ):
        assert admin.fails(f"{command} --yes")["code"] == "conflict"


def test_an_agent_cannot_replay_a_persons_answer(workspace):
    request = {"profile": "general", "idempotency_key": "known", "yes": True}
    person = workspace.holder_of(data(log_in(workspace, "admin", PASSWORD))["token"])
    assert data(person.post("token create", request)) == data(person.post("token create", request))
    assert code(workspace.agent().post("token create", request)) == "sealed"
    person("--agent=general whoami")
    assert code(person.post("token create", request)) == "login_required"


def test_changes_and_refusals_are_audited_and_logged(workspace):
    agent = workspace.agent("backend")
    agent("backend create audited")
    agent("backend create unaudited --dry-run")
    error = agent.fails("runtime create mine")
    refusal, change = agent("audit list --limit 2")["items"]
    assert (change["operation"], change["profile"], change["outcome"]) == ("backend create", "backend", "ok")
    assert change["target"].startswith("audited")
    assert (refusal["outcome"], refusal["trace_id"]) == ("sealed", error["trace_id"])
    assert error["trace_id"] in (workspace.home / "logs/server.log").read_text()


@pytest.fixture
def fresh(new_workspace):
    """Always on SQLite, because the test ages a login by editing that file."""
    with new_workspace(PPL_DATABASE_URL="") as fresh:
        yield fresh


def test_recovery_and_the_end_of_the_window(fresh):
    assert code(log_in(fresh, "intruder", PASSWORD)) == "forbidden"
    recovery = fresh.login()["recovery_code"]
    assert "recovery_code" not in fresh.login()
    renewed = data(log_in(fresh, "", "another password", recovery_code=recovery.upper()))
    assert fresh.person.fails("whoami")["code"] == "not_logged_in"
    assert code(log_in(fresh, "", "third password", recovery_code=recovery)) == "not_logged_in"
    assert renewed["recovery_code"] != recovery
    fresh.login(password="another password")
    with sqlite3.connect(fresh.home / "workspace.db") as database:
        database.execute("UPDATE tokens SET commit_until = commit_until - 15 * 60")
    assert fresh.person.fails("runtime create late --yes")["code"] == "login_required"
