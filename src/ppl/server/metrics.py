"""What Prometheus reads."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from ppl import __version__
from ppl.server import deployment_metrics
from ppl.services.common.lookup import visible
from ppl.services.context import Context
from ppl.store.oversight import Proposal

_PROCESS = CollectorRegistry()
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
        yield from deployment_metrics.collect(ctx)
