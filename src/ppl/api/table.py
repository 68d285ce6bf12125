"""Every operation, in the order that help shows them."""

from importlib import import_module

from ppl.api.operation import Operation

NOUNS = {
    "component": "Typed Python functions and their versions",
    "backend": "Graphs of components: edit, deploy, call",
    "deployment": "What runs, and how it is doing",
    "key": "A URL for each caller of a backend",
    "file": "Models and data that graphs bind",
    "volume": "Folders that outlast deploys",
    "application": "Web front ends over backends",
    "eval": "Cases on which a backend is scored",
    "domain": "Public host names for what is protected",
    "proposal": "Sealed commands, filed for a person",
    "lease": "Experiments that clean up after themselves",
    "runtime": "Where deployments run",
    "node": "The machines in runtimes",
    "secret": "Values that only running code reads",
    "type": "The types that edges carry",
    "team": "Who owns things",
    "user": "People and service users",
    "token": "Credentials for agents",
    "agent": "Hand over to an agent",
    "audit": "Every change and refusal",
    "webhook": "Where proposals and failures are posted",
    "trash": "Deleted in the last 30 days",
    "server": "The server itself",
    "docs": "The manual",
}

_MODULES = (
    "status",
    "function",
    "deletion",
    "session",
    "component",
    "version_diff",
    "backend",
    "edits",
    "deployment",
    "activity",
    "runs",
    "key",
    "file",
    "volume",
    "application",
    "domain",
    "proposal",
    "eval",
    "lease",
    "runtime",
    "secret",
    "team",
    "token",
    "audit",
    "webhook",
    "trash",
    "server",
    "manual",
)

_DECLARED = [
    value
    for module in _MODULES
    for value in vars(import_module(f"ppl.api.{module}")).values()
    if isinstance(value, Operation)
]
TABLE = {operation.name: operation for operation in _DECLARED}
assert len(TABLE) == len(_DECLARED), "An operation is declared twice."
