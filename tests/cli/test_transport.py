"""The client against small servers that misbehave in one way each."""

import contextlib
import hashlib
import json
import socket
import threading

import pytest

from ppl import __version__
from ppl.client import Client, PplError
from ppl.client.transport import refuse_plain_http


@contextlib.contextmanager
def answering(*answers):
    """A client whose server gives these answers in turn, having read only the start of each request."""

    def serve():
        for answer in answers:
            with listener.accept()[0] as connection, connection.makefile("rb") as request:
                head = b"".join(iter(request.readline, b"\r\n"))
                request.read(min(1000, int(head.split(b"Content-Length: ")[1].split()[0])))
                connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield Client(f"http://127.0.0.1:{listener.getsockname()[1]}", "token")


def response(body, status=200, version=__version__):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return (
        f"HTTP/1.1 {status} X\r\nPpl-Version: {version}\r\nContent-Length: {len(content)}\r\n\r\n".encode()
        + content
    )


def test_an_upload_refused_early_shows_the_refusal(tmp_path):
    with (tmp_path / "big").open("wb") as big:
        big.truncate(200 * 2**20)
    refusal = response(PplError("too_large", "No room.").envelope(), 413)
    with answering(refusal) as client, pytest.raises(PplError, match="No room"):
        client.upload("file upload", tmp_path / "big")


@pytest.mark.parametrize("content", [response(b"wrong"), response(b"right")[:-2]], ids=["altered", "cut"])
def test_a_bad_download_leaves_nothing(tmp_path, content):
    record = {"name": "f", "digest": hashlib.sha256(b"right").hexdigest(), "bytes": 5, "is_folder": False}
    with answering(response({"ok": True, "data": record}), content) as client, pytest.raises(PplError):
        client.download("file download", tmp_path, file="f")
    assert not list(tmp_path.iterdir())


def test_a_change_is_not_sent_twice():
    with (
        answering(b"", response({"ok": True, "data": {}})) as client,
        pytest.raises(PplError, match="may not have"),
    ):
        client.call("backend create", name="demo")


def test_another_release():
    unknown = response(PplError("not_found", "No such route.").envelope(), 404, "9.9")
    with answering(response({"user": "u", "new": 1}, version="9.9"), unknown) as client:
        assert client.call("whoami") == {"user": "u", "new": 1}
        with pytest.raises(PplError) as caught:
            client.call("trash list")
    assert __version__ in caught.value.detail and "9.9" in caught.value.detail


def test_something_that_is_not_ppl():
    with answering(response(b"<html>", 502)) as client, pytest.raises(PplError, match="not a ppl server"):
        client.call("whoami")


def test_plain_http_is_for_loopback():
    for url in ("http://localhost:1", "http://127.0.0.2:1", "http://[::1]:1", "https://ppl.example"):
        refuse_plain_http(url)
    with pytest.raises(PplError, match="plain HTTP"):
        refuse_plain_http("http://ppl.example")
