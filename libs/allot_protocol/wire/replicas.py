"""What a node and the API tell each other about one replica: its secrets, its files, and its use of GPUs."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from allot_protocol.base.fields import Answer, Label, Text


class Kind(StrEnum):
    """The two folders that follow a job from one attempt to the next."""

    CHECKPOINT = "checkpoint"
    OUTPUTS = "outputs"


class ImageAccess(Answer):
    owner: str
    is_shared: bool
    """Anyone may run it, as it is on the node or as the agent's own credentials pull it."""
    credentials: str | None = Field(repr=False)
    """The owner's `USER:PASSWORD` at its registry."""


class Variables(Answer):
    env: dict[str, str] = Field(repr=False)
    """Its secrets, which win over any other variable."""
    inherited: dict[str, str] = Field({}, repr=False)
    """From the shell that it was submitted in, without those that the job sets itself."""
    masked: list[str] = Field([], repr=False)
    """The values that its log must not hold."""
    image_access: ImageAccess | None = None


class Stored(Answer):
    """A folder as an attempt left it. Replica 0's part has all but the snapshot, and the others what changed."""

    attempt: int
    replicas: list[int]
    size: int
    copy_number: int | None = None
    """Set if it is one of the copies that were made while a gang ran."""


class Left(Answer):
    """What a job's attempts have left."""

    folders: dict[Kind, Stored]
    is_shared: bool
    """All nodes that the job may run on see one jobs folder."""
    trouble: str | None = None
    """Why some of what the last attempt left is not among `folders`."""
    skipped: list[tuple[int, int]] = []
    """The first and last of the attempts' numbers that each restore skipped. 0 stands for the first that ran."""

    def was_skipped(self, attempt: int) -> bool:
        return any(first <= attempt <= last for first, last in self.skipped)


class Predecessor(Left):
    job_id: str
    snapshot: str | None
    """The digest of the snapshot that it ran in."""
    snapshot_changed_at: float = 0


class Inheritance(Left):
    predecessors: list[Predecessor] = []
    """The job that it resumes from, the one that this resumed from, and so on."""
    ran_ms: int = 0
    """How long its earlier attempts ran. 0 for a session or a service, which has no progress to lose."""


class Notices(Answer):
    """What a replica's log was told before it started, for `allot why`."""

    items: list[Annotated[Text, Field(max_length=4000)]] = Field(max_length=20)


class Listed(Answer):
    """A replica of a gang has listed its folders for a copy, and now watches them for changes."""

    digests: dict[Kind, Label]


class Wanted(Answer):
    """What a replica is to upload, with the largest size of each."""

    limits: dict[Kind, int]


class HandedOver(Answer):
    trouble: Label = ""


class Receipt(Answer):
    may_clear: bool
    """The job has ended and all its outputs are stored, so its copy of the snapshot is not needed."""


class Sample(Answer):
    job_id: str = Field(pattern=r"^[0-9]{1,18}$")
    attempt: int = Field(ge=1, lt=10**9)
    replica: int = Field(ge=0, le=10**8)
    mark: int = Field(ge=0, le=2**60)
    """The node's clock, by which a sample that is sent twice is known."""
    ago_ms: int = Field(ge=0, le=10**10)
    length_ms: int = Field(gt=0, le=10**10)
    utilisation: float | None = Field(ge=0, le=100)
    memory: int | None = Field(ge=0, le=2**60)
    idle_gpus: int = Field(ge=0, le=1024)
    idle_ms: int = Field(ge=0, le=10**12)
    """For how long all its GPUs have been idle."""


class Samples(Answer):
    items: list[Sample] = Field(max_length=10_000)
