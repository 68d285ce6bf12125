"""What requests have in common."""

from typing import Annotated

from msgspec import Struct

from ppl.api.fields import Count, Name, Sentence, flag, wire

AGENT_PAGE = 20


# Defaults stay off the wire, so a newer client works with an older server until it uses a new flag.
class Request(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    team: Annotated[str, flag("The team to work in.", names="team")] = ""
    yes: Annotated[bool, flag("Go ahead without asking.")] = False
    confirming: Annotated[
        str,
        wire("A yes to one question only: the SHA-256, in hex, of its error, a line break and its detail."),
    ] = ""


class Change(Request, kw_only=True):
    dry_run: Annotated[bool, flag("Run every check and change nothing.")] = False
    idempotency_key: Annotated[
        Name | None, flag("A retry with the same key gives the first result.", metavar="KEY")
    ] = None


class Limited(Request, kw_only=True):
    limit: Annotated[Count | None, flag(f"Rows to give (agents: {AGENT_PAGE}).", metavar="N")] = None


class Listing(Limited, kw_only=True):
    offset: Annotated[Count, flag("Rows to skip.", metavar="N")] = 0


class Search(Listing, kw_only=True):
    query: Annotated[Sentence, flag("Best matches first.", surface="agent", metavar="TEXT")] = ""


NAME_MATCH = "a substring of name or display_name"
SIMILAR_MATCH = f"{NAME_MATCH}, or a similar name (finds typos)"
