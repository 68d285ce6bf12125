"""EventSource, CORS and the page for trying a backend, in Chromium."""

import base64
import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from browser import open_page
from protocols.conftest import MARKUP
from strategies import PNG

pytestmark = pytest.mark.slow

# Firefox reports a blocked request, and an EventSource that is told to stop, as errors of the page.
REFUSED = re.compile("Same Origin Policy|establish a connection")
# Never closed by the page, so the browser reconnects until the gateway tells it to stop.
LISTEN = """url => new Promise((resolve) => {
    const source = new EventSource(url), seen = [];
    source.onmessage = (event) => seen.push(JSON.parse(event.data));
    source.onerror = () => source.readyState === EventSource.CLOSED && resolve(seen);
})"""
FETCH = """([url, key, body]) => fetch(url, {
    method: "POST", body, headers: {"content-type": "application/json", authorization: `Bearer ${key}`},
}).then((reply) => reply.status, () => "blocked")"""
JOB = """async (url) => {
    const headers = {prefer: "respond-async", "idempotency-key": "once"};
    const location = (await fetch(url, {method: "POST", body: '"wait"', headers})).headers.get("location");
    return (await (await fetch(location, {method: "DELETE"})).json()).status;
}"""


class Blank(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def origin():
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def page(browser):
    with open_page(browser) as opened:
        faults = []
        opened.on("pageerror", lambda error: REFUSED.search(error.message) or faults.append(error))
        opened.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        yield opened
        assert faults == []


def run(page, status="Done"):
    page.get_by_role("button", name="Run").click()
    page.wait_for_selector(f"#status:has-text('{status}')")


def curl(page, folder):
    line = page.inner_text("#curl")
    return subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True, check=True).stdout


def test_only_a_listed_origin_reads_replies_and_a_reconnect_runs_nothing(site, page, origin):
    listed = [replace(site.backends[name].route(name + "2"), cors=[origin]) for name in ("story", "measure")]
    url, bare = site.rig.gateway.url, site.rig.gateway.url("").rstrip("/")
    with site.also(*listed, replace(site.backends["seven"].route("open"), cors=["*"])):
        page.goto(origin)
        for target, key, body, outcome in [
            (url("story2"), "", '"a"', 200),
            (url("measure2"), "", "1", 422),
            (url("measure2/v1/embeddings"), "", "{}", 400),
            (url("open"), "", "", 200),
            (bare, "measure2", '"a"', 200),
            (bare, "measure-key", '"a"', "blocked"),
            (site.url("measure"), "", '"a"', "blocked"),
            (site.url("form"), "", "1", "blocked"),
        ]:
            assert page.evaluate(FETCH, [target, key, body]) == outcome, target
        before = site.calls("story")
        seen = page.evaluate(LISTEN, url("story2") + "/events?data=%22a+%C3%A9%22")
        assert seen == [{"data": "a "}, {"data": "é "}, {"done": True}]
        assert site.calls("story") == before + 1
        assert page.evaluate(LISTEN, site.url("story") + "/events?data=%22a%22") == []
        assert page.evaluate(JOB, url("story2")) == "cancelled"


def test_the_page_streams_text_and_keeps_it_text(site, page, tmp_path):
    asked = []
    page.on("request", lambda request: asked.append(request))
    reply = page.goto(site.url("story"))
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    expect(page.locator("#description")).to_contain_text(MARKUP)
    page.get_by_label("input").fill(f"{MARKUP} wait")
    run(page, "Running")
    expect(page.locator("#output")).to_have_text(MARKUP)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#status")).to_have_text("Stopped.")
    page.get_by_label("input").fill("it's $(so) fail")
    run(page, "Failed")
    assert page.inner_text("#output").strip() == "it's $(so)" and "<b>no</b>" in page.text_content("#error")
    assert curl(page, tmp_path).startswith(b'{"data":"it\'s "}\n{"data":"$(so) "}\n')
    assert (page.title(), page.locator("img").count()) == ("story", 0)
    assert all(each.url.startswith(site.url("story")) and not each.headers.get("referer") for each in asked)


def test_the_form_follows_the_types_and_its_curl_line_makes_the_same_call(site, page, tmp_path):
    (photo := tmp_path / "my cat's, 1;.png").write_bytes(PNG)
    page.goto(site.url("form") + "/")
    page.get_by_label("photo").set_input_files(photo)
    page.get_by_label("count").fill(str(2**64 - 1))
    page.get_by_label("mode").select_option("<i>a</i>")
    people, sizes = (page.get_by_role("group", name=name) for name in ("people", "sizes"))
    people.get_by_role("button", name="Add").click()
    page.get_by_label("name").last.fill("@second")
    people.get_by_role("button", name="Remove").first.click()
    sizes.get_by_label("Item").fill("1.5")
    sizes.get_by_role("button", name="Add").click()
    run(page, "Not sent")
    expect(sizes).to_contain_text("Fill this in, or remove it.")
    sizes.get_by_label("Item").last.fill("2")
    with page.expect_response(site.url("form")) as answered:
        run(page)
    right = {"photo": base64.b64encode(PNG).decode(), "count": 2**64 - 1, "mode": "<i>a</i>", "note": None}
    right |= {"sizes": [1.5, 2], "people": [{"name": "@second"}]}
    assert answered.value.json() == json.loads(curl(page, tmp_path)) == right
    assert str(2**64 - 1) in page.inner_text("#output")
    expect(page.locator("#output img")).to_have_js_property("naturalWidth", 1)

    page.goto(site.url("picture"))
    page.get_by_label("input").set_input_files(photo)
    run(page)
    expect(page.locator("#output img")).to_have_js_property("naturalWidth", 1)
    assert curl(page, tmp_path) == b"" and (tmp_path / "output").read_bytes() == PNG

    page.goto(site.url("plain_chat"))
    expect(page.get_by_label("role")).to_have_value("user")

    page.goto(site.url("seven"))
    run(page)
    assert page.inner_text("#output") == curl(page, tmp_path).decode() == "7"
