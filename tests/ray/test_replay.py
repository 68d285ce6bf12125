"""Replays for runtimes on a cluster."""

import socket

import pytest

from replay_scenes import Service, counts, evidence
from scenes import API_KEY, chain_file

pytestmark = pytest.mark.ray

PROBE = """
    import os, socket
    def process(port):
        try:
            socket.create_connection(("127.0.0.1", port), 1).close()
            reach = "online"
        except OSError:
            reach = "offline"
        return [reach, "server" if os.environ["PPL_CACHE_DIR"].startswith({home!r}) else "cluster"]
"""


def candidate_said(report):
    return [field["candidate"]["text"].strip('"') for field in report["findings"]["examples"][0]["fields"]]


def test_unapproved_code_reaches_a_protected_cluster_only_by_a_persons_word(on_ray):
    on_ray.person("runtime update ray --protected --record 10 --yes")
    service = Service(on_ray, "probe", "[]", "Int64", "[String]", runtime="ray")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        service.send(listener.getsockname()[1])
        proposal_id = service.replayed(PROBE.format(home=str(on_ray.home)))
        assert counts(evidence(on_ray, proposal_id)) == ["done", 1, 0, 1, 0, 0]
        assert candidate_said(on_ray.person("proposal", "answers", proposal_id)) == ["offline", "server"]
        assert candidate_said(on_ray.person("proposal", "replay", proposal_id, "--yes")) == [
            "online",
            "cluster",
        ]

        # On a cluster that agents may use anyway, only a secret makes a deploy need a proposal.
        on_ray.person("runtime update ray --no-protected --yes")
        on_ray.person("secret create key --yes", stdin="hunter2hunter2")
        chain_file(on_ray, "probe", "./probe", parameters={"api_key": "key"})
        proposal_id = service.replayed(PROBE.format(home=str(on_ray.home)), config_schema=API_KEY)
        assert candidate_said(on_ray.person("proposal", "answers", proposal_id)) == ["offline", "server"]
