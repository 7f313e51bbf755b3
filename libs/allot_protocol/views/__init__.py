"""The API's answers about jobs, groups and users, as plain dataclasses.

Nothing here imports pydantic, so that the commands that people run most often start quickly.
"""
