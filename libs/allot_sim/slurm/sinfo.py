"""Drafts clusters, partitions and features from the list of nodes that `sinfo` prints."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from allot_core.api.units import listed
from allot_protocol.base import node_ranges
from allot_protocol.base.fields import fold
from allot_protocol.files.records import split_unquoted
from allot_protocol.files.table_reader import Table, naming
from allot_protocol.files.text_files import FileError
from allot_protocol.slurm.gres import parse_gpus, resources_in
from allot_sim.slurm.accounts import as_name, unused_name
from allot_sim.slurm.sacct import parse_span

COMMAND = "sinfo -a -N -o '%N|%P|%G|%f|%l|%L'"
_COLUMNS = ("nodelist", "partition", "gres", "avail_features", "timelimit", "defaulttime")
_NOTHING = ("", "(null)", "n/a", "none", "infinite", "unlimited")
_MIG = re.compile(r"[0-9]g\.[0-9]+gb")


class Hardware(NamedTuple):
    """Holds the `clusters` of a site.yaml, their part of its `slurm:` section, and sentences on what was assumed."""

    clusters: list[dict[str, Any]]
    slurm: dict[str, Any]
    notes: list[str]


def read_sinfo(path: Path) -> Hardware:
    """Makes a cluster of the nodes with the same GPUs, whatever their partitions, so that a gang can span them."""
    table = Table(path, naming(_COLUMNS), split=split_unquoted)
    header = [*map(fold, table.header.cells)]
    if missing := [name.upper() for name in _COLUMNS if name not in header]:
        raise FileError(f"{path} lacks the columns {', '.join(missing)}. Make it with: {COMMAND}")
    nodes = _Nodes()
    for record in table.rows():
        try:
            if len(record.cells) != len(header):
                raise ValueError(f"it has {len(record.cells)} cells, and the header {len(header)}")
            cells = ("" if cell.strip().lower() in _NOTHING else cell.strip() for cell in record.cells)
            nodes.add(dict(zip(header, cells, strict=True)))
        except ValueError as error:
            raise FileError(f"{path}, line {record.line}: {error}. Make the file with: {COMMAND}") from None
    if not nodes.by_gpus:
        raise FileError(f"{path} lists no node. Make it with: {COMMAND}")
    return nodes.drafted()


class _Nodes:
    """Sorts nodes by their GPUs, their partitions and their features."""

    def __init__(self) -> None:
        self.by_gpus: dict[tuple[str | None, int], set[str]] = {}
        self._by_partition: dict[str, set[str]] = {}
        self._by_feature: dict[str, set[str]] = {}
        self._limits: dict[str, dict[str, timedelta]] = {}
        self._default: str | None = None
        self._other_gres: set[str] = set()

    def add(self, row: dict[str, str]) -> None:
        if not (row["nodelist"] and row["partition"]):
            raise ValueError("it names no node, or no partition")
        names, partition = node_ranges.expand([row["nodelist"]]), as_name(row["partition"].removesuffix("*"))
        # What stands in brackets is the sockets that the GPUs are near.
        resources = resources_in(re.sub(r"\([^)]*\)", "", row["gres"]))
        gpus = [parse_gpus(rest) for name, rest in resources if name == "gpu" and not _MIG.search(rest)]
        kind = "+".join(dict.fromkeys(name.lower() for name, _ in gpus if name)) or None
        self.by_gpus.setdefault((kind, sum(count for _, count in gpus)), set()).update(names)
        self._other_gres.update(name for name, _ in resources if name not in ("gpu", "mps", "shard"))
        self._by_partition.setdefault(partition, set()).update(names)
        for feature in filter(None, row["avail_features"].lower().split(",")):
            self._by_feature.setdefault(feature.strip(), set()).update(names)
        self._default = partition if row["partition"].endswith("*") else self._default
        times = {"max_time": row["timelimit"], "default_time": row["defaulttime"]}
        self._limits[partition] = {
            name: timedelta(milliseconds=parse_span(text)) for name, text in times.items() if text
        }

    def drafted(self) -> Hardware:
        clusters: list[dict[str, Any]] = []
        members: dict[str, set[str]] = {}
        for (kind, gpus), names in self.by_gpus.items():
            name = unused_name(as_name(kind or ("gpu" if gpus else "cpu")), clusters)
            clusters.append({"name": name, "gpu_type": kind, "nodes": len(names), "gpus_per_node": gpus})
            members[name] = names
        notes = [f"Cluster {name} is for {node_ranges.fold(sorted(names))}." for name, names in members.items()]
        partitions = {}
        for name, names in self._by_partition.items():
            partitions[name] = {"clusters": [each for each in members if members[each] & names], **self._limits[name]}
            if wider := [each for each in members if members[each] & names and members[each] - names]:
                notes.append(f"Partition {name} had only some nodes of {listed(wider)}, and now has them all.")
        features = {
            name: {"clusters": whole}
            for name, names in self._by_feature.items()
            if (whole := [each for each in members if members[each] <= names])
        }
        if partial := sorted(self._by_feature.keys() - features.keys()):
            notes.append(f"Left out, since only some nodes of a cluster have them: the features {listed(partial)}.")
        if ignored := sorted(map(as_name, self._other_gres)):
            notes.append(f"Jobs may ask for {listed(ignored)}, which nobody counts.")
        slurm = {"partitions": partitions, "default_partition": self._default, "features": features}
        return Hardware(clusters, slurm | {"ignored_gres": ignored}, notes)
