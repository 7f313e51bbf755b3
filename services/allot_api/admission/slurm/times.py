"""Works out a Slurm job's time limit, and for how much of it the job is protected from preemption."""

from collections.abc import Mapping
from datetime import timedelta

from allot_api.infra.site_cache import Inventory
from allot_protocol.base.units import format_duration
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


def longest_protection(inventory: Inventory, clusters: list[str], *, has_gpus: bool) -> timedelta:
    is_far = not has_gpus and set(clusters) <= set(inventory.clusters_without_gpus)
    return timedelta(milliseconds=inventory.policy.max_cpu_min_runtime if is_far else inventory.policy.max_min_runtime)


def protection_of(record: SlurmFields, limit: timedelta | None, longest: timedelta) -> timedelta:
    """Returns as much of a job's time limit as the site protects. With --time-min, that much is enough."""
    return min(longest, limit or longest, timedelta(seconds=record.time_min_seconds or 0) or longest)


def notice_of_preemption(protection: timedelta, limit: timedelta | None, *, resumable: bool) -> str:
    """Says what may become of a job whose time limit is longer than its protection."""
    fate = "be requeued" if resumable else "be stopped for good"
    if not protection:
        return f"It is not charged, runs on idle GPUs, and may {fate} at any time."
    of_what = f" of its {format_duration(limit)}" if limit else ""
    return f"The job is protected for {format_duration(protection)}{of_what}. After that it may {fate} for other work."


def grace_of(record: SlurmFields, inventory: Inventory) -> timedelta | None:
    """Returns the grace that lets a job have its --signal as early before a preemption as before its time limit."""
    if not record.signal:
        return None
    seconds = _USUAL_WARNING_SECONDS if record.signal_seconds is None else record.signal_seconds
    return timedelta(milliseconds=min(1000 * seconds + inventory.policy.default_grace, inventory.policy.max_grace))
