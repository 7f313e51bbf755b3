"""Connections, caches and guards that every route leans on. None of them knows of a particular route."""
