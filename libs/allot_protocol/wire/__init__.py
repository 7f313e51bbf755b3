"""Defines what services and agents send each other over Redis, HTTP and WebSockets. Users see none of it."""
