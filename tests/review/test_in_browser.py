"""A person uses the review page in Chromium."""

import json

import pytest

from browser import chromium, open_page
from harness import PASSWORD, PATIENCE
from scenes import release

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

BACKEND = "name: demo\nvertices: {loud: ./shout}\nedges: [input -> loud -> output]\n"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, workspace):
    """Fails the test if a page loads anything from elsewhere, breaks its own policy or opens a dialog."""
    with open_page(browser) as page:
        loaded, complaints = [], []
        page.on("request", lambda request: loaded.append(request.url))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Policy" in line.text and complaints.append(line.text))
        yield page
    assert loaded and all(url.startswith(f"{workspace.url}/review") for url in loaded)
    assert complaints == []


def follow(page, selector):
    with page.expect_navigation():
        page.click(selector)


def log_in(page, url):
    page.goto(url)
    page.get_by_label("Password").fill(PASSWORD)
    follow(page, "button:text('Log in')")


def propose_deploy(workspace, code):
    workspace.write_component("shout", code)
    workspace.write("demo.yml", BACKEND)
    command = "backend apply demo.yml --deploy --runtime production"
    return workspace.agent()(f"proposal create --reason 'It is ready.' -- {command}")


def test_a_release_is_read_approved_and_watched_and_its_successor_fails(workspace, page):
    runtime = {"name": "production", "protected": True, "allow_unconfined": True, "yes": True}
    assert workspace.person.post("runtime create", runtime)[0] == 200
    agent = workspace.agent()
    proposal = propose_deploy(workspace, "value.upper()  # \u202e<b>quiet</b>")

    with agent.start("proposal", "wait", proposal["id"]) as waiting:
        try:
            log_in(page, proposal["review_url"])
            assert page.inner_text("h1") == "backend deploy demo@production"
            assert page.inner_text("#reason") == "It is ready."
            assert page.locator(".actions li").all_inner_texts() == proposal["actions"]
            added = page.locator("details:has-text('src/main.py') .added td").all_text_contents()
            assert "    return value.upper()  # U+202E<b>quiet</b>" in added
            assert page.locator("summary:has-text('invisible characters')").count() == 1
            assert page.locator("svg .vertex text").all_text_contents() == ["loud", "shout v1"]
            assert page.locator("svg .type text").all_text_contents() == ["String", "String"]
            follow(page, "#approve button")
            page.wait_for_selector("text=Approved, and done")
            assert json.loads(waiting.communicate(timeout=PATIENCE)[0])["status"] == "approved"
        finally:
            waiting.kill()

    assert workspace.person.post("backend call", {"backend": "demo", "data": "hi"})[0] == 200
    follow(page, "nav >> text=Deployments")
    assert page.inner_text(".deployment .name") == "demo@production"
    assert "1 call in 5 minutes" in page.inner_text(".deployment header")
    endpoint = workspace.person.post("backend forward", {"backend": "demo"})[1]["url"]
    assert endpoint.rpartition("/")[2] not in page.content()

    # Slow enough that the approval is followed on the proposal's page.
    propose_deploy(workspace, "import time\ntime.sleep(2.5)\n1 / 0\ndef process(value):\n    return value")
    follow(page, "nav >> text=Proposals")
    assert page.locator(".rows .status").all_inner_texts()[:2] == ["pending", "approved"]
    follow(page, ".rows a")
    assert "    return value" in page.locator(".added td").all_text_contents()
    follow(page, "#approve button")
    page.wait_for_selector("text=Approved, but it failed")
    assert "ZeroDivisionError" in page.inner_text("#cause") and "nothing was released" in page.content()
    page.reload()
    assert "ZeroDivisionError" not in page.content()
    page.fill("#unlock [type=password]", PASSWORD)
    follow(page, "#unlock button")
    assert "ZeroDivisionError" in page.inner_text("#cause")
    follow(page, "text=See the deployments")
    assert page.locator(".deployment header .status").all_inner_texts() == ["healthy", "failed"]


def test_markup_in_a_reason_is_text_and_a_reloaded_page_asks_for_the_password(page, propose, state_of):
    reason = '<script>alert(1)</script><img src="/elsewhere"> & {{ 6 * 7 }}'
    proposal = propose(reason)
    page.set_viewport_size({"width": 360, "height": 700})
    log_in(page, proposal["review_url"])
    assert page.inner_text("#reason") == reason
    assert page.locator("main script, main img, [type=password]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("document.cookie") == ""

    page.reload()
    page.click("text=Reject with a reason")
    page.fill("#reject textarea", "Not </textarea>\nyet.")
    page.fill("#reject [type=password]", "a slip")
    follow(page, "#reject button")
    assert "password is wrong" in page.inner_text("[role=alert]")
    page.fill("#reject [type=password]", PASSWORD)
    follow(page, "#reject button")
    assert page.inner_text("[role=status] b") == "Rejected"
    assert state_of(proposal)["outcome"] == "Not </textarea>\nyet."

    follow(page, "text=Log out")
    page.goto(proposal["review_url"])
    assert page.inner_text("h1") == "Log in"


def test_gains_and_failing_cases_come_before_the_diff_and_fit_a_phone(workspace, page):
    case = {"name": "<b>highest</b>", "input": [1, 9]}
    types, tests = ("[Int64]", "Int64"), {"tests.yml": json.dumps([case | {"expect": 9}])}
    release(workspace, "router", "max(value)", *types, files=tests, worker={"network": False})
    workspace.write_component("router", "min(value)", *types, files={"tests.yml": json.dumps([case])})
    names = [f"one_of_several_opinions_{number}" for number in range(3)]
    edges = [f"input -> {name} -> output.{name}" for name in names]
    graph = {"name": "tickets", "vertices": dict.fromkeys(names, "./router"), "edges": edges}
    workspace.write("tickets.yml", json.dumps(graph))
    workspace.person("runtime create guarded --protected --allow-unconfined --yes")
    command = "backend apply tickets.yml --deploy --runtime guarded"
    proposal = workspace.agent()(f"proposal create --reason Tidier -- {command}")
    assert not any("--runtime" in warning for warning in proposal["warnings"])

    log_in(page, proposal["review_url"])
    assert page.inner_text("#team") == "default"
    assert "router v2 may use the network." in page.inner_text(".stack > :first-child")
    assert page.inner_text("#tests .verdict").startswith("It fails the only released case.")
    assert "It fails the only released case" in page.inner_text("#approve")
    assert page.locator("#tests .status").all_inner_texts() == ["fails now", "weakened"]
    assert page.inner_text("#tests li b") == case["name"]
    assert page.is_visible(".graph svg") and not page.is_visible(".graph table")

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.is_visible(".graph table") and not page.is_visible(".graph svg")
    assert page.eval_on_selector_all(
        "html, .scrolls", "all => all.every(e => e.scrollWidth <= e.clientWidth)"
    )
    controls = page.locator("a:visible, button:visible, summary:visible").all()
    assert min(control.bounding_box()["height"] for control in controls) >= 44


def test_a_reason_outlives_the_login_that_it_was_typed_in(page, propose, state_of):
    proposal = propose()
    log_in(page, proposal["review_url"])
    page.click("text=Reject with a reason")
    page.fill("#reject textarea", 'Too "soon".\nWait.')
    page.context.clear_cookies()
    follow(page, "#reject button")
    page.get_by_label("Password").fill(PASSWORD)
    follow(page, "button:text('Log in')")
    follow(page, "#reject button")
    assert state_of(proposal)["outcome"] == 'Too "soon".\nWait.'


def test_a_link_from_another_site_needs_no_login_and_a_second_login_expires_no_form(
    workspace, page, propose, state_of
):
    proposal = propose()
    late, chat = page.context.new_page(), page.context.new_page()
    late.goto(proposal["review_url"])
    log_in(page, proposal["review_url"])
    # A data URL is a site of its own.
    chat.goto(f'data:text/html,<a href="{workspace.url}/review">Look</a>')
    follow(chat, "a")
    assert chat.locator(".rows .why").first.inner_text() == "More room."

    late.get_by_label("Password").fill(PASSWORD)
    follow(late, "button:text('Log in')")
    follow(page, "#approve button")
    page.fill("#approve [type=password]", PASSWORD)
    follow(page, "#approve button")
    assert state_of(proposal)["status"] == "approved"
