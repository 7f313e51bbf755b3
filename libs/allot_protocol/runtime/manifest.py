"""Defines the manifest in a snapshot's header, which tells a node what the snapshot's files do not."""

from dataclasses import field

from allot_protocol.views.base import View

PARENT = "_parent"
"""The folder of a job's outputs that holds what it made beside its copy of the project, as with `mkdir ../runs`.

What it made further up is in a folder of the same name within it.
"""


class Manifest(View):
    """What a node needs to know to run a snapshot as the original would run. Paths are relative to its top."""

    left_out: list[str] = field(default_factory=list)
    """Ignored files and folders, and untracked credentials. A node that sees the origin lets the job read them."""
    python_path: list[str] = field(default_factory=list)
    """Folders that an editable install has put on Python's path."""
    python_modules: dict[str, str] = field(default_factory=dict)
    """The file or folder of each module that an editable install finds by its name."""
