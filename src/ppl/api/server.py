"""The server itself."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from ppl import limits
from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.fields import Size, flag, positional, wire
from ppl.api.operation import Operation, administration, reader
from ppl.api.requests import Change, Request
from ppl.api.results import Result

Port = Annotated[int, Meta(ge=0, le=65535)]


class Gap(Result):
    """A promise of the sandbox that this machine cannot keep."""

    name: str
    summary: str


class RestartError(Result):
    error: str
    detail: str
    suggestion: str


class ServerStatus(Result, kw_only=True):
    running: bool
    pid: int | None
    url: str | None
    sandbox: Literal["full", "partial", "none"]
    sandbox_gaps: list[Gap] | UnsetType = UNSET
    version: str
    gateway_pid: int | None = None
    # Whether the workspace has its first admin; null while the server is stopped.
    claimed: bool | None = None
    # It was started with other values for these, and uses the stored ones.
    ignored_variables: list[str] | UnsetType = UNSET
    # Why no spans are sent, where OpenTelemetry's variables ask for them.
    spans_refused: str | UnsetType = UNSET
    # A new server or gateway has yet to take over.
    restarting: bool | UnsetType = UNSET
    # Why the last restart did not take place.
    restart_error: RestartError | UnsetType = UNSET
    # The deployments that the last restart went ahead without.
    restarted_without: list[str] | UnsetType = UNSET


class Run(Request, kw_only=True):
    host: Annotated[str, flag("The address to listen on.")] = "127.0.0.1"
    port: Annotated[Port | None, flag("The API's port (default: the last one used).")] = None
    public_url: Annotated[str, flag("The API's address as people see it.", metavar="URL")] = ""
    gateway_port: Annotated[Port | None, flag("The port of deployed endpoints.", metavar="PORT")] = None
    gateway_url: Annotated[str, flag("The gateway's address as callers see it.", metavar="URL")] = ""
    site_domain: Annotated[str, flag("A wildcard domain for each site_url.", metavar="DOMAIN")] = ""
    tls_cert: Annotated[str, flag("A PEM certificate chain, for both ports.", metavar="FILE")] = ""
    tls_key: Annotated[str, flag("Its private key.", metavar="FILE")] = ""
    tls_dir: Annotated[str, flag("More certificates, in a folder each, chosen by name.", metavar="DIR")] = ""
    allow_http: Annotated[bool, flag("Listen beyond loopback without TLS.")] = False
    allow_unconfined: Annotated[bool, flag("Listen beyond loopback without a sandbox.")] = False


_Unset = Annotated[list[str], flag("An option or a variable to drop.", metavar="NAME")]


class RestartArguments(Run, kw_only=True):
    dry_run: Annotated[bool, flag("Run every check and change nothing.")] = False
    unset: _Unset = []
    password_stdin: Annotated[bool, flag("For an upgrade of a stopped server: read the password.")] = False


class Restart(Change, kw_only=True):
    machine_token: Annotated[
        str, wire("Shows that the client is on the server's machine, as the rest needs.")
    ] = ""
    python: Annotated[str, wire("The interpreter whose ppl is to run.")] = ""
    options: Annotated[dict[str, Any], wire("Options of `server run` to change.")] = {}
    variables: Annotated[dict[str, str], wire("Variables to change.")] = {}
    unset: _Unset = []


class Stopped(Result, kw_only=True):
    running: bool


class BackupArguments(Change, kw_only=True):
    file: Annotated[str, positional("The backup file.")]


class Restore(Change, kw_only=True):
    upload: Annotated[str, wire("The uploaded backup.", step="backup")]


class Backup(Result, kw_only=True):
    records: int
    blobs: int


class SavedBackup(Backup, kw_only=True):
    path: str
    bytes: Size


START = Operation(
    "server start",
    Change,
    ServerStatus,
    "Start the embedded server now, rather than on first need.",
    capability=Capability.PUBLIC,
    served=False,
    outcome="The server runs at {url} (pid {pid}).",
)
STATUS = reader(
    "server status",
    Request,
    ServerStatus,
    "Show whether the server runs, and where. Starts nothing.",
    capability=Capability.PUBLIC,
)
STOP = Operation(
    "server stop",
    Change,
    Stopped,
    "Stop the server, the gateway and every worker. Deployments return at the next start.",
    capability=Capability.ADMINISTER,
    seal=Seal.BY_EFFECT,
    outcome="The server is stopped.",
    shortcut=False,
)
RESTART = Operation(
    "server restart",
    Restart,
    ServerStatus,
    "Apply new options, variables or a newly installed release, and drop no call.",
    arguments=RestartArguments,
    capability=Capability.ADMINISTER,
    seal=Seal.BY_EFFECT,
    outcome="The server has restarted, as ppl {version} at {url}.",
    shortcut=False,
    tool=False,
)
RUN = Operation(
    "server run",
    Run,
    Stopped,
    "Run the server in the foreground, for yourself or for a team.",
    "--host 0.0.0.0 --port 7700 --tls-cert cert.pem --tls-key key.pem",
    capability=Capability.ADMINISTER,
    served=False,
    tool=False,
)
BACKUP = administration(
    "server backup",
    Change,
    Backup,
    "Write the whole workspace, secrets included, to one file while it runs.",
    "workspace.tar",
    arguments=BackupArguments,
    output=SavedBackup,
    download=True,
    outcome="Saved {records} records and {blobs} blobs in {path}. It holds your secrets.",
    proposable=False,
)
RESTORE = administration(
    "server restore",
    Restore,
    Backup,
    "Fill an empty workspace from a backup, on either database.",
    "workspace.tar",
    arguments=BackupArguments,
    upload=limits.BACKUP,
    long=True,
    outcome="Restored {records} records and {blobs} blobs.",
    then="ppl login",
    proposable=False,
)
