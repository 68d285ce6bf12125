"""Runs a plain command from its words, so that `ppl.launcher` need import nothing.

It parses and renders with the CLI's own functions, and goes through the dispatcher like any request.
"""

from dataclasses import replace

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ppl import limits
from ppl.access.profiles import AgentProfile, Profile, hinted_profile
from ppl.command.answers import data_of, is_long, json_line, made_runnable, selected
from ppl.command.arguments import marked_key
from ppl.command.line import narrowing
from ppl.command.parser import Help, Invocation, is_sealed_for, parse
from ppl.command.plain import is_plain, names_a_folder, plain_request
from ppl.errors import PplError
from ppl.launcher import DECLINED, FAILED, ROUTE, SUCCEEDED, UNFINISHED
from ppl.server.dispatch import Dispatcher, Incoming
from ppl.server.request_threads import in_thread, incoming_of

# The words are parsed before anyone is authenticated.
_LONGEST = 64 * limits.KB


def route(dispatcher: Dispatcher) -> Route:
    async def shortcut(request: Request) -> Response:
        if not 0 < int(request.headers.get("content-length", 0)) <= _LONGEST:
            return Response(DECLINED)
        try:
            invocation, profile, body = _read(await request.body(), request.headers.get("authorization", ""))
        except (PplError, ValueError):
            return Response(DECLINED)
        incoming = replace(
            incoming_of(request, invocation.operation), profile=profile or "", body=[body], length=len(body)
        )
        return Response(await in_thread(_answer, dispatcher, incoming, invocation))

    return Route(ROUTE, shortcut, methods=["POST"])


def _read(content: bytes, authorization: str) -> tuple[Invocation, AgentProfile | None, bytes]:
    """The content is the stored profile, PPL_AGENT, PPL_LEASE and the words. Raises for the full CLI."""
    stored, variable, lease, *words = content.decode().split("\0")
    narrowed = narrowing(words, variable)
    own: Profile = msgspec.convert(stored or hinted_profile(authorization.removeprefix("Bearer ")), Profile)
    invocation = parse(words, narrowed or own)
    if isinstance(invocation, Help):
        raise ValueError
    default = {"lease": lease} if lease else {}
    if is_sealed_for(invocation.operation, narrowed or own):
        if names_a_folder(invocation):
            raise ValueError
        return invocation, narrowed, msgspec.json.encode(default | invocation.request)
    if not is_plain(invocation) or ((narrowed or own) == "human" and not invocation.options.json):
        raise ValueError
    return invocation, narrowed, msgspec.json.encode(default | plain_request(invocation))


def _answer(dispatcher: Dispatcher, incoming: Incoming, invocation: Invocation) -> bytes:
    try:
        answer = dispatcher.answer(incoming)
    except PplError as error:
        # Nothing has run, and the full CLI may find that `ppl mode` has just stored a new token.
        if error.code == "not_logged_in":
            return DECLINED
        return FAILED + json_line(made_runnable(error, invocation.words).envelope())
    body = msgspec.json.decode(answer)
    if (key := marked_key(invocation.operation, "spills")) and is_long(data_of(body).get(key)):
        return UNFINISHED + answer
    return SUCCEEDED + json_line(selected(invocation, body))
