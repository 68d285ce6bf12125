"""Whatever agents do in leases, and however those are rolled back, every row outside them stays as it was.

An agent moves at random between two leases and none, with the same few names in each. Rows are read straight
from every table, so the code under test has no say in what is compared.

For a longer search, set PPL_TEST_SEEDS to the number of stories.
"""

import os
import random

import pytest
from sqlalchemy import select

from harness import eventually
from ppl.store.base import Table
from random_agent import RandomAgent
from scenes import application_folder

pytestmark = pytest.mark.in_process

SEEDS = range(int(os.environ.get("PPL_TEST_SEEDS", "2")))
MOVES = 80
# They tell what happened, and are meant to grow.
LOGS = {"audit_entries", "eval_runs", "leases", "replays", "search_terms", "tokens"}
OWNERS = ("id", "owner_id", "backend_id", "component_id", "application_id", "volume_id", "endpoint_id")


class InLease:
    """An agent whose every command is in one lease."""

    def __init__(self, actor, lease):
        self.actor, self.lease = actor, lease

    def run(self, command):
        return self.actor.run(f"{command} --lease '{self.lease}'")

    def post(self, name, request):
        return self.actor.post(name, request | {"lease": self.lease})


class Experimenter(RandomAgent):
    """It also runs things, and it files no proposal, since that keeps what it needs."""

    def move(self):
        if self.chance.random() < 0.25:
            self.chance.choice([self.preview, self.fork, self.add_file, self.add_page, self.add_eval])()
        else:
            super().move()

    def values(self):
        return super().values() | {
            "runtime": ["local", "local", "production"],
            "application": [f"{self.prefix}_page", self.prefix],
        }

    def propose(self):
        pass

    def preview(self):
        flags = f"--bind notes={self.files[1]} --volume {self.prefix} --replace"
        self._run(f"deploy {self.write_source()} {flags}")

    def fork(self):
        self._run(f"backend fork {self.backend} {self.chance.choice(self.names)}")

    def add_file(self):
        path = self.workspace.write(self.chance.choice(self.names[1:]), str(self.chance.random()))
        self._run(f"file upload {path} --type text --readme Notes")

    def add_page(self):
        folder = application_folder(self.workspace, f"{self.prefix}_page", {"api": self.backend})
        self._run(f"application deploy {folder}")

    def add_eval(self):
        path = self.workspace.write("cases.jsonl", '{"input": "a", "expect": "b"}\n')
        self._run(f"eval create {self.chance.choice(self.names)} --backend {self.backend} --data {path}")


@pytest.fixture(scope="module", autouse=True)
def production(workspace):
    workspace.person("runtime create production --protected --yes")


def rows_by_lease(workspace):
    """Every row, as (table, values), under the id of the lease that it is in or under ""."""

    def settled():
        with workspace.database.reading() as db:
            tables = {name: table for name, table in Table.metadata.tables.items() if name not in LOGS}
            found = [
                (name, row) for name, table in tables.items() for row in db.execute(select(table)).mappings()
            ]
        return all(row.get("status") not in ("deploying", "tearing_down") for _, row in found) and found

    rows = eventually(settled)
    leases = {row["id"]: row["lease_id"] for _, row in rows if row.get("lease_id")}
    leases |= {row["id"]: leases.get(row["backend_id"], "") for name, row in rows if name == "endpoints"}
    grouped = {}
    for name, row in rows:
        owners = (leases.get(str(row.get(column)).partition("/")[0]) for column in OWNERS)
        grouped.setdefault(next(filter(None, owners), ""), set()).add((name, repr(dict(row))))
    return grouped


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_rollback_leaves_every_record_outside_as_it_was(workspace, seed):
    chance, prefix, actor = random.Random(seed), f"story{seed}", workspace.agent()
    agent = Experimenter(workspace, chance, prefix)
    agent.preview()
    agent.add_page()
    # By id, an agent reaches for what its names would never mean.
    known = {noun: [actor(noun, "get", prefix)["id"], prefix, prefix] for noun in ("component", "backend")}
    leases = [actor("lease create")["id"] for _ in range(2)]
    before, discarded = rows_by_lease(workspace), []

    def only_changed(lease):
        nonlocal before
        after = rows_by_lease(workspace)
        for other in {"", *leases} - {lease}:
            assert before.get(other) == after.get(other), "\n".join(agent.done)
        before = after

    def roll_back(lease):
        agent.done.append(f"lease rollback {lease}")
        held = [each["id"] for each in actor("lease", "rollback", lease)["records"]]
        discarded.extend(held)
        only_changed(lease)
        assert actor("lease", "get", lease)["records"] == []
        uses = [row for rows in before.values() for name, row in rows if name == "uses"]
        assert not [row for row in uses for gone in held if f"'{gone}'" in row]

    for _ in range(MOVES):
        lease = chance.choice(["", *leases, *leases])
        if lease and chance.random() < 0.04:
            roll_back(lease)
            leases[leases.index(lease)] = actor("lease create")["id"]
            continue
        agent.agent = InLease(actor, lease)
        agent.component, agent.backend = chance.choice(known["component"]), chance.choice(known["backend"])
        agent.done.append(f"in {lease or 'no lease'}:")
        agent.move()
        only_changed(lease)
        for noun, ids in known.items():
            status, found = agent.agent.post(f"{noun} get", {noun: prefix})
            ids += [found["id"]] if status == 200 and found["id"] not in ids else []
    for lease in leases:
        roll_back(lease)
    assert discarded, "The leases held nothing, so the story shows nothing."
    for row in actor("deployment list --status running")["items"]:
        actor("backend", "undeploy", row["backend_id"], "--runtime", row["runtime_id"])
