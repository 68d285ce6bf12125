"""The systemd unit that the manual gives."""

import configparser
import re

from ppl.docs.registry import PAGES


def test_the_unit_outlives_a_killed_worker_and_restarts_beside_running_ones():
    page = (PAGES / "concepts/shared-server.md").read_text()
    unit = configparser.ConfigParser()
    unit.read_string(re.search(r"```ini\n(.*?)```", page, re.DOTALL)[1])
    service = unit["Service"]
    assert (service["OOMPolicy"], service["KillMode"]) == ("continue", "process")
    assert service["RestartKillSignal"] == "SIGUSR1"
    assert "Delegate" not in service
