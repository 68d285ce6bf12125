"""A deployment's page: a person on call uses it in Chromium, and its rollback meets odd requests."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from browser import chromium, open_page
from harness import PASSWORD, eventually, post
from ppl.server.review import lists
from scenes import SUFFIX, chain, publish, release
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
        assert "raise ValueError" in page.inner_text("#traceback") and "since" in page.inner_text("#since")
        follow("text=This call's log")
        assert page.inner_text(".log").count("Traceback") == 1
        page.reload()
        assert "soup" not in page.content()
        page.fill("#unlock [type=password]", PASSWORD)
        follow("#unlock button")
        assert page.inner_text(".log").count("Traceback") == 1 and "<b>soup</b>" in page.inner_text(".log")
        follow("text=cafe@production")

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
        page.wait_for_selector(".figures")
        assert post(url, "tea") == (200, "sound")
        assert page.locator(".chart figcaption span").all_inner_texts()[1] == "3 failed"
        assert [page.locator(f"#health a.{kind}").count() for kind in ("deploy", "rollback")] == [2, 1]
        assert "no taste for" in page.inner_text("#failures") and "in revision 2" in page.inner_text(
            "#failures"
        )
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
    broken = workspace.agent()("backend restart bar")["id"]

    late = visitor.send(path, form)
    assert late.status == 409 and "Nothing was changed" in late.text and 'id="rollback"' not in late.text
    assert "deploy by an agent of admin" in " ".join(late.text.split())
    assert len(statuses(workspace, "bar")) == 3
    path, colleague = f"/review/deployments/{broken}/rollback", Visitor(workspace)
    theirs = rollback_form(colleague.log_in(path), password=PASSWORD)
    with ThreadPoolExecutor() as pool:
        for page in pool.map(
            visitor.send, [path] * 2, [rollback_form(visitor.send(path), password=PASSWORD)] * 2
        ):
            assert page.status == 200 and "rollback by admin" in page.text

    # The colleague confirms the same rollback, and someone presses Back.
    for page in (colleague.send(path, theirs), visitor.send(path)):
        assert "Already rolled back" in page.text and 'id="rollback"' not in page.text
    assert len(statuses(workspace, "bar")) == 4
    eventually(lambda: statuses(workspace, "bar")[0] == "running")
    assert "was rolled back before" in visitor.send(f"/review/deployments/{broken}/restore").text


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
    assert "Already rolled back" in visitor.send(f"{path}/rollback").text


def test_trouble_is_listed_first_with_counts_and_a_filter(workspace, monkeypatch):
    monkeypatch.setattr(lists, "_DEPLOYMENTS", 2)
    post(deploy(workspace, "shop_old", "picky")["url"], "<")
    for name in ("shop_a", "shop_b"):
        deploy(workspace, name, "sound")
    visitor = Visitor(workspace)

    def names(query):
        page = visitor.send(f"/review/deployments?{query}").text
        assert "1 failing" in page and "2 idle" in page
        return re.findall(r">(\w+)@local<", page)

    visitor.log_in()
    assert names("name=SHOP") == ["shop_old", "shop_b"]
    assert names("name=shop&page=2") == ["shop_a"]
    assert names("name=shop&state=failing") == ["shop_old"]


def test_production_shows_its_causes_log_and_parameters_only_to_a_reader_of_the_logs(workspace):
    person = workspace.person
    release(
        workspace,
        "doomed",
        "print('card 4242')\n1 / 0\ndef process(value):\n    return value",
        config_schema=SUFFIX,
    )
    chain(person, "bank", "doomed", parameters={"suffix": "<i>tail</i>"})
    person.fails("backend deploy bank --runtime production --yes")
    path = f"/review/deployments/{person('deployment get bank@production')['id']}"
    person.post("user create", {"name": "dev", "role": "developer", "password": PASSWORD, "yes": True})

    page = Visitor(workspace).log_in(path).text
    assert "ZeroDivisionError" in page and "step.suffix" in page
    assert "card 4242" in Visitor(workspace).log_in(f"{path}/log").text
    for each in (path, f"{path}/log"):
        page = Visitor(workspace).log_in(each, "dev").text
        assert "takes a higher role" in page and not re.search("card 4242|ZeroDivision|step.suffix", page)
    for command in ("deployment get bank@production", "backend get bank"):
        assert "ZeroDivision" in str(person(command)) and "ZeroDivision" not in str(
            workspace.agent()(command)
        )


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
    for page in (path, "/review/deployments/pub@local", f"/review/deployments/{old['deployment_id']}"):
        assert visitor.send(page).status == 200
    back = f"/review/deployments/{old['deployment_id']}/restore"
    refusal = visitor.send(back, rollback_form(visitor.send(back), password=PASSWORD))
    assert refusal.status == 422 and 'role="alert"' in refusal.text
    assert statuses(workspace, "pub")[0] == "running"
