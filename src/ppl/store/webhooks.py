"""Tables of webhooks, and the outbox of what is to be posted to them."""

from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import ForeignKey, Text
from sqlalchemy.orm import Mapped, mapped_column

from ppl.store.base import Json, Record
from ppl.store.people import Owned


class Webhook(Owned):
    __tablename__ = "webhooks"
    noun, prefix = "webhook", "whk"

    encrypted_url: Mapped[str]
    encrypted_key: Mapped[str]
    # Empty for every event, those of later releases too.
    events: Mapped[list[str]] = mapped_column(Json(list[str]))
    is_failing: Mapped[bool] = mapped_column(default=False)
    created_by: Mapped[str]


class Message(Struct, kw_only=True):
    event: str
    text: str
    # The path of the review page that says more.
    page: str
    data: dict[str, Any]


class Delivery(Record):
    """One message for one webhook."""

    __tablename__ = "deliveries"
    noun, prefix = "delivery", "msg"

    webhook_id: Mapped[str] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"), index=True)
    message: Mapped[Message] = mapped_column(Json(Message))
    status: Mapped[Literal["pending", "delivered", "failed"]] = mapped_column(Text, default="pending")
    # When the next attempt is to be made. None once there will be no more.
    due_at: Mapped[float | None] = mapped_column(index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    outcome: Mapped[str] = mapped_column(default="")
