"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")

_SEARCH_INDEXES = {
    "sqlite": [
        """CREATE TABLE search_grams (
            kind TEXT, gram TEXT, block INTEGER, bits BLOB, PRIMARY KEY (kind, gram, block)
        ) WITHOUT ROWID""",
        """CREATE VIRTUAL TABLE search_substrings USING fts5(
            text, content='search_terms', content_rowid='id', tokenize='trigram case_sensitive 1'
        )""",
        """CREATE TRIGGER search_term_added AFTER INSERT ON search_terms BEGIN
            INSERT INTO search_substrings (rowid, text) VALUES (new.id, new.text);
        END""",
        """CREATE TRIGGER search_term_removed AFTER DELETE ON search_terms BEGIN
            INSERT INTO search_substrings (search_substrings, rowid, text)
            VALUES ('delete', old.id, old.text);
        END""",
    ],
    "postgresql": [
        "CREATE INDEX search_substrings ON search_terms USING gin (text gin_trgm_ops)",
        "CREATE INDEX search_grams ON search_terms USING gin (words gin_trgm_ops)",
    ],
}


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _record(table: str) -> list[Any]:
    return [
        _required("seq", _SERIAL),
        _required("id", sa.Text),
        _required("created_at", sa.Double),
        sa.PrimaryKeyConstraint("seq", name=f"{table}_key"),
        sa.UniqueConstraint("id", name=f"{table}_unique_id"),
    ]


def _index_owned(table: str, *deciding_visibility: str) -> None:
    kept: dict[str, Any] = dict.fromkeys(("sqlite_where", "postgresql_where"), sa.text("trashed_at IS NULL"))
    op.create_index(f"{table}_unique_name", table, ["name", "team_id"], unique=True, **kept)
    op.create_index(f"{table}_listed", table, ["seq", "team_id", *deciding_visibility, "trashed_at"], **kept)
    op.create_index(f"{table}_by_display_name", table, ["display_name"], postgresql_using="hash")


def upgrade() -> None:
    op.create_table(
        "workspace", _required("id", sa.Text), sa.PrimaryKeyConstraint("id", name="workspace_key")
    )
    op.create_table(
        "audit_entries",
        *_record("audit_entries"),
        _required("user_id", sa.Text),
        _required("user_name", sa.Text),
        _required("token_id", sa.Text),
        _required("profile", sa.Text),
        _required("operation", sa.Text),
        _required("target", sa.Text),
        sa.Column("team_id", sa.Text),
        _required("outcome", sa.Text),
        _required("detail", sa.Text),
        _required("trace_id", sa.Text),
        sa.Column("proposal_id", sa.Text),
    )
    op.create_index("audit_entries_by_trace_id", "audit_entries", ["trace_id"])
    op.create_table(
        "replays",
        _required("key", sa.Text),
        _required("fingerprint", sa.Text),
        _required("encrypted_answer", sa.Text),
        _required("was_sealed", sa.Boolean),
        _required("created_at", sa.Double),
        sa.PrimaryKeyConstraint("key", name="replays_key"),
    )
    op.create_index("replays_by_created_at", "replays", ["created_at"])
    op.create_table(
        "runtimes",
        *_record("runtimes"),
        _required("protected", sa.Boolean),
        _required("open_to_agents", sa.Boolean),
        sa.Column("max_workers", sa.BigInteger),
        sa.Column("ray", sa.Text),
        _required("name", sa.Text),
        _required("display_name", sa.Text),
        sa.UniqueConstraint("name", name="runtimes_unique_name"),
    )
    op.create_table(
        "search_terms",
        sa.Column("id", _SERIAL, nullable=False),
        _required("kind", sa.Text),
        _required("record_seq", sa.BigInteger),
        _required("text", sa.Text),
        sa.Column("words", sa.Text),
        sa.PrimaryKeyConstraint("id", name="search_terms_key"),
    )
    op.create_index("search_terms_by_kind_record_seq", "search_terms", ["kind", "record_seq"])
    op.create_table(
        "teams",
        *_record("teams"),
        _required("is_default", sa.Boolean),
        _required("name", sa.Text),
        _required("display_name", sa.Text),
        sa.UniqueConstraint("name", name="teams_unique_name"),
    )
    op.create_table(
        "users",
        *_record("users"),
        sa.Column("password_hash", sa.Text),
        sa.Column("recovery_hash", sa.Text),
        _required("disabled", sa.Boolean),
        _required("name", sa.Text),
        _required("display_name", sa.Text),
        sa.UniqueConstraint("name", name="users_unique_name"),
    )
    op.create_table(
        "uses",
        _required("owner_id", sa.Text),
        _required("used_id", sa.Text),
        sa.PrimaryKeyConstraint("owner_id", "used_id", name="uses_key"),
    )
    op.create_index("uses_by_used_id", "uses", ["used_id"])
    op.create_table(
        "applications",
        *_record("applications"),
        _required("key", sa.Text),
        sa.Column("release", sa.BigInteger),
        _required("team_id", sa.Text),
        _required("description", sa.Text),
        sa.Column("trashed_at", sa.Double),
        _required("name", sa.Text),
        _required("display_name", sa.Text),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="applications_refers_team_id"),
    )
    op.create_table(
        "backends",
        *_record("backends"),
        _required("revision", sa.BigInteger),
        _required("graph", sa.Text),
        _required("vertex_count", sa.BigInteger),
        _required("team_id", sa.Text),
        _required("description", sa.Text),
        sa.Column("trashed_at", sa.Double),
        _required("name", sa.Text),
        _required("display_name", sa.Text),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="backends_refers_team_id"),
    )
    op.create_table(
        "components",
        *_record("components"),
        _required("version_count", sa.BigInteger),
        _required("release_count", sa.BigInteger),
        _required("version_id", sa.Text),
        _required("signature", sa.Text),
        _required("team_id", sa.Text),
        _required("description", sa.Text),
        sa.Column("trashed_at", sa.Double),
        _required("name", sa.Text),
        _required("display_name", sa.Text),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="components_refers_team_id"),
    )
    op.create_table(
        "files",
        *_record("files"),
        _required("filename", sa.Text),
        _required("type", sa.Text),
        _required("digest", sa.Text),
        _required("bytes", sa.BigInteger),
        _required("is_folder", sa.Boolean),
        _required("team_id", sa.Text),
        _required("description", sa.Text),
        sa.Column("trashed_at", sa.Double),
        _required("name", sa.Text),
        _required("display_name", sa.Text),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="files_refers_team_id"),
    )
    op.create_table(
        "memberships",
        _required("user_id", sa.Text),
        _required("team_id", sa.Text),
        _required("role", sa.Text),
        sa.ForeignKeyConstraint(
            ["team_id"], ["teams.id"], name="memberships_refers_team_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="memberships_refers_user_id"),
        sa.PrimaryKeyConstraint("user_id", "team_id", name="memberships_key"),
    )
    op.create_table(
        "proposals",
        *_record("proposals"),
        _required("name", sa.Text),
        _required("status", sa.Text),
        _required("team_id", sa.Text),
        _required("user_id", sa.Text),
        _required("user_name", sa.Text),
        _required("profile", sa.Text),
        _required("reason", sa.Text),
        _required("actions", sa.Text),
        _required("steps", sa.Text),
        _required("locks", sa.Text),
        _required("preview", sa.Text),
        sa.Column("decided_by", sa.Text),
        sa.Column("decided_at", sa.Double),
        _required("outcome", sa.Text),
        sa.ForeignKeyConstraint(
            ["team_id"], ["teams.id"], name="proposals_refers_team_id", ondelete="CASCADE"
        ),
    )
    op.create_index("proposals_by_status", "proposals", ["status"])
    op.create_table(
        "secrets",
        *_record("secrets"),
        _required("encrypted", sa.Text),
        _required("agents", sa.Boolean),
        _required("rotated_at", sa.Double),
        _required("team_id", sa.Text),
        _required("description", sa.Text),
        sa.Column("trashed_at", sa.Double),
        _required("name", sa.Text),
        _required("display_name", sa.Text),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="secrets_refers_team_id"),
    )
    op.create_table(
        "tokens",
        *_record("tokens"),
        _required("digest", sa.Text),
        _required("user_id", sa.Text),
        _required("profile", sa.Text),
        _required("fixed_profile", sa.Boolean),
        _required("commit_until", sa.Double),
        sa.Column("expires_at", sa.Double),
        _required("revoked", sa.Boolean),
        _required("name", sa.Text),
        _required("display_name", sa.Text),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="tokens_refers_user_id"),
        sa.UniqueConstraint("digest", name="tokens_unique_digest"),
    )
    op.create_index("tokens_by_user_id", "tokens", ["user_id"])
    op.create_table(
        "trash",
        *_record("trash"),
        _required("kind", sa.Text),
        _required("team_id", sa.Text),
        _required("deleted_by", sa.Text),
        _required("name", sa.Text),
        _required("display_name", sa.Text),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="trash_refers_team_id"),
    )
    op.create_table(
        "application_releases",
        _required("application_id", sa.Text),
        _required("number", sa.BigInteger),
        _required("digest", sa.Text),
        _required("roles", sa.Text),
        _required("rolled_back_from", sa.Boolean),
        _required("created_at", sa.Double),
        sa.ForeignKeyConstraint(
            ["application_id"],
            ["applications.id"],
            name="application_releases_refers_application_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("application_id", "number", name="application_releases_key"),
    )
    op.create_table(
        "contents",
        *_record("contents"),
        _required("component_id", sa.Text),
        _required("version_id", sa.Text),
        _required("digest", sa.Text),
        _required("manifest", sa.Text),
        _required("stateful", sa.Boolean),
        _required("lock", sa.Text),
        _required("read_me", sa.Text),
        _required("tests", sa.Text),
        _required("created_by", sa.Text),
        sa.ForeignKeyConstraint(
            ["component_id"], ["components.id"], name="contents_refers_component_id", ondelete="CASCADE"
        ),
    )
    op.create_index("contents_by_component_id", "contents", ["component_id"])
    op.create_index("contents_by_version_id", "contents", ["version_id"])
    op.create_table(
        "endpoints",
        *_record("endpoints"),
        _required("backend_id", sa.Text),
        _required("runtime_id", sa.Text),
        _required("key", sa.Text),
        _required("old_keys", sa.Text),
        sa.ForeignKeyConstraint(
            ["backend_id"], ["backends.id"], name="endpoints_refers_backend_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["runtime_id"], ["runtimes.id"], name="endpoints_refers_runtime_id", ondelete="CASCADE"
        ),
        sa.UniqueConstraint("backend_id", "runtime_id", name="endpoints_unique_backend_id_runtime_id"),
    )
    op.create_table(
        "log_entries",
        _required("backend_id", sa.Text),
        _required("number", sa.BigInteger),
        _required("edit", sa.Text),
        _required("operation", sa.Text),
        _required("summary", sa.Text),
        _required("user_name", sa.Text),
        _required("profile", sa.Text),
        _required("created_at", sa.Double),
        sa.ForeignKeyConstraint(
            ["backend_id"], ["backends.id"], name="log_entries_refers_backend_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("backend_id", "number", name="log_entries_key"),
    )
    op.create_table(
        "ports",
        _required("is_input", sa.Boolean),
        _required("type_hash", sa.Text),
        _required("component_id", sa.Text),
        _required("type", sa.Text),
        sa.ForeignKeyConstraint(
            ["component_id"], ["components.id"], name="ports_refers_component_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("is_input", "type_hash", "component_id", name="ports_key"),
    )
    op.create_index("ports_by_component_id", "ports", ["component_id"])
    op.create_table(
        "deployments",
        *_record("deployments"),
        _required("endpoint_id", sa.Text),
        _required("status", sa.Text),
        _required("revision", sa.BigInteger),
        _required("graph", sa.Text),
        _required("pins", sa.Text),
        sa.Column("encrypted_plan", sa.Text),
        _required("caches", sa.Text),
        _required("workers", sa.BigInteger),
        _required("setup_timeout", sa.Double),
        _required("has_run", sa.Boolean),
        _required("is_rollback", sa.Boolean),
        _required("rolled_back_from", sa.Boolean),
        sa.Column("failure", sa.Text),
        sa.Column("proposal_id", sa.Text),
        _required("created_by", sa.Text),
        sa.ForeignKeyConstraint(
            ["endpoint_id"], ["endpoints.id"], name="deployments_refers_endpoint_id", ondelete="CASCADE"
        ),
    )
    op.create_index("deployments_by_endpoint_id", "deployments", ["endpoint_id"])
    op.create_index("deployments_by_status", "deployments", ["status"])
    op.create_table(
        "versions",
        *_record("versions"),
        _required("component_id", sa.Text),
        _required("number", sa.BigInteger),
        _required("status", sa.Text),
        _required("tags", sa.Text),
        _required("content_id", sa.Text),
        _required("created_by", sa.Text),
        sa.ForeignKeyConstraint(
            ["component_id"], ["components.id"], name="versions_refers_component_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["content_id"], ["contents.id"], name="versions_refers_content_id"),
        sa.UniqueConstraint("component_id", "number", name="versions_unique_component_id_number"),
    )
    op.create_index("versions_by_content_id", "versions", ["content_id"])
    op.create_index("trash_by_name", "trash", ["name"])
    for table in ("applications", "backends", "files", "secrets"):
        _index_owned(table)
    _index_owned("components", "release_count")
    for statement in _SEARCH_INDEXES[op.get_bind().dialect.name]:
        op.execute(statement)
