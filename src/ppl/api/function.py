"""`ppl deploy`: from a function to its URL in one command."""

from typing import Annotated

from ppl import limits
from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.backend import SETUP_SECONDS, Applied, AppliedOutput, RuntimeFlag, Timeout
from ppl.api.calls import ThenCall
from ppl.api.component import Entry, GitState, Marks, Package, Project, Replace, Upgrade
from ppl.api.evidence import OverrideFlag
from ppl.api.fields import Name, flag, positional, wire
from ppl.api.operation import Operation
from ppl.api.requests import Change


class DeployOptions(Change, kw_only=True):
    name: Annotated[Name | None, flag("The backend's name, and the component's if its own is taken.")] = None
    runtime: RuntimeFlag = ""
    param: Annotated[list[str], flag("Set a parameter. Later deploys keep it.", metavar="KEY=VALUE")] = []
    secret: Annotated[list[str], flag("Bind a secret to a parameter.", metavar="KEY=NAME")] = []
    bind: Annotated[list[str], flag("Bind an uploaded file, or a ./PATH.", metavar="SLOT=FILE")] = []
    volume: Annotated[list[str], flag("A folder that outlasts deploys.", metavar="NAME[:PATH]")] = []
    no_volume: Annotated[list[str], flag("Stop using a volume. Its data stays.", metavar="NAME")] = []
    schedule: Annotated[
        str | None, flag('Also run it at these times, such as "0 3 * * *", or off.', metavar="CRON")
    ] = None
    timezone: Annotated[str | None, flag("The schedule's. Default: UTC.", metavar="ZONE")] = None
    schedule_input: Annotated[str | None, flag("The input of each scheduled run.", metavar="JSON")] = None
    continuous: Annotated[bool | None, flag("Run a generator for as long as it is deployed.")] = None
    upgrade: Upgrade = False
    replace: Replace = False
    timeout: Timeout = SETUP_SECONDS
    override: OverrideFlag = None


class DeployArguments(DeployOptions, kw_only=True):
    function: Annotated[
        str, positional("A function or class, or a component's folder.", metavar="PATH.py:NAME")
    ]
    data: ThenCall = None


class Deploy(DeployOptions, kw_only=True):
    package: Package
    entry: Entry = ""
    project: Project = ""
    marks: Marks = []
    git: GitState = None
    files: Annotated[dict[str, str], wire("The upload of each path in `bind`.", step="bound files")] = {}


DEPLOY = Operation(
    "function deploy",
    Deploy,
    Applied,
    "Publish a Python function, and serve it as a backend of its own.",
    "app.py:predict",
    capability=Capability.DEPLOY_FUNCTION,
    seal=Seal.BY_EFFECT,
    proposable=True,
    typed_as="deploy",
    arguments=DeployArguments,
    output=AppliedOutput,
    upload=limits.PACKAGE,
    long=True,
    outcome="{name} is {status} as {deployment_id}.",
    then="ppl backend call {name} --data JSON{on_runtime}",
)
