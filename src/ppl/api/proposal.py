"""Sealed commands that an agent files for a person to approve."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from ppl import limits
from ppl.access.profiles import Capability
from ppl.access.seals import Seal
from ppl.api.backend import GraphView
from ppl.api.canary import Canary, CanaryFlag, WatchFlag
from ppl.api.evidence import EvalScore, OverrideFlag, RuleState
from ppl.api.fields import Json, Sentence, flag, positional, rest, spills, wire
from ppl.api.operation import Operation, administration, getter, listing, reader
from ppl.api.replay import ReplayCounts, ReplayReport
from ppl.api.requests import Change, Listing, Request
from ppl.api.results import Link, Page, Result, Truncated

Status = Literal["pending", "running", "approved", "failed", "rejected", "withdrawn", "stale"]
Decision = Literal["approve", "reject", "override"]
ProposalId = Annotated[str, positional("The proposal's id.", names="proposal")]
Reason = Annotated[Sentence, Meta(min_length=1), flag("Why, for the one who reads it.", metavar="TEXT")]


class ProposalRow(Result, kw_only=True):
    id: str
    name: str
    status: Status
    team_id: str
    user: str
    profile: str
    created_at: datetime


class ListedProposal(ProposalRow, kw_only=True):
    # The first line of its reason.
    description: str


class ProposalState(ProposalRow, kw_only=True):
    # What approval will do, in order.
    actions: list[str]
    decided_by: str | None
    decided_at: datetime | None
    # Why it was rejected, failed or went stale.
    outcome: str
    review_url: str
    canary: Canary | UnsetType = UNSET


class Verdict(Result, kw_only=True):
    """All the evidence, in one sentence."""

    # `clear` needs a check that the proposer did not write. Without one it is `unchecked`.
    status: Literal["worse", "waiting", "unclear", "clear", "unchecked"]
    sentence: str


class Waited(ProposalState, kw_only=True):
    # With --replay: how the answers compare.
    replay: ReplayCounts | UnsetType = UNSET
    evals: list[EvalScore] | UnsetType = UNSET
    # With either flag.
    verdict: Verdict | UnsetType = UNSET
    rules: list[RuleState] | UnsetType = UNSET


class Step(Result, kw_only=True):
    operation: str
    request: dict[str, Json]


class Section(Result, kw_only=True):
    """One part of what will change. A `diff` is in unified format; other lines are plain statements."""

    title: str
    kind: Literal["diff", "text"]
    lines: list[str]


# In the order in which they are shown.
GainKind = Literal["access", "secret", "volume", "network", "source", "trigger", "type", "limit"]


class Gain(Result, kw_only=True):
    """Something that the change may do and what it replaces may not, or that callers lose."""

    kind: GainKind
    text: str


FindingKind = Literal["released_failed", "failed", "not_run", "removed", "weakened", "unchecked"]


class Finding(Result, kw_only=True):
    kind: FindingKind
    component: str
    case: str
    detail: str


class TestEvidence(Result, kw_only=True):
    # `none` where no code changes, and `missing` until the released cases have been run.
    status: Literal["none", "missing", "done"]
    # The candidate's own cases. One that expects nothing is `unchecked`, and not `passed`.
    passed: int = 0
    failed: int = 0
    unchecked: int = 0
    # The cases of what it replaces, and how many of them the candidate fails.
    released: int = 0
    released_failed: int = 0
    # Those among them that expect nothing.
    released_unchecked: int = 0
    # The first fifty, the gravest first.
    findings: list[Finding] = []


class Evidence(Result, kw_only=True):
    """How the change behaves. It informs the decision, and blocks it only by a runtime's rules."""

    tests: TestEvidence
    replay: ReplayCounts
    evals: list[EvalScore] = []


class Proposal(ProposalState, kw_only=True):
    verdict: Verdict
    reason: str
    gains: list[Gain]
    evidence: Evidence
    # What its runtime requires, while it is pending.
    rules: list[RuleState] = []
    # The reason of the admin who approved it against those rules.
    override: str = ""
    # What the reader's roles allow. An admin may `override` while a rule is not met.
    decisions: list[Decision]
    # What its deployment said when it failed to start. It is null for a reader who may not read the logs.
    cause: str | None
    steps: list[Step]
    affected_backends: list[str]
    graph: GraphView | None
    changes: Annotated[list[Section], spills()] | UnsetType = UNSET
    truncated: Truncated | UnsetType = UNSET


class CreateArguments(Change, kw_only=True):
    reason: Reason
    command: Annotated[list[str], rest("The sealed command.")]


class Create(Change, kw_only=True):
    reason: Reason
    operation: Annotated[str, wire("NOUN VERB.")]
    request: Annotated[dict[str, Json], wire("That operation's request.", step="proposed command")]


class ListProposals(Listing, kw_only=True):
    status: Annotated[Status | None, flag("Only those in this state.")] = None


class Get(Request, kw_only=True):
    proposal: ProposalId


class Wait(Request, kw_only=True):
    proposal: ProposalId
    timeout: Annotated[float, Meta(ge=0, le=86_400), flag("How long to wait.", metavar="SECONDS")] = 300
    replay: Annotated[bool, flag("Wait only for its replay of recorded calls to end.")] = False
    evals: Annotated[bool, flag("Wait only for its evals to end.")] = False


class ReplayAgain(Change, kw_only=True):
    proposal: ProposalId
    isolated: Annotated[bool, flag("With no secrets and no network, as when it was filed.")] = False
    no_wait: Annotated[bool, flag("Start it and return.")] = False


class Decide(Change, kw_only=True):
    proposal: ProposalId


class Approve(Decide, kw_only=True):
    canary: CanaryFlag = None
    watch: WatchFlag = None
    override: OverrideFlag = None


class Reject(Change, kw_only=True):
    proposal: ProposalId
    reason: Reason


class Review(Request, kw_only=True):
    no_browser: Annotated[bool, flag("Only print the address.")] = False


CREATE = Operation(
    "proposal create",
    Create,
    ProposalState,
    "File a sealed command for a person to approve.",
    "--reason 'Tests pass' -- component promote shout_text",
    capability=Capability.PROPOSE,
    arguments=CreateArguments,
    upload=limits.PACKAGE,
    long=True,
    outcome="Filed {id}: {name}",
    then="ppl proposal get {id}",
)
LIST = listing(
    "proposal",
    ListProposals,
    Page[ListedProposal],
    "List proposals.",
    outcome="No agent has filed a proposal yet.",
    then="ppl docs get concepts/proposals",
)
GET = getter("proposal", Get, Proposal, "Show what a proposal would change.", "prp_7k2m9xq4hd")
WAIT = reader(
    "proposal wait",
    Wait,
    Waited,
    "Wait for the decision. Succeeds only if it was approved and ran.",
    "prp_7k2m9xq4hd --timeout 600",
    long=True,
    shortcut=False,
)
WITHDRAW = Operation(
    "proposal withdraw",
    Decide,
    ProposalState,
    "Take back a pending proposal.",
    "prp_7k2m9xq4hd",
    capability=Capability.PROPOSE,
    outcome="Withdrew {id}.",
)
APPROVE = administration(
    "proposal approve",
    Approve,
    ProposalState,
    "Run exactly what a proposal shows, once.",
    "prp_7k2m9xq4hd",
    long=True,
    outcome="Proposal {id} is {status}: {name}",
    shortcut=False,
    proposable=False,
)
REJECT = administration(
    "proposal reject",
    Reject,
    ProposalState,
    "Turn a proposal down.",
    "prp_7k2m9xq4hd --reason 'Needs a test'",
    proposable=False,
    outcome="Rejected {id}.",
)
ANSWERS = reader(
    "proposal answers",
    Get,
    ReplayReport,
    "Show the recorded calls that the proposed deploy changes, or that could not be compared.",
    "prp_7k2m9xq4hd",
    seal=Seal.ALWAYS,
)
REPLAY = administration(
    "proposal replay",
    ReplayAgain,
    ReplayReport,
    "Replay the recorded calls through a proposed deploy, with its secrets and the network.",
    "prp_7k2m9xq4hd",
    long=True,
    shortcut=False,
    proposable=False,
)
REVIEW = reader(
    "proposal review",
    Review,
    Link,
    "Open the web page for proposals, deployments and the audit trail.",
    typed_as="review",
    seal=Seal.ALWAYS,
)
