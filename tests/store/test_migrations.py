"""Old forms that the recorded releases happen to lack, written into their rows and then migrated."""

import contextlib
import hashlib
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest
from cryptography.fernet import Fernet
from sqlalchemy import select

from ppl.build.lock import Lock, Package
from ppl.build.node import NodeState
from ppl.errors import PplError
from ppl.home import Home
from ppl.store.assets import Component, Content, Port
from ppl.store.backends import Backend
from ppl.store.deployments import Deployment
from ppl.store.identity import open_database
from ppl.store.oversight import AuditEntry, Proposal
from ppl.typelang.parse import parse_type

OLD_LOCK = "idna==3.7 \\\n    --hash=sha256:aa \\\n    --hash=sha256:bb\n./wheels/größe-1-py3-none-any.whl\n"
NEW_LOCK = Lock(
    packages=[
        Package(requirement="idna==3.7", hashes=["sha256:aa", "sha256:bb"]),
        Package(requirement="./wheels/größe-1-py3-none-any.whl"),
    ]
).text()
OLD_TYPE = '{date: date, "my map": [map], time?: (time, datetime), update: Maybe<dates>}'
NEW_TYPE = '{date: any_date, "my map": [any_map], time?: (any_time, any_datetime), update: Maybe<dates>}'


class Recorded:
    def __init__(self, root, release):
        recording = Path(__file__).with_name("releases") / release
        self.home = Home(shutil.copytree(recording / "home", root / "home"))
        self.cipher = Fernet(self.home.secret_key.read_bytes())
        with contextlib.closing(sqlite3.connect(self.home.database)) as db:
            db.executescript(f"BEGIN; {(recording / 'workspace.sql').read_text('utf-8')} COMMIT;")

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.home.database)) as db, db:
            return db.execute(statement, values).fetchall()

    @contextlib.contextmanager
    def migrated(self):
        with contextlib.closing(open_database(self.home, "")) as database, database.reading() as db:
            yield db


@pytest.fixture
def first(tmp_path):
    return Recorded(tmp_path, "0.1.0")


def test_an_old_lock_becomes_json_and_keeps_its_environment(first):
    first.sql("UPDATE contents SET lock = ?", OLD_LOCK)
    key = f"{sys.base_prefix} {sys.implementation.cache_tag}\n{OLD_LOCK}"
    built = first.home.node / "environments" / hashlib.sha256(key.encode()).hexdigest()[:32]
    (built / "installed").mkdir(parents=True)
    with first.migrated() as db:
        assert db.scalar(select(Content.lock)) == NEW_LOCK
    node = NodeState(first.home.node, first.home.blobs.joinpath)
    assert (node.environment("unused", NEW_LOCK) / "installed").exists()


def test_variables_that_look_like_types_are_renamed(first):
    edit = "json_set(manifest, '$.input_types[0]', ?1, '$.parameters.api_key.type', ?1)"
    first.sql(f"UPDATE contents SET manifest = {edit}", OLD_TYPE)
    first.sql("UPDATE ports SET type = ? WHERE is_input", OLD_TYPE)
    first.sql("UPDATE components SET signature = 'date, t -> stream of date'")
    with first.migrated() as db:
        manifest = db.scalar(select(Content.manifest))
        assert manifest.input_types == [manifest.parameters["api_key"].type] == [str(parse_type(NEW_TYPE))]
        assert set(db.scalars(select(Port.type))) == {NEW_TYPE, "String"}
        assert db.scalar(select(Component.signature)) == "any_date, t -> stream of any_date"


def test_a_live_deployment_keeps_its_cache_and_gets_a_new_plan(first):
    ((encrypted,),) = first.sql("SELECT encrypted_plan FROM deployments")
    plan = json.loads(first.cipher.decrypt(encrypted))
    vertex = plan["vertices"][0]
    vertex["worker"].update(lock=OLD_LOCK, cache="draft-a")
    vertex.update(config={"type": "date"}, config_types={"type": "date"})
    first.sql(
        """UPDATE deployments SET encrypted_plan = ?, caches = '["draft-a"]', failure = '{"code":"x"}'""",
        first.cipher.encrypt(json.dumps(plan).encode()).decode(),
    )
    (first.home.node / "caches/draft-a/model").mkdir(parents=True)
    with first.migrated() as db:
        deployment = db.scalars(select(Deployment)).one()
        vertex["worker"].update(lock=NEW_LOCK, cache="prerelease-a-old")
        vertex["config_types"] = {"type": "any_date"}
        assert json.loads(first.cipher.decrypt(deployment.encrypted_plan)) == plan
        assert deployment.caches == ["prerelease-a-old"]
        assert deployment.failure == {"code": "x", "time": deployment.created_at}
    assert (first.home.node / "caches/prerelease-a-old/model").exists()


@pytest.mark.parametrize(("before", "after"), [("pending", "stale"), ("approved", "approved")])
def test_a_proposal_of_the_first_release_still_shows_what_it_did(first, before, after):
    first.sql("UPDATE proposals SET status = ?", before)
    with first.migrated() as db:
        proposal = db.scalars(select(Proposal)).one()
        assert proposal.status == after and proposal.preview["changes"]
        assert proposal.preview["facts"]["affects"] == [db.scalar(select(Backend.id))]
        assert proposal.preview["facts"]["graph"]["vertices"]


def test_a_later_proposal_agrees_with_the_old_content_that_it_shows(tmp_path):
    second = Recorded(tmp_path, "0.2.0")
    second.sql("UPDATE contents SET lock = ?", OLD_LOCK)
    for proposal_id, text in second.sql("SELECT id, preview FROM proposals"):
        preview = json.loads(text)
        for part in preview["facts"]["parts"]:
            if part["type"] == "Code":
                part["new"]["lock"], part["new"]["manifest"]["input_types"] = OLD_LOCK, [OLD_TYPE]
        second.sql("UPDATE proposals SET preview = ? WHERE id = ?", json.dumps(preview), proposal_id)
    with second.migrated() as db:
        previews = db.scalars(select(Proposal.preview).filter_by(status="pending"))
        shown = [
            part["new"] for each in previews for part in each["facts"]["parts"] if part["type"] == "Code"
        ]
    assert {(each["lock"], *each["manifest"]["input_types"]) for each in shown} == {(NEW_LOCK, NEW_TYPE)}


def test_a_home_that_lost_its_key_is_not_migrated(first):
    first.home.secret_key.unlink()
    with pytest.raises(PplError, match="has lost"), first.migrated():
        pass
    assert first.sql("SELECT version_num FROM alembic_version") == [("0001",)]


def test_a_deploy_under_way_is_linked_to_its_audit_entry(tmp_path):
    recorded = Recorded(tmp_path, "0.2.0")
    ((deployment_id,),) = recorded.sql("SELECT id FROM deployments ORDER BY seq LIMIT 1")
    recorded.sql("UPDATE deployments SET status = 'deploying' WHERE id = ?", deployment_id)
    with recorded.migrated() as db:
        linked = db.scalars(select(AuditEntry).where(AuditEntry.deployment_id.is_not(None))).one()
        assert (linked.operation, linked.deployment_id) == ("backend deploy", deployment_id)


def test_an_old_deployment_learns_from_the_audit_who_made_it(tmp_path):
    recorded = Recorded(tmp_path, "0.2.0")
    recorded.sql("UPDATE audit_entries SET profile = 'ci-cd'")
    with recorded.migrated() as db:
        assert set(db.scalars(select(Deployment.profile))) == {"ci-cd"}
