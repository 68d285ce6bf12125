"""Files that hold credentials are left out of every packed folder, and named."""

import io
import json
import tarfile

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from package_hosts import fill
from ppl import limits
from ppl.archive import pack
from ppl.archive.rules import Rules
from ppl.outbound.authority import Authority

CERTIFICATE = Authority().certificate.decode()
KEY, SSH_KEY = (
    ed25519.Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, form, NoEncryption()).decode()
    for form in (PrivateFormat.PKCS8, PrivateFormat.OpenSSH)
)


def packed(folder, files, ignore=True):
    """The names that are sent, and the warnings."""
    fill(folder, files)
    buffer, warnings = io.BytesIO(), []
    pack(folder, buffer, limits.PACKAGE, ignore=ignore, rules=Rules(warn=warnings.append))
    return tarfile.open(fileobj=io.BytesIO(buffer.getvalue())).getnames(), warnings


@pytest.mark.parametrize("ignore", [True, False], ids=["source", "data"])
def test_well_known_names(tmp_path, ignore):
    secret = """
        credentials.json id_rsa key.pem prod.env secrets.toml .env .streamlit/secrets.toml a/Credentials.JSON
        tls/server.key privkey.pem client_secret_12.json .aws/credentials .netrc store.p12 secrets/database
    """.split()  # noqa: SIM905
    harmless = """
        secrets.py credentials/__init__.py secrets/vault.py id_rsa.pub cert.pem example.env tokenizer.json
        secrets.example.toml secrets.toml.sample environment.json keys.json
    """.split()  # noqa: SIM905
    names, [warning] = packed(tmp_path, dict.fromkeys(secret + harmless, "x"), ignore)
    assert names == sorted(harmless)
    assert warning.startswith(f"Left out as credentials: {', '.join(sorted(secret))}. To send a file, add")


@pytest.mark.parametrize(
    "content",
    [
        KEY,
        SSH_KEY,
        CERTIFICATE + KEY,
        KEY.replace("\n", "\r\n").encode("utf-16"),
        json.dumps({"type": "service_account", "private_key": KEY}),
        "tls:\n  key: |\n    " + KEY.replace("\n", "\n    "),
    ],
    ids=["pem", "ssh", "bundle", "windows", "json", "yaml"],
)
def test_a_private_key_is_known_under_any_name(tmp_path, content):
    names, [warning] = packed(tmp_path, {"deploy": content})
    assert (names, "!deploy " in warning) == ([], True)


def test_public_keys_and_code_that_handles_keys_are_sent(tmp_path):
    files = {"ca.key": CERTIFICATE, "load.py": f"assert text.startswith({KEY.splitlines()[0]!r})"}
    assert packed(tmp_path, files) == (sorted(files), [])


def test_a_link_does_not_hide_what_it_points_to(tmp_path):
    (tmp_path / "settings").symlink_to("secrets.toml")
    assert packed(tmp_path, {"secrets.toml": "x"})[0] == []


@pytest.mark.parametrize(
    ("file", "line", "is_sent", "is_named"),
    [
        (".pplignore", "!key.pem", True, False),
        (".pplignore", "!tls/*.pem", True, False),
        (".pplignore", "!tls/", False, True),
        (".pplignore", "!tls/**", False, True),
        (".gitignore", "!key.pem", False, True),
        (".pplignore", "key.pem", False, False),
        (".gitignore", "*.pem", False, False),
    ],
)
def test_only_a_line_for_it_in_pplignore_sends_one(tmp_path, file, line, is_sent, is_named):
    names, warnings = packed(tmp_path, {"tls/key.pem": KEY, file: line})
    assert ("tls/key.pem" in names, bool(warnings)) == (is_sent, is_named)


def test_the_line_that_the_warning_offers_works(tmp_path):
    _, [warning] = packed(tmp_path, {"key[1].pem": KEY}, ignore=False)
    line = warning.partition("such as ")[2].split()[0]
    assert packed(tmp_path, {".pplignore": line}, ignore=False) == ([".pplignore", "key[1].pem"], [])
