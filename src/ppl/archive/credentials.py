"""Recognises files that hold credentials, by a well-known name or by their content."""

import re
from pathlib import Path

from ppl.archive.patterns import Patterns
from ppl.formats.text import decode
from ppl.limits import KB

_SETTINGS = ("json", "toml", "yaml", "yml", "ini", "cfg", "conf", "txt", "csv", "properties", "pickle")
_STEMS = ("credentials", "*[._-]credentials", "creds", "secret", "secrets", ".secrets", "*[._-]secrets")
_CODE_AND_PAGES = ("py", "pyi", "js", "mjs", "ts", "css", "html", "md", "rst")
# Patterns as in .gitignore, in lower case.
_OTHER_NAMES = """
    .env .env.* .envrc *.env credentials .secrets **/secrets/* **/.secrets/* api[_-]key.txt apikey.txt
    id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk **/.ssh/** **/.gnupg/**
    *.key *key*.pem *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.keytab *.kdbx
    .netrc _netrc .git-credentials **/.git/config .npmrc .pypirc .pgpass .my.cnf .htpasswd .vault-token
    **/.aws/** **/.azure/** **/.docker/config.json **/.kube/config kubeconfig .s3cfg .boto .databrickscfg
    client_secret*.json service[_-]account*.json token.json token.pickle kaggle.json *accesskeys.csv
    *.tfstate *.tfstate.backup *.tfvars
    !*.pub !*[._-]example !*[._-]sample !*[._-]template !example.* !sample.* !template.* !*.example.*
    !.gitignore !.gitkeep !.pplignore
"""
_NAMES = Patterns(
    [
        *(f"{stem}.{ending}" for stem in _STEMS for ending in _SETTINGS),
        *_OTHER_NAMES.split(),
        *(f"!*.{ending}" for ending in _CODE_AND_PAGES),
    ]
)
_PRIVATE_KEY = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# Code that handles keys quotes the first line too, so inside other text the key itself must follow.
_SECRET = re.compile(
    rf"{_PRIVATE_KEY}(?s:.){{0,200}}?[A-Za-z0-9+/]{{60}}"
    r"|PuTTY-User-Key-File-\d: \S+\s+Encryption:"
    r"|AGE-SECRET-KEY-1[0-9A-Z]{58}"
    r"|client-key-data: *[A-Za-z0-9+/]{60}"
)
_PUBLIC = re.compile(r"^-----BEGIN [A-Z ]{0,20}(CERTIFICATE|PUBLIC KEY)", re.MULTILINE)
# A larger file is data, and is judged by its name alone.
_LARGEST_SEARCHED = 256 * KB


def holds_credentials(root: Path, name: str) -> bool:
    """`name` is that of a file under `root`. A link counts under its target's name too."""
    path = (root / name).resolve()
    text = decode(path.read_bytes()) if path.stat().st_size <= _LARGEST_SEARCHED else ""
    if re.match(_PRIVATE_KEY, text.lstrip()) or _SECRET.search(text):
        return True
    if path.suffix in (".pem", ".key") and _PUBLIC.search(text) and not re.search(_PRIVATE_KEY, text):
        return False
    target = path.relative_to(root).as_posix() if path.is_relative_to(root) else name
    return any(_NAMES.excludes(each.lower(), is_folder=False) for each in {name, target})
