"""What requests have in common."""

from typing import Annotated

from msgspec import Meta, Struct, structs

from ppl.api.fields import Count, Name, Sentence, flag, positional, wire

AGENT_PAGE = 20
NOTHING_CHANGED = "No flag said what to change, so nothing changed."

Names = Annotated[list[str], Meta(max_length=1000)]
Others = Annotated[Names, positional("More of them. All are deleted, or none.", metavar="NAME")]
Unused = Annotated[bool, flag("Only those that nothing uses, runs or has proposed.")]


# Defaults stay off the wire, so a newer client works with an older server until it uses a new flag.
class Request(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    team: Annotated[str, flag("The team to work in.", names="team")] = ""
    lease: Annotated[str | None, flag("The lease to work in (default: PPL_LEASE), or '' for none.")] = None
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


class SimilarSearch(Search, kw_only=True):
    exact: Annotated[bool, flag("With --query: leave out names that are only similar.", surface="agent")] = (
        False
    )
    unused: Unused = False


def has_no_flag(request: Request) -> bool:
    """Whether it holds only what it must, and what any change may."""
    own = (field for field in structs.fields(request) if field.name not in Change.__struct_fields__)
    return all(field.required or getattr(request, field.name) in (field.default, []) for field in own)


NAME_MATCH = "a substring of name or display_name"
SIMILAR_MATCH = f"{NAME_MATCH}, or a similar name (finds typos)"
