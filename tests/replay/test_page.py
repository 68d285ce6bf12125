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


def picture(colour, size=(900, 40)):
    content = io.BytesIO()
    Image.new("RGB", size, colour).save(content, "PNG")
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
        measure = "100% of the pixels differ, by 255.0 of 255 on average and 255 at most."
        page.get_by_text(measure).wait_for()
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


def test_a_smaller_picture_looks_smaller_and_opens_at_full_size(production, browser):
    service = Service(production, "thumbnail", repr(picture("red", (1600, 1200))), "String", "Image")
    service.send("a")
    proposal_id = service.replayed(repr(picture("red", (800, 600))))
    with open_page(browser) as page:
        page.goto(production.agent()("proposal", "get", proposal_id)["review_url"])
        submit_password(page, "main", "Log in")
        page.get_by_text("from 1600 × 1200 to 800 × 600. Scaled alike, 0 pixels differ.").wait_for()
        old, new = page.locator("#replay img.side").all()
        assert old.bounding_box()["width"] == pytest.approx(2 * new.bounding_box()["width"], abs=2)
        old.click()
        page.wait_for_selector("dialog img")
        assert page.locator("dialog img").bounding_box()["width"] == 1600
        page.keyboard.press("Escape")
        page.wait_for_selector("dialog", state="detached")


def test_the_page_takes_in_a_replay_without_losing_what_is_typed(production, browser, monkeypatch):
    service = Service(production, "letters", '"You owe us 20 EUR by Friday."')
    service.send("a")
    with open_page(browser, viewport={"width": 390, "height": 500}) as page:
        with monkeypatch.context() as held:
            held.setattr("ppl.services.replays.runner.Replayer.reconcile", lambda _: None)
            proposal = production.agent()(
                "proposal", "get", service.propose('"You owe us 200 EUR by Friday."')
            )
            page.goto(proposal["review_url"])
            submit_password(page, "main", "Log in")
            assert page.inner_text("#verdict").startswith("The evidence is not all in")
            page.click("text=Reject with a reason")
            page.type("#reject textarea", "Too ")
        production.person("proposal", "wait", proposal["id"], "--replay")
        assert page.inner_text("#replay .words ins") == "200"
        assert "1 of 1 recorded call would get another answer" in page.inner_text("#verdict")
        assert 0 <= page.locator("#reject textarea").bounding_box()["y"] < 500
        page.keyboard.type("much.")
        with page.expect_navigation():
            page.click("#reject button")
    assert production.agent()("proposal", "get", proposal["id"])["outcome"] == "Too much."
