"""The review page, where people decide proposals and watch what runs."""

import functools
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ppl.server.dispatch import Dispatcher

if TYPE_CHECKING:
    from ppl.server.review.site import Site


def routes(dispatcher: Dispatcher) -> list[Route]:
    @functools.cache
    def site() -> "Site":
        # Most servers never show a page, and stay smaller without Jinja.
        from ppl.server.review.site import Site

        return Site(dispatcher)

    async def answer(request: Request) -> Response:
        return await site().answer(request)

    return [Route(path, answer, methods=["GET", "POST"]) for path in ("/review", "/review/{page:path}")]
