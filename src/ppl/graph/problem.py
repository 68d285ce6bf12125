"""One thing wrong with a graph, and how several become one error."""

import shlex
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from msgspec import Struct

from ppl.errors import Code, PplError
from ppl.suggestions import GraphCommand


class Problem(Struct, frozen=True, kw_only=True):
    # A vertex, a port, "VERTEX.PARAMETER" or "SOURCE -> TARGET".
    where: str
    message: str
    suggestion: str
    detail: str = ""
    code: Code = "invalid"
    # Something is still to be connected or set. Edits allow that, and a deploy does not.
    incomplete: bool = False


def refusal(problems: Sequence[Problem], code: Code | None = None) -> PplError:
    """One error that holds every problem. Its code is theirs if they agree, and otherwise invalid."""
    first = problems[0]
    fields: dict[str, str] = {}
    for problem in problems:
        fields[problem.where] = f"{fields.get(problem.where, '')} {problem.message}".lstrip()
    code = code or (first.code if all(problem.code == first.code for problem in problems) else "invalid")
    if len(problems) == 1:
        return PplError(code, first.message, detail=first.detail, suggestion=first.suggestion, fields=fields)
    return PplError(
        code,
        f"The graph has {len(problems)} problems.",
        detail="\n".join(f"{problem.message} {problem.detail}".rstrip() for problem in problems),
        suggestion=first.suggestion,
        fields=fields,
    )


def command(verb: str, *arguments: str) -> str:
    """A `ppl backend` command line that a shell reads back as these arguments."""
    return GraphCommand(shlex.join(["ppl", "backend", verb, *arguments]))


def runtime_flag(runtime_id: str) -> list[str]:
    return ["--runtime", runtime_id] if runtime_id else []


def unknown(owner: str, kind: str, name: str, known: Iterable[str]) -> str:
    """Such as "loud has no parameter 'sufix' (did you mean suffix?)."."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"{owner} has no {kind} {name!r} (did you mean {nearest[0]}?)."
    listed = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
    return f"{owner} has no {kind} {name!r} (it has {listed or 'none'})."
