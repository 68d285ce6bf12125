"""Schedules and continuous graphs through the CLI: deploying them, their runs, health and seals."""

import json

import pytest

from harness import eventually, post
from runtime.rig import open_request, request

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

EACH_SECOND = "* * * * * *"
APP = """
    import time
    from collections.abc import Iterator

    def greet(name: str) -> str:
        print("greeting", name)
        if name == "nobody":
            raise ValueError("a private reason")
        return f"Hello {name}"

    def count() -> Iterator[int]:
        for number in range(10**9):
            yield number
            time.sleep(0.02)

    def unplugged() -> Iterator[int]:
        yield 1
        raise OSError("the camera is gone")

    def site(environ, start_response):
        is_known = (environ["REQUEST_METHOD"], environ["PATH_INFO"]) == ("POST", "/reindex")
        print("got", environ["wsgi.input"].read().decode())
        start_response("200 OK" if is_known else "404 Not Found", [])
        return [b""]

    app = site
"""


@pytest.fixture(scope="module")
def agent(workspace, receiver):
    workspace.write("project/app.py", APP)
    workspace.person("runtime create production --protected --record 5 --yes")
    workspace.person(f"webhook create {receiver.url} --yes")
    return workspace.agent()


def deploy(actor, function, name, *flags):
    return actor("deploy", f"project/app.py:{function}", "--name", name, *flags)


def ended_run(actor, backend, status):
    def find():
        return next(
            (run for run in actor(f"backend runs {backend}")["items"] if run["status"] == status), None
        )

    return eventually(find)


def test_a_schedule_runs_and_later_deploys_keep_it(workspace, agent):
    deployed = deploy(agent, "greet", "hello", "--schedule", EACH_SECOND, "--schedule-input", '"Ada"')
    run = ended_run(agent, "hello", "succeeded")
    assert (run["error"], run["deployment_id"]) == ("", deployed["deployment_id"])
    assert deployed["next_run_at"] <= run["due_at"]
    assert [line["text"] for line in agent(f"backend logs hello --trace-id {run['id']}")] == ["greeting Ada"]
    assert "succeeded" in workspace.person.text("backend runs hello")

    deploy(agent, "greet", "hello", "--schedule", "0 3 * * *", "--timezone", "europe/berlin")
    assert deploy(agent, "greet", "hello")["changed"] is False
    trigger = agent("deployment get hello@local")["trigger"]
    assert trigger["runs"] == "at 03:00 every day (Europe/Berlin)"
    assert trigger["next_run_at"][11:19] in ("01:00:00", "02:00:00")
    assert "at 03:00 every day" in workspace.person.text("deployment get hello@local")
    workspace.write("hello.yml", agent("backend export hello")["content"])
    assert agent("backend apply hello.yml")["changed"] is False

    deploy(agent, "greet", "hello", "--schedule", "off")
    assert "trigger" not in agent("deployment get hello@local")
    assert agent.fails("backend pause hello")["code"] == "conflict"


@pytest.mark.parametrize(
    ("function", "flags", "said"),
    [
        ("greet", ["--schedule", "0 25 * * *"], "bad hour"),
        ("greet", ["--schedule", "@daily", "--timezone", "Mars/Olympus"], "no time zone"),
        ("greet", ["--timezone", "UTC"], "no schedule"),
        ("greet", ["--schedule", "@daily"], "needs an input of type String"),
        ("greet", ["--schedule", "@daily", "--schedule-input", "[1]"], "String"),
        ("greet", ["--continuous"], "has no input"),
        ("count", ["--continuous", "--schedule", "@daily"], "cannot also have a schedule"),
        ("count", ["--schedule", "@daily", "--schedule-input", "1"], "{}"),
    ],
)
def test_what_could_never_run_is_refused_at_the_deploy(agent, function, flags, said):
    error = agent.fails("deploy", f"project/app.py:{function}", "--name", "wrong", *flags)
    assert said in error["error"] + error["detail"]


def test_production_gains_a_schedule_only_by_approval_and_keeps_its_errors(workspace, agent, receiver):
    person = workspace.person
    file = {
        "name": "nightly",
        "vertices": {"greet": "app.py:greet"},
        "edges": "input -> greet -> output",
        "schedule": {"cron": "@yearly", "timezone": "Asia/Tokyo", "input": "nobody"},
        "runtimes": {"production": {"schedule": EACH_SECOND}, "local": {"schedule": "off"}},
    }
    workspace.write("project/nightly.yml", json.dumps(file))
    agent("backend apply project/nightly.yml --deploy")
    assert "trigger" not in agent("deployment get nightly@local")
    proposal = agent("proposal create --reason Ready -- backend deploy nightly --runtime production")
    shown = " ".join(person.text("proposal", "get", proposal["id"]).split())
    assert "runs by itself every second (Asia/Tokyo)" in shown and '"nobody"' in shown
    person("proposal", "approve", proposal["id"], "--yes")

    there = "nightly --runtime production"
    assert "a private reason" in ended_run(person, there, "failed")["error"]
    deployment = agent("deployment get nightly@production")
    assert deployment["health"] == "failing" and "scheduled run failed" in deployment["cause"]
    hook = receiver.wait_for("run.failed", deployment["id"])
    assert "a private reason" not in str([deployment, agent(f"backend runs {there}"), hook.json])

    del file["runtimes"], file["schedule"]
    workspace.write("project/nightly.yml", json.dumps(file))
    agent("backend apply project/nightly.yml")
    assert agent("deployment get nightly@production")["trigger"]["paused"] is False
    removal = agent(f"proposal create --reason Tidy -- backend deploy {there}")
    assert "no longer runs by itself" in " ".join(person.text("proposal", "get", removal["id"]).split())

    assert agent.fails(f"backend pause {there}")["code"] == "sealed"
    pause = agent(f"proposal create --reason Broken -- backend pause {there}")
    person("proposal", "approve", pause["id"], "--yes")
    assert agent("deployment get nightly@production")["trigger"]["paused"] is True
    person(f"backend restart {there} --yes")
    assert agent("deployment get nightly@production")["trigger"]["paused"] is True
    assert agent.fails(f"backend resume {there}")["code"] == "sealed"
    assert len(receiver.about(deployment["id"])) == 1
    # Its runs were not recorded, so no replay can make them again.
    assert agent("proposal", "wait", removal["id"], "--replay")["replay"]["calls"] == 0


def test_a_web_apps_run_is_a_request_that_fails_by_its_status(agent):
    asked = {"method": "POST", "path": "/reindex", "body": {"full": True}}
    deploy(agent, "app", "site", "--schedule", EACH_SECOND, "--schedule-input", json.dumps(asked))
    ended_run(agent, "site", "succeeded")
    assert json.loads(agent("backend logs site")[0]["text"].removeprefix("got")) == {"full": True}
    deploy(agent, "app", "site", "--schedule-input", '{"path": "/missing"}')
    assert ended_run(agent, "site", "failed")["error"] == "The app answered with the status 404."
    agent("backend undeploy site")


def test_a_continuous_graph_is_watched_and_never_called(agent):
    url = deploy(agent, "count", "counter", "--continuous")["url"]
    events = open_request(f"{url}/events", method="GET").getresponse()
    first, second = (json.loads(line[5:])["data"] for line in map(next, [filter(_is_data, events)] * 2))
    assert second == first + 1
    deployment = agent("deployment get counter@local")
    assert (deployment["health"], deployment["trigger"]["dropped"], deployment["open_calls"]) == (
        "healthy",
        0,
        1,
    )
    assert post(url, None)[0] == 409
    assert agent.fails("backend call counter")["code"] == "conflict"
    assert agent("backend undeploy counter")["status"] == "stopped"
    assert b"not_found" in events.read()
    assert [run["status"] for run in agent("backend runs counter")["items"]] == ["cancelled"]


def _is_data(line):
    return line.startswith(b"data:")


def test_a_source_with_a_volume_moves_to_the_new_deployment_without_a_failure(agent):
    deploy(agent, "count", "keeper", "--continuous", "--volume", "frames")
    ended_run(agent, "keeper", "running")
    new = agent("backend restart keeper")["id"]
    eventually(lambda: agent("backend runs keeper")["items"][0]["deployment_id"] == new)
    assert [run["status"] for run in agent("backend runs keeper")["items"]] == ["running", "cancelled"]
    agent("backend undeploy keeper")


def test_a_source_that_fails_is_never_healthy(agent, receiver):
    deployed = deploy(agent, "unplugged", "camera", "--continuous")
    assert "the camera is gone" in ended_run(agent, "camera", "failed")["error"]
    deployment = agent("deployment get camera@local")
    assert deployment["health"] in ("failing", "degraded") and "the camera is gone" in deployment["cause"]
    eventually(lambda: request(deployed["url"] + "/health", method="GET").status == 503)
    receiver.wait_for("run.failed", deployed["deployment_id"])
    eventually(
        lambda: [each for each in agent("deployment activity camera@local")["minutes"] if each["health"]]
    )
    assert {each.json["type"] for each in receiver.about(deployed["deployment_id"])} == {"run.failed"}
    agent("backend undeploy camera")


def test_a_restored_backup_starts_them_paused(new_workspace):
    with new_workspace() as first:
        first.login()
        first.write("project/app.py", APP)
        deploy(first.person, "greet", "hello", "--schedule", EACH_SECOND, "--schedule-input", '"Ada"')
        deploy(first.person, "count", "counter", "--continuous")
        backup = first.person("server backup all.tar --yes")["path"]
    with new_workspace() as second:
        second.login()
        assert (
            str(second.person("server", "restore", backup, "--yes")["warnings"]).count("starts paused") == 2
        )
        second.login()
        person = second.person
        for name, status in (("hello", "succeeded"), ("counter", "running")):
            eventually(lambda name=name: "is paused" in person(f"deployment get {name}@local")["cause"])
            assert person(f"backend runs {name}") == {"count": 0, "items": []}
            person(person(f"deployment get {name}@local")["suggestion"])
            ended_run(person, name, status)
