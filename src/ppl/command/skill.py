"""The guide for an agent that knows nothing else about `ppl`. It is ordered by job, and must fit 7 KB."""

from ppl.access.profiles import AgentProfile, Capability, holds
from ppl.api.table import NOUNS
from ppl.command.catalogue import offered, verb_of

_OPENING = """\
---
name: ppl
description: Build, test, deploy and call Python services with ppl (components, backends, proposals).
---
# ppl (profile: {profile})
A component is a typed function or a web app; a backend (B) is a graph of them, run on a runtime at a URL.
Each command prints one JSON value. Use few. A success is verified, so do not check it again. Do not look \
first or read --help: just try, since a refusal changes nothing and says why (exit 1; read `detail`, follow \
`suggestion`). Names work as ids. Lists give 20 rows (--limit N). Reads take \
--fields a,b. --runtime R defaults to where B runs, or local.
"""

_FUNCTION = """\
## Serve (no YAML, no import of ppl)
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
timeout = "30s"  # also concurrency = 8, network = ["api.example.com"] or false
limits = {{memory = "1Gi"}}  # also batch = {{size = 32}} (takes and gives lists), system_packages
```
tests.yml runs on each publish: `shout: [{{input: hi, expect: HI}}]`, or error: TEXT.
"""

_DEPLOY = """\
`ppl deploy app.py:shout --data '"hi"'` publishes its folder, deploys and calls it: data.url, data.output. \
Repeat after an edit; flags stay set: --name B, --param K=V, --bind K=./FILE, --secret K=NAME, \
--schedule "0 3 * * *" --timezone ZONE --schedule-input JSON (then `ppl backend runs B`), --continuous (an \
endless generator; curl URL/events).
FastAPI, Flask, Django: `ppl deploy main.py:app --name B` (or 'main.py:create_app()'), then \
`ppl backend call B --path /items` (--method, --data). Browsers use data.site_url.
Only a volume keeps data: --volume db:instance is at instance/ and $PPL_VOLUME_DB. `ppl volume get V` lists \
snapshots for `ppl volume restore V --snapshot ID --yes`.
To store nothing: `ppl component run app.py:shout --data JSON`."""

_PUBLISH = """\
`ppl component run app.py:shout --data '"hi"'` tries it (--param K=V, --bind K=FILE, --secret K=NAME); \
`ppl component publish app.py:shout` stores it."""

_FINDING = """\
## Find
`ppl component list` gives signatures; narrow with --accepts String --produces '[Double]', or --query.
`ppl backend get B` has all for a repair: graph, parameters, problems, edits, and each deployment's health, \
error and URL. `ppl deployment activity B@R` compares before and after the last deploy.
"""

_BACKEND = """\
## Wire a graph
```yaml
name: demo  # backend.yml. A component is {components}
vertices:
  loud: {shout}
  tag:
    component: {tag}
    parameters: {{mark: "?"}}  # a secret by its name; also files: {{SLOT: ./PATH}}, volumes: [db]
    replicas: {{min: 0, max: 4, idle: 5m}}
    runtimes: {{production: {{replicas: 2}}}}  # or parameters
edges: [input -> loud -> tag -> output.tagged, loud -> output.plain]  # or plain output; input.KEY; tag.1
```
`ppl backend apply backend.yml --deploy --data '"hi"'` does it all. `ppl backend test backend.yml` runs \
tests.yml's `demo:` cases, and stores nothing.
Types must match. Glue: builtin:flatten streams a list, builtin:collect gathers one; builtin:pick takes \
{{field: F}}, builtin:convert {{to: String}}, builtin:pack {{fields: [a, b]}} (ports V.0, V.1).
## Change and repair
Code: `ppl backend pull B`, edit ./B, `ppl backend apply B --deploy --data JSON`.
Graph: `ppl backend change-parameter B VERTEX KEY VALUE` (--runtime R: only there), likewise \
`change-version B VERTEX newest`, `add-file B VERTEX FILE`, `connect B FROM TO`, `scale B VERTEX 2`; then \
`ppl backend deploy B --data JSON`.
`ppl backend undo B` takes back an edit; `ppl backend rollback B` returns to the previous deployment. \
Stop: `ppl backend undeploy B`. Copy: `ppl backend fork B NEW`. \
Store a file: `ppl file upload PATH --type text --readme TEXT`.
Score it: `ppl eval create E --backend B --data FILE --min 0.9` (lines of {{input, expect}}, or CSV with an \
expect column); `ppl eval run E` gives score, passed and worst.
"""

_CALLING = """\
## Call
`ppl backend call B --data JSON` (or @FILE; --file PATH for bytes or CSV; --trace). Many: \
`ppl backend call B --each in.csv --output out.jsonl` (--keep COLUMN); see data.failures. Prints: \
`ppl backend logs B`.
`curl URL -d JSON` (streams: NDJSON, SSE or WebSocket). `-H 'Prefer: respond-async'` makes a job: GET \
URL/jobs/ID. Also URL/openapi.json, URL/mcp, and URL/v1 for OpenAI clients (chat is \
[{role: String, content: String}] -> String).
"""

_KEYS = """\
A caller's own URL: `ppl key create B --name N` (--rate 10/s, --ttl 30d); `ppl key revoke N`.
"""

_LEASES = """\
## Preview and tidy
`ppl lease create --name L --ttl 1h`, then --lease L on each command: names are its own, and nothing outside \
changes. `ppl lease rollback L`, or expiry, removes it all; `ppl lease commit L` keeps it.
"""

_TIDYING = """\
`ppl unused --undeploy` lists every record, and what keeps it; `ppl delete --unused --undeploy --yes` \
trashes the rest, but no volume. Without --undeploy, running drafts are kept. By name: \
`ppl delete backend:B volume:V --yes`. Back: `ppl trash restore NAME`.
"""

_APPLICATION = """\
## Web page
`ppl application deploy DIR`: index.html, which POSTs JSON to `api/ask`, and application.json: \
`{"name":"site","needs":{"ask":{"backend":"demo"}}}`.
"""

_SEALS = """\
## Sealed: a person commits
Releases, protected runtimes (calls too), domains, and changes to runtimes, secrets and teams fail with \
`sealed`. There is no way round. Propose, and tell the person the id:
`ppl proposal create --reason TEXT -- deploy app.py:shout --runtime production` includes its releases. So \
does `-- backend deploy B --runtime production` (--from staging, --canary 10 --watch 30m). Also \
`-- backend rollback B --runtime production`, `-- domain create HOST --backend B`.
`ppl proposal wait ID --evals --replay` gives the evidence, `rules` and `verdict` (if `worse`, withdraw and \
mend); with no flag it waits for the person. List ids and times under `varies` in [tool.ppl.NAME].
Only a person runs `ppl secret create NAME` (with --host, code gets a stand-in that works only there) and, \
for CI, `ppl user create ci --service` and `ppl token create NAME --user ci --profile ci-cd`: set PPL_TOKEN \
and PPL_SERVER (manual: flows/pull-request).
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
        _LEASES,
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
    taught = _DEPLOY + _FINDING + _BACKEND + _CALLING + _KEYS + _LEASES + _TIDYING + _APPLICATION + _SEALS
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
