"""Whether calls can be served, for load balancers and uptime checks. It runs no call."""

from ppl.errors import PplError
from ppl.runtime.gateway.adapters import adapts
from ppl.runtime.gateway.replies import JSON, NOT_STORED, respond
from ppl.runtime.gateway.request import Request


@adapts("GET", "health")
@adapts("HEAD", "health")
async def health(request: Request) -> None:
    # Only the endpoint's main deployment runs the source, and the request may have gone to a canary.
    live = request.call.endpoint and request.router.served_here(request.call.endpoint.id)
    if live and live.source and not live.source.is_running:
        raise PplError("unavailable", "The graph's source is not running.", suggestion="Try again later.")
    statuses = {pool.name: pool.replica_set.status for pool in request.call.deployment.pools}
    if down := [name for name, status in statuses.items() if status == "restarting"]:
        raise PplError(
            "unavailable",
            "Calls cannot be served right now.",
            detail=f"No worker is ready for {', '.join(down)}.",
            suggestion="Try again in a moment.",
        )
    status = b"degraded" if "degraded" in statuses.values() else b"running"
    await respond(request.send, 200, JSON, b'{"ok":true,"status":"%b"}' % status, [NOT_STORED])
