"""Posts what is due in the outbox. Each webhook has a thread of its own, so a slow one delays no other."""

import asyncio
import base64
import hmac
import time
from functools import partial
from typing import NamedTuple

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl import __version__
from ppl.errors import PplError
from ppl.progress import Progress
from ppl.services.records.views import moment
from ppl.services.tasks import Tasks
from ppl.services.workspace import Workspace
from ppl.store.webhooks import Delivery, Webhook

# The pause after each failed attempt. A message is given up when the attempt after the last pause fails.
RETRY_SECONDS = (2, 10, 60, 300, 1800, 2 * 3600, 6 * 3600, 12 * 3600)
# For a whole attempt, up to the end of the reply's headers. The reply's body is never read.
ATTEMPT_SECONDS: float = 15


class Outcome(NamedTuple):
    is_delivered: bool
    # Agents read this, so it holds nothing of the URL or of what the receiver said.
    text: str


class Courier:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._tasks = Tasks()

    def send_due(self) -> None:
        """Starts the sending, and waits for none of it."""
        due = select(Delivery.webhook_id).where(Delivery.due_at <= time.time()).distinct()
        with self._workspace.database.reading() as db:
            for webhook_id in db.scalars(due):
                self._tasks.run(webhook_id, partial(self._send_all_due, webhook_id))

    def _send_all_due(self, webhook_id: str, progress: Progress) -> None:
        database = self._workspace.database
        waiting = select(Webhook, Delivery).join(Delivery).where(Webhook.id == webhook_id)
        while True:
            with database.reading() as db:
                due = waiting.where(Delivery.due_at <= time.time())
                oldest = db.execute(due.order_by(Delivery.seq).limit(1)).first()
            if oldest is None:
                return
            webhook, delivery = oldest
            outcome = self._attempt(webhook, delivery)
            with database.writing() as db:
                # The webhook may have been deleted meanwhile.
                if current := db.execute(waiting.where(Delivery.id == delivery.id)).first():
                    _record(*current, outcome)

    def _attempt(self, webhook: Webhook, delivery: Delivery) -> Outcome:
        try:
            url, key = map(self._workspace.vault.decrypt, (webhook.encrypted_url, webhook.encrypted_key))
        except PplError:
            return Outcome(False, "the server's key cannot decrypt the URL")
        body = _body(delivery, self._workspace.url)
        return asyncio.run(_post(url.decode(), _headers(delivery.id, key, body), body))


def has_unsent(db: Session) -> bool:
    return db.scalar(select(Delivery.id).where(Delivery.due_at.is_not(None)).limit(1)) is not None


def _body(delivery: Delivery, server_url: str) -> bytes:
    message = delivery.message
    review_url = server_url + message.page
    return msgspec.json.encode(
        {
            "type": message.event,
            "timestamp": moment(delivery.created_at),
            "text": f"{message.text}\n{review_url}",
            "data": message.data | {"review_url": review_url},
        }
    )


def _headers(message_id: str, key: bytes, body: bytes) -> dict[str, str]:
    """Signs by the Standard Webhooks scheme."""
    now = int(time.time())
    signature = hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "user-agent": f"ppl/{__version__}",
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


async def _post(url: str, headers: dict[str, str], body: bytes) -> Outcome:
    # It is slow to import, and many servers have no webhook.
    import httpx2

    try:
        # The client's own timeouts start afresh with each byte, so a trickling reply would never meet them.
        async with (
            asyncio.timeout(ATTEMPT_SECONDS),
            httpx2.AsyncClient(timeout=None, follow_redirects=False) as client,
            client.stream("POST", url, headers=headers, content=body) as reply,
        ):
            remark = " (redirects are not followed)" if reply.is_redirect else ""
            return Outcome(reply.is_success, f"HTTP {reply.status_code}{remark}")
    except TimeoutError:
        return Outcome(False, f"no answer within {ATTEMPT_SECONDS:g} s")
    except httpx2.ConnectError:
        return Outcome(False, "no connection: check the host, port and certificate")
    except Exception as error:
        # Any other fault, such as a wrong proxy setting, must use up an attempt too, or it would never end.
        return Outcome(False, f"not sent: {type(error).__name__}")


def _record(webhook: Webhook, delivery: Delivery, outcome: Outcome) -> None:
    webhook.is_failing, delivery.outcome = not outcome.is_delivered, outcome.text
    if outcome.is_delivered or delivery.attempts >= len(RETRY_SECONDS):
        delivery.status, delivery.due_at = "delivered" if outcome.is_delivered else "failed", None
    else:
        delivery.due_at = time.time() + RETRY_SECONDS[delivery.attempts]
    delivery.attempts += 1
