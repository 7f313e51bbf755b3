"""The reference to an uploaded copy of a project's files, in which a job runs."""

from typing import Annotated

from pydantic import AfterValidator, Field

from allot_protocol.base.fields import Answer, Text

DIGEST = "^[0-9a-f]{64}$"


def checked_absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("it is not an absolute path: begin it with /")
    return path


def _inside_a_snapshot(folder: str) -> str:
    if folder.startswith("/") or ".." in folder.split("/"):
        raise ValueError("it does not lie inside the snapshot: give a path from its top")
    return folder


_InSnapshot = Annotated[Text, Field(max_length=4000), AfterValidator(_inside_a_snapshot)]


class Snapshot(Answer):
    """An uploaded archive of a project's files, in a copy of which a job runs."""

    digest: str = Field(pattern=DIGEST)
    """The SHA-256 of an archive that its owner has uploaded."""
    folder: _InSnapshot = ""
    """The folder inside the archive in which the job runs."""
    commit: str | None = Field(None, pattern="^[0-9a-f]{7,64}$")
    """The git commit that the files were at."""
    modified: bool = False
    """Whether the files differ from the commit's."""
    origin: Annotated[Text, Field(max_length=4000), AfterValidator(checked_absolute)] | None = None
    """The folder that the snapshot was taken of. Where a node sees it, the job can read what was left out."""
    changed_at: float = Field(0, ge=0, le=2**40)
    """The Unix time of its newest file. In a later snapshot, only a newer one replaces what the job has written."""
