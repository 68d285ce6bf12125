"""The review page's guards and refusals, with requests that a browser would not send."""

import contextlib
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode, urlsplit

import pytest

from harness import PASSWORD, PATIENCE, post
from ppl.home import Home
from visitor import Visitor

pytestmark = pytest.mark.in_process


def path_of(proposal):
    return urlsplit(proposal["review_url"]).path


def approval(page, **changed):
    return {"action": "approve", "csrf": page.field("csrf"), "ticket": page.field("ticket")} | changed


def add_user(workspace, name, role):
    user = {"name": name, "role": role, "password": PASSWORD, "yes": True}
    assert workspace.person.post("user create", user)[0] == 200


@pytest.fixture
def visitor(workspace):
    return Visitor(workspace)


def test_a_form_needs_its_own_origin_and_its_csrf_token(workspace, visitor, propose, state_of):
    proposal = propose()
    path, stranger = path_of(proposal), Visitor(workspace)
    form = approval(visitor.log_in(path), password=PASSWORD)
    login = {"action": "login", "csrf": stranger.send(path).field("csrf"), "password": PASSWORD}
    for sender, sent, other in ((visitor, form, login), (stranger, login, form)):
        for headers in (
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "https://example.test"},
            {"Origin": "null"},
            {"Origin": None},
            {"Sec-Fetch-Site": "same-site"},
            {"Origin": "https://127.0.0.1:1", "Sec-Fetch-Site": "same-site"},
        ):
            assert sender.send(path, sent, **headers).status == 403, headers
        for csrf in (None, "", "é", other["csrf"]):
            assert sender.send(path, sent | {"csrf": csrf}).status == 403, csrf
    assert visitor.send(f"{path}?{urlencode(form)}").status == 200
    assert state_of(proposal)["status"] == "pending"
    assert "Log out" not in stranger.send(path).text

    assert "Approved, and done" in visitor.send(path, form).text
    again = visitor.send(path, form)
    assert again.status == 200 and "Approved, and done" in again.text and "alert" not in again.text
    late = visitor.send(path, form | {"action": "reject", "reason": "No."})
    assert late.status == 409 and "no longer pending" in late.text


def test_api_tokens_and_the_cookie_cannot_stand_in_for_each_other(workspace, visitor, propose, state_of):
    proposal = propose()
    path = path_of(proposal)
    form, cookie = approval(visitor.log_in(path)), visitor.session_cookie
    for token in (workspace.agent().token, workspace.person.token):
        for headers in ({"Cookie": f"{cookie.key}={token}"}, {"Authorization": f"Bearer {token}"}):
            assert "More room." not in Visitor(workspace).send(path, **headers).text
            assert Visitor(workspace).send(path, form, **headers).status == 401
    for headers in ({"Authorization": f"Bearer {cookie.value}"}, {"Cookie": f"{cookie.key}={cookie.value}"}):
        body = {"proposal": proposal["id"], "yes": True}
        assert post(f"{workspace.url}/v1/proposal/approve", body, headers=headers)[0] == 401
    assert state_of(proposal)["status"] == "pending"


def test_the_cookie_alone_reads_but_does_not_decide(visitor, propose, state_of):
    proposal = propose()
    path = path_of(proposal)
    spent = visitor.log_in(path).field("ticket")
    persons_page = visitor.send(f"{path}?ticket={spent}")

    for page in (
        "/review",
        "/review/audit",
        "/review/deployments",
        "/review/nowhere",
        f"{path}?ticket={spent}",
    ):
        assert "ticket" not in visitor.send(page).text, page
    # A page that updates itself shows its ticket without spending it.
    live = persons_page.field("ticket")
    assert visitor.send(path, **{"X-Ticket": live}).field("ticket") == live
    for shown in ("", spent):
        assert "ticket" not in visitor.send(path, **{"X-Ticket": shown}).text
    page = visitor.send(path)
    for changed in ({}, {"ticket": spent}, {"password": "a guess"}, {"action": "reject", "reason": "No."}):
        refusal = visitor.send(path, approval(page, **changed))
        assert refusal.status == 401 and "ticket" not in refusal.text
    assert state_of(proposal)["status"] == "pending"

    assert "Approved, and done" in visitor.send(path, approval(persons_page)).text


def test_a_closed_commit_window_asks_for_the_password(workspace, visitor, propose, state_of):
    proposal = propose()
    path = path_of(proposal)
    form = approval(visitor.log_in(path))
    with contextlib.closing(sqlite3.connect(Home(workspace.home).database, timeout=PATIENCE)) as db, db:
        db.execute("UPDATE tokens SET commit_until = 1 WHERE seq = (SELECT max(seq) FROM tokens)")

    asked = visitor.send(path, form)
    assert asked.status == 401 and "Type your password again" in asked.text
    assert 'type="password"' in asked.text and state_of(proposal)["status"] == "pending"
    assert "Approved, and done" in visitor.send(path, approval(asked, password=PASSWORD)).text


def test_a_developer_cannot_decide_and_a_disabled_one_cannot_read(workspace, visitor, propose, state_of):
    add_user(workspace, "developer", "developer")
    proposal = propose()
    path = path_of(proposal)
    page = visitor.log_in(path, "developer")
    assert 'id="approve"' not in page.text and 'id="reject"' not in page.text
    for changed in ({}, {"action": "reject", "reason": "No."}):
        page = visitor.send(path, approval(page, password=PASSWORD, **changed))
        assert page.status == 403 and "needs the maintainer role" in page.text
    assert state_of(proposal)["status"] == "pending"

    assert workspace.person.post("user disable", {"user": "developer", "yes": True})[0] == 200
    ended = visitor.send(path)
    assert ended.status == 401 and "More room." not in ended.text


def test_a_double_click_approves_once_and_says_so_twice(visitor, propose):
    path = path_of(propose())
    form = approval(visitor.log_in(path))
    with ThreadPoolExecutor() as pool:
        for page in pool.map(visitor.send, [path] * 2, [form] * 2):
            assert page.status == 200 and "Approved, and done" in page.text and "alert" not in page.text


def test_guessing_is_slowed_down(workspace, visitor, monkeypatch):
    monkeypatch.setattr("ppl.services.throttle.PAUSE_SECONDS", 0)
    add_user(workspace, "guessed", "viewer")
    assert [visitor.log_in(user="guessed", password="no").status for _ in range(5)] == [401] * 5
    assert visitor.log_in(user="guessed", password="no").status == 429
    assert visitor.log_in(user="guessed").status == 200


def test_a_stale_proposal_says_so(workspace, visitor):
    person, update = workspace.person, {"runtime": "moving", "max_workers": 2}
    assert person.post("runtime create", {"name": "moving", "yes": True})[0] == 200
    body = {"operation": "runtime update", "request": update, "reason": "Fewer."}
    path = path_of(workspace.agent().post("proposal create", body)[1]["data"])
    form = approval(visitor.log_in(path))
    assert person.post("runtime delete", {"runtime": "moving", "yes": True})[0] == 200

    page = visitor.send(path, form)
    assert page.status == 409 and "Stale" in page.text and 'id="approve"' not in page.text


def test_the_cookie_is_confined_survives_a_planted_twin_and_ends_with_logout(visitor):
    csrf, cookie = visitor.log_in().field("csrf"), visitor.session_cookie
    attributes = [cookie[name] for name in ("httponly", "samesite", "path", "secure")]
    assert attributes == [True, "lax", "/review", ""]
    twins = f"{cookie.key}=planted; {cookie.key}={cookie.value}; {cookie.key}=planted"
    assert "Log out" in visitor.send("/review", Cookie=twins).text

    visitor.send("/review", {"action": "logout", "csrf": csrf})
    assert "Log out" not in visitor.send("/review", Cookie=twins).text


@pytest.mark.parametrize("proxy", [{"Host": "ppl.example.test"}, {"Sec-Fetch-Site": "same-origin"}])
def test_behind_a_tls_proxy_that_keeps_or_rewrites_the_host(workspace, propose, proxy):
    visitor, path = Visitor(workspace, Origin="https://ppl.example.test", **proxy), path_of(propose())
    assert "Approved, and done" in visitor.send(path, approval(visitor.log_in(path))).text
    assert visitor.session_cookie["secure"] is True


def test_every_answer_carries_the_policy_and_bad_addresses_get_a_page(visitor):
    answers = [(visitor.send("/review"), 200), (visitor.log_in(), 200)]
    answers += [(visitor.send("/review", {"reason": "x" * 2**18}), 413)]
    for page, status in {
        "review.css": 200,
        "deployments": 200,
        "proposals/prp_none": 404,
        "audit/aud_none": 404,
        "audit?user=nobody": 404,
        "audit?page=0": 400,
        "audit?page=9999999": 200,
        f"audit?page={'9' * 5000}": 400,
        "../site.py": 404,
        "%22%3e%00%ff": 404,
    }.items():
        answers += [(visitor.send(f"/review/{page}"), status)]
    for answer, status in answers:
        assert answer.status == status, answer.text
        policy = answer.headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert answer.headers["Cache-Control"] == "no-store"
        assert answer.headers["X-Content-Type-Options"] == "nosniff"


def test_lists_are_paged_without_gaps(workspace, visitor, propose):
    for _ in range(27):
        assert workspace.agent().post("proposal withdraw", {"proposal": propose()["id"]})[0] == 200
    propose()
    visitor.log_in()
    for noun, page, prefix in (("proposal", "/review", "prp"), ("audit", "/review/audit", "aud")):
        seen, pages = [], 0
        while page:
            text = visitor.send(page).text
            seen += re.findall(rf'href="[^"]*/({prefix}_\w+)', text)
            page, pages = (older := re.search('rel="next" href="([^"]*)', text)) and older[1], pages + 1
        rows = workspace.person.post(f"{noun} list")[1]["items"]
        rows.sort(key=lambda row: row.get("status") != "pending")
        assert pages > 1 and seen == [row["id"] for row in rows]
    assert "There is no page 99." in visitor.send("/review?page=99").text


def test_the_audit_offers_choices_and_keeps_its_form_after_a_mistake(workspace, visitor):
    workspace.agent("component").post("backend create", {"name": "outside"})
    add_user(workspace, "vera", "viewer")
    visitor.log_in()
    for query in ("outcome=not+in+profile", "outcome=refusals&user=*agents&operation=backend+create"):
        page = visitor.send(f"/review/audit?{query}")
        assert page.status == 200 and 'class="status not_in_profile"' in page.text
        assert 'class="status ok"' not in page.text and " selected>" in page.text
    mistyped = visitor.send("/review/audit?user=admn")
    assert (
        mistyped.status == 404 and '<option value="vera"' in mistyped.text and 'role="alert"' in mistyped.text
    )
    assert Visitor(workspace).log_in("/review/audit", user="vera").status == 200
