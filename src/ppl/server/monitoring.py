"""The routes that a load balancer and Prometheus ask."""

import msgspec
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import select
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ppl.api.session import WHOAMI
from ppl.errors import PplError
from ppl.server import metrics
from ppl.server.dispatch import Dispatcher, Incoming
from ppl.server.request_threads import in_thread, incoming_of, json_response
from ppl.store.identity import Identity


def routes(dispatcher: Dispatcher) -> list[Route]:
    def check_health() -> Response:
        """This route needs no token, so its answer does not say why the database failed."""
        try:
            with dispatcher.workspace.database.reading() as db:
                db.scalar(select(Identity.id))
        except PplError:
            return json_response(msgspec.json.encode({"ok": False}), 503)
        return json_response(msgspec.json.encode({"ok": True}))

    def measure(incoming: Incoming) -> Response:
        with dispatcher.admitted(incoming) as ctx:
            return Response(metrics.exposition(ctx), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def health(request: Request) -> Response:
        return await in_thread(check_health)

    async def scrape(request: Request) -> Response:
        # Any login or token may read, and `whoami` is the operation that asks no more than that.
        return await in_thread(measure, incoming_of(request, WHOAMI))

    return [Route("/healthz", health), Route("/metrics", scrape)]
