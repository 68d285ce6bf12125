"""What a browser is told to forbid, and what a form must show before it is believed."""

import base64
import hashlib
import secrets
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ppl.errors import PplError
from ppl.limits import KB

ROOT = "/review"
_SCRIPT = Path(__file__).with_name("static") / "review.js"
# The policy names the one script by its hash, since behind a proxy applications may share this origin.
SCRIPT_HASH = "sha256-" + base64.b64encode(hashlib.sha256(_SCRIPT.read_bytes()).digest()).decode()
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self' data:; form-action 'self';"
        f" script-src '{SCRIPT_HASH}'; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    # With no-referrer, browsers would send "Origin: null" with this site's own forms.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
# Holds the longest reason and password that the API takes, percent-encoded.
_LARGEST_FORM = 256 * KB


async def read_form(request: Request) -> dict[str, str]:
    _require_own_origin(request)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_FORM:
                raise PplError("too_large", f"The form is past the limit of {_LARGEST_FORM:,} bytes.")
    except ClientDisconnect:
        raise PplError("usage", "The form ended early.") from None
    return dict(parse_qsl(body.decode(errors="replace")))


def _require_own_origin(request: Request) -> None:
    origin, site = request.headers.get("origin", ""), request.headers.get("sec-fetch-site")
    host = request.headers.get("host")
    is_own = origin in (f"https://{host}", f"{request.scope['scheme']}://{host}")
    # A TLS proxy may rewrite Host. Over TLS every browser says for itself whether the origin is the same.
    is_proxied = request.scope["scheme"] == "http" and origin.startswith("https://") and site is not None
    if site not in (None, "same-origin") or not (is_own or is_proxied):
        raise PplError(
            "forbidden", "This form was not sent from the review page.", detail="Nothing was changed."
        )


def require_csrf_token(form: dict[str, str], *accepted: str) -> None:
    if not any(is_same(form.get("csrf", ""), token) for token in accepted):
        raise PplError(
            "forbidden",
            "This form has expired.",
            detail="Nothing was changed. Open the page again and retry.",
        )


def is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())


def cookie_values(request: Request, kind: str) -> list[str]:
    """All of them, since a page on another port can add a cookie of the same name."""
    pairs = (pair.strip().partition("=") for pair in ";".join(request.headers.getlist("cookie")).split(";"))
    return [value for name, _, value in pairs if name == _cookie_name(request, kind)]


def set_cookie(request: Request, response: Response, kind: str, value: str) -> None:
    """An empty value removes the cookie."""
    is_tls = "https" in (
        request.scope["scheme"],
        request.headers.get("origin", "").partition(":")[0],
        request.headers.get("x-forwarded-proto"),
    )
    response.set_cookie(
        _cookie_name(request, kind),
        value,
        max_age=None if value else 0,
        path=ROOT,
        secure=is_tls,
        httponly=True,
        # So that a link in a chat opens its page. The cookie only reads, and forms must be this site's.
        samesite="lax",
    )


def _cookie_name(request: Request, kind: str) -> str:
    # Cookies ignore ports, so two servers on one host would otherwise log each other out.
    return f"ppl_{kind}_{request.scope['server'][1]}"
