"""`ppl unused` and `ppl delete`: records of several kinds at once."""

from typing import Annotated, Literal

from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.backend import Undeploy
from ppl.api.fields import flag, positional
from ppl.api.operation import Operation, reader
from ppl.api.requests import Change, Listing, Names
from ppl.api.results import Deleted, Page, Result


class Delete(Change, kw_only=True):
    names: Annotated[
        Names, positional("Ids or names; KIND:NAME where kinds share a name.", metavar="[KIND:]NAME")
    ] = []
    unused: Annotated[bool, flag("Also all that `ppl unused` calls unused.")] = False
    undeploy: Undeploy = False


class Look(Listing, kw_only=True):
    undeploy: Annotated[bool, flag("As if what runs on runtimes that are not protected were stopped.")] = (
        False
    )


class Surveyed(Result, kw_only=True):
    id: str
    name: str
    kind: str
    status: Literal["unused", "kept"]
    kept_by: str


class AllDeleted(Result, kw_only=True):
    deleted: list[Deleted]
    # What only the deleted records used, as KIND:NAME.
    now_unused: list[str]


UNUSED = reader(
    "workspace unused",
    Look,
    Page[Surveyed],
    "List what `delete --unused` would take, and then what keeps each other record.",
    "--undeploy",
    typed_as="unused",
    outcome="The team has no records.",
)
DELETE = Operation(
    "workspace delete",
    Delete,
    AllDeleted,
    "Move applications, backends, components, files and volumes to the trash, all or none.",
    "component:shout backend:shout notes.txt --undeploy --yes",
    # Each record needs its own kind's capability. This one is held by every profile that has any of those.
    capability=Capability.RESTORE,
    seal=Seal.BY_EFFECT,
    typed_as="delete",
)
