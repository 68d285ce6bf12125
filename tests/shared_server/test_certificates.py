"""Renewed certificates, and one for each name."""

import contextlib
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest

from ppl.api.server import Run
from ppl.errors import PplError
from ppl.runtime import certificates
from ppl.runtime.certificates import CHAIN, KEY, Certificates
from ppl.server import options


def issue(folder, *names):
    """Gives the certificate as a handshake shows it."""
    folder.mkdir(parents=True, exist_ok=True)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ppl -days 1"
    listed = ["-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)]
    files = ["-out", folder / CHAIN, "-keyout", folder / KEY]
    subprocess.run([*command.split(), *listed, *files], check=True, capture_output=True)
    return ssl.PEM_cert_to_DER_cert((folder / CHAIN).read_text())


def trusting_all():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def shown(served, name):
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trusting_all().wrap_bio(back, there, server_hostname=name)
    for side in (client, served.context.wrap_bio(there, back, server_side=True)) * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return client.getpeercert(binary_form=True)


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setattr(certificates, "_SCAN_SECONDS", 0)
    issue(tmp_path / "own", "ppl.example")
    (tmp_path / "live").mkdir()
    return Certificates(str(tmp_path / "own" / CHAIN), str(tmp_path / "own" / KEY), str(tmp_path / "live"))


def test_a_renewal_is_used_once_both_files_are_whole(served, tmp_path):
    old, renewed = shown(served, "ppl.example"), issue(tmp_path / "renewed", "ppl.example")
    (tmp_path / "own" / CHAIN).unlink()
    assert shown(served, "ppl.example") == old
    # certbot moves links.
    (tmp_path / "own" / CHAIN).symlink_to(tmp_path / "renewed" / CHAIN)
    assert shown(served, "ppl.example") == old
    (tmp_path / "own" / KEY).write_bytes((tmp_path / "renewed" / KEY).read_bytes())
    assert shown(served, "ppl.example") == shown(served, None) == renewed


def test_each_name_gets_its_own_certificate(served, tmp_path):
    own, live = shown(served, None), tmp_path / "live"
    (live / "README").write_text("certbot leaves one here")
    shop, sites = issue(live / "a", "shop.example", "www.shop.example"), issue(live / "z", "*.shop.example")
    names = {"WWW.Shop.example": shop, "x.shop.example": sites, "a.b.shop.example": own, "other.example": own}
    assert {name: shown(served, name) for name in names} == names
    assert issue(live / "a", "shop.example") == shown(served, "shop.example") != shop


def test_a_folder_of_certificates_must_be_usable(tmp_path):
    issue(tmp_path, "ppl.example")
    pair = {"tls_cert": str(tmp_path / CHAIN), "tls_key": str(tmp_path / KEY)}
    for given, fault in (({}, "must go with --tls-cert"), (pair, "is no folder")):
        with pytest.raises(PplError, match=fault):
            options.check(Run(tls_dir=str(tmp_path / "none"), **given))


@pytest.mark.slow
def test_both_ports_follow_the_files(fresh, tmp_path):
    def at(url, name):
        plain = socket.create_connection(("127.0.0.1", urlsplit(url).port))
        with trusting_all().wrap_socket(plain, server_hostname=name) as secure:
            return secure.getpeercert(binary_form=True)

    issue(tmp_path / "own", "localhost")
    shop = issue(tmp_path / "live/shop", "shop.localhost")
    fresh.login()
    fresh.write("app.py", "def same(value: int) -> int:\n    return value\n")
    fresh.person("deploy app.py:same")
    files = ["--tls-cert", tmp_path / "own" / CHAIN, "--tls-key", tmp_path / "own" / KEY]
    api = fresh.person("server", "restart", *files, "--tls-dir", tmp_path / "live")["url"]
    renewed = issue(tmp_path / "own", "localhost")
    gateway = fresh.person("backend forward same")["url"]
    for url in (api, gateway):
        assert (at(url, "localhost"), at(url, "shop.localhost")) == (renewed, shop)
