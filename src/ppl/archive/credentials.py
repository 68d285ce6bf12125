"""Recognises files that hold credentials, by a well-known name or by their content."""

import fnmatch
import os
import re
from pathlib import Path

from ppl.limits import KB


def _globs(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns.split())), re.IGNORECASE)


_SETTINGS = re.compile(
    r"((.*[._-])?(credentials|secrets)|creds|secret|api[_-]?key)"
    r"\.(json|toml|ya?ml|ini|cfg|conf|txt|csv|properties|pickle)$",
    re.IGNORECASE,
)
_NAMES = _globs("""
    .env .env.* .envrc *.env credentials .secrets
    id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk
    *.key *key*.pem *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.keytab *.kdbx
    .netrc _netrc .git-credentials .npmrc .pypirc .pgpass .my.cnf .htpasswd .vault-token
    kubeconfig .s3cfg .boto .databrickscfg *.tfstate *.tfstate.backup *.tfvars
    client_secret*.json service[_-]account*.json token.json token.pickle kaggle.json *accesskeys.csv
""")
_PLACES = re.compile(
    r"(^|/)(\.(ssh|gnupg|aws|azure)/|(\.?secrets/[^/]+|\.git/config|\.kube/config|\.docker/config\.json)$)"
)
_HARMLESS = _globs("""
    *.py *.pyi *.js *.mjs *.ts *.css *.html *.md *.rst *.pub .gitignore .gitkeep .pplignore
    *[._-]example *[._-]sample *[._-]template example.* sample.* template.* *.example.*
""")

_PRIVATE_KEY = rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# Apart, since each is then found by its fixed start, which is many times faster.
_SECRETS = [
    # Code that handles keys quotes the first line too, so inside other text the key itself must follow.
    re.compile(_PRIVATE_KEY + rb"(?s:.){0,200}?[A-Za-z0-9+/]{60}"),
    re.compile(rb"PuTTY-User-Key-File-\d: \S+\s+Encryption:"),
    re.compile(rb"AGE-SECRET-KEY-1[0-9A-Z]{58}"),
    re.compile(rb"client-key-data: *[A-Za-z0-9+/]{60}"),
]
_PUBLIC = re.compile(rb"-----BEGIN [A-Z ]{0,20}(CERTIFICATE|PUBLIC KEY)")
# A larger file is data, and is judged by its name alone.
_LARGEST_SEARCHED = 256 * KB


def holds_credentials(root: Path, name: str) -> bool:
    """`name` is that of a file under `root`. A link counts under its target's name too."""
    path = root / name
    # Without its zeros, a key that PowerShell saved as UTF-16 reads like any other.
    content = path.read_bytes().replace(b"\0", b"") if path.stat().st_size <= _LARGEST_SEARCHED else b""
    if re.match(rb"\W{0,9}?" + _PRIVATE_KEY, content) or any(each.search(content) for each in _SECRETS):
        return True
    if path.suffix in (".pem", ".key") and _PUBLIC.search(content) and not re.search(_PRIVATE_KEY, content):
        return False
    return _is_well_known(name) or (
        path.is_symlink() and _is_well_known(os.path.relpath(path.resolve(), root))
    )


def _is_well_known(path: str) -> bool:
    name = path.rpartition("/")[2]
    return bool(_NAMES.match(name) or _SETTINGS.match(name) or _PLACES.search(path)) and not _HARMLESS.match(
        name
    )
