"""A person approves a deploy as a canary on the review page, and follows it."""

import pytest

from browser import chromium, open_page
from harness import PASSWORD, post
from scenes import chain, publish, release

pytestmark = [pytest.mark.in_process, pytest.mark.slow]


def test_a_canary_is_chosen_followed_and_withdrawn(workspace):
    person, agent = workspace.person, workspace.agent()
    person("runtime create production --protected --yes")
    release(workspace, "sound")
    url = chain(person, "router", "sound", "--deploy", "--runtime", "production", "--yes")["url"]
    publish(agent, "broken", "value.missing")
    chain(agent, "router", "broken")
    proposal = agent("proposal create --reason Faster -- backend deploy router")

    with chromium() as browser, open_page(browser, viewport={"width": 390, "height": 800}) as page:

        def press(button):
            with page.expect_navigation():
                page.click(f"button:text-is('{button}')")

        page.goto(proposal["review_url"])
        page.get_by_label("Password").fill(PASSWORD)
        press("Log in")
        assert not page.get_by_label("Percent of calls").is_visible()
        page.get_by_label("Start as a canary").check()
        page.get_by_label("Percent of calls").fill("100")
        page.get_by_label("Watch for").fill("2h")
        press("Approve")
        assert "canary" in page.get_by_role("alert").inner_text()
        assert page.get_by_label("Watch for").input_value() == "2h"

        page.get_by_label("Percent of calls").fill("25")
        press("Approve")
        page.get_by_text("The canary has 25% of the calls").wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert {post(url, "x")[0] for _ in range(100)} == {200, 500}
        assert agent.fails("proposal", "wait", proposal["id"])["fields"] == {"status": "failed"}
        page.goto(proposal["review_url"])
        assert "The canary was withdrawn" in page.get_by_role("status").inner_text()
        assert int(page.locator(".canary .alarming").inner_text()) >= 6
        assert "AttributeError" not in page.content()
        page.get_by_label("Your password").fill(PASSWORD)
        press("Show the canary\\'s errors")
        assert "AttributeError" in page.inner_text("#cause")

        # One that has failed too few calls to be withdrawn is ended by a person.
        again = agent("proposal create --reason Again -- backend deploy router --canary 50 --watch 2h")
        page.click("nav >> text=Proposals")
        page.click(".rows a:has-text('Again')")
        press("Approve")
        page.get_by_text("The canary has 50% of the calls").wait_for()
        assert any(post(url, "x")[0] == 500 for _ in range(100))
        assert "AttributeError" in page.inner_text("#cause")
        page.click("#end-canary")
        press("Cancel the new deployment")
        assert agent.fails("proposal", "wait", again["id"])["fields"] == {"status": "failed"}
