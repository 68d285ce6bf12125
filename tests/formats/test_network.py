"""How lists of hosts are written, and what they allow."""

import random

import pytest

from ppl import hosts
from ppl.errors import PplError
from ppl.formats.entry import Entry
from ppl.formats.function_settings import parse_function_settings
from ppl.formats.manifest import parse_manifest


def network_of(text):
    ports = "name: x\nworker:\n  input_type: String\n  output_type: String"
    return parse_manifest(f"{ports}\n  network: {text}".encode()).network


@pytest.mark.parametrize(
    ("text", "network"),
    [
        ("", True),
        ("false", False),
        ("[]", False),
        ("[db.internal:5432, API.example.com., api.example.com]", ("api.example.com", "db.internal:5432")),
        ("\n    - my_db:05432\n    - 10.0.0.7", ("10.0.0.7", "my_db:5432")),
        ("['[0:0::1]:6379', bücher.example]", ("[::1]:6379", "xn--bcher-kva.example")),
    ],
)
def test_a_manifest_gives_each_host_one_spelling(text, network):
    assert network_of(text) == network


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("flase", "expected true, false or a list of hosts"),
        ("['https://a.test/v1']", "is a URL"),
        ("['*.a.test']", "each host must be named"),
        ("[a.test b.test]", "is not a host"),
        ("[a.test:65536]", "is not a host"),
        ("['127.1']", "is not a host"),
        ("[db.internal: 5432]", "expected text"),
        (str([f"h{number}" for number in range(101)]), "at most 100 hosts"),
    ],
)
def test_what_is_not_a_list_of_hosts_is_refused(text, problem):
    with pytest.raises(PplError) as refusal:
        network_of(text)
    assert problem in refusal.value.message + refusal.value.detail


def test_a_function_lists_them_in_its_table():
    settings = parse_function_settings(b'[tool.ppl.f]\nnetwork = ["db.test:1"]', Entry("app.py", "f"))
    assert settings.fields == {"network": ("db.test:1",)}


def test_reading_a_host_again_changes_nothing():
    pick = random.Random(0)
    pieces = ["a", "B", "é", ".", ":", "::1", "[", "]", "1", "80", "0x", "-", "_", " ", "1.2.3.4", "²"]
    for _ in range(5000):
        try:
            entry = hosts.read("".join(pick.choices(pieces, k=pick.randint(0, 5))))
        except ValueError as error:
            assert "is not a host" in str(error)
        else:
            assert hosts.read(entry) == entry and hosts.endpoints([entry]) and entry.isascii()


def test_two_lists_together_allow_what_both_do():
    pick = random.Random(0)
    entries = ["a", "a:80", "a:443", "a:1", "b", "[::1]:1"]
    for _ in range(500):
        one, other = (pick.choice([True, False, *[tuple(pick.sample(entries, 2))] * 4]) for _ in range(2))
        both = hosts.within(one, other)
        for pair in hosts.endpoints([*entries, "c"]):
            assert hosts.allows(both, *pair) == (hosts.allows(one, *pair) and hosts.allows(other, *pair))
        assert not hosts.gain(one, both) and not hosts.gain(other, both)
