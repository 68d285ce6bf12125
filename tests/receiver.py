"""A server on loopback that keeps what webhooks post to it."""

import contextlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from harness import eventually


class Post(NamedTuple):
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """Answers with `status` and `headers`. With `trickles`, its headers never end."""

    def __init__(self, status=204, headers=None, trickles=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.headers, self.trickles = status, headers or {}, trickles
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{secrets.token_hex(12)}"
        self.posts = []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def about(self, record_id):
        return [post for post in self.posts if post.json["data"]["id"] == record_id]

    def wait_for(self, event, record_id):
        return eventually(lambda: [post for post in self.about(record_id) if post.json["type"] == event])[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, status = self.server, self.server.status
        receiver.posts.append(Post(dict(self.headers), self.rfile.read(int(self.headers["content-length"]))))
        with contextlib.suppress(OSError):
            self.wfile.write(f"HTTP/1.1 {status} Status\r\n".encode())
            while receiver.trickles and not receiver.closing.wait(0.05):
                self.wfile.write(b"x")
            headers = "".join(f"{name}: {value}\r\n" for name, value in receiver.headers.items())
            self.wfile.write(f"{headers}content-length: 0\r\n\r\n".encode())
