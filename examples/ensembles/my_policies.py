"""Policies of your own. From this folder:

allot ensemble run tasks.jsonl --local --replicas 2 --out results \\
    --order my_policies:CheapestFirst --routing my_policies:SameDatasetSameNode --no-steal
"""

import zlib
from collections.abc import Sequence

import allot


class CheapestFirst:
    def key(self, task: allot.Task) -> float:
        return (task.estimate or 60) * (task.cpus + 10 * task.gpus) * task.nodes


class SameDatasetSameNode:
    """Tasks whose ids begin alike, such as `cifar/1` and `cifar/2`, find their data in one node's cache."""

    def choose(
        self, task: allot.Task, with_room: Sequence[allot.Branch], branches: Sequence[allot.Branch]
    ) -> allot.Branch:
        return branches[zlib.crc32(task.id.partition("/")[0].encode()) % len(branches)]
