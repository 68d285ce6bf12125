"""What the files say once they are read. Quick to import, and stored as JSON."""

import unicodedata
from typing import Any

from msgspec import Struct

from ppl.formats.entry import split_entry
from ppl.graph.model import Continuous, Replicas, Schedule
from ppl.hosts import Network
from ppl.typelang.notes import NO_NOTES, Notes

FILE_TYPES = (
    *("onnx", "weights", "safetensors", "gguf", "tokenizer", "model", "checkpoint", "lora", "embeddings"),
    *("csv", "tsv", "json", "jsonl", "yaml", "xml", "parquet", "numpy", "sqlite", "dataset", "config"),
    *("pdf", "text", "markdown", "html", "image", "audio", "video", "font", "archive", "binary"),
)


def file_type_for(path: str, allowed: list[str]) -> str:
    """The allowed type that the path's ending names, or else the one that claims least."""
    ending = path.rpartition(".")[2].lower()
    return next((each for each in (ending, "binary") if each in allowed), allowed[0])


def slug(display_name: str) -> str:
    """The words of `display_name`, in any script, in lower case and joined by _. Empty if it has none."""
    words = [""]
    for character in unicodedata.normalize("NFC", unicodedata.normalize("NFKC", display_name).lower()):
        # Marks are the vowels of many scripts, but on their own they only style an emoji.
        if character.isalnum() or (words[-1] and unicodedata.category(character) in ("Mn", "Mc")):
            words[-1] += character
        elif words[-1]:
            words.append("")
    return "_".join(filter(None, words))


class Parameter(Struct, frozen=True, kw_only=True):
    type: str
    required: bool = True
    # In its JSON form. None is also the empty Maybe, so `required` says whether there is a default.
    default: Any = None
    description: str = ""
    secret: bool = False


class FileSlot(Struct, frozen=True, kw_only=True):
    file_types: list[str]
    config_key: str
    is_optional: bool = False
    description: str = ""


class Resources(Struct, frozen=True, kw_only=True):
    cpu: float = 0
    gpu: float = 0
    # In bytes.
    memory: int = 0


class Limits(Struct, frozen=True, kw_only=True):
    # In bytes, for each worker with its children. Zero leaves it to the runtime.
    memory: int = 0


class Batch(Struct, frozen=True, kw_only=True):
    size: int
    # In seconds: how long a call may wait for its batch to fill, while a worker is free.
    wait: float = 0


class WorkerSettings(Struct, frozen=True, kw_only=True):
    """How a component asks to be run. Its manifest states them, and its plan carries them to the gateway."""

    # PATH.py:NAME inside a project. Empty for a folder with a component.yml, which runs its src/main.py.
    entry: str = ""
    # The entry is an ASGI or WSGI app.
    is_web_app: bool = False
    streaming: bool = False
    resources: Resources = Resources()
    concurrency: int = 1
    batch: Batch | None = None
    # In seconds.
    timeout: float = 300
    queue: int = 1024
    limits: Limits = Limits()
    network: Network = True
    # Fields of the output that differ in every answer, such as an id. A replay does not compare them.
    varies: tuple[str, ...] = ()
    # Whether pydantic checks the function's input, so that the gateway must not. None where no hints were
    # read, or where release 0.2.0 read them.
    validates: bool | None = None
    # Stands for the types that the build read from the hints. A worker checks that it reads the same.
    hints_digest: str = ""
    # What a function's hints tell its callers. Versions that release 0.2.0 published have none.
    input_notes: Notes = NO_NOTES
    output_notes: Notes = NO_NOTES

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in WorkerSettings.__struct_fields__}


class Manifest(WorkerSettings, frozen=True, kw_only=True):
    name: str
    display_name: str
    description: str = ""
    language: str = "py"
    tags: list[str] = []
    input_types: list[str]
    output_types: list[str]
    parameters: dict[str, Parameter] = {}
    files: dict[str, FileSlot] = {}
    # Names in conda-forge, each with any limits on its version.
    system_packages: list[str] = []
    # A web app's, such as "GET /items/{id}". None where it does not describe them.
    routes: list[str] | None = None
    # Keys that are kept and not interpreted, such as categories, with their scalars as text.
    kept: dict[str, Any] = {}
    warnings: list[str] = []


class Case(Struct, frozen=True, kw_only=True):
    """One case of tests.yml, with its values in their JSON form."""

    name: str
    # One value for each input.
    inputs: list[Any]
    # Only those that the case sets.
    parameters: dict[str, Any] = {}
    # By slot, a path relative to the component's folder.
    files: dict[str, str] = {}
    # With neither an expected value nor an error, the call only has to succeed.
    has_expect: bool = False
    # The value, or a list with one for each output. For a streaming component, a list of those.
    expect: Any = None
    tolerance: float = 0
    error: str | None = None

    @property
    def is_checked(self) -> bool:
        return self.has_expect or self.error is not None


class Override(Struct, frozen=True, kw_only=True):
    # Scalars are text here, with quoted ones marked: types are known only once the component is.
    parameters: dict[str, Any] = {}
    replicas: Replicas | None = None


class FileVertex(Struct, frozen=True, kw_only=True):
    component: str
    parameters: dict[str, Any] = {}
    files: dict[str, str] = {}
    volumes: dict[str, str] = {}
    overlap: bool = False
    replicas: Replicas = 1
    runtimes: dict[str, Override] = {}

    @property
    def is_folder(self) -> bool:
        """Whether `component` is on the client's disk: a component's folder, or a function in a project."""
        return (
            split_entry(self.component) is not None or self.component.startswith(".") or "/" in self.component
        )

    @property
    def local_files(self) -> list[str]:
        """The `files` that are paths, and not names of uploaded ones."""
        return [reference for reference in self.files.values() if is_local_file(reference)]


def is_local_file(reference: str) -> bool:
    return reference.startswith(("./", "../"))


class BackendFile(Struct, frozen=True, kw_only=True):
    name: str
    display_name: str = ""
    description: str = ""
    vertices: dict[str, FileVertex] = {}
    # Source and target ports, as written.
    edges: list[tuple[str, str]] = []
    # Origins, spelled as a browser sends them.
    cors: list[str] = []
    # By runtime name, and under "" for all other runtimes. None turns it off there.
    schedules: dict[str, Schedule | None] = {}
    continuous: Continuous = ""
    # The path of its cases, if they are not in the tests.yml beside it.
    tests: str = ""


class Need(Struct, frozen=True, kw_only=True):
    backend: str
    runtime: str = "local"


class ApplicationFile(Struct, frozen=True, kw_only=True):
    name: str
    description: str = ""
    needs: dict[str, Need] = {}
