"""The manual and the type catalogue, as this server's release has them."""

from difflib import get_close_matches

from ppl.api import manual as api
from ppl.api.requests import Listing, Request
from ppl.api.results import Page
from ppl.docs import registry
from ppl.services.common import lookup
from ppl.services.common.lookup import page_of
from ppl.services.context import Context, serves
from ppl.services.records.views import extended
from ppl.typelang.catalogue import CATALOGUE, Entry


@serves(api.DOCS_TREE)
def tree(ctx: Context, request: Request) -> list[api.PageEntry]:
    return registry.tree()


@serves(api.DOCS_SEARCH)
def search(ctx: Context, request: api.SearchDocs) -> list[api.FoundPage]:
    return registry.search(request.whole)


@serves(api.DOCS_GET)
def get_page(ctx: Context, request: api.GetPage) -> api.ManualPage:
    return registry.get(request.path)


@serves(api.LIST_TYPES)
def list_types(ctx: Context, request: Listing) -> Page[api.TypeRow]:
    return page_of(ctx, request, [_row(entry) for entry in CATALOGUE.values()])


@serves(api.GET_TYPE)
def get_type(ctx: Context, request: api.GetType) -> api.TypeEntry:
    name = request.type.removeprefix("typ_").partition("<")[0]
    if name in ("Map", "Enum"):  # Like lists and records, these are forms of type and not entries.
        raise lookup.missing("type", request.type, suggestion="ppl docs get concepts/types")
    if name not in CATALOGUE:
        nearest = get_close_matches(name.capitalize(), CATALOGUE, n=1)
        raise lookup.missing("type", request.type, suggestion=f"ppl type get {nearest[0]}" if nearest else "")
    entry = CATALOGUE[name]
    more = {"parameters": list(entry.parameters), "description": entry.description, "example": entry.example}
    return extended(_row(entry), api.TypeEntry, **more)


def _row(entry: Entry) -> api.TypeRow:
    structure = f"{entry.structure or entry.name}{' or null' * (entry.name == 'Maybe')}"
    return api.TypeRow(id=f"typ_{entry.name}", name=entry.name, kind=entry.kind, structure=structure)
