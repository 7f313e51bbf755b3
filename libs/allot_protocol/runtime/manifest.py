"""What a snapshot tells a node besides its files. Paths are relative to its top."""

from allot_protocol.base.fields import Answer

PARENT = "_parent"
"""The folder of a job's outputs that holds what it made beside its copy of the project, as with `mkdir ../runs`.

What it made further up is in a folder of the same name within it.
"""


class Manifest(Answer):
    left_out: list[str] = []
    """Ignored files and folders, and untracked credentials. A node that sees the origin lets the job read them."""
    python_path: list[str] = []
    """Folders that an editable install has put on Python's path."""
    python_modules: dict[str, str] = {}
    """The file or folder of each module that an editable install finds by its name."""
