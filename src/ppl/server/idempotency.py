"""Idempotency keys: a retry gets the first answer, and changes nothing again."""

import hashlib
import threading
import time
import weakref

import msgspec
from msgspec.structs import replace

from ppl.api.requests import Change
from ppl.errors import PplError
from ppl.services.context import Context
from ppl.store.blobs import UPLOAD_ID
from ppl.store.oversight import KeptAnswer

_turns = weakref.WeakValueDictionary[str, "threading.Lock"]()
_turns_lock = threading.Lock()


class IdempotentRequest:
    def __init__(self, ctx: Context, request: Change) -> None:
        self._ctx = ctx
        # An agent's keys are apart from its user's, so it cannot ask for an answer that a person was given.
        owned = msgspec.json.encode([ctx.caller.user_id, ctx.caller.profile, request.idempotency_key])
        self._key = hashlib.sha256(owned).hexdigest()
        # A retry uploads its content again, under another nonce.
        body = UPLOAD_ID.sub(r"\1", msgspec.json.encode(replace(request, yes=False, confirming="")).decode())
        self._fingerprint = ctx.workspace.vault.fingerprint(f"{ctx.operation.name} {body}".encode())

    def turn(self) -> "threading.Lock":
        """A retry that overtakes the first attempt waits for it."""
        with _turns_lock:
            return _turns.setdefault(self._key, threading.Lock())

    def first_answer(self) -> bytes | None:
        ctx = self._ctx
        with ctx.reading():
            kept = ctx.db.get(KeptAnswer, self._key)
        if kept is None:
            return None
        if kept.fingerprint != self._fingerprint:
            raise PplError(
                "conflict",
                "This idempotency key was already used for another request.",
                suggestion="Use a new key for a new request.",
                fields={"idempotency_key": "already used"},
            )
        if kept.was_sealed and time.time() >= ctx.caller.commit_until:
            raise PplError(
                "login_required", "Type your password again to see this answer.", suggestion="ppl login"
            )
        return ctx.workspace.vault.decrypt(kept.encrypted_answer)

    def remember(self, answer: bytes) -> None:
        ctx = self._ctx
        kept = KeptAnswer(
            key=self._key,
            fingerprint=self._fingerprint,
            encrypted_answer=ctx.workspace.vault.encrypt(answer),
            was_sealed=bool(ctx.work.effects),
            created_at=time.time(),
        )
        ctx.db.merge(kept)

    def forget(self) -> None:
        if kept := self._ctx.db.get(KeptAnswer, self._key):
            self._ctx.db.delete(kept)
