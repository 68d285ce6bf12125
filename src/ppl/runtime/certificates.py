"""A port's TLS certificates. Each handshake gets the one for its name, as the files are by then."""

import contextlib
import logging
import os
import ssl
import time
from pathlib import Path

_log = logging.getLogger(__name__)

# As certbot names them, in a folder for each certificate.
CHAIN, KEY = "fullchain.pem", "privkey.pem"
_SCAN_SECONDS = 1


class _Certificate:
    def __init__(self, chain: Path, key: Path) -> None:
        self._files = chain, key
        self._seen: object = None
        self.context: ssl.SSLContext | None = None
        self.names: list[str] = []

    def refresh(self) -> None:
        """A renewal writes one file and then the other, so the last pair that loaded stays in use."""
        with contextlib.suppress(OSError):
            seen = [(each.st_ino, each.st_ctime_ns) for each in map(os.stat, self._files)]
            if seen != self._seen:
                self._seen = seen
                self._load()

    def _load(self) -> None:
        # A gateway with no TLS is spared its memory.
        from cryptography import x509

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # With no password, OpenSSL would wait for one on the terminal.
            context.load_cert_chain(*self._files, password="")
            extensions = x509.load_pem_x509_certificate(self._files[0].read_bytes()).extensions
        except (OSError, ValueError) as error:
            return _log.warning("%s is not used: %s", self._files[0], error)
        lists = [each.value for each in extensions if isinstance(each.value, x509.SubjectAlternativeName)]
        self.names = [name.lower() for each in lists for name in each.get_values_for_type(x509.DNSName)]
        self.context = context
        return None


class Certificates:
    """`chain` and `key` serve every name that no certificate in `folder` has."""

    def __init__(self, chain: str, key: str, folder: str) -> None:
        self._default, self._folder = _Certificate(Path(chain), Path(key or chain)), folder
        self._others: dict[Path, _Certificate] = {}
        self._scan_at = 0.0
        self._default.refresh()
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(chain, key or None)
        self.context.sni_callback = self._choose

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
        self._default.refresh()
        if self._folder and time.monotonic() >= self._scan_at:
            self._scan_at = time.monotonic() + _SCAN_SECONDS
            self._scan()
        name, everyone = (name or "").lower(), [self._default, *self._others.values()]
        wanted = name, "*." + name.partition(".")[2]
        chosen = next((each for form in wanted for each in everyone if form in each.names), self._default)
        connection.context = chosen.context or self.context

    def _scan(self) -> None:
        with contextlib.suppress(OSError):
            # Last first, since certbot puts a replacement for NAME in NAME-0001.
            folders = sorted(Path(self._folder).iterdir(), reverse=True)
            self._others = {
                each: self._others.get(each) or _Certificate(each / CHAIN, each / KEY) for each in folders
            }
        for each in self._others.values():
            each.refresh()
