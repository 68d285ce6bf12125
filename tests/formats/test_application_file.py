import pytest

from ppl.errors import PplError
from ppl.formats.application import parse_application
from ppl.formats.model import ApplicationFile, Need


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_needs(encoding):
    text = '{"name": "Süche",\r\n"needs": {"a": "null", "b": {"backend": "x", "runtime": "staging"}}}'
    needs = {"a": Need(backend="null"), "b": Need(backend="x", runtime="staging")}
    assert parse_application(text.encode(encoding)) == ApplicationFile(name="Süche", needs=needs)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ('{"name": "a", "name": "b", "need": {}}', {"name", "need"}),
        (
            '{"name": 1, "needs": {"a/b": "x", "c": {}, "d": ""}}',
            {"name", "needs.a/b", "needs.c.backend", "needs.d"},
        ),
        ('{"name": "\\ud800"}', {"name"}),
        ('{"name": "a",}', {"application.json"}),
        ("[]", {"application.json"}),
        pytest.param("[" * 100_000, {"application.json"}, id="deep"),
    ],
)
def test_faults(text, keys):
    with pytest.raises(PplError) as caught:
        parse_application(text.encode())
    assert (caught.value.code, set(caught.value.fields)) == ("invalid", keys)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"name": "a",\n}', "comma"),
        ('// mine\n{"name": "a"}', "no comments"),
        ('```json\n{"name": "a"}\n```', "Markdown"),
        ('{"name": "a\\nb"}', "line break"),
        ("", "empty"),
    ],
)
def test_the_cause_is_named(text, cause):
    with pytest.raises(PplError) as caught:
        parse_application(text.encode())
    assert cause in caught.value.detail
