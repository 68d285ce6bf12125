"""The keys of each file, as JSON Schema. Editors read these, and the parsers take their keys from them."""

from typing import Any

from ppl.formats.model import FILE_TYPES

Schema = dict[str, Any]


def _keys(properties: dict[str, Schema], *required: str) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _of(kinds: str, description: str, **constraints: Any) -> Schema:
    return {"type": kinds.split(), "description": description, **constraints}


def _text(description: str) -> Schema:
    # An editor takes 1.10 for a number, where ppl keeps it as text.
    return _of("string number boolean", description)


def _any(description: str) -> Schema:
    return {"description": description}


def _each(value: Schema, description: str) -> Schema:
    return _of("object null", description, additionalProperties=value)


def _count(description: str) -> Schema:
    return _of("integer", description, minimum=1)


_TYPE = _of("string array object", "A type, such as String, [Double] or {x: Double}.")
KEPT = ("categories", "modalities", "neighbors", "alternatives")
UNUSED = ("platform", "build_system", "install")

PARAMETER = _keys(
    {
        "type": _TYPE,
        "default": _any("Without a default, the parameter is required."),
        "description": _text("What the parameter does."),
        "secret": _of("boolean", "The value comes from a secret."),
    },
    "type",
)
FILE_SLOT = _keys(
    {
        "file_type": _of("string array", f"One or more, joined by |, of: {', '.join(FILE_TYPES)}."),
        "config_key": _text("The attribute of config that holds the path. By default, the slot's name."),
        "is_optional": _of("boolean", "The slot may stay unbound."),
        "description": _text("What the file is for."),
    },
    "file_type",
)
RESOURCES = _keys(
    {
        "cpu": _of("number string", "Cores for each replica, such as 2 or 500m."),
        "gpu": _of("number", "GPUs for each replica.", minimum=0),
        "memory": _of("integer string", "Memory for each replica, such as 2Gi or 512MB."),
    }
)
LIMITS = _keys(
    {"memory": _of("integer string", "A replica that uses more, with its children, is ended. Such as 200Mi.")}
)
BATCH = _keys(
    {
        "size": _count("The most calls in one batch."),
        "wait": _of("number string", "How long a call may wait for more, such as 5ms. By default 0."),
    },
    "size",
)
WORKER = _keys(
    {
        "input_type": _TYPE,
        "input_types": _of("array", "One type for each input.", items=_TYPE, minItems=1),
        "output_type": _TYPE,
        "output_types": _of("array", "One type for each output.", items=_TYPE, minItems=1),
        "config_schema": _each(PARAMETER, "Parameters, by name."),
        "file_schema": _each(FILE_SLOT, "File slots, by name."),
        "streaming": _of("boolean", "The function is a generator."),
        "resources": RESOURCES,
        "concurrency": _count("Calls that one replica takes at once."),
        "batch": BATCH,
        "timeout": _of("number string", "The longest a call may take: seconds, or such as 500ms or 5m."),
        "queue": _count("Calls that may wait."),
        "limits": LIMITS,
        "network": _of(
            "boolean array",
            "The only hosts that the code may reach, as HOST or HOST:PORT. With false, it reaches none.",
            items={"type": "string"},
        ),
        "varies": _of(
            "array string", "Fields of the output that differ in every answer, such as id or items.id."
        ),
        "system_packages": _of("array string", "Programs from conda-forge, such as ffmpeg or ffmpeg>=7."),
    }
)
COMPONENT = _keys(
    {
        "name": _text("The display name. Its words, in lower case and joined by _, are the name."),
        "description": _text("What the component does."),
        "language": {"enum": ["py", "python"]},
        "tags": _of("array string", "Tags that move to this version when it is promoted."),
        "worker": WORKER,
        **dict.fromkeys(KEPT, _any("Kept with the version, and not interpreted.")),
        **dict.fromkeys(UNUSED, _any("Accepted with a warning. It changes nothing.")),
    },
    "name",
    "worker",
)
# A function has one input and one output.
FUNCTION = _keys(
    {
        "name": _text("The component's display name. By default, the function's."),
        "description": _text("What the component does. By default, the docstring."),
        "tags": COMPONENT["properties"]["tags"],
        **{
            key: each
            for key, each in WORKER["properties"].items()
            if key not in ("input_types", "output_types")
        },
    }
)

CASE = _keys(
    {
        "name": _text("Names the case in results."),
        **dict.fromkeys(("input", "inputs"), _any("The input, or a list with one value for each input.")),
        "parameters": _of("object null", "Values by parameter name."),
        "files": _each(_text("A path in the component's folder."), "Files by slot name."),
        **dict.fromkeys(("expect", "expected", "output"), _any("The value that must come out.")),
        "tolerance": _of("number string", "How far a number may be from the expected one."),
        "error": _text("Text that the failure must contain."),
    }
)
_CASES = _of("array null", "The cases.", items=CASE)
CASE_FILE = _keys({"tests": _CASES, "cases": _CASES})

SCALING = _keys(
    {
        "min": _of("integer", "The fewest workers. By default 1.", minimum=0),
        "max": _count("The most workers."),
        "idle": _text("How long a worker may be unneeded before it is stopped, such as 5m."),
    },
    "max",
)
OVERRIDE = _keys(
    {
        "parameters": _of("object null", "Values by parameter name."),
        "replicas": {
            "anyOf": [_count("Workers."), SCALING],
            "description": "A count of workers, or a range.",
        },
    }
)
VERTEX = _keys(
    {
        "component": _text("PATH.py:NAME, ./folder, a name, name@tag, a version id or builtin:NAME."),
        **OVERRIDE["properties"],
        "files": _each(_text("An uploaded file's name or id, or a ./path to upload."), "Files by slot name."),
        "volumes": _of("array object string null", "Folders that last, each as NAME or NAME:PATH."),
        "overlap": _of("boolean", "Let an old and a new revision have these volumes open together."),
        "runtimes": _each(OVERRIDE, "What differs on a runtime, by its name."),
    },
    "component",
)
SCHEDULE = _keys(
    {
        "cron": _of("string", 'When it runs, such as "0 3 * * *".'),
        "timezone": _of("string", "Such as Europe/Berlin. By default, UTC."),
        "input": _any("The body of each run's call."),
    }
)
_SCHEDULE = {"anyOf": [SCHEDULE, _of("string boolean null", "A cron line, or off.")]}
ON_RUNTIME = _keys({"schedule": _SCHEDULE})
CONTINUOUS = _keys(
    {"overflow": _of("string", "What a slow vertex does to the source.", enum=["wait", "drop_oldest"])}
)
BACKEND = _keys(
    {
        "name": _text("The backend to create or change."),
        "display_name": _text("The label that people see."),
        "description": _text("What the backend does."),
        "vertices": _each({"anyOf": [VERTEX, VERTEX["properties"]["component"]]}, "Vertices, by name."),
        "edges": _of(
            "array string null", "Each as a -> b, or a chain a -> b -> c.", items={"type": "string"}
        ),
        "cors": _of(
            "array string null", "Origins whose pages may read its replies, or *.", items={"type": "string"}
        ),
        "tests": _text("The path of its cases. By default, the tests.yml beside this file."),
        "schedule": _SCHEDULE,
        "runtimes": _each(ON_RUNTIME, "What differs, by runtime name."),
        "continuous": {"anyOf": [CONTINUOUS, _of("boolean null", "Run for as long as it is deployed.")]},
    },
    "name",
)

NEED = _keys(
    {
        "backend": _of("string", "A backend's name or id."),
        "runtime": _of("string", "Where it is deployed. By default, local."),
    },
    "backend",
)
APPLICATION = _keys(
    {
        "$schema": _of("string", "For editors."),
        "name": _of("string", "The application to create or change."),
        "description": _of("string", "What the application does."),
        "needs": _each({"anyOf": [NEED, NEED["properties"]["backend"]]}, "The backend behind each api/ROLE."),
    },
    "name",
)

SCHEMAS: dict[str, Schema] = {
    file: {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": file, **schema}
    for file, schema in {
        "component.yml": COMPONENT,
        "tool.ppl": _each(FUNCTION, "In pyproject.toml: settings, by the function's name."),
        "tests.yml": {"anyOf": [_CASES, CASE_FILE, _each(_CASES, "In a project: by the function's name.")]},
        "backend.yml": BACKEND,
        "application.json": APPLICATION,
    }.items()
}
