"""Fills a workspace through the store, since publishing and editing this much would take many minutes."""

import contextlib
import random
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psycopg
from sqlalchemy import create_engine, insert, select
from sqlalchemy.orm import Session

from ppl.graph.edits import ChangeParameter, apply_unchecked, describe
from ppl.home import Home
from ppl.store import search
from ppl.store.assets import Component
from ppl.store.backends import Backend, LogEntry
from ppl.store.base import new_id
from ppl.store.database import Database
from ppl.store.people import Team

_VERBS = """align annotate anonymise blur caption classify clean cluster compress convert count crop decode
dedupe denoise detect embed encode enrich estimate extract fetch filter forecast group hash index label match
merge normalise parse predict rank redact render resize route sample score segment sort split summarise tag
tokenise track transcribe translate validate"""
_OBJECTS = """addresses alerts articles audio barcodes calls charts claims clauses comments contracts defects
documents emails entities events faces forms frames genes gestures images intents invoices keywords lanes
licences logs maps messages names objects orders pages patents payments people plates poses prices products
queries receipts recipes reports resumes reviews scans sentences shelves signatures speech tables text tickets
topics traffic trades vehicles video"""
_QUALIFIERS = """arabic batch bert clip cpu daily edge english eu fast finance french german gpu hindi hourly
japanese large legacy legal lite llama medical mobile nightly onnx quantised realtime resnet retail small
spanish stream support tiny us v2 v3 whisper yolo"""


def names(count: int) -> list[str]:
    """Such as rank_invoices_gpu. The same few words recur, which is the hard case for search."""
    chance = random.Random(0)
    verbs, objects, qualifiers = _VERBS.split(), _OBJECTS.split(), _QUALIFIERS.split()
    found: dict[str, None] = {}
    while len(found) < count:
        extra = chance.sample(qualifiers, chance.choice((0, 1, 1, 2)))
        found["_".join([chance.choice(verbs), chance.choice(objects), *extra])] = None
    return list(found)


def add_components(home: Path, names: list[str], url: str = "") -> None:
    """Their rows and their search index, which is all that a list reads. `url` names PostgreSQL."""
    with _writing(home, url) as db:
        team_id = db.scalars(select(Team.id).where(Team.is_default)).one()
        common = {
            "team_id": team_id,
            "version_count": 1,
            "signature": "String -> String",
            "created_at": time.time(),
        }
        rows = [
            {
                "id": new_id(Component.prefix),
                "name": name,
                "display_name": name.replace("_", " ").title(),
                **common,
            }
            for name in names
        ]
        db.execute(insert(Component), rows)
        texts = {
            seq: search.normalised(name)
            for seq, name in db.execute(select(Component.seq, Component.name).order_by(Component.seq))
        }
        terms = [
            {"kind": Component.prefix, "record_seq": seq, "text": text, "words": text}
            for seq, text in texts.items()
        ]
        db.execute(insert(search.Term), terms)
    if url:
        # Autovacuum would do this within a minute, and in the middle of the timing.
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")


def add_edits(home: Path, name: str, vertex: str, parameter: str, values: Iterable[int]) -> None:
    """One change of the parameter for each value."""
    with _writing(home) as db:
        backend = db.scalars(select(Backend).filter_by(name=name)).one()
        for value in values:
            edit = ChangeParameter(name=vertex, parameter=parameter, value=value)
            backend.graph = apply_unchecked(backend.graph, edit)
            backend.revision += 1
            entry = LogEntry(
                backend_id=backend.id,
                number=backend.revision,
                edit=edit,
                operation="change-parameter",
                summary=describe(edit),
                user_name="bench",
                profile="general",
                created_at=time.time(),
            )
            db.add(entry)


@contextlib.contextmanager
def _writing(home: Path, url: str = "") -> Iterator[Session]:
    if url:
        # Database's own writer would ask for the lock that the running server holds.
        engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))
        with Session(engine) as db, db.begin():
            yield db
        engine.dispose()
    else:
        with contextlib.closing(Database(Home(home).database)) as database, database.writing() as db:
            yield db
