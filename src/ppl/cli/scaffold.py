"""`component init`: a folder that builds, passes its tests and runs."""

import json
from pathlib import Path
from typing import Any

from ppl.api import component
from ppl.cli.context import Cli, handles
from ppl.command.answers import mutation
from ppl.command.parser import Invocation
from ppl.errors import PplError

_MANIFEST = """\
name: {quoted}
description: Upper-cases text and appends a suffix.
tags: [latest]
worker:
  input_type: String
  output_type: String
  config_schema:
    suffix: {{type: String, default: "!"}}
"""

_CODE = """\
from ppl.worker import config, run

# Code at this level is the set-up: it runs once in each worker.


def process(text):
    return text.upper() + config.suffix


run(process)
"""

_TESTS = """\
- name: shouts
  input: hello
  expect: HELLO!
- name: takes another suffix
  input: hello
  parameters: {{suffix: "?"}}
  expect: HELLO?
"""

_README = """\
# {label}

Upper-cases text and appends the `suffix` parameter.

```sh
ppl component run --data '"hello"'
ppl component test
ppl component publish
```
"""

_FILES = {
    "component.yml": _MANIFEST,
    "src/main.py": _CODE,
    "src/requirements.txt": "# One package a line, as pip takes them.\n",
    "tests.yml": _TESTS,
    "README.md": _README,
}


@handles(component.INIT)
def init(invocation: Invocation, cli: Cli) -> Any:
    from ppl.formats.model import slug

    arguments = invocation.arguments
    folder = Path(arguments.dir or arguments.name).absolute()
    label = " ".join((arguments.name if arguments.dir else folder.resolve().name).split())
    if not slug(label) or not label.isprintable():
        raise PplError(
            "invalid",
            "A component's name needs a letter or a digit, and no control characters.",
            suggestion=invocation.operation.example,
            fields={"name": "not a usable name"},
        )
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise PplError(
            "conflict",
            f"{folder} already has {', '.join(taken)}.",
            suggestion="Choose another name, or another folder with --dir.",
        )
    if not arguments.dry_run:
        (folder / "src").mkdir(parents=True, exist_ok=True)
        quoted = (
            label
            if label.isidentifier() and label.lower() != "null"
            else json.dumps(label, ensure_ascii=False)
        )
        for name, template in _FILES.items():
            (folder / name).write_text(template.format(label=label, quoted=quoted), "utf-8")
    return mutation(
        {"name": slug(label), "path": str(folder), "files": list(_FILES)}, dry_run=arguments.dry_run
    )
