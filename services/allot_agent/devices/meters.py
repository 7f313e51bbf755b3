"""Turns frequent readings of a replica's GPUs into the samples that the site stores. It has no I/O and no clock."""

from collections.abc import Sequence
from typing import NamedTuple

from allot_protocol.wire.messages import ReplicaId
from allot_protocol.wire.replicas import Sample


class Reading(NamedTuple):
    """Holds one GPU's utilisation in percent and its used memory in bytes, each None if the driver gives none."""

    utilisation: int | None
    memory: int | None


class UsageMeter:
    """Averages readings into samples, and measures for how long a replica's GPUs have been idle.

    A GPU is idle only while every reading says 0. One that gives no figure does not count as idle.
    """

    def __init__(self, replica: ReplicaId, length_ms: int, now: int) -> None:
        self._replica, self._length_ms = replica, length_ms
        self._since = self._busy_at = now
        self._readings: list[Sequence[Reading]] = []

    def idle_for(self, now: int) -> int:
        return now - self._busy_at

    def add(self, gpus: Sequence[Reading], now: int) -> Sample | None:
        self._readings.append(gpus)
        if any(gpu.utilisation != 0 for gpu in gpus):
            self._busy_at = now
        return self.close(now) if now - self._since >= self._length_ms else None

    def close(self, now: int) -> Sample | None:
        readings, since, self._readings, self._since = self._readings, self._since, [], now
        if not readings or now <= since:
            return None
        figures = [gpu.utilisation for gpus in readings for gpu in gpus if gpu.utilisation is not None]
        return Sample(
            job_id=self._replica[0],
            attempt=self._replica[1],
            replica=self._replica[2],
            mark=now,
            ago_ms=0,
            length_ms=now - since,
            utilisation=round(min(100, sum(figures) / len(figures)), 1) if figures else None,
            memory=max((gpu.memory for gpus in readings for gpu in gpus if gpu.memory is not None), default=None),
            idle_gpus=sum(all(each.utilisation == 0 for each in gpu) for gpu in zip(*readings, strict=True)),
            idle_ms=self.idle_for(now),
        )
