"""Connections, transactions and migrations. They behave alike on SQLite and PostgreSQL."""
