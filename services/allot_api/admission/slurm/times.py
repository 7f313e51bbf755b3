"""Works out a Slurm job's time limit, and for how much of it the job is protected from preemption."""

from collections.abc import Mapping
from datetime import timedelta

from allot_api.infra.site_cache import Inventory
from allot_core.api.admission import protection
from allot_protocol.base.units import format_duration, millis
from allot_protocol.settings.slurm import PartitionSpec
from allot_protocol.slurm import refusals
from allot_protocol.slurm.fields import SlurmFields
from allot_protocol.slurm.refusals import SlurmRefusalError

_USUAL_WARNING_SECONDS = 60


def allowing_its_time(record: SlurmFields, partitions: Mapping[str, PartitionSpec]) -> dict[str, PartitionSpec]:
    """Returns the partitions that allow the time which a job asks for, and refuses the job if none does."""
    if record.time_seconds and (record.time_min_seconds or 0) > record.time_seconds:
        raise SlurmRefusalError(refusals.TIME_MIN, "time_min_seconds", "It is longer than --time.", "Lower it.")
    asked = record.time_min_seconds or record.time_seconds
    allowing = {
        name: each
        for name, each in partitions.items()
        if asked is None or each.max_time is None or 0 < asked <= each.max_time.total_seconds()
    }
    if not allowing:
        longest = format_duration(max(filter(None, (each.max_time for each in partitions.values()))))
        cause = f"A job in {' or '.join(partitions)} may run for at most {longest}."
        raise SlurmRefusalError(refusals.TIME, "time_seconds", cause, "Ask for less, or use another partition.")
    return allowing


def time_limit_of(record: SlurmFields, partition: PartitionSpec, of_class: timedelta | None) -> timedelta | None:
    """Returns the limit on each attempt. With --time-min, a --time beyond the partition's most is cut to that."""
    if record.time_seconds is None:
        asked = partition.default_time or of_class
    else:
        asked = timedelta(seconds=record.time_seconds)
    return min(filter(None, (asked, partition.max_time)), default=None)


def protection_of(
    inventory: Inventory, record: SlurmFields, limit: timedelta | None, of_class: timedelta | None, *, is_far: bool
) -> timedelta:
    """Returns the `min_runtime` of a job with this time limit. With --time-min, that much is enough."""
    return timedelta(
        milliseconds=protection.protection_for(
            protection.longest_protection(inventory.policy, is_far_from_gpus=is_far),
            millis(limit) if limit else None,
            enough=1000 * (record.time_min_seconds or 0),
            of_class=None if of_class is None else millis(of_class),
            has_own_limit=record.time_seconds is not None,
        )
    )


def notice_of_preemption(protected: timedelta, limit: timedelta | None, *, resumable: bool) -> str:
    """Says what may become of a job whose time limit is longer than its protection."""
    fate = "be requeued" if resumable else "be stopped for good"
    if not protected:
        return f"It is not charged, runs on idle GPUs, and may {fate} at any time."
    of_what = f" of its {format_duration(limit)}" if limit else ""
    return f"The job is protected for {format_duration(protected)}{of_what}. After that it may {fate} for other work."


def grace_of(record: SlurmFields, inventory: Inventory, protected: timedelta) -> timedelta | None:
    """Returns the grace that lets a job have its --signal as early before a preemption as before its time limit."""
    if not record.signal:
        return None
    grace = protection.grace_for_warning(inventory.policy, millis(protected), millis(_lead_of(record)))
    return timedelta(milliseconds=grace)


def notice_of_late_signal(record: SlurmFields, grace: timedelta | None) -> str | None:
    """Says so if a preemption leaves less time after the --signal than was asked for."""
    if not record.signal or grace is None or grace >= _lead_of(record):
        return None
    return (
        f"Before a preemption, its --signal comes only {format_duration(grace)} ahead, "
        f"and not {format_duration(_lead_of(record))}, since the job has no longer grace."
    )


def _lead_of(record: SlurmFields) -> timedelta:
    return timedelta(seconds=_USUAL_WARNING_SECONDS if record.signal_seconds is None else record.signal_seconds)
