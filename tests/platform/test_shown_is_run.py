"""Whatever an agent does between filing and approval, the effect is the one that was shown, or none."""

import random
from collections import Counter

import pytest

from scenes import SUFFIX, call, chain_file, code, upload

pytestmark = pytest.mark.in_process

ROUNDS = 12
NOTES = {"notes": {"file_type": "text", "config_key": "notes"}}


class Story:
    """One component, backend and pair of files, with what the agent last made of them."""

    def __init__(self, workspace, number):
        self.workspace, self.agent = workspace, workspace.agent()
        self.prefix, self.counter = f"story{number}", 0
        self.files = [upload(self.agent, f"{self.prefix}_{text}.txt", text)["id"] for text in "ab"]
        version = self.publish()
        self.component, self.version = version["component_id"], version["id"]
        file = chain_file(workspace, self.prefix, self.version, files={"notes": self.files[0]})
        self.backend = self.agent("backend", "apply", file)["id"]

    def fresh_name(self):
        self.counter += 1
        return f"{self.prefix}_{self.counter}"

    def change(self, noun, record, **fields):
        """A refusal is as good an answer as any."""
        self.agent.post(f"{noun} update", {noun: record} | fields)

    def publish(self):
        source = f"'{self.fresh_name()}' + config.suffix + open(config.notes).read()"
        folder = self.workspace.write_component(self.prefix, source, config_schema=SUFFIX, file_schema=NOTES)
        return self.agent("component", "publish", folder)

    def edit_parameter(self):
        self.agent.run(f"backend change-parameter {self.backend} step suffix {self.fresh_name()}")

    def bind_other_file(self):
        self.agent.run(f"backend add-file {self.backend} step {self.files[1]} --key notes")

    def fork(self):
        self.agent.run(f"backend fork {self.backend} {self.fresh_name()}")

    def describe_backend(self):
        self.change("backend", self.backend, description=self.fresh_name())

    def rename_component(self):
        self.change("component", self.component, name=self.fresh_name())

    def describe_component(self):
        self.change("component", self.component, description=self.fresh_name())

    def label_component(self):
        self.change("component", self.component, display_name=self.fresh_name())

    def rename_backend(self):
        self.change("backend", self.backend, name=self.fresh_name())

    def label_backend(self):
        self.change("backend", self.backend, display_name=self.fresh_name())

    def swap_files(self):
        first, second = (self.agent(f"file get {each}")["name"] for each in self.files)
        for file, name in ((0, self.fresh_name()), (1, first), (0, second)):
            self.change("file", self.files[file], name=name)

    def delete_backend(self):
        self.agent.run(f"backend delete {self.backend} --yes")

    def wording(self, deploys):
        """The words by which people know what is released and deployed."""
        component = self.agent(f"component get {self.component}")
        words = [component[key] for key in ("name", "display_name", "description")]
        if deploys:
            backend = self.agent(f"backend get {self.backend}")
            words += [
                backend["name"],
                backend["display_name"],
                self.agent(f"file get {self.files[0]}")["name"],
            ]
        return words


HARMLESS = (Story.publish, Story.edit_parameter, Story.bind_other_file, Story.fork, Story.describe_backend)
TELLING = (
    *(Story.rename_component, Story.describe_component, Story.label_component),
    *(Story.rename_backend, Story.label_backend, Story.swap_files, Story.delete_backend),
)


def test_random_commands_between_filing_and_approval(workspace):
    person, chance, endings = workspace.person, random.Random(11), Counter()
    person("runtime create production --protected --yes")
    # Every telling command gets a round, and the other rounds have only harmless ones.
    for number, telling in enumerate([*TELLING, *[None] * (ROUNDS - len(TELLING))]):
        story = Story(workspace, number)
        deploys = number % 4 != 1
        command = f"backend deploy {story.backend} --runtime production"
        command = command if deploys else f"component promote --version {story.version}"
        proposal = story.agent(f"proposal create --reason Ready -- {command}")["id"]
        shown = story.wording(deploys)
        assert all(word in story.agent.text(f"proposal get {proposal}") for word in shown)

        moves = [*chance.choices(HARMLESS, k=3), *filter(None, [telling])]
        chance.shuffle(moves)
        for move in moves:
            move(story)
        told = [move.__name__ for move in moves]

        answer = person.post("proposal approve", {"proposal": proposal, "yes": True})
        versions = story.agent(f"component versions {story.component}")
        released = [each["id"] for each in versions if each["status"] == "released"]
        running = [row["backend_id"] for row in person("deployment list --runtime production")["items"]]
        if answer[0] == 200:
            assert (released, story.wording(deploys)) == ([story.version], shown), told
            assert not deploys or call(person, story.backend, "") == f"{story.prefix}_1!a", told
        else:
            assert telling and code(answer) == "stale", told
            assert not released and story.backend not in running, told
        endings[story.agent(f"proposal get {proposal}")["status"]] += 1
    assert endings["stale"] >= 6 and endings["approved"] >= 5 and len(endings) == 2
