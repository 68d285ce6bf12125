"""Evals: cases with the right answers, on which a backend gets a score."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from ppl import limits
from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api import proposal
from ppl.api.evidence import EvalReport, ScoredCase
from ppl.api.fields import Count, Name, flag, positional, spills, wire
from ppl.api.operation import Operation, administration, getter, listing, reader
from ppl.api.requests import Change, Listing, Request
from ppl.api.results import Named, Page, Result, Truncated

EvalName = Annotated[str, positional("Its name or id.", names="eval")]
Upload = Annotated[str, wire("The uploaded cases.", step="eval files")]
_DATA = flag("JSON Lines of {input, expect}, or a table with an expect column.", metavar="FILE")
_CHANGES: dict[str, Any] = {"capability": Capability.CHANGE_BACKEND, "seal": Seal.BY_EFFECT}


class EvalRow(Result, kw_only=True):
    id: str
    name: str
    status: Literal["active"]
    backend_id: str
    team_id: str
    cases: int
    min: float | None
    hidden: bool
    # A person made it, so only a person may change it.
    sealed: bool
    created_at: datetime


class Eval(EvalRow, kw_only=True):
    # PATH.py:NAME, or null for the tests' comparison.
    scorer: str | None
    created_by: str


class Scored(Named, kw_only=True):
    # The mean, from 0 to 1. Null in a dry run.
    score: float | None
    # Null if it is not known, as with no --min.
    passed: bool | None
    min: float | None
    cases: int
    headline: str
    # What was not scored, and why.
    reason: str
    # Up to twenty, the lowest first. Left out for agents if the eval is hidden or the runtime protected.
    worst: Annotated[list[ScoredCase], spills()] | UnsetType = UNSET
    truncated: Truncated | UnsetType = UNSET


class Settings(Change, kw_only=True):
    encoding: Annotated[Name | None, flag("The encoding of --data, if it is not UTF-8.")] = None
    param: Annotated[list[str], flag("Set a parameter of the scorer.", metavar="KEY=VALUE")] = []
    secret: Annotated[list[str], flag("Give the scorer a secret.", metavar="KEY=NAME")] = []
    min: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None, flag("The lowest score that passes.", metavar="SCORE")
    ] = None


ScorerFlag = Annotated[
    str | None, flag("A function that gives each answer a score from 0 to 1.", metavar="PATH.py:NAME")
]
Filename = Annotated[str, Meta(max_length=255), wire("The name of their file, which tells its format.")]
Package = Annotated[str, wire("The scorer's uploaded project.")]
Entry = Annotated[str, wire("PATH.py:NAME inside that project.")]


class CreateOptions(Settings, kw_only=True):
    name: Annotated[Name, positional("The new eval's name.")]
    backend: Annotated[str, flag("The backend that it scores.", names="backend")]
    hidden: Annotated[bool, flag("Agents get only its score (sealed).")] = False


class CreateArguments(CreateOptions, kw_only=True):
    data: Annotated[str, _DATA]
    scorer: ScorerFlag = None


class Create(CreateOptions, kw_only=True):
    upload: Upload
    filename: Filename = "cases.jsonl"
    package: Package = ""
    entry: Entry = ""


class UpdateOptions(Settings, kw_only=True):
    eval: EvalName
    name: Annotated[Name | None, flag("A new name.")] = None
    hidden: Annotated[bool | None, flag("Agents get only its score.")] = None


class UpdateArguments(UpdateOptions, kw_only=True):
    data: Annotated[str | None, _DATA] = None
    scorer: ScorerFlag = None


class Update(UpdateOptions, kw_only=True):
    upload: Upload = ""
    filename: Filename = "cases.jsonl"
    package: Package = ""
    entry: Entry = ""


class ListEvals(Listing, kw_only=True):
    backend: Annotated[str, flag("Only this backend's.", names="backend")] = ""


class Get(Request, kw_only=True):
    eval: EvalName


class Delete(Change, kw_only=True):
    eval: EvalName


class Run(Change, kw_only=True):
    eval: EvalName
    revision: Annotated[Count | None, flag("The backend's revision (default: newest).", metavar="N")] = None
    runtime: Annotated[str, flag("Use this runtime's parameters (default: local).", names="runtime")] = ""
    proposal: Annotated[str, flag("Run it again for this proposal (sealed).", names="proposal")] = ""
    unisolated: Annotated[bool, flag("With secrets and the network, whatever the eval (sealed).")] = False


class Add(Change, kw_only=True):
    eval: EvalName
    proposal: Annotated[str, flag("The proposal whose replay shows the call.", names="proposal")]
    call: Annotated[Name, flag("The call's id, which `proposal answers` gives.", metavar="ID")]
    expect: Annotated[str, flag("The right answer: JSON, or a text as it is.", metavar="VALUE")]


CREATE = Operation(
    "eval create",
    Create,
    Eval,
    "Store cases on which a backend is scored, now and for every proposed deploy.",
    "accuracy --backend demo --data cases.jsonl --min 0.9",
    arguments=CreateArguments,
    upload=limits.PACKAGE,
    long=True,
    outcome="Created the eval {name} ({id}), with {cases} case(s).",
    then="ppl eval run {name}",
    **_CHANGES,
)
LIST = listing(
    "eval",
    ListEvals,
    Page[EvalRow],
    "List evals.",
    outcome="No evals yet.",
    then="ppl docs get concepts/evals",
)
GET = getter("eval", Get, Eval, "Show an eval, never its cases.", "accuracy")
RUN = Operation(
    "eval run",
    Run,
    Scored,
    "Score a revision of the backend, and show the worst cases.",
    "accuracy",
    long=True,
    shortcut=False,
    **_CHANGES,
)
UPDATE = Operation(
    "eval update",
    Update,
    Eval,
    "Change an eval's cases, scorer or pass mark.",
    "accuracy --min 0.95",
    arguments=UpdateArguments,
    upload=limits.PACKAGE,
    long=True,
    proposable=True,
    **_CHANGES,
)
ADD = administration(
    "eval add",
    Add,
    Eval,
    "Add a recorded call, with the right answer, to a hidden eval.",
    "accuracy --proposal prp_7k2m9xq4hd --call 5d41402abc4b2a76 --expect billing",
    proposable=False,
    outcome="{name} now has {cases} case(s).",
)
DELETE = Operation(
    "eval delete",
    Delete,
    Named,
    "Delete an eval for good.",
    "accuracy",
    capability=Capability.DELETE_BACKEND,
    seal=Seal.BY_EFFECT,
    proposable=True,
)
CASES = reader(
    "proposal cases",
    proposal.Get,
    list[EvalReport],
    "Show a proposed deploy's evals, with the cases that got worse.",
    "prp_7k2m9xq4hd",
    outcome="This proposal has no evals.",
    then="ppl docs get concepts/evals",
)
