"""What tables have in common."""

import secrets
import time
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from sqlalchemy import BigInteger, Dialect, Double, Index, Integer, MetaData, Text, TypeDecorator, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

T = TypeVar("T")

# Crockford's base 32, which has no letters that look alike.
_ID_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"
ID_PATTERN = f"[a-z]{{3}}_[{_ID_ALPHABET}]{{10}}"

# SQLite numbers a primary key by itself only if its type is exactly INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")


def new_id(prefix: str) -> str:
    return f"{prefix}_{''.join(secrets.choice(_ID_ALPHABET) for _ in range(10))}"


class Plain(TypeDecorator[str]):
    """Text that reads back alike from both databases, though PostgreSQL cannot hold a NUL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


class Json(TypeDecorator[T], Generic[T]):
    """A typed value kept as JSON text. Assign a new value to change it."""

    impl = Text
    cache_ok = True

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self._decoder = msgspec.json.Decoder(shape)
        self.shape = shape

    def process_bind_param(self, value: T | None, dialect: Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> T | None:
        return None if value is None else self._decoder.decode(value)

    def compare_values(self, x: Any, y: Any) -> bool:
        # In Python, 1 == 1.0 == True, and a change from one to another must still be written.
        return x is y


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_key",
            "ix": "%(table_name)s_by_%(column_0_N_name)s",
            "uq": "%(table_name)s_unique_%(column_0_N_name)s",
            "fk": "%(table_name)s_refers_%(column_0_name)s",
        }
    )
    type_annotation_map = {str: Plain, float: Double, int: BigInteger}


class Record(Table):
    """Something with an id. `seq` orders records by age, which a clock cannot be trusted to do."""

    __abstract__ = True
    noun: ClassVar[str]
    prefix: ClassVar[str]

    seq: Mapped[int] = mapped_column(Serial, primary_key=True, sort_order=-3)
    id: Mapped[str] = mapped_column(unique=True, sort_order=-2)
    created_at: Mapped[float] = mapped_column(sort_order=-1)

    def __init__(self, **columns: Any) -> None:
        super().__init__(**{"id": new_id(self.prefix), "created_at": time.time()} | columns)


class Named(Record):
    __abstract__ = True

    name: Mapped[str]
    display_name: Mapped[str]


def owned_indexes(table: str, *deciding_visibility: str, leasable: bool = False) -> tuple[Index, ...]:
    lease = ["lease_id"] * leasable
    kept: dict[str, Any] = dict.fromkeys(("sqlite_where", "postgresql_where"), text("trashed_at IS NULL"))
    return (
        Index(f"{table}_unique_name", "name", "team_id", *lease, unique=True, **kept),
        # Counts what a caller may see, newest first, without reading a row.
        Index(f"{table}_listed", "seq", "team_id", *deciding_visibility, *lease, "trashed_at", **kept),
        # A display name may be too long for a B-tree of PostgreSQL's.
        Index(f"{table}_by_display_name", "display_name", postgresql_using="hash"),
    )
