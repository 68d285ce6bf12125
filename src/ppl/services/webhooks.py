"""Webhooks: their records, and the posting of what `records/events.py` has put in their outbox."""

import asyncio
import base64
import hmac
import itertools
import secrets
import time
from functools import partial
from typing import NamedTuple, get_args
from urllib.parse import urlsplit

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from ppl import __version__
from ppl.access.seals import Effect
from ppl.api import webhook as api
from ppl.api.requests import AGENT_PAGE, Listing
from ppl.api.results import Named, Page
from ppl.errors import PplError
from ppl.progress import Progress
from ppl.services.common import lookup
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves
from ppl.services.records import names
from ppl.services.records.views import extended, moment, view
from ppl.services.tasks import Tasks
from ppl.services.workspace import Workspace
from ppl.store.webhooks import Delivery, Webhook

# The pause after each failed attempt. A message is given up when the attempt after the last pause fails.
RETRY_SECONDS = (2, 10, 60, 300, 1800, 2 * 3600, 6 * 3600, 12 * 3600)
# For a whole attempt, up to the end of the reply's headers. The reply's body is never read.
ATTEMPT_SECONDS: float = 15


@serves(api.CREATE)
def create(ctx: Context, request: api.Create) -> api.Created:
    team_id = lookup.working_team(ctx)
    url, name = request.url.strip(), request.name or _unused_name(ctx, team_id)
    # Agents read the action in the audit log, so the host goes in the detail, which only the person sees.
    detail = f"The team's proposals and failures will be posted to {_host(url)}."
    ctx.authorize(Effect(f"create the webhook {name}", team_id, detail=detail))
    key = secrets.token_bytes(32)
    webhook = Webhook(
        name=name,
        team_id=team_id,
        encrypted_url=ctx.workspace.vault.encrypt(url.encode()),
        encrypted_key=ctx.workspace.vault.encrypt(key),
        events=sorted(set(request.event)),
        created_by=ctx.caller.user,
    )
    lookup.add(ctx, webhook)
    secret = "" if request.dry_run else f"whsec_{base64.b64encode(key).decode()}"
    return extended(_row(webhook), api.Created, secret=secret)


@serves(api.LIST)
def list_webhooks(ctx: Context, request: Listing) -> Page[api.WebhookRow]:
    return page(ctx, request, Webhook, _row)


@serves(api.GET)
def get(ctx: Context, request: api.Get) -> api.Webhook:
    webhook = lookup.find(ctx, Webhook, request.webhook)
    latest = select(Delivery).filter_by(webhook_id=webhook.id).order_by(Delivery.seq.desc()).limit(AGENT_PAGE)
    whole = extended(
        _row(webhook),
        api.Webhook,
        events=webhook.events or list(get_args(api.Event)),
        created_by=webhook.created_by,
        deliveries=[_delivery(each) for each in ctx.db.scalars(latest)],
    )
    if not ctx.caller.is_agent:
        whole.host = _host(ctx.workspace.vault.decrypt(webhook.encrypted_url).decode())
    return whole


@serves(api.DELETE)
def delete(ctx: Context, request: api.Delete) -> Named:
    webhook = lookup.owned(ctx, Webhook, request.webhook)
    ctx.authorize(Effect(f"delete the webhook {webhook.name} for good", webhook.team_id))
    names.remove(ctx.db, webhook)
    return Named(id=webhook.id, name=webhook.name)


def _host(url: str) -> str:
    """Refuses what is no web address. The error leaves the URL out, since errors are audited."""
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_whole and url.isprintable() and " " not in url and (parts.hostname or "").encode("idna"):
            return parts.netloc.rpartition("@")[2]
    except ValueError:
        pass
    raise PplError(
        "invalid",
        "The webhook's URL is not a whole http:// or https:// address.",
        suggestion="ppl docs get concepts/webhooks",
        fields={"url": "needs http:// or https://, a host, and no spaces"},
    )


def _unused_name(ctx: Context, team_id: str) -> str:
    names = (f"webhook-{number}" for number in itertools.count(1))
    return next(name for name in names if not lookup.named_in_team(ctx, Webhook, name, team_id))


def _row(webhook: Webhook) -> api.WebhookRow:
    return view(api.WebhookRow, webhook, status="failing" if webhook.is_failing else "active")


def _delivery(delivery: Delivery) -> api.Delivery:
    return view(api.Delivery, delivery, event=delivery.message.event)


class Outcome(NamedTuple):
    is_delivered: bool
    # Agents read this, so it holds nothing of the URL or of what the receiver said.
    text: str


class Courier:
    """Posts what is due in the outbox. Each webhook has a thread, so a slow one delays no other."""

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
