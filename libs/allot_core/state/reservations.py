"""The promises of a cluster that are not yet firm, summed up."""

import itertools
from collections import Counter

from allot_core.model.jobs import Promise
from allot_core.state.gpu_map import GpuMap


class SoftPromises:
    def __init__(self, promises: list[Promise]) -> None:
        """`promises` are in the order in which they fall due."""
        soft = [promise for promise in promises if not promise.firm]
        self.jobs = [promise.job for promise in soft]
        self.due = [promise.start_by for promise in soft]
        self.gpus_of_first: list[GpuMap] = [0, *itertools.accumulate(promise.gpu_map for promise in soft)]
        self.gpus = self.gpus_of_first[-1]
        self.in_leaf = dict(Counter(job.budget for job in self.jobs))
        self.gangs_in_leaf = dict(Counter(job.budget for job in self.jobs if job.is_gang))
