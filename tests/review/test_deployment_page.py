"""A deployment's page: a person on call uses it in Chromium, and its rollback meets odd requests."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from browser import chromium, open_page
from harness import PASSWORD, eventually, post
from scenes import chain, publish, release
from visitor import Visitor

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

PICKY = """
    def process(value):
        if value.startswith("<"):
            raise ValueError(f"no taste for {value}")
        return "picky"
"""


@pytest.fixture(scope="module", autouse=True)
def production(workspace):
    workspace.person("runtime create production --protected --yes")
    release(workspace, "sound", "'sound'")
    release(workspace, "picky", PICKY)


def deploy(workspace, backend, component, *flags):
    return chain(workspace.person, backend, component, "--deploy", "--yes", *flags)


def rollback_form(page, **changed):
    names = ("action", "csrf", "ticket", "form_id", "to", "replacing")
    return {name: page.field(name) for name in names} | {"action": "rollback"} | changed


def statuses(workspace, backend):
    return [row["status"] for row in workspace.person(f"deployment list --backend {backend}")["items"]]


@pytest.mark.slow
def test_a_failure_is_seen_read_and_rolled_back_on_a_phone(workspace):
    deploy(workspace, "cafe", "sound", "--runtime", "production")
    url = deploy(workspace, "cafe", "picky")["url"]
    address = workspace.agent()("deployment get cafe@production")["review_url"]

    with chromium() as browser, open_page(browser, viewport={"width": 360, "height": 800}) as page:
        complaints = []
        page.on("console", lambda line: complaints.append(line.text))

        def follow(selector):
            with page.expect_navigation():
                page.click(selector)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360

        def health_after(*values):
            for value in values:
                post(url, value)
            follow("text='Refresh'")
            health = page.inner_text("[role=status] b").lower()
            assert page.locator(f"svg .vertex.{health}").count() == 1
            return health

        page.goto(address)
        page.get_by_label("Password").fill(PASSWORD)
        follow("button:text('Log in')")
        assert health_after() == "idle"
        assert health_after("tea", "tea", 7) == "healthy"
        assert health_after("<b>soup</b>") == "degraded"
        assert health_after("<b>soup</b>", "<b>soup</b>") == "failing"
        assert page.locator(".chart figcaption span").all_inner_texts()[:2] == ["6 calls", "3 failed"]
        assert page.locator("#errors rect.failed").last.bounding_box()["height"] > 10
        failed, refused = page.locator(".failures li").all_inner_texts()
        assert "3 times" in failed and "no taste for <b>soup</b>" in failed and "type_mismatch" in refused
        assert "ValueError" in str(workspace.person(page.inner_text(".command")))

        page.reload()
        assert "soup" not in page.content() and "3 of the last 5 calls failed" in page.content()
        page.fill("#unlock [type=password]", PASSWORD)
        follow("#unlock button")
        assert "soup" in page.get_by_role("status").inner_text()

        follow("nav >> text=Deployments")
        assert page.inner_text(".deployment header .status") == "failing"
        follow("text=cafe@production")
        follow("[role=status] >> text=Roll back to revision 1")
        assert "picky v1 -> sound v1" in page.inner_text("#changes")
        assert post(url, "tea") == (200, "picky")
        follow("#rollback button")
        page.wait_for_selector("#hour")
        assert post(url, "tea") == (200, "sound")
        assert "rollback by admin" in page.inner_text("#history [aria-current]")
        follow("#history >> text=Revision 2")
        assert "See revision 1, which runs there now" in page.get_by_role("status").inner_text()
        assert complaints == []


def test_a_rollback_does_only_what_its_page_showed_and_does_it_once(workspace):
    deploy(workspace, "bar", "sound")
    visitor, path = Visitor(workspace), "/review/deployments/bar@local/rollback"
    assert "nothing to go back to" in visitor.log_in(path).text
    deploy(workspace, "bar", "picky")
    form = rollback_form(visitor.send(path), password=PASSWORD)
    workspace.agent()("backend restart bar")

    late = visitor.send(path, form)
    assert late.status == 409 and "nothing was rolled back" in late.text
    assert len(statuses(workspace, "bar")) == 3
    with ThreadPoolExecutor() as pool:
        for page in pool.map(visitor.send, [path] * 2, [rollback_form(late)] * 2):
            assert page.status == 200 and "rollback by admin" in page.text
    assert len(statuses(workspace, "bar")) == 4


def test_a_canary_is_cancelled_but_not_by_a_viewer(workspace):
    deploy(workspace, "inn", "sound")
    chain(workspace.person, "inn", "picky")
    canary = workspace.person("backend deploy inn --canary 50 --watch 2h")
    path = f"/review/deployments/{canary['id']}"
    visitor, viewer = Visitor(workspace), Visitor(workspace)
    assert "The canary has 50% of the calls" in visitor.log_in(path).text
    page = visitor.send(f"{path}/rollback")
    assert "Cancel the canary of revision 2" in page.text and "picky v1 -> sound v1" in page.text

    workspace.person.post("user create", {"name": "vi", "role": "viewer", "password": PASSWORD, "yes": True})
    seen = viewer.log_in(f"{path}/rollback", "vi")
    assert "takes the developer role" in seen.text and 'id="rollback"' not in seen.text
    borrowed = rollback_form(page, csrf=seen.field("csrf"), password=PASSWORD)
    assert viewer.send(f"{path}/rollback", borrowed).status == 403
    assert statuses(workspace, "inn") == ["deploying", "running"]

    assert visitor.send(f"{path}/rollback", rollback_form(page, password=PASSWORD)).status == 200
    eventually(lambda: statuses(workspace, "inn") == ["stopped", "running"])


def test_a_failed_deployment_tells_why_and_outlives_its_component(workspace):
    agent = workspace.agent()
    publish(agent, "fleeting")
    old = deploy(workspace, "pub", "fleeting")
    publish(agent, "crashing", "1 / 0\ndef process(value):\n    return value")
    chain(agent, "pub", "crashing")
    assert agent.fails("backend deploy pub")["code"] == "deploy_failed"
    visitor, path = Visitor(workspace), f"/review/deployments/{agent('deployment list')['items'][0]['id']}"
    assert "ZeroDivisionError" in visitor.log_in(path).text
    for page in (path, "/review/deployments"):
        assert "ZeroDivisionError" not in visitor.send(page).text

    deploy(workspace, "pub", "sound")
    eventually(lambda: statuses(workspace, "pub")[-1] == "stopped")
    agent("component delete fleeting --yes")
    workspace.person("trash empty --yes")
    for page in (path, "/review/deployments/pub@local", f"/review/deployments/{old['id']}"):
        assert visitor.send(page).status == 200
    back = f"/review/deployments/{old['id']}/rollback"
    refusal = visitor.send(back, rollback_form(visitor.send(back), password=PASSWORD))
    assert refusal.status == 422 and 'role="alert"' in refusal.text
    assert statuses(workspace, "pub")[0] == "running"
