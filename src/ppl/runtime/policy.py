"""How much a deployment gets. Unlike its plan, this can change while it runs."""

from msgspec import Struct


class Quota(Struct, frozen=True, kw_only=True):
    """A runtime's bounds, in bytes. Zero is no bound."""

    # For each worker, with all that it starts.
    memory: int = 0
    # For each component's cache folder.
    cache: int = 0


class Policy(Struct, frozen=True, kw_only=True):
    # By vertex. One that is not named has a single replica.
    replicas: dict[str, int] = {}
    quota: Quota = Quota()
    # Whether callers of the URL get a trace_id in place of what failed code said.
    hides_tracebacks: bool = False
