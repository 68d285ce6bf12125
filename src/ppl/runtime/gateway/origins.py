"""Changes a web app's headers where they would reach past the app, or give its URL away.

On the gateway's shared origin, a page or a cookie of one app would be every app's. At a site the origin is
the app's own, but its name may be secret, and other sites may share its parent domain.
"""

import re
from collections.abc import Awaitable, Callable

from ppl.errors import PplError
from ppl.runtime.exchange import Message, Send
from ppl.runtime.gateway.replies import Headers
from ppl.runtime.gateway.request import Request
from ppl.runtime.routes import SiteRoute

# A browser applies each of these to the whole origin or host. With NEL it would report other apps' URLs.
_ORIGIN_WIDE = frozenset(
    b"set-cookie service-worker-allowed clear-site-data strict-transport-security alt-svc nel".split()
)
# Without allow-same-origin, a page gets an origin that it shares with nothing.
_SANDBOX = b"sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads"
_PRIVATE_REFERRERS = (b"no-referrer", b"same-origin")
_COOKIE_DOMAIN = re.compile(rb";\s*domain\s*=[^;]*", re.IGNORECASE)
_REVIEW_COOKIE = re.compile(rb"(?:^|;)\s*ppl_(?:session|login)_\d+=[^;]*")


def confine(request: Request, site: SiteRoute | None, *, has_bearer_key: bool) -> None:
    """Call this before a web app is given the request. `site` is None on the shared origin."""
    if site is None and b"service-worker" in request.headers and request.scope["path"] == request.prefix:
        # A worker's scope is its script's folder, which here would be all of /e/.
        raise PplError("forbidden", "A service worker cannot be loaded from the backend's URL itself.")
    headers = request.scope["headers"]
    if has_bearer_key:
        headers = [each for each in headers if each[0] != b"authorization"]
    if b"cookie" in request.headers:
        cookies = [
            _REVIEW_COOKIE.sub(b"", value).lstrip(b"; ") for name, value in headers if name == b"cookie"
        ]
        headers = [each for each in headers if each[0] != b"cookie"]
        headers += [(b"cookie", each) for each in cookies if site and each]
    if headers is not request.scope["headers"]:
        request.scope = request.scope | {"headers": headers}
        request.headers = request.call.headers = dict(headers)
    if site is None or site.is_secret:
        request.send = _changing_headers(request.send, _at_secret_site if site else _on_shared_origin)


def _changing_headers(send: Send, change: Callable[[Headers], Headers]) -> Send:
    def changed(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            message["headers"] = change(message["headers"])
        return send(message)

    return changed


def _on_shared_origin(headers: Headers) -> Headers:
    kept = [each for each in headers if each[0] not in _ORIGIN_WIDE]
    # A browser enforces every Content-Security-Policy, and the last Referrer-Policy.
    return [*kept, (b"content-security-policy", _SANDBOX), (b"referrer-policy", b"no-referrer")]


def _at_secret_site(headers: Headers) -> Headers:
    # Under no-referrer a page's own forms are sent with `Origin: null`, which Django refuses.
    kept, referrer = [], b"same-origin"
    for name, value in headers:
        if name == b"referrer-policy":
            referrer = value if value in _PRIVATE_REFERRERS else referrer
        else:
            kept.append((name, _COOKIE_DOMAIN.sub(b"", value) if name == b"set-cookie" else value))
    return [*kept, (b"referrer-policy", referrer)]
