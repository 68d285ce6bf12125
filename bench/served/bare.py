"""The three stages in one ASGI function, with no isolation and no checks: the limit for a Python server."""

import msgspec


async def app(scope, receive, send):
    chunks = [(message := await receive()).get("body", b"")]
    while message.get("more_body"):
        chunks.append((message := await receive()).get("body", b""))
    body = b"".join(chunks)
    if scope["path"] == "/record":
        value = msgspec.json.decode(body)
        for _ in range(3):
            value = {"text": value["text"], "hops": value["hops"] + 1}
        body = msgspec.json.encode(value)
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
