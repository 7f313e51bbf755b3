"""Builds the mixins that give a job's view each declared field of a job, and of its `slurm` record."""

from collections.abc import Iterable
from dataclasses import field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from allot_protocol.base.units import Duration, Size
from allot_protocol.job_fields.declarations import JOB_FIELDS, JobFields
from allot_protocol.job_fields.kinds import JobField, Kind, Stored
from allot_protocol.slurm.fields import SLURM_FIELDS, SlurmFields
from allot_protocol.views.base import View


class SnapshotView(View):
    """The copy of a project's files that a job runs in."""

    digest: str
    """The SHA-256 of its archive."""
    folder: str = ""
    """The folder inside the archive in which the job runs."""
    commit: str | None = None
    """The git commit that the files were at."""
    modified: bool = False
    """Whether its files differ from the commit's."""
    origin: str | None = None
    """The folder that it was taken of."""
    changed_at: float = 0.0
    """The Unix time of its newest file."""


SHOWN_TYPES: dict[Kind, Any] = {
    Kind.TEXT: str,
    Kind.INTEGER: int,
    Kind.NUMBER: float,
    Kind.SWITCH: bool,
    Kind.DURATION: Duration,
    Kind.SIZE: Size,
    Kind.TIME: datetime,
    Kind.LIST: list[str],
    Kind.PAIRS: dict[str, str],
    Kind.NODES: list[str],
    Kind.SNAPSHOT: SnapshotView,
}
"""The type that each kind of field has once a job is admitted."""


def _as_shown(declared: JobField) -> Any:
    about = {"description": declared.help}
    if declared.stored is Stored.ALWAYS:
        return field(metadata=about)
    if isinstance(declared.default, list | dict):
        return field(default_factory=declared.default.copy, metadata=about)
    return field(default=declared.default, metadata=about)


def _mixin_of(fields: Iterable[JobField]) -> type:
    shown = [each for each in fields if each.stored is not Stored.NEVER]
    mixin = type("ShownFields", (), {each.name: _as_shown(each) for each in shown})
    mixin.__annotations__ = {
        each.name: SHOWN_TYPES[each.kind] | None if each.default is None else SHOWN_TYPES[each.kind] for each in shown
    }
    return mixin


if TYPE_CHECKING:

    class _ShownSlurmFields(SlurmFields): ...

else:
    _ShownSlurmFields = _mixin_of(SLURM_FIELDS.values())


class SlurmJob(_ShownSlurmFields, View):
    """What sbatch, salloc or srun asked for. Its paths, mail and comment are shown only to its owner and to admins."""

    if TYPE_CHECKING:

        def __init__(self, **fields: Any) -> None: ...


SHOWN_TYPES[Kind.SLURM] = SlurmJob

if TYPE_CHECKING:

    class ShownFields(JobFields):
        snapshot: SnapshotView | None
        slurm: SlurmJob | None
        not_before: datetime | None
        deadline: datetime | None

else:
    ShownFields = _mixin_of(JOB_FIELDS.values())
