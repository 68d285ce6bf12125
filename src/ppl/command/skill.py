"""The guide for an agent that knows nothing else about `ppl`. It is ordered by job, and must fit 6.5 KB."""

from ppl.access.profiles import AgentProfile, Capability, holds
from ppl.api.table import NOUNS
from ppl.command.catalogue import offered, verb_of

_OPENING = """\
---
name: ppl
description: Build, test, deploy and call Python services with ppl (components, backends, proposals).
---
# ppl (profile: {profile})
A component is a typed Python function; a backend (B) is a graph of them, deployed on a runtime behind a URL.
Each command prints one JSON value. Use few commands: trust a success, and just try a change, since a \
refusal changes nothing and says why (exit 1; read `detail`, follow `suggestion`). Names work as ids. \
Lists give 20 rows (--limit N). Reads take --fields a,b.
With no --runtime R, a command means the runtime where B runs (if several, name one), or else local.
"""

_FUNCTION = """\
## Serve a function (no YAML, no import of ppl)
```python
def shout(text: str) -> str:  # app.py. Hints are the types; Iterator[T] streams
    return text.upper()
class Tag:  # __init__ takes parameters, files (Path) and secrets (pydantic SecretStr)
    def __init__(self, mark: str = "!"): self.mark = mark
    def __call__(self, text: str) -> str: return text + self.mark
```
{try_it}
Several arguments make the input an object. A pd.DataFrame is a list of rows, or CSV. \
Raising `Invalid("why")`, from ppl.worker, gives 422.
Packages go in requirements.txt or pyproject.toml, which may also hold:
```toml
[tool.ppl.shout]
timeout = "30s"  # also concurrency = 8, system_packages = ["ffmpeg"], network = false
limits = {{memory = "1Gi"}}  # also batch = {{size = 32}}: it then takes and gives lists
```
tests.yml runs on each publish: `shout: [{{input: hi, expect: HI}}]`; a case may have error: TEXT instead.
"""

_DEPLOY = """\
`ppl deploy app.py:shout --data '"hi"'` publishes its folder (less .pplignore), deploys and \
calls it: data.url, data.output. Repeat after an edit. Flags: --name B, --runtime R, --param K=V, \
--bind K=./FILE, --secret K=NAME. If another project has the name, give --name, or --replace it. \
To store nothing: `ppl component run app.py:shout --data JSON`."""

_PUBLISH = """\
`ppl component run app.py:shout --data '"hi"'` tries it (--param K=V, --bind K=FILE, --secret K=NAME); \
`ppl component publish app.py:shout` stores it."""

_FINDING = """\
## Find
`ppl component list` gives signatures and descriptions; narrow by type with --accepts String \
--produces '[Double]' (Int64, Bool, Bytes, {k: T}), or by name with --query. \
`ppl component diff C` shows the newest version's change; `ppl component pull C` gets its source.
`ppl backend get B` has all for a repair: graph, parameters, problems, recent edits and who made them, each \
deployment's health, error, URL and differences. `ppl deployment get B@R` adds latency and memory.
"""

_BACKEND = """\
## Wire a graph
```yaml
name: demo  # backend.yml. A component is {components}
vertices:
  loud: {shout}
  tag:
    component: {tag}
    parameters: {{mark: "?"}}  # a secret by its name; also files: {{SLOT: ./PATH or NAME}}
    replicas: {{min: 0, max: 4, idle: 5m}}
    runtimes: {{production: {{replicas: 2}}}}  # or parameters
edges: [input -> loud -> tag -> output.tagged, loud -> output.plain]  # or plain output; input.KEY; tag.1
```
`ppl backend apply backend.yml --deploy --data '"hi"'` does it all, and calls it.
Types must match. Glue: builtin:flatten streams a list's items, and builtin:collect gathers them; \
builtin:pick takes {{field: F}}, builtin:convert {{to: String}}, builtin:pack {{fields: [a, b]}} \
(ports V.0, V.1).
## Change and repair
Code: `ppl backend pull B`, edit the files in ./B, `ppl backend apply B --deploy --data JSON`. \
Other backends keep their versions.
Graph: `ppl backend change-parameter B VERTEX KEY VALUE` (--runtime R: only there), likewise \
`change-version B VERTEX newest` (or a number), `add-file B VERTEX FILE`, `connect B FROM TO`, \
`scale B VERTEX 2` (or --min 0 --max 4 --idle 5m). Nothing that runs changes until \
`ppl backend deploy B --data JSON`.
`ppl backend undo B` takes back the graph's last edit. `ppl backend rollback B --data JSON` returns to the \
previous deployment, and leaves the graph. Stop: `ppl backend undeploy B`. Copy: `ppl backend fork B NEW`. \
Store a file: `ppl file upload PATH --type text --readme TEXT`.
"""

_CALLING = """\
## Call
`ppl backend call B --data JSON` (or @FILE; --file PATH for bytes or CSV; --trace shows each vertex). A \
stream shows as an array. Many: `ppl backend call B --each in.csv --output out.jsonl` (or JSON Lines, or a \
folder); see data.failed. Prints: `ppl backend logs B`.
`curl URL -d JSON` (streams: NDJSON, SSE or WebSocket). `-H 'Prefer: respond-async'` makes a job: GET \
URL/jobs/ID. Also URL/openapi.json, URL/mcp, and URL/v1 for OpenAI clients (chat is \
[{role: String, content: String}] -> String, streamed or not; embeddings String -> [Double]).
"""

_KEYS = """\
A caller's own URL: `ppl key create B --name N` (optional: --rate 10/s, --ttl 30d); `ppl key revoke N`.
"""

_TIDYING = """\
## Tidy
`ppl delete backend:B component:C file:F application:A --undeploy --yes` refuses what is in use, and \
lists what it frees. Also `ppl NOUN list --unused`. Back: `ppl trash restore NAME`.
"""

_APPLICATION = """\
## Web page
`ppl application deploy DIR`: index.html, which POSTs JSON to `api/ask`, and application.json: \
`{"name":"site","needs":{"ask":{"backend":"demo"}}}`.
"""

_SEALS = """\
## Sealed: a person commits
Releases, protected runtimes, and changes to runtimes, secrets and teams fail with `sealed`. There \
is no way round. Propose, and tell the person the id:
`ppl proposal create --reason TEXT -- backend deploy B --runtime production` includes the releases that it \
needs. Add --from staging for what runs there; --canary 10 --watch 30m for 10% of calls, then all unless it \
fails more. Also \
`-- component promote C`, `-- backend rollback B --runtime production`.
`ppl proposal get ID` has the diff, tests and replay of recorded calls. `ppl proposal wait ID` waits for \
the person, or with --replay for a running replay. Only `verdict: same` means that no answer changed; \
`reason` says why calls are `unjudged`. List ids and times under `varies` in [tool.ppl.NAME].
Only a person runs `ppl secret create NAME`, `ppl webhook create URL` and, for CI, \
`ppl user create ci --service` and `ppl token create NAME --user ci --profile ci-cd --ttl 90d`. With \
PPL_TOKEN and PPL_SERVER set, CI tests, deploys and proposes as you do.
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
        shout="app.py:shout" if publishes else "shout",
        tag="app.py:Tag" if publishes else "tag",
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
