"""An agent that runs commands at random. They come from the table of operations, so new verbs join in."""

import json

import msgspec

from ppl.api.table import TABLE
from scenes import SUFFIX, upload

NOTES = {"notes": {"file_type": "text", "config_key": "notes"}}
CLASS = '''
from pathlib import Path

class Step:
    """{description}"""

    def __init__(self, notes: Path, suffix: str = "!"):
        self.ending = suffix + notes.name + notes.read_text()

    def __call__(self, text: str) -> str:
        return "{mark}" + self.ending
'''
# Every change that an agent is offered and that needs no upload, apart from those of its session and lease.
PLAIN = [
    operation
    for operation in TABLE.values()
    if operation.served and operation.offered_to("general") and not (operation.upload or operation.download)
    if operation.kind == "mutation" or operation.changes_with
    if not operation.name.startswith(("session ", "server ", "lease "))
]
# These get more turns, since they can change what a proposal shows.
RENAMES = [TABLE[f"{noun} update"] for noun in ("component", "backend", "file")]


class RandomAgent:
    """It works on one component, one backend and two files, and on whatever it makes beside them."""

    def __init__(self, workspace, chance, prefix):
        self.workspace, self.agent, self.chance, self.prefix = workspace, workspace.agent(), chance, prefix
        self.is_function = chance.random() < 0.3
        # Few names, so that one is often taken over by another record.
        self.names = [prefix, f"{prefix}_a", f"{prefix}_b"]
        self.files = [upload(self.agent, name, name[-1])["id"] for name in self.names[1:]]
        self.component = self.backend = self.proposal = prefix
        self.marks = 0
        # The commands that succeeded.
        self.done = []

    def move(self):
        uploads = [self.publish, self.apply, self.deploy_function]
        choice = self.chance.choice([*PLAIN, *RENAMES * 2, *uploads, self.propose])
        if callable(choice):
            choice()
        else:
            self._post(choice.name, self.request_for(choice))

    def values(self):
        """By the noun that a field names, or else by the field's own name."""
        words = [f"{self.prefix} word {number}" for number in range(3)]
        return {
            "component": [self.component, self.component, *self.names],
            "backend": [self.backend, self.backend, self.backend, *self.names],
            "file": [*self.files, *self.names],
            "trash": self.names,
            "names": [[self.component], [self.backend, *self.files], self.names[1:]],
            "application": self.names,
            **dict.fromkeys(["eval", "volume", "snapshot"], self.names),
            "deployment": [f"{self.backend}@production", f"{self.backend}@local"],
            "key": ["suffix", "notes", *self.names],
            "proposal": [self.proposal, *["prp_0000000000"] * 3],
            "runtime": ["production", "production", "local"],
            "name": self.names,
            "vertex": ["step"],
            "source": ["input", "step"],
            "target": ["step", "output"],
            "version": ["1", "2", "newest"],
            **dict.fromkeys(["display_name", "description", "readme", "value"], words),
            **dict.fromkeys(["replicas", "min", "max", "count", "revision"], (1, 2)),
            **dict.fromkeys(["unset", "rotate"], (True,)),
        }

    def request_for(self, operation):
        request, values = {"yes": True}, self.values()
        for field in msgspec.structs.fields(operation.request):
            marks = [mark.extra or {} for mark in getattr(field.type, "__metadata__", ())]
            kind = next((mark["names"] for mark in marks if "names" in mark), field.name)
            if field.required or (kind in values and self.chance.random() < 0.5):
                request[field.encode_name] = self.chance.choice(values[kind])
        return request

    def write_source(self):
        """New code, which answers with a mark of its own. Gives what to publish."""
        self.marks += 1
        self.mark, description = (
            f"{self.prefix}.{self.marks}",
            self.chance.choice(self.values()["description"]),
        )
        if not self.is_function:
            code = f"'{self.mark}' + config.suffix + config.notes.split('/')[-1] + open(config.notes).read()"
            self.workspace.write_component(
                self.prefix, code, config_schema=SUFFIX, file_schema=NOTES, description=description
            )
            return f"./{self.prefix}"
        self.workspace.write(f"{self.prefix}/pyproject.toml", f"[tool.ppl.Step]\nname = '{self.prefix}'")
        self.workspace.write(f"{self.prefix}/app.py", CLASS.format(mark=self.mark, description=description))
        return f"./{self.prefix}/app.py:Step"

    def write_backend(self):
        """A whole backend file with new code and new settings. Gives its content."""
        pick = self.chance.choice
        vertex = {
            "component": self.write_source(),
            "parameters": {"suffix": pick("?.,")},
            "files": {"notes": pick(self.files)},
            "replicas": pick([1, 1, {"min": 0, "max": 2}, {"min": 1, "max": 3}]),
            "runtimes": pick([{}, {"production": {"parameters": {"suffix": "#"}}}]),
        }
        content = {
            "name": self.prefix,
            "vertices": {"step": vertex},
            "edges": ["input -> step -> output"],
            "cors": pick([[], ["https://one.test"], ["https://two.test"]]),
        }
        self.workspace.write(f"{self.prefix}.yml", json.dumps(content))
        return content

    def publish(self):
        self._run(f"component publish {self.write_source()}" + self.chance.choice(["", "", " --overwrite 1"]))

    def apply(self):
        self.write_backend()
        flags = self.chance.choice(["", "", "--deploy --runtime production"])
        self._run(f"backend apply {self.prefix}.yml {flags}")

    def deploy_function(self):
        runtime = self.chance.choice(self.values()["runtime"])
        self._run(f"deploy {self.write_source()} --runtime {runtime} --bind notes={self.files[1]}")

    def propose(self):
        operation = self.chance.choice([each for each in PLAIN if each.proposable])
        request = {"operation": operation.name, "request": self.request_for(operation), "reason": "Also"}
        self._post("proposal create", request)

    def _post(self, name, request):
        status, answer = self.agent.post(name, request)
        # A refusal is as good an answer as any, but a crash is not.
        assert status < 500, (name, request, answer)
        if status == 200:
            self.done.append(f"{name} {json.dumps(request)}")

    def _run(self, command):
        if self.agent.run(command).returncode == 0:
            self.done.append(command)
