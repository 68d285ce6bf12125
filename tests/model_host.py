"""A model's API on loopback, which also has every habit that could give a key away."""

import base64
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote

KEY = "sk-real/Key+0123456789abcdefXYZ"


class ModelHost(ThreadingHTTPServer):
    def __init__(self, authority=None):
        """With an authority, it speaks TLS."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{'https' if authority else 'http'}://{self.address}"
        self.seen, self.redirect, self.status = [], "", 200
        # A stream stops after its first piece until this is set.
        self.go_on = threading.Event()
        if authority:
            self.socket = authority.context("127.0.0.1").wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.go_on.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self._body()
        self.server.seen.append(
            SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        )
        login = self.headers.get("Authorization", "")
        key, path = login.encode(), self.path.partition("?")[0]
        if path == "/v1/chat/completions":
            self._chat(login, json.loads(body))
        elif path == "/go-on":
            self.server.go_on.set()
            self._send(b"")
        elif path == "/echo":
            quoted = [login, json.dumps(login).replace("/", "\\/"), quote(login), quote(login, "")]
            quoted += [base64.b64encode(b"x" * count + key + b"y").decode() for count in range(3)]
            self._send("\n".join(quoted).encode(), headers={"X-Echo": login}, reason=login)
        elif path == "/drip":
            self._stream(bytes([byte]) for byte in key)
        elif path in ("/gzip", "/br"):
            self._send(gzip.compress(key), headers={"Content-Encoding": path[1:]})
        elif path == "/range":
            first, _, last = self.headers.get("Range", "bytes=0-999").removeprefix("bytes=").partition("-")
            self._send(key[int(first) : int(last) + 1])
        elif path == "/broken":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n" + key + b"\r\n\r\n")
        elif path == "/redirect":
            self._send(b"", 307, {"Location": f"{self.server.redirect}/elsewhere?was={quote(login)}"})
        else:
            self._send(body)

    do_GET = do_PUT = do_DELETE = do_TRACE = do_POST

    def _chat(self, login, asked):
        if login != f"Bearer {KEY}" or self.server.status != 200:
            self._send(
                b'{"error": {"message": "No."}}', 401 if self.server.status == 200 else self.server.status
            )
            return
        text = " / ".join(message["content"] for message in asked["messages"])
        if asked.get("stream"):
            self._stream(self._events(text))
        else:
            self._send(json.dumps({"choices": [{"message": {"content": text}}]}).encode())

    def _events(self, text):
        for piece in (text[:1], text[1:]):
            yield b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"content": piece}}]}).encode()
            assert self.server.go_on.wait(120)
        self.server.go_on.clear()
        yield b"data: [DONE]\n\n"

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and (
            piece := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
        ):
            body += piece
        return body

    def _send(self, body, status=200, headers=None, reason=None):
        self.send_response(status, reason)
        sent = {"Content-Type": "application/json", "Content-Length": len(body)} | (headers or {})
        for name, value in sent.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, pieces):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass
