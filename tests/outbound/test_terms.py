"""What a person may say about a secret's hosts, and what an agent may not."""

import pytest

pytestmark = pytest.mark.in_process

CREATE = "secret create --yes --allow-unconfined"
VALUE = "a-long-value"


@pytest.mark.parametrize(
    ("flags", "value", "complaint"),
    [
        ("--host https://api.example.com/v1", VALUE, "no path"),
        ("--host *.example.com", VALUE, "no path or pattern"),
        ("--header X-Api-Key", VALUE, "has a --host"),
        ("--replay 'POST /v1'", VALUE, "has a --host"),
        ("--host a.example --header Host", VALUE, "name of a header"),
        ("--host a.example --header 'X-Key: Bearer'", VALUE, "name of a header"),
        ("--host a.example --replay /v1", VALUE, "a method and a path"),
        ("--host a.example --replay 'POST /v1' --agents", VALUE, "both --agents and --replay"),
        ("--host a.example", "short", "at least 8"),
        ("--host a.example", "two lines\nof text", "one line"),
    ],
)
def test_bad_terms_are_refused(flags, value, complaint, workspace):
    error = workspace.person.fails(f"{CREATE} bad {flags}", stdin=value)
    assert error["code"] == "invalid" and complaint in error["error"] and value not in str(error)


def test_terms_are_shown_and_changed_only_by_a_person(workspace):
    person, agent = workspace.person, workspace.agent()
    person(f"{CREATE} key --host API.example.com:443 --host http://llm:8000 --replay 'post /v1'", stdin=VALUE)
    shown = agent("secret get key")
    assert [shown[key] for key in ("hosts", "header", "replay")] == [
        ["api.example.com", "http://llm:8000"],
        "Authorization",
        ["POST /v1"],
    ]
    for flags in ("--host mine.example", "--header X-Echo", "--replay 'GET /stored'", "--no-replay"):
        assert agent.fails(f"secret update key {flags}")["code"] == "sealed"
    proposal = agent("proposal create --reason Moved -- secret update key --host mine.example")
    assert "mine.example gets the value of the secret key" in person.text("proposal", "get", proposal["id"])
    assert "both" in person.fails("secret update key --agents --yes")["error"]
    assert "one line" in person.fails("secret rotate key --yes", stdin="two lines\nof text")["error"]
    person("secret update key --agents --no-replay --yes")
    assert agent("secret get key")["replay"] == [] and agent("secret get key")["hosts"] == shown["hosts"]
