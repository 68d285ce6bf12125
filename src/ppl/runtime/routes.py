"""Which URL leads where. The server sends the whole table whenever any of it changes."""

import hashlib
from typing import Self

from msgspec import Struct

from ppl.graph.model import Schedule


def digest_of(secret: str) -> str:
    """Keys are stored and looked up by this, so neither a copy nor the time of a look-up gives one away."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Rate(Struct, frozen=True):
    calls: int
    seconds: int


class Key(Struct, frozen=True):
    digest: str
    # The Unix time at which it stops working.
    expires_at: float | None = None
    # Only a caller's own key has these. The endpoint's is neither counted nor held back.
    id: str = ""
    rate: Rate | None = None

    @classmethod
    def of(cls, secret: str, expires_at: float | None = None) -> Self:
        return cls(digest_of(secret), expires_at)


class Target(Struct, frozen=True):
    deployment_id: str
    # Its share of the calls, relative to the endpoint's other targets.
    weight: float = 1


class Recorded(Struct, frozen=True, kw_only=True):
    runtime_id: str
    # How many of the latest calls are kept.
    calls: int


class Trigger(Struct, frozen=True):
    """Has the gateway call the first target by itself: on a schedule or, with none, continuously."""

    schedule: Schedule | None = None
    # No run is made up for an earlier time.
    since: float = 0


class EndpointRoute(Struct, kw_only=True):
    """One backend on one runtime."""

    id: str
    name: str = ""
    # The backend's label for people.
    title: str = ""
    keys: list[Key]
    # The first also takes the share of any other that is not running.
    targets: list[Target]
    recorded: Recorded | None = None
    # The origins whose pages may read its replies, or "*".
    cors: list[str] = []
    is_web_app: bool = False
    trigger: Trigger | None = None


class ApplicationRoute(Struct, kw_only=True):
    key: str
    # The packed folder of static files.
    digest: str
    # Those of the last releases, newest first. A tab from before a deploy still loads their assets.
    earlier: list[str] = []
    # The endpoint id behind each `api/ROLE`.
    roles: dict[str, str]
    # The roles whose logs agents may read, if the application also reaches what they may not call.
    open_roles: list[str] = []


class SiteRoute(Struct, kw_only=True):
    """A host at whose root one backend or one application stands."""

    # Of a domain's name, or of a secret name's first label.
    digest: str
    is_secret: bool = False
    application_key: str = ""
    endpoint_id: str = ""
    # The `Key` of the endpoint that its calls count as.
    key_digest: str = ""
    # Callers must send a key of the endpoint, or the application's, as a bearer token.
    requires_key: bool = False


class Routes(Struct, kw_only=True):
    endpoints: list[EndpointRoute] = []
    applications: list[ApplicationRoute] = []
    sites: list[SiteRoute] = []
