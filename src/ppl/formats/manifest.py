"""Reads component.yml."""

import re
from functools import partial
from typing import Any

from ppl import hosts
from ppl.formats import quantities, schemas
from ppl.formats.document import LinedDict, Node, nearest
from ppl.formats.model import FILE_TYPES, Batch, FileSlot, Limits, Manifest, Parameter, Resources, slug
from ppl.formats.yaml_reader import read_yaml
from ppl.typelang.literals import BOOLS, from_scalars
from ppl.typelang.parse import parse_type
from ppl.typelang.types import Type, field_text

FILE = "component.yml"

_DEFAULTS = Manifest(name="", display_name="", input_types=[], output_types=[])
_LONGEST_NAME = 100
_LONGEST_WAIT = 10
_SYSTEM_PACKAGE = re.compile(r"\w[\w.+-]*( *[<>=!~]=? *\d[\w.*]*( *, *[<>=!~]=? *\d[\w.*]*)*)?", re.ASCII)
_FIELD_PATH = re.compile(r"[^.,*\[\]]+(\.[^.,*\[\]]+)*")
_TAG = re.compile(r"\w[\w.+-]{0,63}")


def parse_manifest(content: bytes) -> Manifest:
    root = read_yaml(content, FILE, "reference/component-yml")
    _refuse_unsupported(root)
    if not root.check_keys(schemas.COMPONENT):
        raise root.problems.error()
    worker = root["worker"]
    if worker.is_set:
        worker.check_keys(schemas.WORKER)
    display_name = read_name(root["name"])
    manifest = Manifest(
        name=slug(display_name),
        display_name=display_name,
        description=root["description"].text().strip(),
        tags=read_tags(root["tags"]),
        input_types=port_types(worker, "input"),
        output_types=port_types(worker, "output"),
        **worker_slots(worker),
        **worker_settings(worker),
        kept={key: root[key].tree(str) for key in schemas.KEPT + schemas.UNUSED if root[key].is_set},
        warnings=[
            f"{FILE}:{root[key].line}: {key} is kept, but changes nothing here."
            + (" List programs under worker.system_packages." if key == "install" else "")
            for key in schemas.UNUSED
            if root[key].is_written
        ],
    )
    root.problems.check()
    return manifest


def worker_settings(worker: Node) -> dict[str, Any]:
    """The manifest's fields that are named as their keys are. [tool.ppl.NAME] is read with this too."""
    return {
        "streaming": worker["streaming"].flag(),
        "resources": _resources(worker["resources"]),
        "concurrency": worker["concurrency"].count(_DEFAULTS.concurrency),
        "batch": _batch(worker),
        "timeout": quantities.seconds(worker["timeout"], _DEFAULTS.timeout),
        "queue": worker["queue"].count(_DEFAULTS.queue),
        "limits": _limits(worker["limits"]),
        "network": _network(worker["network"]),
        "varies": tuple(map(_field_path, worker["varies"].items())),
        "system_packages": [_system_package(node) for node in worker["system_packages"].items()],
    }


def worker_slots(worker: Node) -> dict[str, Any]:
    """The manifest's `parameters` and `files`."""
    parameters = {name: _parameter(name, node) for name, node in worker["config_schema"].entries().items()}
    return {"parameters": parameters, "files": _file_slots(worker["file_schema"], taken=set(parameters))}


def _network(node: Node) -> hosts.Network:
    if (isinstance(node.value, str) and node.value.lower() in BOOLS) or not node.is_set:
        return node.flag() or not node.is_set
    # A bare word is more likely a slip for true or false than the name of a host.
    if not isinstance(node.value, list):
        node.fail("expected true, false or a list of hosts, as in [api.example.com, db.internal:5432]")
        return False
    entries = [each.attempt(partial(hosts.read, each.text())) or "" for each in node.items()]
    return node.attempt(lambda: hosts.listed(entries)) or False


def _field_path(node: Node) -> str:
    """A replay writes items.id as output.items[*].id, which may be pasted."""
    path = re.sub(r"\[(\d+)\]", r".\1", node.text().strip().replace("[*]", "")).removeprefix("output.")
    if path == "output":
        node.fail("the whole output cannot be declared to vary, since a replay would compare nothing")
    elif not _FIELD_PATH.fullmatch(path) or path in ("true", "false"):
        node.fail("expected a list of the output's fields, as in [id, items.created_at]")
    return path


def _system_package(node: Node) -> str:
    """Conda's own syntax can also name a channel or a URL, which only the server may choose."""
    spec = node.text().strip()
    if not _SYSTEM_PACKAGE.fullmatch(spec):
        node.fail("expected a name in conda-forge, with a version if you like, as in ffmpeg or ffmpeg>=7")
    return spec


def _refuse_unsupported(root: Node) -> None:
    language = root["language"].text("py")
    if language.lower() not in schemas.COMPONENT["properties"]["language"]["enum"]:
        root["language"].fail(f"language {language} is not supported; components are written in Python (py)")
    for node in (root["depends_on"], root["worker"]["depends_on"]):
        if node.is_written:
            node.fail("depends_on is not supported; connect components in a backend instead")


def read_name(node: Node) -> str:
    name = " ".join(node.name().split())
    if node.is_set and not slug(name):
        node.fail("the name needs at least one letter or digit")
    elif len(name) > _LONGEST_NAME:
        node.fail(f"the name is longer than {_LONGEST_NAME} characters")
    return name


def read_tags(node: Node) -> list[str]:
    return list(dict.fromkeys(map(_tag, node.items())))


def _tag(node: Node) -> str:
    tag = node.text()
    if tag == "newest":
        node.fail("newest always means the newest version, so it cannot be a tag")
    elif not _TAG.fullmatch(tag):
        node.fail("a tag is one word of up to 64 letters, digits and _ . + -")
    return tag


def port_types(worker: Node, side: str) -> list[str]:
    node = worker.one_of(f"{side}_type", f"{side}_types")
    nodes = node.value_items() if node.key.endswith("s") else [node]
    if isinstance(worker.value, dict) and not (node.is_set and nodes):
        node.fail(f"give {side}_type, or {side}_types with at least one type")
    return [str(_type(each)) for each in nodes if node.is_set]


def _type(node: Node) -> Type | None:
    return node.attempt(lambda: parse_type(_type_text(node.value)))


def _type_text(tree: Any) -> str:
    """YAML takes an unquoted [Double] or {x: Double} for its own, and splits an (A, B) inside them."""
    if isinstance(tree, list):
        return f"[{', '.join(map(_type_text, tree))}]"
    if isinstance(tree, LinedDict):
        fields = (
            f"{_field_text(name, tree)}: {_type_text(part)}" if part != "" else name
            for name, part in tree.items()
        )
        return f"{{{', '.join(fields)}}}"
    return str(tree)


def _field_text(key: str, fields: LinedDict) -> str:
    is_optional = key.endswith("?") and key not in fields.quoted
    return f"{field_text(key[:-1])}?" if is_optional else field_text(key)


def _parameter(name: str, node: Node) -> Parameter:
    _check_config_key(name, node)
    if not isinstance(node.value, dict):
        node.fail(f"expected its settings, as in {name}: {{type: String, default: text}}")
    node.check_keys(schemas.PARAMETER)
    type_ = _type(node["type"]) if node["type"].is_set else None
    default, secret = node["default"], node["secret"].flag()
    if secret and type_ and str(type_) not in ("String", "Maybe<String>"):
        node["type"].fail("a secret is a String or a Maybe<String>")
    value = (
        default.attempt(lambda: from_scalars(default.tree(), type_)) if type_ and default.is_written else None
    )
    if secret and value:
        default.fail("everyone who sees the component could read this; bind a secret instead")
    return Parameter(
        type=str(type_),
        required=not default.is_written,
        default=value,
        description=node["description"].text().strip(),
        secret=secret,
    )


def _file_slots(slots: Node, taken: set[str]) -> dict[str, FileSlot]:
    found = {}
    for name, node in slots.entries().items():
        node.check_keys(schemas.FILE_SLOT)
        key = node["config_key"].text(name)
        _check_config_key(key, node["config_key"])
        if key in taken:
            node["config_key"].fail(f"config.{key} is already a parameter or another slot's path")
        taken.add(key)
        file_types = [word.strip() for item in node["file_type"].items() for word in item.text().split("|")]
        for file_type in file_types or [""]:
            if file_type not in FILE_TYPES:
                node["file_type"].fail(
                    f"unknown file type {file_type!r}; {nearest(file_type, list(FILE_TYPES))}"
                )
        found[name] = FileSlot(
            file_types=list(dict.fromkeys(file_types)),
            config_key=key,
            is_optional=node["is_optional"].flag(),
            description=node["description"].text().strip(),
        )
    return found


def _check_config_key(name: str, node: Node) -> None:
    if not name.isidentifier() or name.startswith("_"):
        node.fail(f"code reads this as config.{name}, so it must be a Python name that starts with a letter")


def _resources(node: Node) -> Resources:
    node.check_keys(schemas.RESOURCES)
    return Resources(
        cpu=quantities.cores(node["cpu"]),
        gpu=quantities.number(node["gpu"]),
        memory=quantities.memory(node["memory"]),
    )


def _batch(worker: Node) -> Batch | None:
    node = worker["batch"]
    if not node.is_set or not node.check_keys(schemas.BATCH):
        return None
    batch = Batch(size=node["size"].count(1), wait=quantities.duration(node["wait"]))
    if worker["streaming"].flag():
        node.fail("a generator cannot take batches; remove batch or streaming")
    if batch.size > (queue := worker["queue"].count(_DEFAULTS.queue)):
        node["size"].fail(f"a batch forms in the queue, which holds {queue}; lower size, or raise queue")
    if batch.wait > _LONGEST_WAIT:
        node["wait"].fail(f"expected at most {_LONGEST_WAIT} seconds; for milliseconds, write such as 20ms")
    return batch


def _limits(node: Node) -> Limits:
    node.check_keys(schemas.LIMITS)
    return Limits(memory=quantities.memory(node["memory"]))
