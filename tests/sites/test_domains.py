"""Domains, and the sites of applications."""

from urllib.parse import urlsplit

import pytest

from harness import Workspace, eventually
from scenes import application_folder, chain, release
from sites.caller import ask, key_in
from visitor import Visitor

pytestmark = pytest.mark.in_process

PRODUCTION = ("--deploy", "--runtime", "production", "--yes")
NEEDS = {"shout": {"backend": "live", "runtime": "production"}}


@pytest.fixture(scope="module")
def live(workspace):
    """The URL of a protected backend."""
    workspace.person("runtime create production --protected --yes")
    release(workspace, "shout")
    workspace.agent()("backend create draft")
    return chain(workspace.person, "live", "shout", *PRODUCTION)["url"]


def deploy_application(actor, name, needs):
    return actor("application", "deploy", application_folder(actor.workspace, name, needs), "--yes")


def test_a_proposed_domain_serves_a_backend_with_no_key_until_it_is_deleted(workspace, live):
    person, agent = workspace.person, workspace.agent()
    command = "domain create Shop.Example.com. --backend live"
    assert agent.fails(command)["suggestion"].endswith(command)
    proposal = agent(f"proposal create --reason Launch -- {command}")
    assert "Anyone, with no key, may call live@production at shop.example.com." in str(
        agent(f"proposal get {proposal['id']}")
    )
    url = f"http://shop.example.com:{urlsplit(live).port}"
    assert ask(url, b'"hi"').status == 404
    restart = "proposal create --reason Stuck -- backend restart live"
    unaware = agent(restart)
    person(f"proposal approve {proposal['id']} --yes")
    assert agent(f"proposal get {unaware['id']}")["status"] == "stale"
    assert "shop.example.com, with no key" in str(agent(f"proposal get {agent(restart)['id']}"))
    shown = agent("domain get SHOP.example.com")
    assert (shown["url"], shown["status"], shown["serves"]) == (url, "serving", "live@production")
    assert key_in(live) not in str(shown) and shown in agent("domain list")["items"]
    assert ask(url, b'"hi"').json == ask(url.replace("shop", "SHOP"), b'"hi"').json == "HI"
    job = ask(url, b'"later"', prefer="respond-async").headers["location"]
    assert job.startswith(url) and eventually(lambda: ask(job).json.get("output")) == "LATER"
    # The domain's name and id are no keys.
    for word in ("shop.example.com", shown["id"]):
        assert ask(live.replace(key_in(live), word), b'"hi"').status == 404

    proposal = agent("proposal create --reason Closed -- domain delete Shop.example.com")
    person(f"proposal approve {proposal['id']} --yes")
    assert ask(url, b'"hi"').status == 404
    assert agent.fails("trash restore shop.example.com")["code"] == "sealed"
    person("trash restore shop.example.com --yes")
    assert ask(url, b'"hi"').json == "HI"


def test_a_domain_that_requires_a_key_takes_only_those_of_its_backend(workspace, live):
    person = workspace.person
    url = person("domain create api.example.com --backend live --require-key --yes")["url"]
    own = key_in(person("key create live --name mobile --rate 1/h --yes")["url"])
    other = key_in(chain(workspace.agent(), "other", "shout", "--deploy")["url"])
    refused = ask(url, b'"hi"')
    assert (refused.status, refused.headers["www-authenticate"]) == (401, "Bearer")
    keys = ["guess", other, key_in(live), own, own]
    assert [ask(url, b'"hi"', authorization=f"Bearer {key}").status for key in keys] == [
        401,
        401,
        200,
        200,
        429,
    ]


@pytest.mark.parametrize(
    ("words", "code"),
    [
        *(
            (f"{host} --backend live", "invalid")
            for host in (
                *(
                    "localhost",
                    "LOCALHOST.",
                    "127.0.0.1",
                    "10.0.0.7",
                    "0x7f000001",
                    "[::1]",
                    "bücher.example",
                ),
                *("https://a.example.com", "a.example.com:443", "*.example.com", "a..b", "a_b.example.com"),
                f"site-{'0' * 32}.example.com",
            )
        ),
        ("a.example.com", "usage"),
        ("a.example.com --backend live --application front", "usage"),
        ("a.example.com --backend draft", "conflict"),
        ("a.example.com --backend live --runtime local", "conflict"),
    ],
)
def test_a_domain_is_refused(workspace, live, words, code):
    assert workspace.person.fails(f"domain create {words} --yes")["code"] == code


def test_a_host_has_one_domain_and_only_an_admin_makes_it(workspace, live):
    person = workspace.person
    person("domain create twice.example.com --backend live --yes")
    person("domain delete twice.example.com --yes")
    person("domain create twice.example.com --backend live --yes")
    assert person.fails("domain create twice.example.com --backend live --yes")["code"] == "conflict"
    assert person.fails("trash restore twice.example.com --yes")["code"] == "conflict"
    person("user create lee --password-stdin --yes", stdin="a long password")
    person("team add-member default lee --role maintainer --yes")
    login = person.post("session login", {"user": "lee", "password": "a long password"})[1]["data"]
    maintainer = workspace.holder_of(login["token"])
    assert maintainer.fails("domain create lee.example.com --backend live --yes")["code"] == "forbidden"
    maintainer("domain delete twice.example.com --yes")


def test_a_domain_keeps_its_runtime_protected_and_its_backend_in_place(workspace, live):
    person = workspace.person
    person("runtime create second --protected --yes")
    person("backend create idle")
    made = person("domain create idle.example.com --backend idle --runtime second --yes")
    assert made["status"] == "idle" and "404" in made["warnings"][0]
    # Nothing else is served at its origin meanwhile.
    assert ask(made["url"] + urlsplit(live).path, b'"hi"').status == 404
    for command in ("runtime update second --no-protected", "runtime delete second", "backend delete idle"):
        error = person.fails(f"{command} --yes")
        assert error["code"] == "in_use" and "idle.example.com" in error["error"] + error["detail"]
    person("domain delete idle.example.com --yes")
    person("runtime update second --no-protected --yes")
    assert "protected" in person.fails("trash restore idle.example.com --yes")["error"]
    person("runtime delete second --yes")
    assert "was deleted" in person.fails("trash restore idle.example.com --yes")["error"]
    person("trash empty --yes")


def test_an_application_with_a_domain_is_sealed_and_reaches_only_what_is_protected(workspace, live):
    person, agent = workspace.person, workspace.agent()
    workspace.write("front/old.js", "by an agent")
    deploy_application(agent, "front", {"shout": "draft"})
    (workspace.folder / "front/old.js").unlink()
    command = "domain create front.example.com --application front"
    assert person.fails(f"{command} --yes")["code"] == "conflict"
    deploy_application(agent, "front", {})
    proposal = agent(f"proposal create --reason Launch -- {command}")
    deploy_application(agent, "front", {})
    assert agent(f"proposal get {proposal['id']}")["status"] == "stale"

    url = person(f"{command} --yes")["url"]
    assert (ask(url).body, ask(url + "/old.js").status) == (b"<h1>Hello</h1>", 404)
    for verb in ("deploy front", "rollback front", "update front --name other", "delete front"):
        assert agent.fails(f"application {verb} --yes")["code"] == "sealed"
    assert person.fails("application rollback front --to 1 --yes")["code"] == "conflict"
    assert person.fails("application delete front --yes")["code"] == "in_use"
    key = key_in(deploy_application(person, "front", NEEDS)["url"])
    assert ask(url + "/api/shout", b'"hi"').json == "HI"
    private = person("domain create inner.example.com --application front --require-key --yes")["url"]
    assert [ask(private, authorization=f"Bearer {each}").status for each in (key_in(live), key)] == [401, 200]


def test_the_site_of_an_application_is_as_secret_as_its_key(workspace, live):
    person, agent = workspace.person, workspace.agent()
    first = deploy_application(agent, "panel", {})
    assert ask(first["site_url"]).headers["referrer-policy"] == "same-origin"
    assert key_in(first["url"]) not in first["site_url"]
    assert agent("application update panel --rotate --dry-run")["site_url"] == ""
    second = deploy_application(person, "panel", NEEDS)
    assert "site_url" not in agent("application get panel")
    assert ask(second["site_url"] + "api/shout", b'"hi"').json == "HI"
    third = person("application update panel --rotate --yes")
    assert [ask(each["site_url"]).status for each in (first, second, third)] == [404, 404, 200]
    # An ended name does not become the shared origin.
    assert ask(first["site_url"] + urlsplit(third["url"]).path[1:]).status == 404


def test_the_review_page_is_not_served_at_a_sites_host(workspace, live):
    workspace.person("domain create review.example.com --backend live --yes")
    site = urlsplit(deploy_application(workspace.agent(), "lure", {})["site_url"]).hostname
    hosts = ["review.example.com:7700", site, "ppl.example.com"]
    assert [Visitor(workspace).send("/review", Host=host).status for host in hosts] == [403, 403, 200]


@pytest.mark.slow
def test_a_backup_holds_the_domains(workspace, live, new_workspace):
    workspace.person("domain create kept.example.com --backend live --yes")
    workspace.person("server backup backup.tar --yes")
    with new_workspace() as other:
        other.login()
        other.person("server", "restore", workspace.folder / "backup.tar", "--yes")
        other.login()
        url = other.person("domain get kept.example.com")["url"]
        eventually(lambda: other.person.post("backend call", {"backend": "live", "data": "hi"})[0] == 200)
        assert eventually(lambda: ask(url, b'"hi"').json == "HI")


@pytest.mark.slow
def test_a_server_cannot_take_the_host_of_a_domain(workspace, live, tmp_path, tmp_path_factory):
    workspace.person("domain create taken.example.com --backend live --yes")
    workspace.person("server backup taken.tar --yes")
    restore = f"server restore {workspace.folder / 'taken.tar'} --yes"
    run = "server run --gateway-url https://Taken.example.com"
    with Workspace(tmp_path) as other, other.person.start(run) as server:
        try:
            eventually(lambda: other.record)
            other.login()
            assert "taken.example.com is a domain" in other.person.fails(restore)["error"]
        finally:
            server.terminate()
    with Workspace(tmp_path_factory.mktemp("other")) as other:
        other.login()
        other.person(restore)
        other.login()
        other.person("server stop --yes")
        for flag in ("--gateway-url", "--public-url"):
            assert other.person.fails(f"server run {flag} https://taken.example.com")["code"] == "conflict"
