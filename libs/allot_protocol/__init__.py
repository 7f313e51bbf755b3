"""Defines the data that Allot's parts exchange: the API's bodies, the agents' messages, and the files that users write.

It holds no policy and touches no database. pyproject.toml lists the modules that other packages may import.
"""
