"""Browser sessions. The API's tokens stay here, in memory, and the browser holds only handles to them.

A cookie goes to every port of its host, so code that an agent wrote may get to see it. The cookie therefore
only lets its holder read. To decide takes the password, or a ticket: typing the password yields the first,
and a page that is asked for with the current ticket spends it and carries the next. So a request with the
cookie alone never sees one, and the one in the address bar is already worthless.
"""

import hmac
import secrets
import threading
import time
from dataclasses import dataclass, field

from ppl.api import session as api
from ppl.server.review.guards import is_same

_LIFETIME_SECONDS = 12 * 3600


def new_secret() -> str:
    return secrets.token_urlsafe(24)


@dataclass(kw_only=True, repr=False)
class Session:
    user: str
    token: str
    # Stands for the browser as a terminal's name stands for a terminal.
    browser: str
    # From the last time that the password was typed. It is what decides.
    latest: api.Session
    cookie: str = field(default_factory=new_secret)
    csrf: str = field(default_factory=new_secret)
    ends_at: float = field(default_factory=lambda: time.time() + _LIFETIME_SECONDS)
    # By page: a reason that was being typed when the last login ended.
    drafts: dict[str, str] = field(default_factory=dict)
    # By the id of a rollback's form: the deployment that it led to.
    rollbacks: dict[str, str] = field(default_factory=dict)
    # Its forms are taken one at a time, so that the second click of a double click sees what the first did.
    form_turn: threading.Lock = field(default_factory=threading.Lock)
    _ticket: str = field(default_factory=new_secret)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def reopen(self, login: api.Session) -> str:
        """The password was typed: gives the first ticket."""
        with self._lock:
            self.latest, self._ticket = login, new_secret()
            return self._ticket

    def exchange(self, ticket: str) -> str:
        """The next ticket, or "" if this one is not current or the commit window has closed."""
        with self._lock:
            if not self.is_current(ticket):
                return ""
            self._ticket = new_secret()
            return self._ticket

    def is_current(self, ticket: str) -> bool:
        return is_same(ticket, self._ticket) and time.time() < self.latest.commit_until.timestamp()


class Sessions:
    def __init__(self) -> None:
        self._by_cookie: dict[str, Session] = {}
        self._key = secrets.token_bytes()

    def open(self, login: api.Session, browser: str) -> Session:
        session = Session(user=login.user, token=login.token, browser=browser, latest=login)
        self._by_cookie[session.cookie] = session
        return session

    def find(self, cookies: list[str]) -> Session | None:
        found = filter(None, map(self._by_cookie.get, cookies))
        return next((session for session in found if time.time() < session.ends_at), None)

    def expired(self) -> list[Session]:
        return [session for session in list(self._by_cookie.values()) if time.time() >= session.ends_at]

    def forget(self, session: Session) -> None:
        self._by_cookie.pop(session.cookie, None)

    def login_csrf(self, cookie: str) -> str:
        """Signed rather than stored, so that strangers cannot fill the server's memory."""
        return hmac.new(self._key, cookie.encode(), "sha256").hexdigest()
