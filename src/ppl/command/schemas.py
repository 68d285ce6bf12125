"""JSON Schemas of arguments, requests and answers, each whole in itself."""

import json
from typing import Any

import msgspec

from ppl.access.profiles import Profile
from ppl.access.seals import Seal
from ppl.api.results import DRY_STATUSES
from ppl.api.table import NOUNS
from ppl.command.arguments import AnyOperation, named_arguments
from ppl.command.catalogue import COMMANDS, nearest, offered, verb_of
from ppl.errors import PplError

Schema = dict[str, Any]


def record(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


_TEXTS = {"type": "array", "items": {"type": "string"}}


def schema_of(kind: Any, *, is_output: bool = False) -> Schema:
    """With references written out, since many nouns have a type of the same name."""
    root = msgspec.json.schema(kind)
    definitions = root.pop("$defs", {})

    def expanded(node: Any) -> Any:
        if isinstance(node, list):
            return [expanded(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" not in node:
            return {key: expanded(value) for key, value in node.items()}
        target = expanded(definitions[node["$ref"].rpartition("/")[2]])
        del target["title"]
        if is_output:
            # A result's key with a default is always written.
            properties = target["properties"].items()
            target["required"] = [
                key for key, item in properties if "default" in item or key in target["required"]
            ]
        return target | {key: value for key, value in node.items() if key != "$ref"}

    whole: Schema = expanded(root)
    return whole


def answer_schema(operation: AnyOperation, result: Any) -> Schema:
    schema = schema_of(result, is_output=True)
    if operation.kind != "mutation":
        return schema
    schema["properties"] |= {"warnings": _TEXTS, "dry_run": {"const": True}}
    if operation.seal is not Seal.NEVER:
        # A dry run tells what it would start and stop. Only a command that can be sealed does either.
        schema["properties"]["would"] = _TEXTS
        statuses = schema["properties"].get("status", {}).get("enum", [])
        if dry := [DRY_STATUSES[each] for each in statuses if each in DRY_STATUSES]:
            schema["properties"]["status"] = {"enum": statuses + dry}
    schema["required"].append("warnings")
    envelope = record({"ok": {"const": True}, "data": schema})
    # Without the argument that makes it a change, it only reads.
    return {"anyOf": [envelope, schema_of(result, is_output=True)]} if operation.changes_with else envelope


def output_schema(operation: AnyOperation) -> Schema:
    """What the command prints for an agent."""
    return answer_schema(operation, operation.output or operation.result)


def arguments_schema(operation: AnyOperation, profile: Profile) -> Schema:
    arguments = named_arguments(operation, profile).values()
    return {
        "type": "object",
        "properties": {argument.name: schema_of(argument.annotation) for argument in arguments},
        "required": [argument.name for argument in arguments if argument.required],
        "additionalProperties": False,
    }


def outline(schema: Schema) -> str:
    """A schema in the shape of its values. A key with ? may be left out."""
    if "const" in schema:
        return json.dumps(schema["const"])
    if "enum" in schema:
        return "|".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return "|".join(map(outline, schema["anyOf"]))
    if "properties" in schema:
        keys = [
            f'"{key}"{"" if key in schema["required"] else "?"}:{outline(value)}'
            for key, value in schema["properties"].items()
        ]
        return "{" + ", ".join(keys) + "}"
    if schema.get("type") == "object":
        return "{KEY:" + outline(schema.get("additionalProperties", {})) + "}"
    if schema.get("type") == "array":
        return f"[{outline(schema.get('items', {}))}]"
    return str(schema.get("type", "any"))


def describe(noun: str, verb: str, profile: Profile) -> Schema:
    """The answer of `ppl schema`."""
    from ppl.formats.schemas import SCHEMAS as FILES

    name = f"{noun} {verb}".strip()
    if not name:
        return {"commands": {op.command: op.summary for op in offered(profile)}, "files": list(FILES)}
    if name in FILES:
        return FILES[name]
    if name in COMMANDS:
        return _command(COMMANDS[name], profile)
    if name in NOUNS:
        return {verb_of(operation): _command(operation, profile) for operation in offered(profile, name)}
    guess = nearest(name, [*FILES, *NOUNS, *(operation.command for operation in offered(profile))])
    raise PplError(
        "not_found",
        f"No command or file is called {name[:100]!r}.",
        suggestion=f"ppl schema {guess or ''}".strip(),
    )


def _command(operation: AnyOperation, profile: Profile) -> Schema:
    return {
        "command": operation.command,
        "summary": operation.summary,
        "arguments": arguments_schema(operation, profile),
        "output": output_schema(operation),
    }
