"""Which URL leads where. The server sends the whole table whenever any of it changes."""

from msgspec import Struct


class Key(Struct, frozen=True):
    secret: str
    # Who holds it. The endpoint's own key has no name.
    name: str = ""
    # The Unix time at which it stops working.
    expires_at: float | None = None


class Target(Struct, frozen=True):
    deployment_id: str
    # Its share of the calls, relative to the endpoint's other targets.
    weight: float = 1


class Recorded(Struct, frozen=True, kw_only=True):
    runtime_id: str
    # How many of the latest calls are kept.
    calls: int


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


class ApplicationRoute(Struct, kw_only=True):
    key: str
    # The packed folder of static files.
    digest: str
    # Those of the last releases, newest first. A tab from before a deploy still loads their assets.
    earlier: list[str] = []
    # The endpoint id behind each `api/ROLE`.
    roles: dict[str, str]


class Routes(Struct, kw_only=True):
    endpoints: list[EndpointRoute] = []
    applications: list[ApplicationRoute] = []
