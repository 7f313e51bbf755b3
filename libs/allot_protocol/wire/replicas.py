"""Defines what a node and the API tell each other about one replica: its secrets, its files, and its use of GPUs."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from allot_protocol.base.fields import Answer, Label, Text
from allot_protocol.jobs.field_types import Script


class Kind(StrEnum):
    """The two folders that follow a job from one attempt to the next."""

    CHECKPOINT = "checkpoint"
    OUTPUTS = "outputs"


class ImageAccess(Answer):
    """Says with whose rights a node may pull and run a job's image."""

    owner: str
    """The job's owner."""
    is_shared: bool
    """Whether anyone may run the image, as it is on the node or as the agent's own credentials pull it."""
    credentials: str | None = Field(repr=False)
    """The owner's `USER:PASSWORD` at the image's registry."""


class Variables(Answer):
    """The variables of a replica that are too sensitive to pass through Redis."""

    env: dict[str, str] = Field(repr=False)
    """The job's secrets, which win over any other variable."""
    inherited: dict[str, str] = Field({}, repr=False)
    """The variables of the shell that it was submitted in, without those that the job sets itself."""
    masked: list[str] = Field([], repr=False)
    """The values that its log must not hold."""
    image_access: ImageAccess | None = None
    """The rights with which to pull its image, if it has one."""
    script: Script | None = Field(None, repr=False)
    """The script of a Slurm batch job, which only replica 0 is given."""


class StoredFolder(Answer):
    """A folder as an attempt left it. Replica 0's part has all but the snapshot, and the others have what changed."""

    attempt: int
    """The number of the attempt that left it."""
    replicas: list[int]
    """The replicas that have a part."""
    size: int
    """The bytes of all parts."""
    copy_number: int | None = None
    """The copy's number, if it is one of those that were made while a gang ran."""


class LeftFiles(Answer):
    """The checkpoint and outputs that a job's attempts have left."""

    folders: dict[Kind, StoredFolder]
    """The newest stored version of each folder."""
    is_shared: bool
    """All nodes that the job may run on see one jobs folder."""
    trouble: str | None = None
    """Why some of what the last attempt left is not among `folders`."""
    skipped: list[tuple[int, int]] = []
    """The first and last attempt numbers that each restore from a backup skipped. 0 stands for the first that ran."""

    def was_skipped(self, attempt: int) -> bool:
        return any(first <= attempt <= last for first, last in self.skipped)


class Predecessor(LeftFiles):
    """The files of an earlier job that a job resumes from."""

    job_id: str
    """The earlier job's id."""
    snapshot: str | None
    """The digest of the snapshot that it ran in."""
    snapshot_changed_at: float = 0
    """The Unix time of that snapshot's newest file."""


class Inheritance(LeftFiles):
    """The files that a new attempt starts with."""

    predecessors: list[Predecessor] = []
    """The job that it resumes from, the one that this resumed from, and so on."""
    ran_ms: int = 0
    """How long its earlier attempts ran. 0 for a session or a service, which has no progress to lose."""


class Notices(Answer):
    """The notices that a replica's log was given before it started, which `allot why` shows."""

    items: list[Annotated[Text, Field(max_length=4000)]] = Field(max_length=20)
    """The notices."""


class FolderDigests(Answer):
    """Says that a gang's replica has listed its folders for a copy, and now watches them for changes."""

    digests: dict[Kind, Label]
    """The digest of each folder's listing."""


class UploadLimits(Answer):
    """The folders that a replica is to upload."""

    limits: dict[Kind, int]
    """The largest size of each folder that is wanted, in bytes."""


class HandoverReport(Answer):
    """Says that a replica has uploaded all that it will."""

    trouble: Label = ""
    """What could not be uploaded, and why."""


class HandoverReceipt(Answer):
    """The answer to a replica that has finished uploading."""

    may_clear: bool
    """The job has ended and all its outputs are stored, so its copy of the snapshot is not needed."""


class Sample(Answer):
    """How busy one replica's GPUs were during one period."""

    job_id: str = Field(pattern=r"^[0-9]{1,18}$")
    """The job's id."""
    attempt: int = Field(ge=1, lt=10**9)
    """The attempt's number."""
    replica: int = Field(ge=0, le=10**8)
    """The replica's index."""
    mark: int = Field(ge=0, le=2**60)
    """The node's clock, by which a sample that is sent twice is known."""
    ago_ms: int = Field(ge=0, le=10**10)
    """How long ago the period ended."""
    length_ms: int = Field(gt=0, le=10**10)
    """The period's length."""
    utilisation: float | None = Field(ge=0, le=100)
    """The mean utilisation of its GPUs, in per cent."""
    memory: int | None = Field(ge=0, le=2**60)
    """The bytes in use on its fullest GPU."""
    idle_gpus: int = Field(ge=0, le=1024)
    """How many of its GPUs were idle."""
    idle_ms: int = Field(ge=0, le=10**12)
    """For how long all its GPUs have been idle."""


class Samples(Answer):
    """A batch of samples from one node."""

    items: list[Sample] = Field(max_length=10_000)
    """The samples."""
