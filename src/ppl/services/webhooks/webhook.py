"""Creating, reading and deleting webhooks."""

import base64
import itertools
import secrets
from typing import get_args
from urllib.parse import urlsplit

from sqlalchemy import select

from ppl.access.seals import Effect
from ppl.api import webhook as api
from ppl.api.requests import AGENT_PAGE, Listing
from ppl.api.results import Named, Page
from ppl.errors import PplError
from ppl.services.common import lookup
from ppl.services.common.lookup import page
from ppl.services.context import Context, serves
from ppl.services.records import names
from ppl.services.records.views import extended, view
from ppl.store import search
from ppl.store.webhooks import Delivery, Webhook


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
    lookup.about(ctx, names.add(ctx.db, webhook))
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
    search.forget(ctx.db, webhook)
    ctx.db.delete(webhook)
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
