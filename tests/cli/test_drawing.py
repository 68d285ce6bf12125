import shlex
import textwrap
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import inspect

from ppl.access.profiles import Capability
from ppl.api.fields import Size
from ppl.api.operation import Operation
from ppl.api.requests import Change
from ppl.api.results import Result
from ppl.api.table import TABLE
from ppl.cli.human.binary import without_base64
from ppl.cli.human.graph import draw
from ppl.cli.human.outcomes import outcome
from ppl.cli.human.tables import table
from ppl.cli.human.views import view
from ppl.command.answers import mutation
from ppl.command.arguments import output_keys
from ppl.command.parser import Invocation, parse
from ppl.command.plain import is_plain
from ppl.typelang.parse import parse_type


def vertex(name, **settings):
    plain = {"parameters": {}, "files": {}, "replicas": 1, "runtimes": {}}
    return {"name": name, "component": f"{name}_c", "version": 1} | plain | settings


def test_a_graph_that_fans_out_and_joins():
    edges = [
        ("input", "a", "String"),
        ("input", "b", "String"),
        ("a", "j", "Int64"),
        ("b", "j.1", "[Double]"),
    ]
    graph = {
        "vertices": [vertex("a", parameters={"n": "[x]"}), vertex("b", replicas=3), vertex("j")],
        "edges": [
            {"source": s, "target": t, "type": kind} for s, t, kind in [*edges, ("j", "output", "Bool")]
        ],
    }
    assert "".join(f"{line.plain}\n" for line in draw(graph)) == textwrap.dedent("""\
        ○ input
        ├─╮
        │ │   String → a
        │ │   String → b
        ● │ a  a_c v1  n="[x]"
        │ │   Int64
        │ ● b  b_c v1  ×3
        │ │   [Double] → j.1
        ├─╯
        ● j  j_c v1
        │   Bool
        ○ output
    """)


def test_a_table_fits_and_keeps_ids_whole():
    row = {
        "id": "cmp_7k2m9xq4hd",
        "name": "a_very_long_name_" * 3,
        "display_name": "A Very Long Name",
        "status": "prerelease",
        "signature": "{name: String, scores: [Double]} -> [BoundingBox]",
        "created_at": (datetime.now(UTC) - timedelta(hours=3)).isoformat(),
    }
    lines = [line.plain for line in table([row], 80)]
    assert max(map(len, lines)) <= 80
    assert lines[1].startswith("cmp_7k2m9xq4hd ") and lines[1].endswith("3h ago")
    assert row["id"] in table([row], 20)[1].plain
    assert row["name"] in table([row], None)[1].plain


def test_only_binary_values_lose_their_base64():
    kind = parse_type("{name: String, crops: [Maybe<Image>], either: (Int64 | Bytes,)}")
    value = {"name": "AAECAw==", "crops": ["AAECAw==", None], "either": ["AAEC"]}
    assert without_base64(value, kind) == value | {"crops": ["<4 bytes>", None], "either": ["<3 bytes>"]}


def test_every_change_has_its_line():
    shown_otherwise = ("session mode", "component run", "backend call", "server run")
    for operation in TABLE.values():
        if operation.kind == "mutation" and operation.name not in shown_otherwise:
            invocation = parse(shlex.split(operation.example)[1:], "human")
            done, then = outcome(invocation, dict.fromkeys(output_keys(operation), "x"))
            assert done[0].isalnum() and "{" not in done + then
            if then and not then.startswith(("curl ", "export ")):
                assert parse(shlex.split(then)[1:], "human").operation


def test_people_see_sizes():
    vertex = {"name": "v", "memory": 52_400_000, "calls": 2000, "last_error": None}
    deployment = {"id": "d", "recent": {"calls": 0}, "open_calls": 0, "suggestion": "", "vertices": [vertex]}
    lines = view(parse(["deployment", "get", "d"], "human"), deployment, None)
    assert list(lines)[-1].plain.split() == ["v", "52.4", "MB", "2000"]
    lines = view(parse(["file", "list"], "human"), {"count": 1, "items": [{"bytes": 1500}]}, None)
    assert [line.plain for line in lines] == ["SIZE", "1.5 kB"]


def shown_to_a_person(command, body):
    return [line.plain for line in view(parse(command.split(), "human"), body, None)]


def test_a_draining_deployment_shows_its_calls_and_how_to_end_it():
    deployment = {
        "id": "d",
        "status": "tearing_down",
        "recent": {"calls": 0},
        "suggestion": "",
        "vertices": [],
    }
    lines = shown_to_a_person("deployment get d", deployment | {"open_calls": 2})
    assert lines[-2:] == ["Open calls  2", "  Next: ppl deployment stop d"]
    assert shown_to_a_person("deployment get d", deployment | {"open_calls": 0})[-1].startswith("Status")


def test_people_see_the_gaps_of_the_sandbox():
    status = {"url": "u", "pid": 1, "sandbox_gaps": [{"name": "signals", "summary": "Code can stop others."}]}
    assert shown_to_a_person("server start", mutation(status))[-1] == "  sandbox gap: Code can stop others."
    assert shown_to_a_person("server status", status)[-1] == "  signals  Code can stop others."


def test_a_new_verb_needs_only_its_declaration():
    class Hook(Result):
        id: str
        limit: Size | None

    def shown(name, kind, data):
        operation = Operation(name, Change, Hook, "", kind=kind, capability=Capability.ADMINISTER)
        invocation = Invocation(operation, [])
        assert is_plain(invocation) and operation.tool
        return [line.plain for line in view(invocation, data, None)]

    hook = {"id": "hk_1", "limit": 2000}
    assert shown("hook create", "mutation", mutation(hook)) == ["✓ Created hook hk_1."]
    assert shown("hook try-again", "mutation", mutation(hook)) == ["✓ Done: hook try-again."]
    assert shown("hook get", "record", hook) == ["Id     hk_1", "Limit  2.0 kB"]


def sample(shape):
    """A value of this type, with every optional key present."""
    match shape:
        case inspect.Metadata():
            return sample(shape.type)
        case inspect.StructType():
            return {field.encode_name: sample(field.type) for field in shape.fields}
        case inspect.UnionType():
            return sample(shape.types[0])
        case inspect.ListType() | inspect.VarTupleType():
            return [sample(shape.item_type)]
        case inspect.DictType():
            return {"x": sample(shape.value_type)}
        case inspect.LiteralType():
            return shape.values[0]
        case inspect.BoolType():
            return False
        case inspect.IntType() | inspect.FloatType():
            return 2
        case inspect.DateTimeType():
            return "2026-01-01T00:00:00Z"
    return "x"


@pytest.mark.parametrize("name", [name for name, each in TABLE.items() if each.kind == "mutation"])
def test_every_change_can_be_shown_to_a_person(name):
    """Results share a view, and a key that is a list in one of them may be a count in another."""
    operation = TABLE[name]
    data = sample(inspect.type_info(operation.output or operation.result))
    invocation = parse(shlex.split(operation.example)[1:], "human")
    assert list(view(invocation, mutation(data), None))
