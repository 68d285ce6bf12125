"""What each answer looks like to a person."""

import json
import re
import shlex
import textwrap
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import Any

import msgspec
from msgspec.inspect import type_info
from rich.console import RenderableType
from rich.highlighter import JSONHighlighter
from rich.text import Text

from ppl.api import audit, manual, session
from ppl.api.activity import Activity
from ppl.api.backend import Backend, Valid
from ppl.api.calls import BackendCallOutput, CallOutput
from ppl.api.component import Component
from ppl.api.deployment import Deployment, LogLine
from ppl.api.eval import Scored
from ppl.api.evidence import EvalReport
from ppl.api.file import File
from ppl.api.proposal import Proposal, TestEvidence, Waited
from ppl.api.replay import ReplayReport
from ppl.api.requests import NOTHING_CHANGED
from ppl.api.status import Status
from ppl.api.version_diff import Difference
from ppl.cli.human import changes, evals
from ppl.cli.human.graph import draw
from ppl.cli.human.outcomes import emptiness, outcome
from ppl.cli.human.status import overview
from ppl.cli.human.tables import record, table
from ppl.cli.human.text import age, compact, harmless, heading, one_line, plain, with_sizes
from ppl.command.answers import data_of, is_mutation
from ppl.command.arguments import marked_key
from ppl.command.parser import Invocation

Lines = Iterable[RenderableType]
# Takes the data, and the terminal's width if there is one.
View = Callable[[Any, int | None], Lines]

_VIEWS: dict[object, View] = {
    Status: lambda state, _: overview(state),
    Difference: lambda difference, _: changes.sections(difference["changes"]),
    ReplayReport: lambda replay, _: changes.replay_report(replay),
    Scored: lambda scored, _: evals.with_cases(scored),
    list[EvalReport]: lambda reports, _: (line for each in reports for line in evals.with_cases(each)),
}


def _shows(*subjects: object) -> Callable[[View], View]:
    """Register a view for these operations, or for all whose output has one of these types."""

    def register(function: View) -> View:
        _VIEWS.update(dict.fromkeys(subjects, function))
        return function

    return register


def view(invocation: Invocation, body: Any, width: int | None) -> Lines:
    operation = invocation.operation
    shape = operation.output or operation.result
    data = with_sizes(data_of(body), type_info(shape))
    special = _VIEWS.get(operation) or _VIEWS.get(shape)
    if operation.kind in ("page", "array") and (invocation.fields or not special):
        yield from _list(invocation, data, partial(table, as_asked=bool(invocation.fields)), width)
    elif invocation.fields:
        yield from record(_except(data, "warnings"), width)
    elif is_mutation(body) and data.get("dry_run"):
        yield from _dry_run(invocation, data, width)
    elif special:
        yield from (
            _list(invocation, data, special, width) if operation.kind == "page" else special(data, width)
        )
    elif key := marked_key(operation, "alone"):
        yield plain(data[key].removesuffix("\n"))
    elif is_mutation(body):
        yield from _change(invocation, data, width)
    else:
        yield from record(_except(data, "warnings"), width)


def _list(invocation: Invocation, body: Any, show_rows: View, width: int | None) -> Lines:
    rows, count = (body, len(body)) if isinstance(body, list) else (body["items"], body["count"])
    if not rows:
        reason, then = emptiness(invocation, count)
        yield Text(reason, "dim")
        yield from _next(then)
        return
    yield from show_rows(rows, width)
    if count > len(rows):
        yield Text(f"{len(rows)} of {count}", "dim")


@_shows(audit.LIST)
def _audit(entries: list[dict[str, Any]], width: int | None) -> Lines:
    """No column can be spared, so where they do not fit, what was done goes on a line of its own."""
    keys = ("user", "profile", "outcome", "trace_id")
    rows = [{"when": _clock(entry["created_at"])} | {key: entry[key] for key in keys} for entry in entries]
    actions = [f"{entry['operation']} {entry['target']}".strip() for entry in entries]
    whole = table([row | {"what": action} for row, action in zip(rows, actions, strict=True)], None)
    if width is None or all(line.cell_len <= width for line in whole):
        yield from whole
        return
    header, *lines = table(rows, None)
    yield header
    for line, action in zip(lines, actions, strict=True):
        yield line
        parts = textwrap.wrap(action, max(width - 2, 1), break_long_words=False, break_on_hyphens=False)
        yield from (one_line(f"  {part}", "bold") for part in parts)


def _dry_run(invocation: Invocation, data: dict[str, Any], width: int | None) -> Lines:
    yield Text.assemble(("✓ ", "green"), "Every check passed. This was a dry run, so nothing was changed.")
    # A real run would give other ids, times and keys, so these are left out.
    data = _with_canary_in_words(data)
    unstable = [key for key in data if key.endswith(("_id", "_at", "url", "token"))]
    unstable += ["status"] * ("would" in data)
    yield from (one_line(f"  It would {action}.") for action in data.get("would", ()))
    if "published" in data:
        data = data | {"published": list(data["published"])}
    apart = ("id", "dry_run", "would", "warnings", "changes", "actions")
    result = record(_except(data, *unstable, *apart), width)
    result += map(one_line, (*data.get("changes", ()), *data.get("actions", ())))
    if result:
        yield Text(f"ppl {invocation.operation.command} would give:", "dim")
        yield from (Text("  ") + line for line in result)


def _change(invocation: Invocation, data: dict[str, Any], width: int | None) -> Lines:
    if NOTHING_CHANGED in data.get("warnings", ()):
        return
    done, then = outcome(invocation, data)
    yield Text.assemble(("✓ ", "green"), one_line(done))
    details = [f"published {name} ({version})" for name, version in data.get("published", {}).items()]
    if details and data.get("tests_passed"):
        # The count includes cases that expect nothing, so they cannot all be said to pass.
        details.append(f"{data['tests_passed']} test(s) ran without a fault")
    details += [*data.get("changes", ()), *data.get("actions", ())]
    # In some results, such as a backup's, these keys are counts.
    if isinstance(records := data.get("deleted", data.get("records")), list):
        details += [f"{each['kind']} {each['name']} ({each['id']})" for each in records]
    details += [f"nothing uses {name} now" for name in data.get("now_unused", ())]
    details += [data["canary"]["summary"]] if "canary" in data else []
    details += [f"{name} keeps the old value until it is restarted" for name in data.get("restart", ())]
    details += [f"sandbox gap: {gap['summary']}" for gap in data.get("sandbox_gaps", ())]
    yield from (one_line(f"  {line}") for line in details)
    if data.get("url") and data["url"] not in done:
        yield Text.assemble("  ", one_line(data["url"], "underline"))
    if data.get("site_url"):
        yield Text.assemble(("  In a browser: ", "dim"), one_line(data["site_url"], "underline"))
    if "output_type" in data and "data" in invocation.values:
        yield from _call(data, width)
        return
    if "recovery_code" in data:
        yield Text.assemble("\n  Recovery code: ", one_line(data["recovery_code"], "bold yellow"))
        yield Text("  Keep it safe. It is shown only now, and ppl login --recover needs it.\n")
    elif invocation.operation is session.LOGIN:
        return
    yield from _next(then)


def _next(then: str) -> Lines:
    if then:
        yield Text.assemble(("  Next: ", "dim"), one_line(then))


def _except(data: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in keys}


@_shows(Backend)
def _backend(backend: dict[str, Any], width: int | None) -> Lines:
    apart = ("vertices", "edges", "vertex_count", "problems", "empty_slots", "last_failure", "earlier_edits")
    shown = _except(backend, *apart)
    shown["deployments"] = [
        _except(each, "cause", "url", "site_url", "undeployed") for each in backend["deployments"]
    ]
    if edit := backend["last_edit"]:
        shown["last_edit"] = f"{edit['summary']} ({edit['user']}, {age(edit['created_at'])})"
    yield from record(shown, width)
    for each in backend["deployments"]:
        if each["cause"]:
            yield plain(f"  ! {each['runtime']}: {each['cause']}", "red")
    yield Text()
    if not (backend["vertices"] or backend["edges"]):
        yield Text("The graph is empty.", "dim")
        return
    yield from draw(backend)
    slots = [f"{slot} takes {text}." for slot, text in backend["empty_slots"].items()]
    sections = {"Problems": backend["problems"], "Empty slots": slots}
    sections |= {f"Not deployed on {each['runtime']}": each["undeployed"] for each in backend["deployments"]}
    if failed := backend["last_failure"]:
        title = (
            f"Revision {failed['revision']} did not start on {failed['runtime']}, {age(failed['created_at'])}"
        )
        sections[title] = failed["error"].splitlines()
    for title, lines in sections.items():
        if lines:
            yield heading(title)
            yield from (one_line(f"  {line}") for line in lines)


@_shows(Component, File)
def _documented(data: dict[str, Any], width: int | None) -> Lines:
    shown = _except(data, "read_me", "manifest", "input_types", "output_types")
    if "tests" in shown:
        shown["tests"] = f"{data['tests']['passed']} ran without a fault"
    if "parameters" in shown:
        shown["parameters"] = {
            name: each | {"default": None if each["required"] else compact(each["default"])}
            for name, each in data["parameters"].items()
        }
    yield from record(shown, width)
    if data.get("read_me"):
        yield heading("Readme")
        yield plain(data["read_me"].rstrip("\n"))


@_shows(Proposal)
def _proposal(proposal: dict[str, Any], width: int | None) -> Lines:
    apart = ("verdict", "gains", "evidence", "rules", "decisions", "actions", "steps", "graph", "changes")
    if proposal["status"] != "stale":
        yield changes.overall(proposal["verdict"])
        yield Text()
    yield from record(_with_canary_in_words(_except(proposal, *apart)), width)
    if proposal["gains"]:
        yield heading("What it gains, and what could break")
        yield from (plain(f"  ! {gain['text']}", "yellow") for gain in proposal["gains"])
    yield heading("On approval")
    yield from (one_line(f"  {number}. {action}") for number, action in enumerate(proposal["actions"], 1))
    yield from evals.in_proposal(proposal)
    yield from changes.test_summary(msgspec.convert(proposal["evidence"]["tests"], TestEvidence))
    if (replay := proposal["evidence"]["replay"])["status"] != "none" or replay["reason"]:
        yield heading("Replay of recent calls")
        yield from (Text("  ") + line for line in changes.replay_summary(replay))
        if replay["status"] == "skipped":
            yield from _next(f"ppl proposal replay {proposal['id']}")
        elif replay["same"] < replay["calls"]:
            yield from _next(f"ppl proposal answers {proposal['id']}")
    if proposal["graph"]:
        yield heading("The graph")
        yield from draw(proposal["graph"])
    yield from changes.sections(proposal.get("changes", ()))
    yield Text()


@_shows(Waited)
def _waited(waited: dict[str, Any], width: int | None) -> Lines:
    if "verdict" in waited:
        yield changes.overall(waited["verdict"])
    yield from record(_except(waited, "replay", "evals", "verdict", "rules", "warnings"), width)
    yield from (line for each in waited.get("evals", ()) for line in evals.score(each))
    if "replay" in waited:
        yield heading("Replay of recent calls")
        yield from (Text("  ") + line for line in changes.replay_summary(waited["replay"]))


def _trigger_in_words(trigger: dict[str, Any]) -> str:
    text = f"runs {trigger['runs']}"
    if trigger["next_run_at"]:
        text += f"; next at {trigger['next_run_at']}"
    if "values" in trigger:
        text += f"; {trigger['values']:,} value(s), {trigger['dropped']:,} dropped"
    return f"paused; otherwise {text}" if trigger["paused"] else text


@_shows(Deployment)
def _deployment(deployment: dict[str, Any], width: int | None) -> Lines:
    shown = _with_canary_in_words(deployment)
    if "canary" in deployment and deployment["canary"]["deployment_id"] != deployment["id"]:
        shown["canary"] = f"{deployment['canary']['deployment_id']}\n{shown['canary']}"
    recent, vertices = deployment["recent"], deployment["vertices"]
    shown["recent"] = (
        f"{recent['calls']:,} call(s) in five minutes, {recent['errors']:,} failed, "
        f"{recent['refused']:,} refused; median {recent['latency_ms']:,.1f} ms"
        if recent["calls"]
        else ""
    )
    if trigger := deployment.get("trigger"):
        shown["trigger"] = _trigger_in_words(trigger)
    shown["open_calls"] = deployment["open_calls"] or ""
    shown["vertices"] = [_except(vertex, "last_error") for vertex in vertices]
    yield from record(_except(shown, "suggestion"), width)
    if errors := {vertex["name"]: vertex["last_error"] for vertex in vertices if vertex["last_error"]}:
        yield heading("Last errors")
    for name, error in errors.items():
        when = ", ".join(filter(None, [age(error["time"]), error["trace_id"]]))
        yield Text.assemble("  ", one_line(name, "bold"), (f"  {when}", "dim"))
        yield one_line(f"    {error['error']}")
    is_draining = shown["open_calls"] and deployment["status"] == "tearing_down"
    yield from _next(f"ppl deployment stop {deployment['id']}" if is_draining else deployment["suggestion"])


@_shows(Activity)
def _activity(activity: dict[str, Any], width: int | None) -> Lines:
    minutes = [{"from": _clock(each["start"])} | _except(each, "start") for each in activity["minutes"]]
    served = [{"deploy": side} | activity[side] for side in ("before", "after") if activity[side]]
    history = [_except(each, "has_run", "was_rolled_back") for each in activity["history"]]
    tables = {"timeline": minutes, "before_and_after": served, "history": history}
    yield from record({key: activity[key] for key in ("id", "name", "warning")} | tables, width)
    if activity["errors"]:
        yield heading("Errors")
    for error in activity["errors"]:
        when = f"  {error['count']} time(s), last {age(error['time'])}, {error['trace_id']}"
        yield Text.assemble("  ", one_line(error["vertex"] or error["code"], "bold"), one_line(when, "dim"))
        yield one_line(f"    {error['error']}")
    if way := activity["rollback"]:
        yield heading(f"A rollback with --to {way['to']}")
        lines = ["cancel the new deployment"] if way["only_cancels"] else way["changes"]
        yield from (one_line(f"  {line}") for line in lines or ["The graph stays the same."])
        yield from (one_line(f"  ! {gain['text']}") for gain in way["gains"])


def _clock(moment: str) -> str:
    """For a time that a table would otherwise give as an age."""
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"


def _with_canary_in_words(data: dict[str, Any]) -> dict[str, Any]:
    """A verdict is left out where the error or the outcome already tells it."""
    summary = data.get("canary", {}).get("summary", "")
    return data | {"canary": "" if summary in data.get("error", "") + data.get("outcome", "") else summary}


@_shows(manual.SCHEMA)
def _json(value: Any, width: int | None) -> Lines:
    text = compact(value)
    if width and len(text) > width:
        text = json.dumps(value, ensure_ascii=False, indent=2)
    # JSON leaves DEL and the C1 controls as they are. Escaping them its way keeps the text valid JSON.
    yield JSONHighlighter()(
        Text(harmless(re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text)))
    )


@_shows(CallOutput)
def _call(call: dict[str, Any], width: int | None) -> Lines:
    if call.get("trace"):
        yield from table(call["trace"], width)
        yield Text()
    if "truncated" in call:
        saved = call["truncated"]
        yield one_line(f"{call['output_type']} of {saved['bytes']}, saved at {saved['path']}")
    elif "path" in call:
        yield one_line(f"Saved at {call['path']}")
    elif "Bytes" in call["output_type"] or "Image" in call["output_type"]:
        from ppl.cli.human.binary import without_base64
        from ppl.typelang.parse import parse_type

        yield from _json(without_base64(call["output"], parse_type(call["output_type"])), width)
    else:
        yield from _json(call["output"], width)


@_shows(BackendCallOutput)
def _backend_call(call: dict[str, Any], width: int | None) -> Lines:
    if "inputs" not in call:
        yield from _call(call, width)
        return
    mark = ("! ", "yellow") if call["failed"] else ("✓ ", "green")
    counts = f"{call['succeeded']:,} succeeded and {call['failed']:,} failed. Saved at {call['path']}"
    yield Text.assemble(mark, one_line(counts))
    for each in call.get("failures", ()):
        yield one_line(f"  {each.get('file') or 'line ' + str(each.get('line', '?'))}: {each['error']}")
    if call["resumed"]:
        yield Text(f"  {call['resumed']:,} of those lines are from an earlier run.", "dim")
    yield from _next(f"""grep -n '^{{"error"' {shlex.quote(call["path"])}""" if call["failed"] else "")


@_shows(list[LogLine])
def _logs(lines: list[dict[str, Any]], width: int | None) -> Lines:
    if not lines:
        yield Text("No lines. What a component prints appears here.", "dim")
    for line in lines:
        time = datetime.fromisoformat(line["time"]).astimezone()
        repeats = f" ({line['repeats']:,} times)" if "repeats" in line else ""
        call = f" {line['trace_id'][:8]} " if "trace_id" in line else " "
        yield Text.assemble(
            (f"{time:%H:%M:%S} ", "dim"),
            one_line(line["vertex"], "cyan"),
            (call, "dim"),
            plain(line["text"]),
            (repeats, "yellow"),
        )


@_shows(manual.DOCS_TREE)
def _tree(pages: list[dict[str, str]], width: int | None) -> Lines:
    margin = max((len(page["path"]) for page in pages), default=0) + 2
    for folder, inside in groupby(pages, key=lambda page: page["path"].partition("/")[0]):
        yield one_line(folder, "bold")
        *others, last = inside
        for branch, page in [*(("├─ ", page) for page in others), ("└─ ", last)]:
            yield Text.assemble(
                (branch, "dim"), one_line(page["path"].ljust(margin), "cyan"), one_line(page["title"])
            )


@_shows(manual.ManualPage)
def _page(page: dict[str, str], width: int | None) -> Lines:
    from rich.markdown import Markdown

    yield Markdown(harmless(page["content"]), code_theme="ansi_dark", hyperlinks=False)


@_shows(manual.TypeEntry)
def _type(entry: dict[str, Any], width: int | None) -> Lines:
    yield from record(entry | {"example": compact(entry["example"])}, width)


@_shows(Valid)
def _valid(result: dict[str, Any], width: int | None) -> Lines:
    signature = f"{result['input_type']} -> {result['output_type']}"
    yield Text.assemble(
        ("✓ ", "green"), one_line(f"Revision {result['revision']} can be deployed: {signature}")
    )
