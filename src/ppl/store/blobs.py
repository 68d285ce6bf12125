"""Packages and files on disk: uploads as they arrive, and blobs once a record refers to them."""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ppl.errors import PplError
from ppl.home import Home, flush
from ppl.limits import Limit

# The digest, then a nonce that keeps two uploads of the same content apart.
UPLOAD_ID = re.compile(r"upl_([0-9a-f]{64})_[0-9a-f]{16}")


@dataclass(frozen=True)
class Upload:
    id: str
    digest: str
    path: Path


class Blobs:
    def __init__(self, home: Home) -> None:
        self._kept, self._arrived = home.blobs, home.uploads
        for folder in (self._kept, self._arrived):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._stagings: set[str] = set()

    @staticmethod
    def is_digest(text: str) -> bool:
        return re.fullmatch("[0-9a-f]{64}", text) is not None

    def path(self, digest: str) -> Path:
        return self._kept / digest

    def receive(self, user_id: str, chunks: Iterable[bytes], limit: Limit) -> Upload:
        nonce, digest = secrets.token_hex(8), hashlib.sha256()
        partial = self._arrived / f"partial.{nonce}"
        try:
            with partial.open("wb") as stream:
                for chunk in chunks:
                    limit.check(stream.tell() + len(chunk), "The upload")
                    digest.update(chunk)
                    stream.write(chunk)
                stream.flush()
                os.fsync(stream.fileno())
            upload_id = f"upl_{digest.hexdigest()}_{nonce}"
            partial.rename(self._arrived / f"{user_id}.{upload_id}")
        finally:
            partial.unlink(missing_ok=True)
        return self.upload(user_id, upload_id)

    def upload(self, user_id: str, upload_id: str) -> Upload:
        """Only its sender can name an upload, so knowing a digest never gives its content."""
        path = self._arrived / f"{user_id}.{upload_id}"
        if (match := UPLOAD_ID.fullmatch(upload_id)) and path.exists():
            return Upload(upload_id, match[1], path)
        raise PplError(
            "not_found", "The upload is unknown, used up or expired.", suggestion="Send the content again."
        )

    def kept_upload(self, upload_id: str) -> Upload:
        """An upload that was already kept, as a proposal's is."""
        digest = upload_id.split("_")[1]
        return Upload(upload_id, digest, self.path(digest))

    def discard(self, user_id: str, upload_id: str) -> None:
        (self._arrived / f"{user_id}.{upload_id}").unlink(missing_ok=True)

    def keep(self, upload: Upload) -> None:
        self.keep_files({upload.digest: upload.path})

    def keep_files(self, by_digest: Mapping[str, Path]) -> None:
        """Call this and `collect` only inside a write transaction, so that they never run at once."""
        for digest, path in by_digest.items():
            with contextlib.suppress(FileExistsError):
                os.link(path, self.path(digest))
        flush(self._kept)

    @contextlib.contextmanager
    def uncollected(self) -> Iterator[Path]:
        """Gives a scratch folder, and suspends collection meanwhile so that a backup loses no blob."""
        with tempfile.TemporaryDirectory(prefix="staging.", dir=self._arrived) as staging:
            self._stagings.add(staging)
            try:
                yield Path(staging)
            finally:
                self._stagings.remove(staging)

    def collect(self, wanted: Collection[str]) -> None:
        if self._stagings:
            return
        for path in self._kept.iterdir():
            if path.name not in wanted:
                path.unlink()

    def expire_uploads(self, older_than: float) -> None:
        for path in self._arrived.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime < older_than or str(path) in self._stagings:
                    continue
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
