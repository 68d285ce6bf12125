"""A client for the review page, which can send what a browser would not."""

import contextlib
import html
import http.client
import re
from dataclasses import dataclass
from http.cookies import SimpleCookie
from urllib.parse import urlencode, urlsplit

from harness import PASSWORD, PATIENCE


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def field(self, name):
        found = re.search(f'name="{name}" value="([^"]*)"', self.text)
        return found and found[1]


class Visitor:
    """Keeps cookies and follows redirects. In `headers` and in a form, None leaves the item out."""

    def __init__(self, workspace, **headers):
        self.url, self.headers, self.cookies = workspace.url, headers, SimpleCookie()

    @property
    def session_cookie(self):
        return self.cookies[f"ppl_session_{urlsplit(self.url).port}"]

    def send(self, path, form=None, **headers):
        cookies = "; ".join(f"{name}={cookie.value}" for name, cookie in self.cookies.items())
        sent = {"Cookie": cookies, "Origin": self.url} | self.headers | headers
        with contextlib.closing(
            http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE)
        ) as link:
            link.request("POST" if form else "GET", path, form and urlencode(given(form)), given(sent))
            response = link.getresponse()
            answer = Answer(response.status, response.headers, html.unescape(response.read().decode()))
        for cookie in answer.headers.get_all("Set-Cookie", []):
            self.cookies.load(cookie)
        return self.send(answer.headers["Location"]) if answer.status == 303 else answer

    def log_in(self, path="/review", user="", password=PASSWORD):
        form = {"action": "login", "csrf": self.send(path).field("csrf"), "user": user, "password": password}
        return self.send(path, form)


def given(items):
    return {name: value for name, value in items.items() if value is not None}
