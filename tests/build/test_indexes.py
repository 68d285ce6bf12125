"""Where packages may come from, and who gets to see the server's credentials."""

import ssl
import urllib.request

import pytest

from package_hosts import pyproject
from ppl import sandbox
from ppl.build.indexes import basic
from ppl.outbound.authority import Authority

pytestmark = pytest.mark.slow

LOGIN = basic("robot", "s3cret")


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """One that the server trusts."""
    authority = Authority()
    (tmp_path / "trusted.pem").write_bytes(authority.certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.pem"))
    return authority


def test_the_gates_certificates_pass_the_strict_checks_of_newer_pythons(authority, new_host):
    host = new_host(tls=authority.context("127.0.0.1"))
    host.add("first")
    context = ssl.create_default_context(cadata=authority.certificate.decode())
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with opener.open(f"{host.index}/first/") as page:
        assert b"first-1.0" in page.read()


def test_the_servers_extra_index_may_hold_another_version(project, index, new_host, monkeypatch):
    extra = new_host()
    extra.add("first", "9.0")
    extra.add("second", algorithm="md5")
    index.add("first", "1.0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.index)
    lock = project.prepare({"requirements.txt": "first==1.0\nsecond"})
    assert (lock.pins(), lock.sources()) == (["first==1.0", "second==1.0"], {"first": "", "second": ""})
    assert "MD5" in project.warnings[0]


def test_a_projects_own_index_replaces_the_servers(project, index, new_host):
    own = new_host()
    own.add("first", "1.0")
    index.add("first", "2.0")
    assert project.prepare({"requirements.txt": f"-i {own.index}\nfirst"}).pins() == ["first==1.0"]


def test_a_projects_own_login_is_used_but_not_shown(project, new_host):
    own = new_host(login=LOGIN)
    own.add("first")
    own.add("linked")
    own.commit("cloned", "")
    url = f"http://robot:s3cret@{own.address}"
    settings = f"""
        [tool.uv]
        sources = {{first.index = "own", linked.index = "page"}}
        index = [
            {{name = "own", url = "{url}/simple", explicit = true}},
            {{name = "page", url = "{url}/simple/linked/", explicit = true, format = "flat"}},
        ]
    """
    needs = ["first", "linked", f"cloned @ git+{url}/cloned/.git"]
    lock = project.prepare({"pyproject.toml": pyproject("app", needs, settings)})
    assert lock.sources() == {
        "cloned": f"git+{own.url}/cloned/.git",
        "first": own.index,
        "linked": f"{own.index}/linked/",
    }
    assert len(lock.pins()) == 3 and "s3cret" not in str(lock.pins())


@pytest.mark.parametrize("hosts", ["", "127.0.0.1"])
def test_an_index_that_cannot_be_used_is_named_as_the_cause(project, new_host, monkeypatch, hosts):
    monkeypatch.setenv("PPL_PACKAGE_HOSTS", hosts)
    untrusted = new_host(tls=Authority().context("127.0.0.1"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", untrusted.index)
    error = project.failure({"requirements.txt": "first"})
    assert error.code == "unavailable" and "could not be reached" in error.message
    assert untrusted.address in error.detail and "certificate" in error.detail
    monkeypatch.setenv("UV_DEFAULT_INDEX", new_host(login=LOGIN).index)
    assert "credentials" in project.failure().message


def test_a_host_that_is_not_allowed_is_never_asked(project, index, new_host, monkeypatch):
    other = new_host()
    wheel = other.add("first")
    other.commit("cloned", "")
    project.prepare({"requirements.txt": f"--extra-index-url {other.index}\nfirst"})
    index.add("moved")
    index.redirect = other.url
    other.seen.clear()
    monkeypatch.setenv("PPL_PACKAGE_HOSTS", "packages.example.invalid")
    refusal = f"This server takes no packages from {other.address}."
    assert project.failure().message == refusal
    for line in (
        f"-i {other.index}\nfirst",
        f"{other.index}/first/{wheel.name}",
        f"git+{other.url}/cloned/.git",
        "moved",
    ):
        assert project.failure({"requirements.txt": line}).message == refusal
    assert other.seen == []


@pytest.mark.parametrize("given_as", ["url", "variables", "netrc"])
def test_credentials_reach_their_own_host_and_nothing_else(
    project, new_host, authority, monkeypatch, given_as
):
    private = new_host(login=LOGIN, tls=authority.context("127.0.0.1"))
    other = new_host(tls=authority.context("127.0.0.1"))
    netrc = project.root / "netrc"
    if given_as == "url":
        monkeypatch.setenv("UV_INDEX", f"corp=https://robot:s3cret@{private.address}/simple")
    else:
        monkeypatch.setenv("UV_INDEX", f"corp={private.index}")
    if given_as == "variables":
        monkeypatch.setenv("UV_INDEX_CORP_USERNAME", "robot")
        monkeypatch.setenv("UV_INDEX_CORP_PASSWORD", "s3cret")
    if given_as == "netrc":
        netrc.write_text("default login robot password s3cret")
    script = "import os; assert 's3cret' not in str(os.environ)"
    if sandbox.level() != "none":
        script += f"\ntry: open({str(netrc)!r})\nexcept OSError: pass\nelse: raise SystemExit('read it')"
    private.add("built", sdist=True, script=script)
    other.add("first")
    text = f"--extra-index-url {other.index}\nbuilt\nfirst"
    if given_as == "netrc":
        private.commit("cloned", "")
        text += f"\ngit+{private.url}/cloned/.git"
    project.prepare({"requirements.txt": text})
    assert set(private.seen) == {LOGIN} and set(other.seen) == {None} and "s3cret" not in project.lock


def test_a_public_package_does_not_stand_in_when_a_login_has_expired(project, index, new_host, monkeypatch):
    private = new_host(login=LOGIN)
    index.add("first")
    monkeypatch.setenv("UV_INDEX", f"http://robot:expired@{private.address}/simple")
    assert f"rejected by {private.address}" in project.failure({"requirements.txt": "first"}).message


def test_a_redirect_does_not_carry_the_login_along(project, new_host, monkeypatch):
    private, storage = new_host(login=LOGIN), new_host()
    private.add("first")
    storage.add("first")
    private.redirect = storage.url
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://robot:s3cret@{private.address}/simple")
    project.prepare({"requirements.txt": "first"})
    assert set(storage.seen) == {None}


def test_a_client_certificate_is_shown_to_the_index(project, new_host, authority, monkeypatch):
    demanding = authority.context("127.0.0.1")
    demanding.verify_mode = ssl.CERT_REQUIRED
    demanding.load_verify_locations(cadata=authority.certificate.decode())
    private = new_host(tls=demanding)
    private.add("first")
    (project.root / "client.pem").write_bytes(authority.identity("server"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", private.index)
    monkeypatch.setenv("PIP_CLIENT_CERT", str(project.root / "client.pem"))
    assert project.prepare({"requirements.txt": "first"}).pins() == ["first==1.0"]
