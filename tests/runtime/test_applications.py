"""An application's files, and its pages' calls."""

import gzip
import shutil
import subprocess

import pytest

from browser import chromium, open_page
from ppl.runtime.routes import ApplicationRoute, Routes
from runtime.rig import builtin, request, store, websocket

PAGE = {"accept": "text/html"}


def serve(rig, files, *earlier):
    """The URL of an application whose role `wrap` puts a number in a list."""
    endpoint = rig.deploy(builtin("pack", ["input"], ["Int64"], "(Int64,)")).route()
    digest, *earlier = (store(rig.home, each) for each in (files, *earlier))
    application = ApplicationRoute(key="app", digest=digest, earlier=earlier, roles={"wrap": endpoint.id})
    rig.gateway.set_routes(Routes(endpoints=[endpoint], applications=[application]))
    return rig.gateway.url("app", "application")


def get(url, headers=None):
    return request(url, headers=headers, method="GET")


def test_an_application_serves_its_files_and_routes_its_roles(rig):
    url = serve(rig, {"index.html": "<p>ü", "app.js": "1", "my docs/index.html": "docs"})
    page = get(url)
    assert (page.body.decode(), page.headers["content-type"]) == ("<p>ü", "text/html; charset=utf-8")
    assert page.headers["referrer-policy"] == "no-referrer"
    assert "javascript" in get(url + "app.js").headers["content-type"]
    assert get(url + "my%20docs/").body == b"docs"
    assert get(url + "my%20docs").headers["location"] == "./my%20docs/"
    assert get(url.rstrip("/")).headers["location"] == "./app/"
    outside = str(rig.home.root / "gateway.port")
    for path in ("missing.js", "../../../gateway.port", "..%2f..%2f..%2fgateway.port", outside, "%00.js"):
        assert get(url + path).status == 404
    assert get(url + "x" * 999 + ".js").status == 404
    assert get(rig.gateway.url("key", "application")).status == 404
    assert request(url + "api/wrap", b"3").json == [3]
    assert request(url + "api/other", b"3").status == 404
    with websocket(url + "api/wrap") as socket:
        socket.send("4")
        assert socket.recv() == '{"data":[4]}'


def test_files_are_served_as_http_specifies(rig):
    url = serve(rig, {"index.html": "0123456789", "d.csv.gz": gzip.compress(b"a,b")})
    tag = get(url).headers["etag"]
    assert [get(url, {"if-none-match": each}).status for each in (tag, f'"x", W/{tag}', '"x"')] == [
        304,
        304,
        200,
    ]
    part = get(url, {"range": "bytes=2-4"})
    assert (part.status, part.body, part.headers["content-range"]) == (206, b"234", "bytes 2-4/10")
    head = request(url, method="HEAD")
    assert (head.body, head.headers["content-length"]) == (b"", "10")
    assert get(url.rstrip("/") + "?q=1%20").headers["location"] == "./app/?q=1%20"
    assert get(url + "d.csv.gz").headers["content-type"] == "application/gzip"
    gone = get(rig.gateway.url("deleted", "application"), PAGE)
    assert gone.status == 404 and b"<h1>Nothing is deployed" in gone.body


def test_a_page_its_assets_and_its_calls_work_at_any_depth(rig):
    url = serve(rig, {"index.html": "page", "assets/a.js": "script"})
    assert get(url + "chat/42").body == get(url + "users/j.doe", PAGE).body == b"page"
    assert get(url + "chat/42/assets/a.js").body == b"script"
    assert request(url + "chat/42/api/wrap", b"3").json == [3]
    missing = get(serve(rig, {"index.html": "page", "404.html": "lost"}) + "chat/42", PAGE)
    assert (missing.status, missing.body) == (404, b"lost")


def test_earlier_releases_keep_their_assets_and_nothing_else(rig):
    url = serve(rig, {"a.js": "new"}, {"a.js": "old", "lazy.js": "lazy", "leak.txt": "x", "old.html": "x"})
    assert (get(url + "a.js").body, get(url + "chat/lazy.js").body) == (b"new", b"lazy")
    assert get(url + "leak.txt").status == get(url + "old.html").status == 404


def test_a_site_built_for_the_root_of_a_host_works_below_its_key(rig):
    script = """
        const view = document.defaultView;
        const answer = await (await fetch("/api/wrap", {method: "POST", body: "7"})).text();
        const note = await (await fetch("/note.txt")).text();
        document.body.textContent = [view.location.pathname, answer, note].join(" ");
        view.history.pushState(null, "", "/next");
    """
    index = '<script type="module" src="/assets/a.js"></script>'
    url = serve(rig, {"index.html": index, "assets/a.js": script, "note.txt": "hi"})
    with chromium() as browser, open_page(browser) as page:
        page.goto(url + "chat/42")
        page.wait_for_url(url + "next")
        assert page.inner_text("body") == "/chat/42 [7] hi"
        page.goto(url + "files/a%2Fb")
        page.wait_for_url(url + "next")
        assert page.inner_text("body") == "/files/a%2Fb [7] hi"
    assert get(url.replace("/a/app", "") + "note.txt", {"referer": url.replace("app", "guess")}).status == 404


REACT = {
    "index.html": '<!doctype html><div id="root"></div><script type="module" src="/main.jsx"></script>',
    "main.jsx": """
        import React, {lazy, Suspense} from "react";
        import {createRoot} from "react-dom/client";
        import {BrowserRouter, Link, Route, Routes} from "react-router";
        const Chat = lazy(() => import("./Chat.jsx"));
        createRoot(document.getElementById("root")).render(
          <BrowserRouter><Suspense><Routes>
            <Route path="/" element={<Link to="/chat/42">Open</Link>} />
            <Route path="/chat/:id" element={<Chat />} />
          </Routes></Suspense></BrowserRouter>);
    """,
    "Chat.jsx": """
        import React, {useState} from "react";
        import {useParams} from "react-router";
        import "./chat.css";
        export default function Chat() {
          const {id} = useParams(), [answer, setAnswer] = useState("");
          const ask = () => fetch("api/wrap", {method: "POST", body: id}).then(r => r.text()).then(setAnswer);
          return <p><input aria-label="Say" onChange={ask} />Answer {answer}</p>;
        }
    """,
    "chat.css": "p { color: rgb(1, 2, 3) }",
}


@pytest.mark.downloads
@pytest.mark.skipif(not shutil.which("npm"), reason="the site is built with npm")
def test_a_stock_vite_and_react_router_build(rig, tmp_path):
    for name, text in {**REACT, "package.json": "{}"}.items():
        (tmp_path / name).write_text(text)
    for command in ("npm install vite@7 react@19 react-dom@19 react-router@7", "npx vite build"):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    built = tmp_path / "dist"
    files = {str(each.relative_to(built)): each.read_bytes() for each in built.rglob("*") if each.is_file()}
    url = serve(rig, files)
    with chromium() as browser, open_page(browser) as page:
        page.goto(url)
        # The lazy route is loaded only after the next release has replaced it.
        serve(rig, {"index.html": files["index.html"]}, files)
        page.click("text=Open")
        page.wait_for_url(url + "chat/42")
        for _ in range(2):
            page.get_by_label("Say").fill("hello")
            answer = page.wait_for_selector("text=Answer [42]")
            assert answer.evaluate("p => getComputedStyle(p).color") == "rgb(1, 2, 3)"
            page.reload()
        page.go_back()
        page.wait_for_selector("text=Open")
