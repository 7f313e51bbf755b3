"""The client's methods for a researcher's jobs, with one base class of `AsyncClient` for each topic.

Nothing here imports pydantic or httpx at the top, since the everyday commands import all of it.
"""
