"""Encrypts what must not be readable from the database alone."""

import hmac
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken

from ppl.errors import PplError
from ppl.home import Home, write_private

T = TypeVar("T")


class Vault:
    def __init__(self, home: Home) -> None:
        self._key_file = home.secret_key
        if not self._key_file.exists():
            write_private(self._key_file, Fernet.generate_key())
        self._key = self._key_file.read_bytes()
        self._cipher = _cipher_of(self._key_file)

    def fingerprint(self, content: bytes) -> str:
        """Keyed, so that a password in `content` cannot be guessed from it."""
        return hmac.new(b"fingerprint " + self._key, content, "sha256").hexdigest()

    def encrypt(self, plain: bytes) -> str:
        return self._cipher.encrypt(plain).decode()

    def decrypt(self, encrypted: str) -> bytes:
        try:
            return self._cipher.decrypt(encrypted)
        except InvalidToken as error:
            raise PplError(
                "conflict",
                f"{self._key_file.name} is not the key that this workspace's secrets were encrypted with.",
                suggestion="Put the original key back in the server's home, or rotate each secret.",
            ) from error

    def encrypt_json(self, value: object) -> str:
        return self.encrypt(msgspec.json.encode(value))

    def decrypt_json(self, encrypted: str, type_: type[T]) -> T:
        return msgspec.json.decode(self.decrypt(encrypted), type=type_)

    def taking_over(self, key_file: Path) -> Callable[[str], str]:
        """Gives a function that decrypts with another workspace's key and encrypts with this one's."""
        other = _cipher_of(key_file)

        def reencrypt(encrypted: str) -> str:
            try:
                return self.encrypt(other.decrypt(encrypted))
            except InvalidToken:
                # The other workspace could not read this value either, so it must not fail the restore.
                return encrypted

        return reencrypt


def _cipher_of(key_file: Path) -> Fernet:
    try:
        return Fernet(key_file.read_bytes().strip())
    except ValueError:
        raise PplError(
            "invalid", f"{key_file} does not hold a key.", suggestion="ppl docs get concepts/shared-server"
        ) from None
