"""The HTTP API as an OpenAPI description."""

from typing import Any

from ppl import __version__
from ppl.access.profiles import AGENT_PROFILES, Capability
from ppl.api.results import Uploaded
from ppl.api.session import PROFILE_HEADER
from ppl.api.table import TABLE
from ppl.command.arguments import AnyOperation
from ppl.command.schemas import Schema, answer_schema, schema_of
from ppl.errors import ENVELOPE_SCHEMA

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_STREAMED = (
    'With `Accept: application/x-ndjson` the status is 200, and lines `{"progress":{"channel","text"}}`'
    ' come before a last one, which is `{"result":...}` or the error.'
)


def openapi() -> dict[str, Any]:
    paths = {}
    for operation in TABLE.values():
        if operation.served:
            paths.update(_routes(operation))
    return {
        "openapi": "3.1.0",
        "info": {"title": "ppl", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": {"Error": ENVELOPE_SCHEMA},
            "parameters": {
                "Profile": {
                    "name": PROFILE_HEADER,
                    "in": "header",
                    "description": "Narrows this call to an agent profile.",
                    "schema": {"enum": list(AGENT_PROFILES)},
                }
            },
            "responses": {
                "Error": {
                    "description": "The error envelope, with the same status_code.",
                    "content": _json({"$ref": "#/components/schemas/Error"}),
                }
            },
        },
    }


def _routes(operation: AnyOperation) -> dict[str, Any]:
    request = _json(schema_of(operation.request))
    answer = _json(answer_schema(operation, operation.result))
    routes = {operation.route: _post(operation, "", operation.summary, request, answer)}
    if operation.long:
        routes[operation.route]["post"]["description"] = _STREAMED
    if operation.upload:
        summary = f"Send content for `{operation.name}`, whose request then names the upload."
        routes[f"{operation.route}/upload"] = _post(
            operation, "upload", summary, _BYTES, _json(schema_of(Uploaded))
        )
    if operation.download:
        summary = f"Stream the content that `{operation.name}` describes."
        routes[f"{operation.route}/content"] = _post(operation, "content", summary, request, _BYTES)
    return routes


def _post(operation: AnyOperation, part: str, summary: str, request: Schema, answer: Schema) -> Schema:
    post = {
        "operationId": "_".join(f"{operation.name} {part}".replace("-", " ").split()),
        "summary": summary,
        "tags": operation.name.split()[:1],
        "parameters": [{"$ref": "#/components/parameters/Profile"}],
        "requestBody": {"required": True, "content": request},
        "responses": {
            "200": {"description": "Done.", "content": answer},
            "default": {"$ref": "#/components/responses/Error"},
        },
    }
    if operation.capability is Capability.PUBLIC:
        post["security"] = [{}, {"token": []}]
    return {"post": post}


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
