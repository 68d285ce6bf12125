"""What a web app is given and may answer: on the shared origin, at its site and at a domain."""

from urllib.parse import urlsplit

import pytest

from browser import open_page
from harness import Workspace, eventually
from scenes import application_folder
from sites.caller import ask, key_in

pytestmark = pytest.mark.in_process

# It answers with what it was given, and sets the headers that the query names.
MIRROR = """
import json
from urllib.parse import parse_qsl

async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    given = {name.decode(): value.decode() for name, value in scope["headers"]}
    headers = [(name, value) for name, value in parse_qsl(scope["query_string"])]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    body = {"headers": given, "root": scope["root_path"], "path": scope["path"]}
    await send({"type": "http.response.body", "body": json.dumps(body).encode()})
"""
HTML = "?Content-Type=text/html"


def deploy(actor, name, *flags):
    actor.workspace.write("mirror/main.py", MIRROR)
    return actor("deploy", "mirror/main.py:app", "--name", name, *flags)


@pytest.fixture(scope="module")
def draft(workspace):
    return deploy(workspace.agent(), "draft")


@pytest.fixture(scope="module")
def live(workspace, draft):
    person, agent = workspace.person, workspace.agent()
    person("runtime create production --protected --yes")
    agent("backend fork draft live")
    proposal = agent("proposal create --reason Ready -- backend deploy live --runtime production")
    person(f"proposal approve {proposal['id']} --yes")
    assert "site-" not in str(agent(f"proposal get {proposal['id']}"))
    return person("backend forward live")


def test_on_the_shared_origin_nothing_reaches_past_the_app(draft):
    wide = ["Set-Cookie", "Service-Worker-Allowed", "Clear-Site-Data", "Strict-Transport-Security", "NEL"]
    query = "&".join(f"{name}=x" for name in [*wide, "Content-Security-Policy", "X-Own", "X-Request-Id"])
    reply = ask(f"{draft['url']}/page?{query}", cookie="a=1")
    assert "cookie" not in reply.json["headers"] and not [name for name in wide if name in reply.headers]
    own, added = reply.headers.get_all("content-security-policy")
    assert own == "x" and added.startswith("sandbox ") and "allow-same-origin" not in added
    assert reply.headers.get_all("x-own") == reply.headers.get_all("x-request-id") == ["x"]
    assert reply.headers["referrer-policy"] == "no-referrer"
    assert [ask(draft["url"] + path, service_worker="script").status for path in ("", "/sw.js")] == [403, 200]


def test_ppls_own_key_never_reaches_the_app_in_a_header(draft):
    url, key = draft["url"], key_in(draft["url"])
    for base, root in [(url.removesuffix(f"/{key}"), "/e"), (url, f"/e/{key}"), (draft["site_url"], "")]:
        given = ask(f"{base}/items", authorization=f"Bearer {key}").json
        assert "authorization" not in given["headers"]
        assert (given["root"], given["path"]) == (root, f"{root}/items")
    assert ask(f"{url}/items", authorization="Bearer own").json["headers"]["authorization"] == "Bearer own"


def test_at_its_site_an_app_has_every_path_and_cookies_for_that_host_alone(draft):
    site = draft["site_url"]
    query = "Set-Cookie=a%3D1%3B+DOMAIN%3Dlocalhost%3B+HttpOnly&Referrer-Policy=unsafe-url"
    reply = ask(f"{site}/e/guess?{query}", cookie="ppl_session_7700=secret; a=1; ppl_login_7700=x; b=2")
    assert (reply.json["path"], reply.json["headers"]["cookie"]) == ("/e/guess", "a=1; b=2")
    assert reply.headers["set-cookie"] == "a=1; HttpOnly" and "content-security-policy" not in reply.headers
    assert reply.headers.get_all("referrer-policy") == ["same-origin"]
    assert ask(f"{site}/?Referrer-Policy=no-referrer").headers.get_all("referrer-policy") == ["no-referrer"]


def test_at_a_domain_every_header_is_the_apps(workspace, live):
    url = workspace.person("domain create shop.example.com --backend live --yes")["url"]
    reply = ask(f"{url}/?Set-Cookie=a%3D1%3B+Domain%3Dexample.com", cookie="a=1")
    assert reply.headers["set-cookie"] == "a=1; Domain=example.com" and "referrer-policy" not in reply.headers
    assert reply.json["headers"]["cookie"] == "a=1"


def test_a_site_url_is_shown_and_replaced_with_the_key(workspace, live):
    person, agent = workspace.person, workspace.agent()
    for command in ("backend get live", "deployment get live@production"):
        assert live["site_url"] in str(person(command)) and "site_url" not in str(agent(command))
    assert "site_url" not in person("backend forward live --rotate --dry-run")
    second = person("backend forward live --rotate --grace 1h --yes")
    assert [ask(each["site_url"]).status for each in (live, second)] == [200, 200]
    third = person("backend forward live --rotate --yes")
    assert [ask(each["site_url"]).status for each in (live, second, third)] == [404, 404, 200]
    assert ask(third["url"].replace(key_in(third["url"]), urlsplit(third["site_url"]).hostname)).status == 404


def test_a_role_that_agents_control_is_never_told_the_url_that_reaches_production(workspace, live):
    def application(needs):
        folder = application_folder(workspace, "front", needs)
        return workspace.person("application", "deploy", folder, "--yes")["site_url"]

    given = ask(application({"open": "draft"}) + "api/open/items/7").json
    assert (given["root"], given["path"]) == ("/api/open", "/api/open/items/7")
    site = application({"open": "draft", "closed": {"backend": "live", "runtime": "production"}})
    assert [ask(f"{site}api/{role}/items").status for role in ("open", "closed")] == [403, 200]


@pytest.mark.slow
def test_a_browser_keeps_apps_apart(draft, live, workspace, browser):
    other = workspace.person("backend forward live")["site_url"]
    with open_page(browser) as page:
        page.goto(draft["url"] + HTML)
        assert page.evaluate("origin") == "null"
        page.goto(draft["site_url"] + HTML)
        page.evaluate("document.cookie = 'own=1'; document.cookie = 'tossed=1; Domain=localhost'")
        assert page.reload().json()["headers"]["cookie"] == "own=1"
        with page.expect_navigation() as followed:
            page.evaluate("url => { location = url }", other + HTML)
        assert not {"cookie", "referer"} & followed.value.json()["headers"].keys()


@pytest.mark.slow
def test_a_shared_server_puts_sites_under_its_wildcard_domain(tmp_path, package_cache):
    with Workspace(tmp_path, PPL_PACKAGE_CACHE=package_cache) as shared:
        refused = shared.person.fails("server run --site-domain https://sites.example")
        assert list(refused["fields"]) == ["site_domain"]
        flags = "--site-domain *.Sites.example --gateway-url https://ppl.example.com/gateway"
        with shared.person.start(f"server run {flags}") as server:
            try:
                eventually(lambda: shared.record)
                shared.login()
                deployed = deploy(shared.person, "app")
                site, key = urlsplit(deployed["site_url"]), key_in(deployed["url"])
                assert (site.scheme, site.netloc.partition(".")[2]) == ("https", "sites.example")
                port = int((shared.home / "gateway.port").read_text())
                assert ask(f"http://{site.netloc}:{port}/").json["root"] == ""
                assert ask(f"http://ppl.example.com:{port}/e/{key}/").json["root"] == f"/gateway/e/{key}"
            finally:
                server.terminate()
