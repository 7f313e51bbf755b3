"""Sums up the promises of a cluster that are not yet firm, for the prefilter and the limits on promises."""

import itertools
from collections import Counter

from allot_core.model.jobs import Promise
from allot_core.state.gpu_map import GpuMap


class SoftPromises:
    """A snapshot of the promises whose GPUs may still be lent to jobs that will be gone in time."""

    def __init__(self, promises: list[Promise]) -> None:
        """`promises` must be in the order in which they fall due."""
        soft = [promise for promise in promises if not promise.firm]
        self.jobs = [promise.job for promise in soft]
        self.due = [promise.start_by for promise in soft]
        self.gpus_of_first: list[GpuMap] = [0, *itertools.accumulate(promise.gpu_map for promise in soft)]
        """The GPUs of the first n promises, for each n."""
        self.gpus = self.gpus_of_first[-1]
        self.in_leaf = dict(Counter(job.budget for job in self.jobs))
        self.gangs_in_leaf = dict(Counter(job.budget for job in self.jobs if job.is_gang))
