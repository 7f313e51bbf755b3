"""Run by Alembic, on the connection that `allot_store.schema` gives it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True, render_as_batch=True)
context.run_migrations()
