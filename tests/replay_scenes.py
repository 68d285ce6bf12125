"""A backend that runs and has been called, and a proposal to change it."""

from harness import post
from scenes import chain_file, release


class Service:
    def __init__(self, workspace, name, code, *types, runtime="production", vertex=None, **manifest):
        self.workspace, self.name = workspace, name
        self.types, self._manifest = types, manifest
        self._deploy = f"backend apply {name}.yml --deploy --runtime {runtime}"
        release(workspace, name, code, *types, **manifest)
        chain_file(workspace, name, f"./{name}", **vertex or {})
        self.url = workspace.person(f"{self._deploy} --yes")["url"]

    def send(self, *values):
        return [post(self.url, value)[0] for value in values]

    def propose(self, code, **manifest):
        """The proposal's id."""
        self.workspace.write_component(self.name, code, *self.types, **self._manifest | manifest)
        return self.workspace.agent()(f"proposal create --reason Better -- {self._deploy}")["id"]

    def replayed(self, code, **manifest):
        """The id of a proposal whose replay has ended."""
        proposal_id = self.propose(code, **manifest)
        self.workspace.agent()("proposal", "wait", proposal_id, "--replay")
        return proposal_id


def evidence(workspace, proposal_id):
    return workspace.agent()("proposal", "get", proposal_id)["evidence"]["replay"]


def counts(replay):
    return [replay[key] for key in ("status", "calls", "same", "different", "failed", "unjudged")]
