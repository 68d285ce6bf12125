"""An application's releases."""

import urllib.error
import urllib.request

import pytest

from scenes import application_folder, chain, release

pytestmark = pytest.mark.in_process


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ("deploy deploy back 2 deploy back", 2),
        ("deploy deploy deploy 1 deploy back", 1),
        ("deploy deploy deploy back deploy back back", 1),
        ("deploy deploy back deploy 2 deploy back", 2),
    ],
)
def test_a_rollback_returns_to_the_release_that_was_replaced(workspace, history, expected):
    name, agent = history.replace(" ", "_"), workspace.agent()
    for step in history.split():
        if step == "deploy":
            agent("application", "deploy", application_folder(workspace, name, {}))
        else:
            agent(f"application rollback {name}" + ("" if step == "back" else f" --to {step}"))
    found = agent(f"application get {name}")
    assert found["release"] == expected
    assert [each["number"] for each in found["releases"]] == list(range(1, history.count("deploy") + 1))


def test_deploying_the_folder_of_a_renamed_application_names_it(workspace):
    agent, folder = workspace.agent(), application_folder(workspace, "first", {})
    assert agent("application", "deploy", folder)["warnings"] == []
    agent("application update first --name renamed")
    (warning,) = agent("application", "deploy", folder)["warnings"]
    assert "second application: renamed" in warning


def test_production_serves_no_asset_of_a_release_that_an_agent_made(workspace):
    person = workspace.person
    person("runtime create production --protected --yes")
    release(workspace, "shout")
    chain(person, "talk", "shout", "--deploy", "--runtime", "production", "--yes")
    protected = {"talk": {"backend": "talk", "runtime": "production"}}
    for actor, needs, script in [
        (workspace.agent(), {}, "a"),
        (person, protected, "b"),
        (person, protected, "c"),
    ]:
        folder = application_folder(workspace, "shop", needs)
        (folder / f"{script}.js").write_text(script)
        actor("application", "deploy", folder, "--yes")
        (folder / f"{script}.js").unlink()
    url = person("application get shop")["url"]
    assert urllib.request.urlopen(url + "b.js").read() == b"b"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(url + "a.js")
