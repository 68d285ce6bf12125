"""Proposals that need no build, filed and read over HTTP to keep these tests quick."""

import secrets

import pytest


@pytest.fixture
def propose(workspace):
    def file(reason="More room."):
        request = {"name": f"room_{secrets.token_hex(4)}"}
        body = {"operation": "runtime create", "request": request, "reason": reason}
        status, answer = workspace.agent().post("proposal create", body)
        assert status == 200, answer
        return answer["data"]

    return file


@pytest.fixture
def state_of(workspace):
    return lambda proposal: workspace.agent().post("proposal get", {"proposal": proposal["id"]})[1]
