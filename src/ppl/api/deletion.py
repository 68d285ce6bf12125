"""`ppl delete`: records of several kinds at once."""

from typing import Annotated

from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.backend import Undeploy
from ppl.api.fields import positional
from ppl.api.operation import Operation
from ppl.api.requests import Change, Names
from ppl.api.results import Deleted, Result


class Delete(Change, kw_only=True):
    names: Annotated[
        Names, positional("Ids or names; KIND:NAME where kinds share a name.", metavar="[KIND:]NAME")
    ]
    undeploy: Undeploy = False


class AllDeleted(Result, kw_only=True):
    deleted: list[Deleted]
    # What only the deleted records used, as KIND:NAME.
    now_unused: list[str]


DELETE = Operation(
    "workspace delete",
    Delete,
    AllDeleted,
    "Move applications, backends, components and files to the trash, all or none.",
    "component:shout backend:shout notes.txt --undeploy --yes",
    # Each record needs its own kind's capability. This one is held by every profile that has any of those.
    capability=Capability.RESTORE,
    seal=Seal.BY_EFFECT,
    typed_as="delete",
)
