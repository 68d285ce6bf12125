from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field


class Team(StrEnum):
    BILLING = "billing"
    ENGINEERING = "engineering"
    SUPPORT = "support"


class Ticket(BaseModel):
    customer: str = Field(min_length=1)
    text: str = Field(min_length=1, max_length=10_000)
    plan: Literal["free", "paid"] = "free"


class Verdict(BaseModel):
    ticket: Ticket
    team: Team
    urgent: bool


class Reply(BaseModel):
    team: Team
    text: str
