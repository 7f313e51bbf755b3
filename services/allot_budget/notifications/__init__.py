"""Tells people what has happened to their jobs and nodes. It sends mail and calls webhooks."""
