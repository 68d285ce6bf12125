"""Tables of runtimes, and of what is deployed on them."""

import time
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import ForeignKey, Text, UniqueConstraint, false, select
from sqlalchemy.orm import Mapped, Session, mapped_column, relationship

from ppl.api.evidence import Rule
from ppl.graph.model import Graph, Schedule, schedule_on
from ppl.hosts import Network
from ppl.store.backends import Backend
from ppl.store.base import Json, Named, Record
from ppl.store.leases import Leasable


class Tally(Struct, frozen=True, kw_only=True):
    calls: int = 0
    errors: int = 0
    refused: int = 0
    abandoned: int = 0


class Reading(Struct, frozen=True, kw_only=True):
    """The gateway's count of one deployment's calls, when it was last looked at."""

    counter_id: str
    seconds: float
    statuses: dict[int, int]


class Canary(Struct, frozen=True, kw_only=True):
    percent: int
    watch_seconds: int
    # The id of the deployment that keeps the other calls.
    old_id: str
    phase: Literal["starting", "watching", "passed", "too_few_calls", "withdrawn"] = "starting"
    # By the gateway's clock.
    watched_seconds: float = 0
    own: Tally = Tally()
    old: Tally = Tally()
    # By deployment id, for those of the two that have been seen running.
    readings: dict[str, Reading] = {}
    verdict: str = ""


DeploymentStatus = Literal["deploying", "running", "failed", "tearing_down", "stopped"]
LIVE: tuple[DeploymentStatus, ...] = ("deploying", "running")


class Runtime(Named):
    __tablename__ = "runtimes"
    __table_args__ = (UniqueConstraint("name"),)
    noun, prefix = "runtime", "run"

    protected: Mapped[bool] = mapped_column(default=False)
    open_to_agents: Mapped[bool] = mapped_column(default=False)
    max_workers: Mapped[int | None]
    # In bytes: for each worker with its children, and for each cache folder.
    max_memory: Mapped[int | None]
    max_cache: Mapped[int | None]
    # The seconds after which an unneeded worker is stopped, unless its vertex says otherwise.
    idle: Mapped[int | None]
    # The only hosts that its workers may reach, with spaces between. None is no bound.
    hosts: Mapped[str | None]
    ray: Mapped[str | None]
    # How many of each endpoint's latest calls are kept for replays.
    record: Mapped[int] = mapped_column(default=0, server_default="0")
    # The evidence that a deploy needs here.
    rules: Mapped[list[Rule]] = mapped_column(Json(list[Rule]), default=list, server_default="[]")

    @property
    def network(self) -> Network:
        return self.hosts is None or tuple(self.hosts.split()) or False

    @property
    def closed_to_agents(self) -> bool:
        return self.protected and not self.open_to_agents


class Endpoint(Record):
    """One backend on one runtime. It owns the URL, which so outlives each deployment."""

    __tablename__ = "endpoints"
    __table_args__ = (UniqueConstraint("backend_id", "runtime_id"),)
    noun, prefix = "endpoint", "end"

    backend_id: Mapped[str] = mapped_column(ForeignKey("backends.id", ondelete="CASCADE"))
    runtime_id: Mapped[str] = mapped_column(ForeignKey("runtimes.id", ondelete="CASCADE"))
    key: Mapped[str]
    # Rotated keys, with the time at which each one's grace ends.
    old_keys: Mapped[dict[str, float]] = mapped_column(Json(dict[str, float]), default=dict)
    # The id of the last failed run that the webhooks were told of.
    announced_run: Mapped[str | None]
    # Set from when the webhooks are told that it is failing, until calls show that it has recovered.
    failing_since: Mapped[float | None]

    backend: Mapped[Backend] = relationship(lazy="joined", innerjoin=True)
    runtime: Mapped[Runtime] = relationship(lazy="joined", innerjoin=True)

    @property
    def name(self) -> str:
        return f"{self.backend.name}@{self.runtime.name}"


class CallerKey(Record, Leasable):
    """A URL of one caller's own, beside the endpoint's."""

    __tablename__ = "caller_keys"
    noun, prefix = "key", "key"

    endpoint_id: Mapped[str] = mapped_column(ForeignKey("endpoints.id", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    digest: Mapped[str]
    # As it was typed, such as 10/s.
    rate: Mapped[str | None]
    expires_at: Mapped[float | None]
    is_revoked: Mapped[bool] = mapped_column(default=False)
    created_by: Mapped[str]
    made_by_agent: Mapped[bool]

    endpoint: Mapped[Endpoint] = relationship(lazy="joined", innerjoin=True)

    @property
    def status(self) -> Literal["active", "expired", "revoked"]:
        if self.is_revoked:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= time.time() else "active"


class Deployment(Record, Leasable):
    __tablename__ = "deployments"
    noun, prefix = "deployment", "dep"

    endpoint_id: Mapped[str] = mapped_column(ForeignKey("endpoints.id", ondelete="CASCADE"), index=True)
    status: Mapped[DeploymentStatus] = mapped_column(Text, index=True)
    revision: Mapped[int]
    graph: Mapped[Graph] = mapped_column(Json(Graph), deferred=True)
    # The content of each version, by version id, so that a later overwrite changes nothing here.
    content_ids: Mapped[dict[str, str]] = mapped_column("pins", Json(dict[str, str]), deferred=True)
    # What the gateway is told. It holds secrets, so it is encrypted, and dropped when the deployment ends.
    encrypted_plan: Mapped[str | None] = mapped_column(deferred=True)
    # The cache folders that it writes, which the collector must leave.
    caches: Mapped[list[str]] = mapped_column(Json(list[str]), deferred=True)
    workers: Mapped[int]
    setup_timeout: Mapped[float]
    is_web_app: Mapped[bool] = mapped_column(default=False, server_default=false())
    has_run: Mapped[bool] = mapped_column(default=False)
    # A rollback leaves the deployment that it replaces behind for good.
    is_rollback: Mapped[bool] = mapped_column(default=False)
    rolled_back_from: Mapped[bool] = mapped_column(default=False)
    # The error envelope of why it failed, or of why it has not come back after a crash, with its `time`.
    failure: Mapped[dict[str, Any] | None] = mapped_column(Json(dict[str, Any]))
    canary: Mapped[Canary | None] = mapped_column(Json(Canary))
    # While it is paused, its schedule or source does not run.
    is_paused: Mapped[bool] = mapped_column(default=False, server_default=false())
    # Since when its schedule has been in force there. No run is made up for an earlier time.
    scheduled_since: Mapped[float] = mapped_column(default=0, server_default="0")
    proposal_id: Mapped[str | None]
    created_by: Mapped[str]
    # Its maker's: `human`, or an agent's. It is empty where that was not recorded.
    profile: Mapped[str] = mapped_column(default="", server_default="")

    endpoint: Mapped[Endpoint] = relationship(lazy="joined", innerjoin=True)

    @property
    def schedule(self) -> Schedule | None:
        return schedule_on(self.graph, self.endpoint.runtime.id)

    @property
    def has_trigger(self) -> bool:
        return bool(self.schedule or self.graph.continuous)

    @property
    def is_watched(self) -> bool:
        """It is a canary that has its share of the calls."""
        return self.status == "deploying" and self.canary is not None and self.canary.phase == "watching"

    @property
    def is_serving(self) -> bool:
        """Calls are sent to it, whether or not it can answer them."""
        return self.status == "running" or self.is_watched

    @property
    def was_withdrawn(self) -> bool:
        return self.canary is not None and self.canary.phase == "withdrawn"


def has_protected_runtime(db: Session) -> bool:
    """This also runs before a migration, so it reads only columns that every release has."""
    return bool(db.scalar(select(Runtime.id).where(Runtime.protected).limit(1)))
