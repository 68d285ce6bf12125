"""Takes each request through the guards and the login to its page."""

import contextlib
import re
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response

from ppl.api import session as api
from ppl.errors import PplError
from ppl.server.dispatch import Dispatcher
from ppl.server.request_threads import in_thread
from ppl.server.review import deployment_page, guards, lists, proposal_page
from ppl.server.review.sessions import Session, Sessions, new_secret
from ppl.server.review.visit import Visit
from ppl.services.domain import is_site

_STATIC = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
# Every page's path fits this, so it is safe to put back into a link.
_PAGE = re.compile(r"[\w/@-]{0,200}", re.ASCII)


class Site:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._sessions = Sessions()

    async def answer(self, request: Request) -> Response:
        visit = Visit(self._dispatcher, request)
        response: Response
        try:
            if visit.page in _STATIC:
                response = FileResponse(_STATIC[visit.page])
            else:
                visit.form = await guards.read_form(request) if request.method == "POST" else {}
                response = await in_thread(self._respond, visit)
        except PplError as error:
            back = visit.page if request.method == "POST" and _PAGE.fullmatch(visit.page) else ""
            response = visit.render("refusal", error.status_code, error=error, back=back)
        response.headers.update(guards.HEADERS)
        return response

    def _respond(self, visit: Visit) -> Response:
        if not _PAGE.fullmatch(visit.page):
            raise _no_such_page()
        with self._dispatcher.workspace.database.reading() as db:
            # Cookies ignore ports, so a site would be sent the cookie of a login made at its host.
            if is_site(db, visit.request.headers.get("host", "")):
                message = "This host is a site's, so the review page is not served at it."
                raise PplError("forbidden", message, suggestion="ppl review")
        is_post = visit.request.method == "POST"
        # The login form stands in for the page that was asked for, and is sent to that page's address.
        if visit.form.get("action") == "login":
            return self._log_in(visit)
        visit.session = session = self._sessions.find(guards.cookie_values(visit.request, "session"))
        if session is None:
            ended = PplError("not_logged_in", "Your login has ended, and nothing was changed.")
            return self._login_form(visit, ended if is_post else None)
        try:
            if not is_post:
                visit.ticket = _ticket_for_reading(visit.request, session)
                return _show(visit)
            guards.require_csrf_token(visit.form, session.csrf)
            with session.form_turn:
                visit.ticket = session.exchange(visit.form.get("ticket", ""))
                return self._act(visit, session)
        except PplError as error:
            if error.code != "not_logged_in":
                raise
            self._end(visit, session)
            return self._login_form(visit, PplError("not_logged_in", "Your login has ended."))

    def _act(self, visit: Visit, session: Session) -> Response:
        match visit.form.get("action"), visit.page.split("/"):
            case "approve" | "reject" | "replay" | "add" | "unlock", ["proposals", proposal_id]:
                return proposal_page.decide(visit, session, proposal_id)
            case "unlock", ["deployments", reference]:
                return deployment_page.unlock(visit, session, reference, deployment_page.page)
            case "unlock", ["deployments", reference, "log"]:
                return deployment_page.unlock(visit, session, reference, deployment_page.log_page)
            case "rollback", ["deployments", reference, "rollback" | "restore"]:
                return deployment_page.roll_back(visit, session, reference)
            case "logout", _:
                self._end(visit, session)
                visit.ticket = ""
                response = visit.redirect()
                guards.set_cookie(visit.request, response, "session", "")
                return response
        raise _no_such_page()

    def _login_form(self, visit: Visit, error: PplError | None) -> Response:
        visit.session, visit.ticket = None, ""
        known = guards.cookie_values(visit.request, "login")
        cookie = known[0] if known else new_secret()
        csrf = self._sessions.login_csrf(cookie)
        response = visit.render("login", error.status_code if error else 200, error=error, csrf=csrf)
        if not known:
            guards.set_cookie(visit.request, response, "login", cookie)
        return response

    def _log_in(self, visit: Visit) -> Response:
        cookies = guards.cookie_values(visit.request, "login")
        guards.require_csrf_token(visit.form, *map(self._sessions.login_csrf, cookies))
        try:
            login = visit.ask(
                api.LOGIN, user=visit.form.get("user", ""), password=visit.form.get("password", "")
            )
        except PplError as error:
            return self._login_form(visit, error)
        for old in self._sessions.expired():
            self._end(visit, old)
        earlier = self._sessions.find(guards.cookie_values(visit.request, "session"))
        session = self._sessions.open(login, visit.browser)
        if earlier and earlier.user == session.user:
            # Forms that are open in other tabs stay valid.
            session.csrf = earlier.csrf
        session.drafts[visit.page] = visit.form.get("reason", "")
        visit.ticket = session.reopen(login)
        response = visit.redirect(visit.page, visit.query)
        guards.set_cookie(visit.request, response, "session", session.cookie)
        return response

    def _end(self, visit: Visit, session: Session) -> None:
        self._sessions.forget(session)
        for token in {session.token, session.latest.token}:
            # It may have ended already. If not, nobody holds it any more.
            with contextlib.suppress(PplError):
                visit.ask_with(token, api.LOGOUT)


def _ticket_for_reading(request: Request, session: Session) -> str:
    """A page that updates itself shows its ticket and does not spend it, so that its forms keep working."""
    if (shown := request.headers.get("x-ticket")) is not None:
        return shown if session.is_current(shown) else ""
    return session.exchange(request.query_params.get("ticket", ""))


def _show(visit: Visit) -> Response:
    match visit.page.split("/"):
        case [""] | ["proposals"]:
            return lists.proposals(visit)
        case ["proposals", proposal_id]:
            return proposal_page.page(visit, proposal_id)
        case ["deployments"]:
            return lists.deployments(visit)
        case ["deployments", reference]:
            return deployment_page.page(visit, reference)
        case ["deployments", reference, "log"]:
            return deployment_page.log_page(visit, reference)
        case ["deployments", reference, "rollback" | "restore"]:
            return deployment_page.rollback_page(visit, reference)
        case ["audit"]:
            return lists.audit_trail(visit)
        case ["audit", entry_id]:
            return lists.audit_entry(visit, entry_id)
    raise _no_such_page()


def _no_such_page() -> PplError:
    return PplError("not_found", "There is no such page.")
