"""One request to the review page: who makes it, their way to the dispatcher, and the answer's form."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from ppl.api import team
from ppl.api.operation import Operation, Out
from ppl.api.session import LOGIN
from ppl.errors import PplError
from ppl.server.dispatch import Dispatcher, Incoming
from ppl.server.request_threads import address_of
from ppl.server.review.guards import ROOT
from ppl.server.review.markup import TEMPLATES
from ppl.server.review.sessions import Session
from ppl.services.work import Peer

# A change that takes longer is followed on its own page, rather than left to a proxy's timeout.
_WAIT_SECONDS = 2


@dataclass(repr=False)
class Visit:
    dispatcher: Dispatcher
    request: Request
    form: dict[str, str] = field(default_factory=dict)
    session: Session | None = None
    # For the links and forms of the answer. Without one, deciding asks for the password.
    ticket: str = ""

    @property
    def page(self) -> str:
        """The path below /review."""
        return str(self.request.path_params.get("page", "")).strip("/")

    @property
    def query(self) -> dict[str, str]:
        return {key: value for key, value in self.request.query_params.items() if key != "ticket"}

    @property
    def browser(self) -> str:
        """Each browser has its own token in the login form."""
        return self.session.browser if self.session else self.form.get("csrf", "")

    def ask(self, operation: Operation[Any, Out], /, **fields: Any) -> Out:
        return self.ask_with(self.session.token if self.session else "", operation, **fields)

    def ask_about_errors(self, operation: Operation[Any, Out], /, **fields: Any) -> Out:
        """What an error says is as private as the logs, so the cookie alone never fetches it."""
        if self.session and self.ticket:
            return self.ask_with(self.session.latest.token, operation, **fields)
        return self.ask(operation, **fields, withhold_errors=True)

    def ask_with(self, token: str, operation: Operation[Any, Out], /, **fields: Any) -> Out:
        peer = Peer(address=address_of(self.request), terminal=self.browser)
        incoming = Incoming(operation=operation, token=token, peer=peer, body=[msgspec.json.encode(fields)])
        result: Out = self.dispatcher.result(incoming)
        return result

    def begin(
        self,
        session: Session,
        operation: Operation[Any, Out],
        has_begun: Callable[[], bool],
        /,
        **fields: Any,
    ) -> Out | None:
        """Commits a change as the person. Gives None if it takes long and has begun, and lets it go on."""
        thread = ThreadPoolExecutor(1, operation.name)
        change = thread.submit(self.ask_with, session.latest.token, operation, yes=True, **fields)
        thread.shutdown(wait=False)
        while not wait([change], _WAIT_SECONDS).done:
            if has_begun():
                return None
        return change.result()

    def require_person(self, session: Session, purpose: str) -> None:
        if password := self.form.get("password"):
            self.ticket = session.reopen(self.ask(LOGIN, user=session.user, password=password, once=True))
        elif not self.ticket:
            raise PplError("login_required", f"Type your password to {purpose}.")

    def team_names(self) -> dict[str, str]:
        return {row.id: row.name for row in self.ask(team.LIST).items}

    def link(self, page: str = "", query: dict[str, Any] | None = None) -> str:
        """It names no host, so it holds behind a proxy and cannot lead to another site."""
        given = {key: value for key, value in ((query or {}) | {"ticket": self.ticket}).items() if value}
        return f"{ROOT}/{page}".rstrip("/") + (f"?{urlencode(given)}" if given else "")

    def render(self, template: str, status_code: int = 200, /, **values: Any) -> Response:
        return HTMLResponse(
            TEMPLATES.get_template(f"{template}.html").render(values, visit=self), status_code
        )

    def redirect(self, page: str = "", query: dict[str, Any] | None = None) -> Response:
        return RedirectResponse(self.link(page, query), 303)
