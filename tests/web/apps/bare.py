"""An ASGI app and a WSGI app that need no package."""

import asyncio
import hashlib
import json
import os
import threading
from urllib.parse import parse_qsl

seen = {"produced": 0, "events": []}
gates = {}


def gate(name):
    return gates.setdefault(name, asyncio.Event())


async def reply(send, value, status=200, headers=()):
    body = json.dumps(value).encode()
    own = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": [*own, *headers]})
    await send({"type": "http.response.body", "body": body})


async def piece(send, body, more=True):
    await send({"type": "http.response.body", "body": body, "more_body": more})


async def pieces(receive):
    while True:
        message = await receive()
        yield message["body"]
        if not message["more_body"]:
            return


async def lifespan(scope, receive, send):
    await receive()
    scope["state"]["started"] = True
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await asyncio.sleep(0.01)
    print("shut down after", seen["events"][-1:])
    await send({"type": "lifespan.shutdown.complete"})


async def socket(scope, receive, send):
    await receive()
    if scope["path"].endswith("/refused"):
        return await send({"type": "websocket.close"})
    await send({"type": "websocket.accept", "subprotocol": (scope["subprotocols"] or [None])[-1]})
    while (message := await receive())["type"] == "websocket.receive":
        if message.get("text") == "close":
            return await send({"type": "websocket.close", "code": 4001, "reason": "asked"})
        if message.get("text") == "raise":
            raise KeyError("in a socket")
        if message.get("text") == "last words":
            seen["events"].append("last words")
            continue
        await send(message | {"type": "websocket.send"})
    return seen["events"].append(f"closed {message['code']}")


async def app(scope, receive, send):
    if scope["type"] != "http":
        return await (lifespan if scope["type"] == "lifespan" else socket)(scope, receive, send)
    route = ROUTES.get(scope["path"][len(scope["root_path"]) :], describe)
    return await route(scope, receive, send, **dict(parse_qsl(scope["query_string"].decode())))


async def describe(scope, receive, send, status="200", **_):
    body = b"".join([each async for each in pieces(receive)])
    described = {key: scope[key] for key in ("method", "scheme", "root_path", "path", "client", "state")}
    described |= {key: scope[key].decode() for key in ("raw_path", "query_string")}
    described |= {"headers": [[a.decode(), b.decode()] for a, b in scope["headers"]], "pid": os.getpid()}
    headers = [(b"X-Twice", b"1"), (b"x-twice", b"2")]
    await reply(send, described | {"body": body.decode("latin-1")}, int(status), headers)


async def state(scope, receive, send, opens=""):
    gate(opens).set()
    await reply(send, seen)


async def digest(scope, receive, send, after=""):
    if after:
        await gate(after).wait()
    content = hashlib.sha256()
    async for each in pieces(receive):
        content.update(each)
    await reply(send, content.hexdigest())


async def echo(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    async for each in pieces(receive):
        await piece(send, each.upper())
    await piece(send, b"", more=False)


async def endless(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    try:
        while True:
            await piece(send, bytes(2**20))
            seen["produced"] += 1
    finally:
        seen["events"].append("stream ended")


async def background(scope, receive, send, until):
    await reply(send, "accepted", 202)
    await (asyncio.sleep(float(until)) if until[0].isdigit() else gate(until).wait())
    seen["events"].append(f"background {until}")


async def fail(scope, receive, send, how):
    print("about to fail by", how)
    if how == "halfway":
        await send({"type": "http.response.start", "status": 200})
        await piece(send, b"half")
    if how in ("raising", "halfway"):
        raise KeyError("secret detail")
    if how == "exiting":
        raise SystemExit(3)
    if how == "crashing":
        os._exit(3)
    if how == "waiting":
        await asyncio.Event().wait()
    bad = {
        "break": (b"a", b"b\r\nc: d"),
        "name": (b"set-cookie: a", b"b"),
        "length": (b"content-length", b"9"),
    }
    if how in bad:
        await reply(send, "", headers=[bad[how]])


ROUTES = {f"/{each.__name__}": each for each in (state, digest, echo, endless, background, fail)}
meeting = threading.Barrier(4)


def wsgi(environ, start_response):
    if environ["PATH_INFO"] == "/meet":
        meeting.wait(60)
    if environ["PATH_INFO"] == "/stuck":
        threading.Event().wait()
    write = start_response("201 Made", [("Content-Type", "application/json")])
    content = hashlib.sha256()
    for line in environ["wsgi.input"]:
        content.update(line)
    described = {key: value for key, value in environ.items() if isinstance(value, str)}
    body = json.dumps(described | {"digest": content.hexdigest(), "pid": os.getpid()}).encode()
    write(body[:5])
    yield body[5:]


def create_app():
    return wsgi
