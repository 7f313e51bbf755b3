"""Holds the connections, caches and guards that every route relies on. None of them knows of a particular route."""
