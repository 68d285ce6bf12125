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

_COMPONENT = """\
## Write a component: one folder each
```yaml
# shout/component.yml
name: shout                 # stored as lower_case_words
worker:
  input_type: String        # several: input_types: [A, B], one argument each
  output_type: String
  config_schema:            # optional; no default means required; secret: true for a secret
    suffix: {type: String, default: "!"}
  # file_schema: {table: {file_type: csv}}   config.table is then the file's path
  # streaming: true         process yields values; `backend call` gives them as an array
```
```python
# shout/src/main.py (top-level code is the set-up; async def works)
from ppl.worker import config, run
def process(text):
    return text.upper() + config.suffix
run(process)
```
Optional: `src/requirements.txt` (`==` pins), `tests.yml` (`- {input: hi, expect: HI!}`), run on publish.
Types: `Bool Int64 Double String Bytes Image Embedding`, `[T]`, `(A, B)`, `{key: T}`, `A | B`, `Maybe<T>`.
An edge needs the same type at both ends: nothing is coerced. `ppl type list` has more types.
Try a folder alone: `ppl component run shout --data '"hi"'`.
Edit a published one: `ppl component pull NAME DIR`.
"""

_BACKEND = """\
## Deploy and call: two commands
```yaml
# backend.yml; component is {components}
name: demo
vertices:
  loud: {{component: {example}, parameters: {{suffix: "?"}}}}
edges: [input -> loud, loud -> output]   # also a -> b -> c; a second port is VERTEX.1
```
```sh
ppl backend apply backend.yml --deploy   # {applies}; gives data.url
ppl backend call demo --data '"hi"'      # data.output. --data is JSON or @FILE; --file PATH sends bytes
```
After any edit, run the same apply again.
To mend a backend whose source you lack: `ppl backend pull demo`, edit, `ppl backend apply demo --deploy`.
To debug: `backend call ... --trace` shows each vertex's input and output, `backend logs demo` its prints.
A vertex takes `files: {{SLOT: ./data.csv}}` (or an uploaded file's name), and a secret's name as a parameter.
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
        components="a folder or a published name" if publishes else "a published name or a version id",
        example="./shout" if publishes else "shout",
        applies="publishes changed folders, wires, deploys" if publishes else "wires and deploys",
    )
    sections = [
        _OPENING.format(profile=profile),
        _COMPONENT if publishes else "",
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
            "## Commands: ppl NOUN VERB [its name, or the folder DIR] ...",
            *lines,
            f"- {', '.join(read_only)}: list, get NAME",
            "",
            "`--help` gives a command's flags and output; `ppl schema component.yml` every key of a file.",
            "",
        ]
    )


def _brief(operation: AnyOperation) -> str:
    """The verb with what it requires, but for the noun's own record, which always comes first."""
    needed = [argument for argument in arguments_of(operation) if argument.required]
    own = operation.command.split()[0]
    words = [argument.usage for argument in needed if argument.name != own]
    places = [argument.name for argument in arguments_of(operation) if argument.place == "positional"]
    if places[:1] == ["dir"] and "DIR" not in words:
        words.insert(0, "DIR")
    return " ".join([verb_of(operation), *words])
