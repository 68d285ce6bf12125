"""What Prometheus reads."""

from collections.abc import Iterable, Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from ppl import __version__
from ppl.api.deployment import Health
from ppl.runtime.engine.histogram import SIZES
from ppl.runtime.reports import Distribution, Measures, VertexHealth, VertexMeasures
from ppl.services.common.lookup import visible
from ppl.services.context import Context
from ppl.services.deployments.health import Condition, conditions
from ppl.store.backends import Backend
from ppl.store.deployments import LIVE, Deployment, Endpoint
from ppl.store.oversight import Proposal
from ppl.store.people import Team

_PROCESS = CollectorRegistry()
Labels = dict[str, str]

_FAMILIES = {
    "deployment_up": ("gauge", "Whether every vertex is running, or scaled to zero."),
    "vertex_calls": ("counter", "The calls of all its vertices."),
    "vertex_errors": ("counter", "The errors of all its vertices."),
    "vertex_restarts": ("counter", "The restarts of all its vertices."),
    "deployment_health": ("gauge", "1 for the health that it has."),
    "calls": ("counter", "Calls, by the status and error code that the caller got."),
    "call_duration_seconds": ("histogram", "Time to answer a call, or to end its stream."),
    "vertex_runs": ("counter", "Runs of a vertex."),
    "vertex_duration_seconds": ("histogram", "Time for a run of a vertex, including its wait."),
    "queue_depth": ("gauge", "Runs that wait for a worker."),
    "queue_wait_seconds": ("histogram", "Time that a run waited for a worker."),
    "batch_size": ("histogram", "Runs that went to a worker as one batch."),
    "workers": ("gauge", "Workers that serve."),
    "worker_memory_bytes": ("gauge", "Memory of a vertex's workers together."),
    "worker_restarts": ("counter", "Workers that were lost and started again."),
}
# Each bucket is a series for Prometheus to store, so it gets only some of those that the gateway keeps.
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
ProcessCollector(registry=_PROCESS)
_REQUESTS = Counter("ppl_requests", "Requests to the API.", ["operation", "outcome"], registry=_PROCESS)
_DURATIONS = Histogram(
    "ppl_request_duration_seconds",
    "Time to answer a request to the API.",
    ["operation"],
    registry=_PROCESS,
    buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300),
)


def count_request(operation: str, outcome: str, seconds: float) -> None:
    _REQUESTS.labels(operation, outcome).inc()
    _DURATIONS.labels(operation).observe(seconds)


def exposition(ctx: Context) -> bytes:
    with ctx.reading():
        return generate_latest(_PROCESS) + generate_latest(_WorkspaceState(ctx))


class _WorkspaceState(Collector):
    """Metrics of the proposals and deployments that the caller may see."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def collect(self) -> Iterable[Metric]:
        ctx = self._ctx
        release = GaugeMetricFamily("ppl_build_info", "The server's release.", labels=["version"])
        release.add_metric([__version__], 1)
        pending = select(func.count()).where(Proposal.status == "pending", visible(ctx, Proposal))
        yield release
        yield GaugeMetricFamily("ppl_proposals_pending", "Proposals that wait.", ctx.db.scalar(pending))
        yield from _of_deployments(ctx)


def _of_deployments(ctx: Context) -> Iterator[Metric]:
    """The gateway does the counting, and is asked at each scrape."""
    live = ctx.db.execute(
        select(Deployment, Team.name)
        .select_from(Deployment)
        .join(Endpoint)
        .join(Backend)
        .join(Team, Team.id == Backend.team_id)
        .where(Deployment.status.in_(LIVE), visible(ctx, Backend))
    ).all()
    found = conditions(ctx, [deployment for deployment, _ in live])
    measures = ctx.workspace.gateway.measures() if live else {}
    samples = _Samples()
    for deployment, team in live:
        endpoint, key = deployment.endpoint, deployment.id
        ids = {"backend_id": endpoint.backend_id, "runtime_id": endpoint.runtime_id, "deployment_id": key}
        names = {"team": team, "backend": endpoint.backend.name, "runtime": endpoint.runtime.name}
        samples.add_totals(ids, found[key], is_running=key in measures)
        samples.add_deployment(names | {"deployment_id": key}, found[key], measures.get(key))
    yield from samples.families.values()


class _Samples:
    def __init__(self) -> None:
        self.families = {name: Metric(f"ppl_{name}", text, kind) for name, (kind, text) in _FAMILIES.items()}

    def add_totals(self, ids: Labels, condition: Condition, is_running: bool) -> None:
        """These are labelled by `ids` alone, as released. A new label would change users' query results."""
        vertices = condition.vertices.values()
        is_up = is_running and all(each.status in ("running", "idle") for each in vertices)
        self._add("deployment_up", ids, is_up)
        for name in ("calls", "errors", "restarts"):
            self._add(f"vertex_{name}", ids, sum(getattr(each, name) for each in vertices))

    def add_deployment(self, labels: Labels, condition: Condition, measures: Measures | None) -> None:
        for health in get_args(Health):
            self._add("deployment_health", labels | {"health": health}, health == condition.health)
        if measures is None:
            return
        # `rate` misses the first error of a series that did not begin at zero.
        for (status, code), count in ({(500, "component_error"): 0} | measures.calls).items():
            self._add("calls", labels | {"status": str(status), "code": code}, count)
        self._add_histogram("call_duration_seconds", labels, measures.durations)
        for name, vertex in condition.vertices.items():
            self._add_vertex(labels | {"vertex": name}, vertex, measures.vertices[name])

    def _add_vertex(self, labels: Labels, vertex: VertexHealth, measures: VertexMeasures) -> None:
        self._add("vertex_runs", labels | {"outcome": "ok"}, vertex.calls - vertex.errors)
        self._add("vertex_runs", labels | {"outcome": "error"}, vertex.errors)
        self._add_histogram("vertex_duration_seconds", labels, measures.durations)
        if measures.waits:
            self._add("queue_depth", labels, vertex.queued)
            self._add_histogram("queue_wait_seconds", labels, measures.waits)
            self._add("workers", labels, len(vertex.pids))
            self._add("worker_memory_bytes", labels, vertex.memory)
            self._add("worker_restarts", labels, vertex.restarts)
        if measures.batch_sizes:
            self._add_histogram("batch_size", labels, measures.batch_sizes, SIZES)

    def _add(self, name: str, labels: Labels, value: float) -> None:
        family = self.families[name]
        family.add_sample(family.name + ("_total" if family.type == "counter" else ""), labels, value)

    def _add_histogram(
        self, name: str, labels: Labels, values: Distribution, bounds: tuple[float, ...] = _SECONDS
    ) -> None:
        family = self.families[name]
        buckets = {str(float(bound)): values.at_most[bound] for bound in bounds} | {"+Inf": values.count}
        for bound, count in buckets.items():
            family.add_sample(f"{family.name}_bucket", labels | {"le": bound}, count)
        family.add_sample(f"{family.name}_count", labels, values.count)
        family.add_sample(f"{family.name}_sum", labels, values.sum)
