"""A person reads a proposal's evals and outbound requests, adds a case, and overrides a rule."""

import pytest

from browser import chromium, open_page
from eval_scenes import HALF_WRONG, RIGHT, add_eval, scores
from harness import PASSWORD
from model_host import KEY, ModelHost
from ppl import sandbox
from replay_scenes import Service
from scenes import API_KEY

pytestmark = [pytest.mark.in_process, pytest.mark.slow]


BOT = """
    import json, urllib.request

    def process(question):
        body = json.dumps({"messages": [{"content": "Never promise a refund."}]}).encode()
        headers = {"Authorization": f"Bearer {config.api_key}"}
        urllib.request.urlopen(urllib.request.Request("URL", body, headers))
        return "Done"
"""


@pytest.fixture(scope="module", autouse=True)
def production(workspace):
    if sandbox.level() == "none":
        pytest.skip("a replay needs a sandbox")
    workspace.person("runtime create production --protected --record 100 --yes")


def test_a_changed_request_is_shown_though_the_answers_match(workspace):
    with ModelHost() as host:
        chat = "/v1/chat/completions"
        workspace.person(f"secret create key --host {host.url} --replay 'POST {chat}' --yes", stdin=KEY)
        code, vertex = BOT.replace("URL", host.url + chat), {"parameters": {"api_key": "key"}}
        service = Service(workspace, "bot", code, vertex=vertex, config_schema=API_KEY)
        service.send("a", "b")
        proposal = workspace.agent()("proposal", "get", service.replayed(code.replace("Never", "Always")))
    with chromium() as browser, open_page(browser) as page:
        page.goto(proposal["review_url"])
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        assert page.inner_text("#outbound .words ins") == "Always"
        assert page.locator(".destinations tbody td").all_inner_texts() == ["2", "2", "0"]
        assert "requests to other hosts differ in 2 calls" in page.inner_text("#approve")
        page.reload()
        assert page.locator("#outbound").count() == 0


def test_a_regression_is_read_and_held_up_until_an_admin_overrides(workspace):
    person, agent = workspace.person, workspace.agent()
    service = Service(workspace, "double", RIGHT, "Int64", "Int64")
    service.send(-4417)
    add_eval(person, "exam", "double", "--hidden", "--min", "0.9", "--yes")
    person("runtime update production --require evals --yes")
    proposal_id = service.replayed(HALF_WRONG)
    scores(agent, proposal_id)
    proposal = person("proposal", "get", proposal_id)

    with chromium() as browser, open_page(browser, viewport={"width": 390, "height": 800}) as page:

        def press(button, password_in=""):
            if password_in:
                page.fill(f"{password_in} [type=password]", PASSWORD)
            with page.expect_navigation():
                page.get_by_role("button", name=button).click()

        page.goto(proposal["review_url"])
        press("Log in", "main")
        assert page.inner_text("#verdict") == proposal["verdict"]["sentence"]
        assert "worse: the eval “exam” falls from 1.00 to 0.50 (beyond chance" in page.inner_text("#verdict")
        assert page.locator(".score b").all_inner_texts() == ["1.00", "0.50"]
        assert "10 cases got worse and 0 better" in page.inner_text(".eval")
        assert page.locator(".eval .example >> nth=0 >> .value").all_inner_texts()[:4] == ["1", "2", "2", "0"]
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        page.reload()
        assert page.locator(".score").count() == 2 and page.locator(".example").count() == 0
        press("Show the cases", ".eval")
        page.get_by_text("Add this call to a hidden eval").click()
        page.get_by_label("The right answer").fill("not a number")
        press("Add the case")
        assert page.is_visible("[role=alert]") and page.input_value("[name=expect]") == "not a number"
        page.get_by_label("The right answer").fill("-8834")
        press("Add the case")
        page.get_by_text("11 cases got worse").wait_for()
        assert "-8834" in page.text_content(".eval")

        assert page.get_by_role("button", name="Approve", exact=True).is_disabled()
        assert page.inner_text("#rules .status") == "unmet"
        page.get_by_text("Override the rules").click()
        page.get_by_label("Why?").fill("<b>The exam</b> is out of date")
        press("Override and approve")
        page.get_by_text("Approved, and done").wait_for()
        assert page.inner_text("#overridden").endswith("<b>The exam</b> is out of date")
