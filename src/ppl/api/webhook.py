"""Webhooks. A chat tool's URL lets anyone post, so no operation gives a URL back."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from ppl.api.fields import Name, flag, positional
from ppl.api.operation import administration, getter, listing
from ppl.api.requests import Change, Listing, Request
from ppl.api.results import Named, Page, Result

Event = Literal[
    "proposal.filed",
    "proposal.decided",
    "deployment.failed",
    "deployment.failing",
    "deployment.recovered",
    "canary.withdrawn",
    "rules.overridden",
    "run.failed",
]
WebhookName = Annotated[str, positional("Its name or id.", names="webhook")]


class WebhookRow(Result, kw_only=True):
    id: str
    name: str
    # Failing: the latest attempt to post to it failed.
    status: Literal["active", "failing"]
    team_id: str
    created_at: datetime


class Created(WebhookRow, kw_only=True):
    secret: str


class Delivery(Result, kw_only=True):
    id: str
    event: str
    status: Literal["pending", "delivered", "failed"]
    attempts: int
    # How the latest attempt ended.
    outcome: str
    created_at: datetime


class Webhook(WebhookRow, kw_only=True):
    # Only people see it.
    host: str | UnsetType = UNSET
    events: list[str]
    created_by: str
    # The newest, first.
    deliveries: list[Delivery]


class Create(Change, kw_only=True):
    url: Annotated[str, Meta(max_length=2000), positional("Where to post, over http or https.")]
    name: Annotated[Name | None, flag("A name to know it by.")] = None
    event: Annotated[list[Event], flag("Post only this event (default: all).")] = []


class Get(Request, kw_only=True):
    webhook: WebhookName


class Delete(Change, kw_only=True):
    webhook: WebhookName


CREATE = administration(
    "webhook create",
    Create,
    Created,
    "Post the team's proposals and failures to a URL, and show the signing secret once.",
    "https://chat.example.com/hooks/KEY --name chat",
    proposable=False,
    outcome="Created {name} ({id}). Its signing secret is shown only now: {secret}",
    then="ppl webhook get {name}",
)
LIST = listing(
    "webhook",
    Listing,
    Page[WebhookRow],
    "List webhooks, never their URLs.",
    outcome="No webhooks yet.",
    then="ppl webhook create URL",
)
GET = getter("webhook", Get, Webhook, "Show a webhook and its latest deliveries.", "chat")
DELETE = administration("webhook delete", Delete, Named, "Delete a webhook and what it has not sent.", "chat")
