"""Static front ends that the gateway serves, with their roles routed to backends."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType

from ppl import limits
from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.deployment import Health
from ppl.api.fields import Name, Positive, Sentence, flag, positional, wire
from ppl.api.operation import In, Operation, Out, getter, listing
from ppl.api.requests import NAME_MATCH, Change, Others, Request, Search
from ppl.api.results import Page, Result, Trashed

ApplicationName = Annotated[str, positional("Its name or id.", names="application")]
Label = Annotated[Name | None, flag("A label for people.", metavar="TEXT")]


class ApplicationRow(Result, kw_only=True):
    id: str
    name: str
    display_name: str
    status: Literal["draft", "deployed"]
    team_id: str
    release: int | None
    created_at: datetime
    # In a list, only its first line.
    description: str


class Need(Result, kw_only=True):
    backend: str
    runtime: str
    live: bool
    # Null unless it is live.
    health: Health | None


class ReleaseRow(Result, kw_only=True):
    number: int
    created_at: datetime


class Application(ApplicationRow, kw_only=True):
    needs: dict[str, Need]
    # The newest ten, oldest first.
    releases: list[ReleaseRow]
    # Left out before the first deploy, and where it leads to something that the caller may not call.
    url: str | UnsetType = UNSET
    # At the root of a host of its own. It is left out whenever `url` is.
    site_url: str | UnsetType = UNSET


class Create(Change, kw_only=True):
    name: Annotated[Name, positional("The new application's name.")]
    display_name: Label = None
    description: Annotated[Sentence, flag("What it does.", metavar="TEXT")] = ""


class DeployOptions(Change, kw_only=True):
    application: Annotated[str, flag("Default: the name in application.json.", names="application")] = ""


class DeployArguments(DeployOptions, kw_only=True):
    dir: Annotated[str, positional("The folder with application.json.")] = "."


class Deploy(DeployOptions, kw_only=True):
    package: Annotated[str, wire("The uploaded folder.", step="application folder")]


class ListApplications(Search, kw_only=True):
    unused: Annotated[bool, flag("Only those with no release, or none of whose backends runs.")] = False


class Get(Request, kw_only=True):
    application: ApplicationName


class Delete(Change, kw_only=True):
    application: ApplicationName
    others: Others = []


class Rollback(Change, kw_only=True):
    application: ApplicationName
    to: Annotated[Positive | None, flag("A release's number (default: the one before).", metavar="N")] = None


class Update(Change, kw_only=True):
    application: ApplicationName
    name: Annotated[Name | None, flag("A new name.")] = None
    display_name: Label = None
    description: Annotated[Sentence | None, flag("What it does.", metavar="TEXT")] = None
    rotate: Annotated[bool, flag("Replace the key in its URL. The old one stops working at once.")] = False


def _change(verb: str, request: type[In], result: type[Out], *texts: str, **more: Any) -> Operation[In, Out]:
    more |= {"capability": Capability.CHANGE_APPLICATION, "seal": Seal.BY_EFFECT, "proposable": True}
    return Operation(f"application {verb}", request, result, *texts, **more)


CREATE = Operation(
    "application create",
    Create,
    Application,
    "Make an empty application. A first deploy does this by itself.",
    "search",
    capability=Capability.CHANGE_APPLICATION,
    outcome="Created application {name} ({id}).",
    then="ppl application deploy DIR",
)
DEPLOY = _change(
    "deploy",
    Deploy,
    Application,
    "Serve a folder of web files, with api/ROLE routed to its backends.",
    "site",
    arguments=DeployArguments,
    upload=limits.PACKAGE,
    outcome="Serving release {release} of {name}.",
)
ROLLBACK = _change(
    "rollback",
    Rollback,
    Application,
    "Serve an earlier release again.",
    "search --to 1",
    outcome="Serving release {release} of {name} again.",
)
LIST = listing(
    "application",
    ListApplications,
    Page[ApplicationRow],
    "List applications.",
    matches=NAME_MATCH,
    outcome="No applications yet.",
    then="ppl docs get flows/application",
)
GET = getter("application", Get, Application, "Show an application's URL, backends and releases.", "search")
UPDATE = _change("update", Update, Application, "Rename or describe an application.", "search --name finder")
DELETE = _change(
    "delete", Delete, Trashed, "Stop serving applications and move them to the trash.", "search --yes"
)
