"""The stated limits. Each can be changed with its `PPL_MAX_*` variable."""

import os
from dataclasses import dataclass

from ppl.errors import PplError

KB, MB, GB = 2**10, 2**20, 2**30
MANUAL = "ppl docs get reference/limits"


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str
    subject: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, str(self.default))
        if not (text.isascii() and text.isdigit()):
            raise PplError("usage", f"{self.variable} must be a whole number of {self.unit}, not {text!r}.")
        return int(text)

    def check(self, amount: int, what: str) -> None:
        """Refuse `amount` if it is past the limit. `what` starts the sentence: 'The package'."""
        if amount > self.value:
            raise PplError(
                "too_large",
                f"{what} is past the limit of {self.value:,} {self.unit}.",
                detail=f"{self.variable} sets this limit.",
                suggestion=MANUAL,
            )


PACKAGE = Limit("PPL_MAX_PACKAGE_BYTES", 512 * MB, "bytes", "A component or application folder")
FILE = Limit("PPL_MAX_FILE_BYTES", 50 * GB, "bytes", "An uploaded file or folder")
ENTRIES = Limit("PPL_MAX_FOLDER_ENTRIES", 200_000, "entries", "Files and folders in one packed folder")
CALL_BODY = Limit("PPL_MAX_CALL_BYTES", 256 * MB, "bytes", "The body of a call, or one value in a graph")
REQUEST = Limit("PPL_MAX_REQUEST_BYTES", 16 * MB, "bytes", "The JSON body of any other request")
HEADERS = Limit("PPL_MAX_HEADER_BYTES", 64 * KB, "bytes", "A request's URL and headers, in up to 256 lines")
HEADER_TIME = Limit(
    "PPL_MAX_HEADER_SECONDS", 20, "seconds", "Sending a request's headers, or a TLS handshake"
)
STALL_TIME = Limit("PPL_MAX_STALL_SECONDS", 60, "seconds", "A pause in sending a body, or in reading a reply")
CONNECTIONS = Limit("PPL_MAX_CONNECTIONS", 10_000, "connections", "Connections to the gateway")
DRAFT_REQUESTS = Limit(
    "PPL_MAX_DRAFT_REQUESTS", 1000, "requests", "Open requests and WebSockets to drafts, beside production"
)
RESTART_WAIT = Limit(
    "PPL_MAX_RESTART_WAIT_SECONDS", 60, "seconds", "A restart's wait for drafts, beside production"
)
API_CONNECTIONS = Limit("PPL_MAX_API_CONNECTIONS", 1000, "connections", "Connections to the API")
IN_FLIGHT = Limit(
    "PPL_MAX_IN_FLIGHT_BYTES",
    512 * MB,
    "bytes",
    "Bodies over 64 KB under way in each of production, drafts and the API, and apart from them replies",
)
MANIFEST = Limit("PPL_MAX_MANIFEST_BYTES", 1 * MB, "bytes", "A YAML or JSON file, with aliases expanded")
TYPE_NESTING = Limit("PPL_MAX_TYPE_NESTING", 64, "levels", "Nesting of a type")
VERTICES = Limit("PPL_MAX_VERTICES", 1000, "vertices", "Vertices in one graph")
BACKUP = Limit("PPL_MAX_BACKUP_BYTES", 4096 * GB, "bytes", "A backup to restore")
WORKERS = Limit("PPL_MAX_WORKERS", 1000, "workers", "Worker processes in one deployment")
LOG = Limit("PPL_MAX_LOG_BYTES", 8 * MB, "bytes", "The log of one deployment, whose oldest lines go first")
OUTPUT = Limit(
    "PPL_MAX_OUTPUT_BYTES", 512 * KB, "bytes", "What a worker prints in a second; past it lines are dropped"
)
RECORDING = Limit(
    "PPL_MAX_RECORDING_BYTES", 32 * MB, "bytes", "The recorded calls of one endpoint, whose oldest go first"
)
REPLAYS = Limit(
    "PPL_MAX_DAILY_REPLAYS", 20, "replays", "Replays of one endpoint, or isolated runs of one eval, in a day"
)
REPLAY_TIME = Limit("PPL_MAX_REPLAY_SECONDS", 300, "seconds", "The calls of a replay, through one revision")
REPLAY_REQUESTS = Limit(
    "PPL_MAX_REPLAY_REQUESTS", 1000, "requests", "Outbound requests of an isolated replay, by one revision"
)
EVAL_TIME = Limit(
    "PPL_MAX_EVAL_SECONDS", 3600, "seconds", "An eval's cases, through one revision or its scorer"
)
EVAL_REPLICAS = Limit(
    "PPL_MAX_EVAL_REPLICAS", 4, "replicas", "The copies of a vertex that share an eval's cases"
)
SNAPSHOTS = Limit(
    "PPL_MAX_SNAPSHOTS", 10, "snapshots", "One volume's snapshots for one reason; the oldest go"
)
KEYS = Limit("PPL_MAX_KEYS", 1000, "keys", "Callers' keys that work, for one endpoint")
JOBS = Limit("PPL_MAX_JOBS", 10_000, "jobs", "One key's unfinished jobs, and apart from them its results")
JOB_BYTES = Limit(
    "PPL_MAX_JOB_BYTES",
    1 * GB,
    "bytes",
    "The inputs of one key's unfinished jobs, and apart from them its results",
)
JOB_AGE = Limit(
    "PPL_MAX_JOB_SECONDS", 3 * 86_400, "seconds", "A job's wait for its turn, and the keeping of its result"
)
TYPE_SIZE = Limit("PPL_MAX_TYPE_PARTS", 10_000, "parts", "Types written inside one type")
BUILD_TIME = Limit("PPL_MAX_BUILD_SECONDS", 3600, "seconds", "One step of a build")
DRAIN = Limit("PPL_MAX_DRAIN_SECONDS", 900, "seconds", "A stream that is open when its deployment is stopped")
PACKAGE_CACHE = Limit(
    "PPL_MAX_PACKAGE_CACHE_BYTES", 10 * GB, "bytes", "Unused downloaded packages; past it they are removed"
)
MEMORY_RESERVE = Limit(
    "PPL_MAX_MEMORY_RESERVE_BYTES", 4 * GB, "bytes", "The tenth of the memory that drafts leave to production"
)
DISK_RESERVE = Limit(
    "PPL_MAX_DISK_RESERVE_BYTES", 5 * GB, "bytes", "The tenth of the disk that drafts leave to production"
)
# A syntax tree takes about a hundred times the memory of its text.
SOURCE_FILE = Limit("PPL_MAX_SOURCE_BYTES", 8 * MB, "bytes", "One Python file or lock file of a component")
