"""Tells the core what has happened. It reads the outbox, and the nodes' reports."""
