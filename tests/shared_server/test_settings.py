"""Once there is something to guard, only a person changes what the server runs with."""

import pytest

from ppl import sandbox
from scenes import call, chain, release

pytestmark = pytest.mark.slow

MEDDLING = {"PPL_SANDBOX": "none", "TZ": "Asia/Tokyo", "PPL_MAX_CALL_BYTES": "5"}


@pytest.mark.skipif(sandbox.level() == "none", reason="the kernel has no sandbox to turn off")
def test_an_agent_that_starts_the_server_chooses_none_of_its_settings(new_workspace):
    with new_workspace(TZ="Europe/Oslo") as workspace:
        workspace.login()
        person, agent = workspace.person, workspace.agent()
        person("runtime create production --protected --yes")
        release(workspace, "zone", "__import__('os').environ['TZ']")
        chain(person, "clock", "zone", "--deploy", "--runtime", "production", "--yes")
        person("server stop --yes")

        refusal = agent.fails("server run --gateway-port 20001")
        assert refusal["code"] == "sealed" and refusal["detail"].endswith("ran as: ppl server run")
        assert "--allow-unconfined" in person.fails("server start", env=MEDDLING)["error"]
        status = agent("server start", env=MEDDLING)
        assert (status["sandbox"], status["ignored_variables"]) == (sandbox.level(), sorted(MEDDLING))
        assert call(person, "clock", "more than five bytes") == "Europe/Oslo"

        person("server stop --yes")
        assert "ignored_variables" not in person("server start", env={"TZ": "Africa/Cairo"})
        assert call(person, "clock", "") == "Africa/Cairo"
        entries = [each for each in person("audit list")["items"] if each["target"] == "settings"]
        assert [(each["operation"], each["outcome"]) for each in entries] == [
            ("server start", "ok"),
            ("server start", "sealed"),
            ("server run", "sealed"),
        ]
