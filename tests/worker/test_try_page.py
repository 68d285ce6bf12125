"""The page for trying a backend, as someone who does not program uses it on a published function."""

import json
import re
import subprocess
import wave

import pytest
from playwright.sync_api import expect

from browser import IN_FIREFOX, chromium, open_page
from runtime.rig import eventually
from strategies import PNG

pytestmark = pytest.mark.slow

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 740}
ORDER = '''
from datetime import date
from decimal import Decimal
from typing import Literal
from pydantic import BaseModel, Field, model_validator

class Line(BaseModel):
    product: str = Field(min_length=2)
    count: int = Field(1, ge=1, le=99)
    price: Decimal = Decimal("9.50")

class Address(BaseModel):
    street: str
    postcode: str = Field(pattern=r"^[0-9]{5}$", examples=["10115"])

class Card(BaseModel):
    kind: Literal["card"]
    number: str

class Cash(BaseModel):
    kind: Literal["cash"]

class Order(BaseModel):
    customer: str = Field(title="Customer's name", description="As it should stand on the <b>invoice</b>.")
    speed: Literal["slow", "normal", "fast"] = "normal"
    lines: list[Line]
    tags: list[str] = ["web"]
    discounts: dict[str, float] = {}
    address: Address | None = None
    payment: Card | Cash | None = None
    due: date | None = None
    gift: bool = False
    note: str | None = "Thanks"

    @model_validator(mode="after")
    def check(self):
        if self.gift and self.speed == "slow":
            raise ValueError("a gift cannot go slowly")
        return self

class Quote(BaseModel):
    total: Decimal
    lines: list[Line]
    given: list[str]

def f(order: Order) -> Quote:
    """Prices an order."""
    assert order.customer != "crash", "no such customer"
    total = sum(line.price * line.count for line in order.lines)
    return Quote(total=total, lines=order.lines, given=sorted(order.model_fields_set))
'''
FILES = """
from dataclasses import dataclass
from pathlib import Path

@dataclass
class Page:
    scan: Path

def f(cover: Path | None = None, extras: list[Path] = [], *, scans: list[Path], pages: list[Page] = [],
      note: str | None = "none") -> str:
    files = [cover, *extras, *scans, *(page.scan for page in pages)]
    return repr([note, len(scans), *(file and (file.name, file.read_text()) for file in files)])
"""
MEDIA = """
import io, os, tempfile, wave
from dataclasses import dataclass
from pathlib import Path

@dataclass
class Made:
    speech: bytes
    table: Path
    rows: list[dict]

def f() -> Made:
    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(8000))
    (table := Path(tempfile.mkdtemp(), "visits é.csv")).write_text("a,b")
    return Made(sound.getvalue(), table, [{"n": n, "name": "<i>x</i>"} for n in range(250)])
"""


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    with chromium(downloads_path=downloads) as started:
        yield started


@pytest.fixture
def page(browser):
    with open_page(browser, viewport=DESKTOP) as opened:
        faults = []
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on(
            "console", lambda said: re.search("Content.Security", said.text) and faults.append(said.text)
        )
        yield opened
        assert faults == []


@pytest.fixture(scope="module")
def order(projects):
    return projects.serve(ORDER)


def run(page, status="Done"):
    page.get_by_role("button", name="Run").click()
    page.wait_for_selector(f"#status:has-text('{status}')")


def part(page, name):
    return page.get_by_role("group", name=re.compile(f"^{name}")).first


def press(within, name):
    within.get_by_role("button", name=name).last.click()


def retype(box, text):
    """In Firefox, `fill` adds to what a box for numbers holds."""
    box.press("Control+a")
    box.press_sequentially(text)


def sent(page):
    """The JSON in the curl line."""
    return json.loads(re.search("-d '(.*)'", page.inner_text("#curl"))[1])


def curl(page, folder):
    line = page.inner_text("#curl")
    return json.loads(subprocess.run(["sh", "-c", line], cwd=folder, capture_output=True, check=True).stdout)


def saved(page, name, downloads):
    link, before = page.get_by_role("link", name=name), set(downloads.iterdir())
    if IN_FIREFOX:
        # Playwright gets no event for this download, so look for the file.
        link.click()
        path = eventually(lambda: next(filter(is_whole, set(downloads.iterdir()) - before), None), 60)
        return path.name, path
    with page.expect_download() as download:
        link.click()
    return download.value.suggested_filename, download.value.path()


def is_whole(path):
    return path.suffix != ".part" and path.stat().st_size


def test_the_form_is_as_the_author_wrote_it_and_sends_only_what_changed(order, page):
    page.goto(order.expose())
    expect(page.locator("#fields > .group > .field > :is(label, legend)")).to_contain_text(
        [
            "Customer's name",
            "speed",
            "lines",
            "tags",
            "discounts",
            "address",
            "payment",
            "due",
            "gift",
            "note",
        ]
    )
    expect(page.get_by_text("As it should stand on the <b>invoice</b>.")).to_be_visible()
    expect(page.get_by_label("count 1 to 99")).to_have_value("1")
    assert page.get_by_label("speed").locator("option").all_inner_texts() == ["", "slow", "normal", "fast"]
    page.get_by_label("product").fill("Oak")
    assert sent(page) == {"customer": "", "lines": [{"product": "Oak"}]}
    run(page)
    assert page.locator("#output li").all_inner_texts() == ["customer", "lines"]


def test_lists_maps_and_optional_models_are_rows(order, page):
    page.goto(order.expose())
    page.get_by_label("product").fill("Gone")
    press(part(page, "lines"), "Add")
    page.keyboard.type("Oak")
    retype(page.get_by_label("count").last, "3")
    part(page, "lines").get_by_role("button", name="Remove").first.click()
    press(part(page, "tags"), "Remove")
    for name in ("spring", "spring"):
        press(part(page, "discounts"), "Add")
        page.keyboard.type(name)
        page.get_by_label("Value").last.fill("0.5")
    run(page, "Not sent")
    expect(part(page, "discounts")).to_contain_text("Another row has this name.")
    press(part(page, "discounts"), "Remove")
    press(part(page, "address"), "Add")
    page.get_by_label("postcode").fill("10115")
    part(page, "payment").get_by_role("combobox").first.select_option("cash")
    page.get_by_label("note").fill("")
    right = {
        "customer": "",
        "lines": [{"product": "Oak", "count": 3}],
        "tags": [],
        "discounts": {"spring": 0.5},
    }
    right |= {"address": {"street": "", "postcode": "10115"}, "payment": {"kind": "cash"}, "note": None}
    assert sent(page) == right
    run(page)
    table = page.locator("#output table:not(.record)")
    assert table.locator("th, td").all_inner_texts() == ["product", "count", "price", "Oak", "3", "9.50"]
    press(part(page, "address"), "Remove")
    press(part(page, "tags"), "Paste JSON")
    page.keyboard.type('["a"')
    assert page.inner_text("#curl").startswith("# tags: This is not valid JSON.")
    page.keyboard.type("]")
    assert sent(page) == {key: value for key, value in right.items() if key != "address"} | {"tags": ["a"]}


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_errors_are_sentences_beside_their_boxes_and_the_answer_is_in_view(order, page, size):
    page.set_viewport_size(size)
    page.goto(order.expose())
    product, count = page.get_by_label("product"), page.get_by_label("count")
    retype(count, "1.5")
    run(page, "Not sent")
    expect(count).to_have_accessible_description("Enter a whole number.")
    retype(count, "100")
    expect(count).not_to_have_attribute("aria-invalid", "true")
    press(part(page, "address"), "Add")
    run(page, "Failed")
    assert page.locator(".fault:visible").all_inner_texts() == [
        "This should have at least 2 characters.",
        "This should be at most 99.",
        "This is not written in the right form. For example: 10115",
    ]
    expect(product).to_be_focused()
    expect(product).to_be_in_viewport()
    assert re.fullmatch(
        r"3 entries need another look.*trace id: \w+\s+Details", page.inner_text("#error"), re.S
    )
    product.fill("Oak")
    retype(count, "2")
    page.get_by_label("postcode").fill("10115")
    page.get_by_label("gift").select_option("Yes")
    page.get_by_label("speed").select_option("slow")
    run(page, "Failed")
    expect(page.locator("#error b")).to_have_text("A gift cannot go slowly.")
    page.get_by_label("gift").select_option("No")
    page.get_by_label("Customer").fill("crash")
    run(page, "Failed")
    expect(page.get_by_text("The backend failed while it worked on this.")).to_be_in_viewport()
    page.get_by_label("Customer").fill("Ann")
    page.get_by_label("note").scroll_into_view_if_needed()
    run(page)
    expect(page.locator("#output").get_by_text("19.00")).to_be_in_viewport()
    assert page.locator("[aria-invalid]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


def test_sound_plays_rows_are_a_table_and_downloads_have_names(projects, page, downloads):
    page.goto(projects.serve(MEDIA).expose())
    run(page)
    expect(page.locator("audio")).to_have_js_property("duration", 0.5)
    assert saved(page, "speech", downloads)[0] == "speech.wav"
    name, path = saved(page, "visits", downloads)
    assert (name, path.read_text()) == ("visits é.csv", "a,b")
    press(page, "Show more (50 left)")
    assert page.locator("table:not(.record) > tr").last.locator("td").all_inner_texts() == ["249", "<i>x</i>"]


def test_a_stream_of_sound_is_one_player(projects, page, downloads):
    frame = "{'channels': 2, 'sample_rate': 8000, 'samples': [0.5, -2.0] * 2000}"
    code = f"def process(_):\n    yield from [{frame}] * 2\nrun(process)"
    vertex = projects.rig.vertex(code, takes="Array<Double>", gives="AudioFrame", streaming=True)
    page.goto(projects.rig.deploy(vertex).expose())
    page.get_by_label("input").fill("1,5 2")
    run(page, "Not sent")
    page.get_by_label("input").fill("1.5, 2\n3\t4")
    assert sent(page) == [[1.5, 2], [3, 4]]
    run(page)
    expect(page.locator("audio")).to_have_js_property("duration", 0.5)
    with wave.open(str(saved(page, "output.wav", downloads)[1])) as file:
        assert (file.getparams()[:4], file.readframes(1)) == ((2, 2, 8000, 4000), b"\x00\x40\x01\x80")


def test_the_curl_line_makes_the_same_call_whichever_files_are_chosen(projects, page, tmp_path):
    (file := tmp_path / "it's $a, `b`.txt").write_text("x" * 200)
    page.goto(projects.serve(FILES).expose())
    answers = set()
    for change, flag in [
        (lambda: None, "-d "),
        (lambda: page.get_by_label("cover").set_input_files(file), "--data-binary"),
        (lambda: page.get_by_label("scans").set_input_files([file, file]), "-F "),
        (lambda: page.get_by_label("note").fill("@$HOME `id` \\ é"), "-F "),
        (
            lambda: press(part(page, "pages"), "Add") or page.get_by_label("scan").last.set_input_files(file),
            "--data",
        ),
        (lambda: press(part(page, "pages"), "Remove") or page.get_by_label("note").fill(""), "--data-binary"),
    ]:
        change()
        run(page)
        answers.add(answer := page.inner_text("#output"))
        assert curl(page, tmp_path) == answer and flag in page.inner_text("#curl")
    assert len(answers) == 6


def test_a_lone_argument_has_its_name_and_a_wrong_file_is_marked(projects, page, downloads, tmp_path):
    (text := tmp_path / "a.png").write_text("no")
    (picture := tmp_path / "b.png").write_bytes(PNG)
    page.goto(
        projects.serve("from PIL.Image import Image\ndef f(photo: Image) -> Image: return photo").expose()
    )
    photo = page.get_by_label("photo")
    run(page, "Not sent")
    expect(photo).to_have_accessible_description("Choose a file.")
    photo.set_input_files(text)
    run(page, "Failed")
    expect(photo).to_have_accessible_description("This file is not a picture.")
    photo.set_input_files(picture)
    run(page)
    assert saved(page, "Download", downloads)[0] == "output.png"
