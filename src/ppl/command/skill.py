"""The guide for an agent that knows nothing else about `ppl`."""

from ppl.access.profiles import AgentProfile, Capability, holds
from ppl.api.table import NOUNS
from ppl.command.arguments import AnyOperation, arguments_of
from ppl.command.catalogue import offered, verb_of

_OPENING = """\
---
name: ppl
description: Build, test, deploy and call Python services with ppl (components, backends, proposals).
---
# ppl (profile: {profile})

A component is a typed Python function. A backend is a graph of components, deployed behind a URL.
Each command prints one JSON value: a record, an array, `{{"count","items"}}` or `{{"ok":true,"data"}}`.
A failure exits 1 with `{{"ok":false,"error"}}` on stderr: read `detail` and `fields`, follow `suggestion`.
Names work wherever ids do. Lists give 20 rows (`--limit`, `--offset`, `--query`).
Reads take `--fields a,b`, and changes `--dry-run`.
"""

_FUNCTION = """\
## Serve a function: no YAML, and no import of ppl
```python
# app.py; dependencies come from a pyproject.toml or requirements.txt, if there is one
def shout(text: str, suffix: str = "!") -> str:   # hints are the types: pydantic, Path, Iterator[T] ...
    return text.upper() + suffix
```
```sh
{try_it}
```
The body is the only argument's value, or an object of several. After an edit, run the same command again.
In a class, `__init__` sets up (`--param KEY=VALUE`; `SecretStr`: `--secret KEY=NAME`) and `__call__` answers.
Optional, in pyproject.toml: `[tool.ppl.shout]` with `system_packages = ["ffmpeg"]`, `timeout`, `concurrency`.
Optional `tests.yml`, run on publish: `shout: [{{input: {{text: hi}}, expect: HI!}}]`.
Edit a published one: `ppl component pull NAME DIR`. If it has a component.yml: `ppl schema component.yml`.
"""

_DEPLOY = """\
ppl deploy app.py:shout                         # publishes and serves it; gives data.url
ppl backend call shout --data '{"text":"hi"}'   # data.output. --data: JSON or @FILE; --file PATH: bytes"""

_PUBLISH = """\
ppl component run app.py:shout --data '{"text":"hi"}'   # data.output; nothing is stored
ppl component publish app.py:shout"""

_BACKEND = """\
## Wire several into a graph
```yaml
# backend.yml; component is {components}
name: demo
vertices:
  loud: {{component: "{example}"}}   # also parameters: {{KEY: VALUE or SECRET}}, files: {{SLOT: ./PATH}}
edges: [input -> loud -> output]   # both ends need the same type; a second port is VERTEX.1
```
`ppl backend apply backend.yml --deploy` {applies}, and gives data.url.
To mend a backend whose source you lack: `ppl backend pull demo`, edit, `ppl backend apply demo --deploy`.
To debug: `backend call demo --data JSON --trace` shows each vertex's values, `backend logs demo` its prints.
"""

_APPLICATION = """\
## Serve a web page
A folder with `index.html` and `application.json`: `{"name":"site","needs":{"ask":{"backend":"demo"}}}`.
The page POSTs JSON to `api/ask`. `ppl application deploy DIR` gives `data.url`.
"""

_PROPOSING = """\
## Sealed: a person commits
Releasing a component, and deploying to a protected runtime, fail with `sealed`. There is no way round.
Propose it, then tell the person the id:
```sh
ppl proposal create --reason 'Tests pass' -- component promote shout
# or, in one proposal, a deploy together with every release that it needs:
ppl proposal create --reason 'Works' -- backend deploy demo --runtime production
ppl proposal wait ID --timeout 600       # exit 0 once it is approved and has run
```
"""

_READ_ONLY = ("list", "get")


def skill_text(profile: AgentProfile) -> str:
    publishes = holds(profile, Capability.CHANGE_COMPONENT)
    backend = _BACKEND.format(
        components="PATH.py:NAME, a ./folder or a published name"
        if publishes
        else "a published name or a version id",
        example="app.py:shout" if publishes else "shout",
        applies="publishes what changed, wires, deploys" if publishes else "wires and deploys",
    )
    function = _FUNCTION.format(try_it=_DEPLOY if holds(profile, Capability.DEPLOY_FUNCTION) else _PUBLISH)
    sections = [
        _OPENING.format(profile=profile),
        function if publishes else "",
        backend if holds(profile, Capability.CHANGE_BACKEND) else "",
        _APPLICATION if holds(profile, Capability.CHANGE_APPLICATION) else "",
        _PROPOSING,
        _commands(profile),
    ]
    return "\n".join(filter(None, sections))


def _commands(profile: AgentProfile) -> str:
    verbs = {noun: offered(profile, noun) for noun in NOUNS if offered(profile, noun)}
    read_only = [noun for noun in verbs if tuple(map(verb_of, verbs[noun])) == _READ_ONLY]
    lines = [f"- {noun}: {', '.join(map(_brief, verbs[noun]))}" for noun in verbs if noun not in read_only]
    return "\n".join(
        [
            "## Commands: ppl NOUN VERB [its name, or its source] ...",
            *lines,
            f"- {', '.join(read_only)}: list, get NAME",
            "",
            "`--help` gives a command's flags and output; `ppl docs search TEXT` finds a page of the manual.",
            "",
        ]
    )


def _brief(operation: AnyOperation) -> str:
    """The verb with what it requires, but for the noun's own record, which always comes first."""
    arguments = arguments_of(operation)
    needed = [argument for argument in arguments if argument.required]
    own = operation.command.split()[0]
    words = [argument.usage for argument in needed if argument.name != own]
    first = next((argument for argument in arguments if argument.place == "positional"), None)
    if first and first.name == "dir" and not first.required:
        words.insert(0, first.usage)
    return " ".join([verb_of(operation), *words])
