"""Takes secrets out of a host's reply, as it streams."""

import base64
import html
import json
from collections.abc import Iterable, Iterator
from urllib.parse import quote

import httpx2

from ppl.outbound.proxy import Refusal

_WORD_ENDS = b'\n "}]'


class Mask:
    """Each byte of a secret becomes a star, so that a reply keeps its length."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _forms(secret)}
        self._forms = sorted(forms, key=len, reverse=True)
        self._longest = max(map(len, forms), default=1)
        self._ends = [end for end in _WORD_ENDS if not any(end in form for form in forms)]

    def __call__(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, b"*" * len(form))
        return data

    def stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """A chunk's last word waits for the next chunk, since it may be the start of a secret.

        Holding back only what does start one would let a client guess it letter by letter, from an echo.
        """
        held = b""
        for chunk in chunks:
            data = self(held + chunk)
            ready = max(len(data) - self._longest, *map(data.rfind, self._ends)) + 1
            yield data[:ready]
            held = data[ready:]
        yield held

    def response(self, response: httpx2.Response) -> httpx2.Response:
        headers = httpx2.Headers([(self(name), self(value)) for name, value in response.headers.raw])
        if (encoding := headers.pop("Content-Encoding", "identity").lower()) != "identity":
            headers.pop("Content-Length", None)
        if encoding not in ("identity", "gzip", "deflate"):
            response.close()
            raise Refusal("The reply is compressed in a way that ppl cannot search for secrets.", 502)
        return httpx2.Response(response.status_code, headers=headers, stream=_Masked(self, response))


class _Masked(httpx2.SyncByteStream):
    def __init__(self, mask: Mask, response: httpx2.Response) -> None:
        self._mask, self._response = mask, response

    def __iter__(self) -> Iterator[bytes]:
        return self._mask.stream(self._response.iter_bytes())

    def close(self) -> None:
        self._response.close()


def _forms(secret: str) -> Iterator[bytes]:
    """As a host may quote it: in JSON, a URL, a page, or base64 with anything before and after."""
    escaped = json.dumps(secret)[1:-1]
    for text in (secret, escaped, escaped.replace("/", "\\/"), quote(secret), quote(secret, "")):
        yield text.encode()
    yield html.escape(secret).encode()
    for offset in range(3):
        data = bytes(offset) + secret.encode()
        # Without the letters at each end that also depend on the neighbours.
        letters = base64.b64encode(data)[(offset * 4 + 2) // 3 : len(data) * 4 // 3]
        yield from (letters, letters.replace(b"/", b"\\/"), quote(letters, "").encode())
