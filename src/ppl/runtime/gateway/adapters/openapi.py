"""The backend's own description of itself, in OpenAPI 3.1. The page for trying it is drawn from this."""

from typing import Any

import msgspec

from ppl.errors import ENVELOPE_SCHEMA
from ppl.runtime.engine.boundary import Boundary
from ppl.runtime.gateway.adapters import adapts, title_of
from ppl.runtime.gateway.adapters.jobs import LONGEST_IDEMPOTENCY_KEY
from ppl.runtime.gateway.call import Call
from ppl.runtime.gateway.files import is_text, row_type
from ppl.runtime.gateway.replies import JSON, NOT_STORED, respond
from ppl.runtime.gateway.request import Request
from ppl.typelang.catalogue import IMAGE, without_maybe
from ppl.typelang.json_schema import Schema, json_schema
from ppl.typelang.notes import Notes
from ppl.typelang.shapes import is_binary
from ppl.typelang.types import List, Record, Type

_INPUT, _OUTPUT, _ERROR, _MESSAGE, _JOB = (
    {"$ref": f"#/components/schemas/{name}"} for name in ("Input", "Output", "Error", "Message", "Job")
)
_FILE = {"type": "string", "format": "binary"}
_EVENTS = {"text/event-stream": {"schema": {"type": "string", "description": "Each event holds a Message."}}}
_JOB_HEADERS = [
    {
        "name": "Prefer",
        "in": "header",
        "description": "respond-async makes the call a job, which is answered at once and read later. "
        "With file-names, each file in the reply that has a name is a data URL which holds it.",
        "schema": {"type": "string", "enum": ["respond-async", "file-names"]},
    },
    {
        "name": "Idempotency-Key",
        "in": "header",
        "description": "For a job. Sending the same key again gives the same job.",
        "schema": {"type": "string", "maxLength": LONGEST_IDEMPOTENCY_KEY},
    },
]
_FAILURES = {
    "404": "The key is wrong, or nothing is deployed.",
    "409": "The Idempotency-Key was already used for another input.",
    "413": "The body, or a value in the graph, is past the limit.",
    "422": "The body cannot be read, or is not of the input type.",
    "429": "The key is past its rate, or too many calls or jobs are waiting. See Retry-After.",
    "500": "A component failed.",
    "503": "A component is down.",
    "504": "A component took too long.",
}


@adapts("GET", "openapi.json")
@adapts("HEAD", "openapi.json")
async def openapi(request: Request) -> None:
    await respond(request.send, 200, JSON, msgspec.json.encode(_document(request.call)), [NOT_STORED])


def _document(call: Call) -> dict[str, Any]:
    boundary = call.deployment.boundary
    message = [
        _only("data", _OUTPUT),
        _only("done", {"const": True}),
        _only("error", ENVELOPE_SCHEMA["properties"]["error"]),
    ]
    return {
        "openapi": "3.1.0",
        "info": {"title": title_of(call), "description": boundary.description, "version": call.deployment.id},
        # A relative URL is right behind any proxy, and keeps the key out of a document that gets shared.
        "servers": [{"url": ".", "description": "The backend's URL."}],
        "security": [{}, {"key": []}],
        "paths": {
            "/": {"post": _post(call)},
            "/jobs/{id}": _job_operations(),
            "/events": {"get": _events(boundary)},
            "/health": {"get": _health()},
        },
        "components": {
            "schemas": {
                "Input": _described(boundary.input_type, boundary.input_notes),
                "Output": _described(boundary.output_type, boundary.output_notes),
                "Message": {"description": "A stream's values, and then done or error.", "oneOf": message},
                "Job": _job(call),
                "Error": ENVELOPE_SCHEMA,
            },
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer", "description": "For a URL that ends in /e."}
            },
        },
    }


def _post(call: Call) -> dict[str, Any]:
    boundary = call.deployment.boundary
    content: dict[str, Any]
    if call.is_stream:
        summary, content = (
            "A stream, with one Message on each line.",
            {"application/x-ndjson": {"schema": _MESSAGE}},
        )
    else:
        summary, content = "The output.", {"application/json": {"schema": _OUTPUT}}
        if boundary.gives_raw:
            content["image/*" if boundary.output_type == IMAGE else "application/octet-stream"] = {
                "schema": _FILE
            }
    operation = {
        "operationId": "call",
        "summary": f"Call {title_of(call)}",
        "description": boundary.description,
        "parameters": _JOB_HEADERS,
        "responses": {
            "200": {"description": summary, "content": content | _EVENTS},
            "202": {
                "description": "With Prefer: respond-async. The job is on disk.",
                "headers": {"Location": {"description": "Where to read it.", "schema": {"type": "string"}}},
                "content": {"application/json": {"schema": _JOB}},
            },
            **_failures(*_FAILURES),
        },
    }
    body = _body(boundary.input_type, boundary.input_notes)
    return operation if boundary.takes_nothing else operation | {"requestBody": body}


def _body(type_: Type, notes: Notes) -> dict[str, Any]:
    content: dict[str, Any] = {"application/json": {"schema": _INPUT}}
    if is_binary(type_):
        content["application/octet-stream"] = {"schema": _FILE}
    elif is_text(type_) or row_type(type_):
        content["text/plain" if is_text(type_) else "text/csv"] = {"schema": {"type": "string"}}
    if file := _as_files(type_):
        content["multipart/form-data"] = {"schema": _only(notes.name or "file", file)}
    elif isinstance(type_, Record):
        form = json_schema(type_, notes)
        files = {name: file for name, field in type_.fields if (file := _as_files(field))}
        if files:
            content["multipart/form-data"] = {"schema": form | {"properties": form["properties"] | files}}
    return {"required": True, "content": content}


def _as_files(type_: Type) -> Schema | None:
    type_ = without_maybe(type_)
    if isinstance(type_, List) and is_binary(type_.item):
        return {"type": "array", "items": _FILE}
    return _FILE if is_binary(type_) else None


def _job(call: Call) -> Schema:
    return {
        "type": "object",
        "description": "A call that is kept on disk. It ends with an output or an error, or is cancelled.",
        "properties": {
            "id": {"type": "string"},
            "status": {"enum": ["queued", "running", "succeeded", "failed", "cancelled"]},
            "output": {"type": "array", "items": _OUTPUT} if call.is_stream else _OUTPUT,
            "error": ENVELOPE_SCHEMA["properties"]["error"],
        },
        "required": ["id", "status"],
    }


def _job_operations() -> dict[str, Any]:
    responses = {
        "200": {"description": "The job.", "content": {"application/json": {"schema": _JOB}}},
        **_failures("404", "503"),
    }
    responses["404"]["description"] = "This key has no such job, or nothing is deployed."
    return {
        "parameters": [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}],
        "get": {"operationId": "getJob", "summary": "Read a job", "responses": responses},
        "delete": {
            "operationId": "cancelJob",
            "summary": "Cancel a job",
            "description": "One that has ended stays as it is.",
            "responses": responses,
        },
    }


def _events(boundary: Boundary) -> dict[str, Any]:
    data = {
        "name": "data",
        "in": "query",
        "required": True,
        "content": {"application/json": {"schema": _INPUT}},
    }
    return {
        "operationId": "events",
        "summary": "Call from an EventSource",
        "description": "Runs one call, with its input as JSON in the query. An error arrives as an event.",
        "parameters": [] if boundary.takes_nothing else [data],
        "responses": {
            "200": {"description": "The call's messages.", "content": _EVENTS},
            "204": {"description": "The request has a Last-Event-ID. It is a reconnect, and runs nothing."},
            **_failures("404", "429", "503"),
        },
    }


def _health() -> dict[str, Any]:
    well = _only("status", {"enum": ["running", "degraded"]})
    well["properties"]["ok"] = {"const": True}
    return {
        "operationId": "health",
        "summary": "Whether calls can be served",
        "description": "Runs no call. Degraded means that some replicas serve while others restart.",
        "responses": {
            "200": {"description": "They can.", "content": {"application/json": {"schema": well}}},
            **_failures("404", "503"),
        },
    }


def _failures(*statuses: str) -> dict[str, Any]:
    content = {"application/json": {"schema": _ERROR}}
    return {status: {"description": _FAILURES[status], "content": content} for status in statuses}


def _described(type_: Type, notes: Notes) -> Schema:
    schema = {"description": f"A value of type {type_}."} | json_schema(type_, notes)
    if notes.name and not isinstance(type_, Record):
        schema["title"] = notes.keywords.get("title", notes.name)
    return schema | {"x-ppl-type": str(type_)}


def _only(name: str, schema: Schema) -> Schema:
    return {"type": "object", "properties": {name: schema}, "required": [name]}
