"""Alembic's entry point. It runs in the caller's transaction, so a migration lands whole or not at all."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
