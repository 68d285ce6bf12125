"""The replay on a proposal's page, in Chromium."""

import base64
import io

import pytest
from PIL import Image

from browser import chromium, open_page
from harness import PASSWORD
from replay_scenes import Service

pytestmark = [pytest.mark.in_process, pytest.mark.slow]

TICKET = "<script>alert(1)</script> my card is 4417"
TYPES = "{ticket: String, photo: Image}", "{team: String, photo: Image}"
ROUTER = '{"team": "billing", "photo": value["photo"]}'


def picture(colour):
    content = io.BytesIO()
    Image.new("RGB", (900, 40), colour).save(content, "PNG")
    return content.getvalue()


@pytest.fixture(scope="module")
def review_url(production):
    service = Service(production, "router", ROUTER, *TYPES)
    service.send({"ticket": TICKET + "x" * 300, "photo": base64.b64encode(picture("red")).decode()})
    proposal_id = service.replayed(f'{{"team": "shipping", "photo": {picture("blue")!r}}}')
    return production.agent()("proposal", "get", proposal_id)["review_url"]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def submit_password(page, form, button):
    page.locator(form).get_by_label("Password").fill(PASSWORD)
    with page.expect_navigation():
        page.get_by_role("button", name=button).click()


@pytest.mark.parametrize("width", [1280, 390])
def test_answers_are_side_by_side_and_not_for_the_cookie_alone(browser, review_url, width):
    with open_page(browser, viewport={"width": width, "height": 800}) as page:
        page.goto(review_url)
        submit_password(page, "main", "Log in")
        assert TICKET in page.inner_text("#replay .sent")
        old, new = (page.locator(f"#replay .{side} img") for side in ("old", "new"))
        assert (
            old.evaluate("image => image.naturalWidth") == new.evaluate("image => image.naturalWidth") == 900
        )
        assert old.bounding_box()["y"] == new.bounding_box()["y"]
        assert old.get_attribute("src") != new.get_attribute("src")
        assert page.evaluate("document.documentElement.scrollWidth") == width

        page.goto(review_url)
        assert "1 of 1 recorded call would get another answer" in page.inner_text("#approve")
        assert not any(private in page.content() for private in ("card is", "data:image", "Median time"))
        submit_password(page, "#unlock-answers", "Show the answers")
        assert '"billing" → "shipping"' in page.inner_text("#replay .changed")


@pytest.mark.parametrize("width", [1280, 390])
def test_what_was_not_compared_is_said_beside_approve_and_shown(production, browser, width):
    sampler = Service(production, f"sampler{width}", "import uuid\nprocess = lambda value: uuid.uuid4().hex")
    sampler.send("a")
    proposal = production.agent()("proposal", "get", sampler.replayed('"yes"'))
    with open_page(browser, viewport={"width": width, "height": 800}) as page:
        page.goto(proposal["review_url"])
        submit_password(page, "main", "Log in")
        beside = page.inner_text("#approve .caution.waiting")
        assert "1 of 1 recorded call could not be compared" in beside and "varies from run to run" in beside
        assert page.locator("#replay .verdict.good, #approve .good").count() == 0
        assert "can be listed under" not in page.inner_text("#replay")
        production_said, running, candidate = page.locator("#replay .answers tbody td").all()
        assert production_said.inner_text() != running.inner_text() and candidate.inner_text() == '"yes"'
        assert production_said.bounding_box()["y"] == candidate.bounding_box()["y"]
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_person_runs_it_with_secrets_and_the_network(browser, review_url):
    with open_page(browser) as page:
        page.goto(review_url)
        submit_password(page, "main", "Log in")
        page.goto(review_url)
        page.get_by_text("It ran in isolation").click()
        submit_password(page, "#replay-again", "Replay with secrets and network")
        page.get_by_text("It ran with secrets and the network").wait_for()
        assert TICKET in page.inner_text("#replay .sent")
