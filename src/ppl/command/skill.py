"""The guide for an agent that knows nothing else about `ppl`. It is ordered by job, and must fit in 6 KB."""

from ppl.access.profiles import AgentProfile, Capability, holds
from ppl.api.table import NOUNS
from ppl.command.catalogue import offered, verb_of

_OPENING = """\
---
name: ppl
description: Build, test, deploy and call Python services with ppl (components, backends, proposals).
---
# ppl (profile: {profile})
A component is a typed Python function; a backend is a graph of them, deployed on a runtime behind a URL.
Each command prints one JSON value, which is the truth: no need to check. A failure exits 1 with `error` on \
stderr: read `detail`, follow `suggestion`. Names work as ids. Lists give 20 rows (--limit, --query TEXT). \
Reads take --fields a,b; changes --dry-run.
With no --runtime R, a command means the runtime where the backend runs (if several, name one), or else local.
"""

_FUNCTION = """\
## Serve a function (no YAML, no import of ppl)
```python
def shout(text: str, suffix: str = "!") -> str:   # app.py. Hints are the types; Iterator[T] streams
    return text.upper() + suffix
```
{try_it}
The body is the only argument's value, or an object of several. After an edit, run it again.
In a class, `__init__` sets up (--param K=V; `SecretStr`: --secret K=NAME; `Path`: --bind K=FILE, after \
`ppl file upload PATH --type text --readme TEXT`) and `__call__` answers.
Packages: requirements.txt or pyproject.toml, whose `[tool.ppl.shout]` takes system_packages, timeout, \
concurrency, `batch = {{size = 32}}` (lists in and out), `limits = {{memory = "1Gi"}}`, `network = false`.
tests.yml runs on publish: `shout: [{{input: {{text: hi}}, expect: HI!}}]`. For a folder with a \
component.yml, name the folder.
"""

_DEPLOY = """\
`ppl deploy app.py:shout --data '{"text":"hi"}'` publishes, deploys and calls it: data.url, data.output. \
--name B names the backend."""

_PUBLISH = """\
`ppl component run app.py:shout --data '{"text":"hi"}'` tries it; \
`ppl component publish app.py:shout` stores it."""

_FINDING = """\
## Find
`ppl component list --accepts String --produces '[Double]'` searches by type; rows have signature and \
description. `ppl NOUN get NAME` has used_by, with versions. `ppl component pull C` gets its source.
`ppl backend get B`: graph, parameters, problems, last edit and failure, each deployment's health and URL.
Who did what: `ppl backend operations B`, `ppl audit list`.
"""

_BACKEND = """\
## Wire a graph
```yaml
name: demo   # backend.yml. A component is {components}
vertices:
  loud: {{component: "{example}"}}   # also parameters: {{K: V or SECRET}}, files: {{SLOT: ./PATH or NAME}}
edges: [input -> loud -> output]   # types must match; more ports: loud.1, input.KEY, output.KEY
```
`ppl backend apply backend.yml --deploy --data JSON` does it all, and calls it.
Glue: `builtin:flatten` streams a list's items and `builtin:collect` gathers them; `builtin:pick` takes \
`parameters: {{field: F}}`.
## Change and repair
Code: `ppl backend pull B`, edit the files in ./B, `ppl backend apply B --deploy --data JSON`.
Graph: `ppl backend change-parameter B VERTEX KEY VALUE` (--runtime R: only there), \
`change-version B VERTEX newest`, `add-file B VERTEX FILE`, `connect B FROM TO`, `scale B VERTEX 2` \
(or --min 0 --max 4 --idle 5m). An edit changes nothing that runs until `ppl backend deploy B --data JSON`.
`ppl backend undo B` takes back the graph's last edit. `ppl backend rollback B --data JSON` returns to the \
previous deployment, and leaves the graph. Copy: `ppl backend fork B NEW`.
"""

_CALLING = """\
## Call
`ppl backend call B --data JSON` (or @FILE; --file PATH for bytes; --trace shows each vertex). A stream \
comes as an array. Many inputs: --each FILE (JSON Lines, CSV or a folder) --output OUT.jsonl; see \
data.failed. Prints: `ppl backend logs B`.
POST JSON to the URL (streams: NDJSON, SSE or WebSocket; `Prefer: respond-async` makes a job: GET its \
Location). Also URL/openapi.json, URL/v1 (OpenAI chat and embeddings), URL/mcp.
"""

_KEYS = "A caller's own URL: `ppl key create B --name N --rate 10/s --ttl 30d`.\n"

_TIDYING = """\
## Tidy
`ppl NOUN list --unused`, then `ppl delete NAME KIND:NAME --yes`: any kinds and order; --undeploy stops \
backends first, and data.now_unused is what that frees. Back: `ppl trash restore NAME`.
"""

_APPLICATION = """\
## Web page
`ppl application deploy DIR`: index.html, which POSTs to `api/ask`, and application.json: \
`{"name":"site","needs":{"ask":{"backend":"demo"}}}`.
"""

_SEALS = """\
## Sealed: a person commits
Releases, protected runtimes, and changes to runtimes (quotas), secrets and teams fail with `sealed`. There \
is no way round. Propose, and tell the person the id:
`ppl proposal create --reason TEXT -- backend deploy B --runtime production` includes the releases that it \
needs. Add --from staging for what runs there; --canary 10 --watch 30m to try it on a share. Also \
`-- component promote C`, `-- backend rollback B --runtime production`.
Evidence: `ppl proposal wait ID --replay` counts the recorded calls whose answer changes; \
`ppl proposal get ID` has tests and the diff. Without --replay, wait blocks until the person decides.
Only a person runs `ppl webhook create URL`, `ppl secret create NAME` and, for CI, \
`ppl token create --profile ci-cd --ttl 90d` (CI sets PPL_TOKEN and PPL_SERVER).
"""

_FOR_MCP = """\
ppl serves typed Python functions (components), wired into graphs (backends), behind URLs. Profile: {profile}.
Sealed: releases, protected runtimes, and changes to runtimes, secrets and teams fail with `sealed`. There \
is no way round. File the command with proposal_create, such as command \
["backend","deploy","demo","--runtime","production"], and tell the person the id.
Call `skill` first: it gives the guide and the workspace's present state.
Each command `ppl NOUN VERB` in it is the tool NOUN_VERB. Run any that is not listed with the tool `ppl`.
Each answer is JSON. On a failure read `detail`, and follow `suggestion`. Names work wherever ids do.
"""


def skill_text(profile: AgentProfile) -> str:
    publishes = holds(profile, Capability.CHANGE_COMPONENT)
    wires = holds(profile, Capability.CHANGE_BACKEND)
    backend = _BACKEND.format(
        components="PATH.py:NAME, ./FOLDER or a name" if publishes else "a published name or a version id",
        example="app.py:shout" if publishes else "shout",
    )
    function = _FUNCTION.format(try_it=_DEPLOY if holds(profile, Capability.DEPLOY_FUNCTION) else _PUBLISH)
    sections = [
        _OPENING.format(profile=profile),
        function * publishes,
        _FINDING,
        backend * wires,
        _CALLING * holds(profile, Capability.CALL_BACKEND),
        _KEYS * wires,
        _TIDYING * holds(profile, Capability.RESTORE),
        _APPLICATION * holds(profile, Capability.CHANGE_APPLICATION),
        _SEALS,
        _commands(profile),
    ]
    return "".join(sections)


def mcp_instructions(profile: AgentProfile) -> str:
    """Clients cut these at 2 KB, so they hold the seals and point to the guide."""
    return _FOR_MCP.format(profile=profile)


def _commands(profile: AgentProfile) -> str:
    """The nouns, with the verbs that the guide has not already taught by example."""
    taught = "".join([_FUNCTION, _FINDING, _BACKEND, _CALLING, _KEYS, _TIDYING, _APPLICATION, _SEALS])
    entries = []
    for noun in NOUNS:
        verbs = [verb_of(operation) for operation in offered(profile, noun)]
        others = [
            verb
            for verb in verbs
            if verb not in ("list", "get", "delete")
            and f"{noun} {verb} " not in taught
            and f"`{verb} " not in taught
        ]
        if "list" in verbs:
            entries.append(f"{noun} ({' '.join(others)})" if others else noun)
    return (
        f"## More\nThese have list and get: {', '.join(entries)}.\n"
        "The workspace: `ppl status`. Flags: `ppl NOUN VERB --help`. Manual: `ppl docs search WORDS`.\n"
    )
