"""Works out what each listed job asked for, once for all the jobs whose specs agree in what is shown."""

import functools
import math
import operator
from datetime import datetime
from typing import Any

import msgspec
from sqlmodel import Session

from allot_api.admission.slurm.names import SiteNames
from allot_api.slurm_reports.users import Users
from allot_core.api.model import MILLI
from allot_protocol.base.units import parse_duration, parse_size
from allot_protocol.job_fields.declarations import JOB_FIELDS
from allot_protocol.jobs.slurm_filter import SlurmJobFilter
from allot_protocol.slurm.fields import SLURM_FIELDS
from allot_protocol.slurm.layout import cpus_on_nodes, tasks_on_nodes
from allot_protocol.views.base import from_json
from allot_protocol.views.job_fields import SlurmJob
from allot_protocol.views.slurm_reports import Part
from allot_store.budget_edits import Budgets
from allot_store.repositories import REFERENCE, SharedLists, group_id
from allot_store.tables import GroupRow, UserRow

MIB = 2**20
_AS_THEY_ARE = ("priority", "resumable", "exclusive")
_DETAILS = ("nodelist", "exclude", "command", "workdir", "image")
_SHOWN = (
    *("clusters", "job_class", "replicas", "min_replicas", "gpus", "mig", "cpus", "memory"),
    *("time_limit", "timeout", "not_before", "deadline", *_AS_THEY_ARE),
)
_NOT_SHOWN = ("array_index", "notices", "script", "export")
_NEED = operator.itemgetter("gpus", "millicpus", "memory")
_UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, msgspec.DecodeError)


@functools.cache
def _decoder(details: bool, is_trusted: bool) -> msgspec.json.Decoder[Any]:
    """Returns a decoder of stored specs that skips all but the fields which this reader is shown."""

    def struct(names: list[str], **parts: Any) -> Any:
        fields = [(name, parts.get(name, Any), None) for name in (*names, *parts)]
        return msgspec.defstruct("Shown", fields, omit_defaults=True, rename={"job_class": "class"})

    with_private = details and is_trusted
    record = [name for name, each in SLURM_FIELDS.items() if with_private or not each.private]
    more = [REFERENCE, *(name for name in _DETAILS if with_private or not JOB_FIELDS[name].private)] if details else []
    slurm = struct([name for name in record if name not in _NOT_SHOWN])
    return msgspec.json.Decoder(struct([*_SHOWN, *more], slurm=slurm | None))


class SharedRequest:
    """One entry of a page's `requests`, which also says what its jobs hold when they run."""

    def __init__(self, position: int, shown: dict[str, Any]) -> None:
        self.position, self.shown, self.record = position, shown, from_json(SlurmJob, shown["slurm"])
        self.is_array = self.record.array_job_id is not None
        self._sizes: dict[tuple[Any, ...], list[tuple[int, int]]] = {}

    def parts(self, replicas: list[dict[str, Any]]) -> list[Part]:
        """Returns what each stored replica of an attempt holds. A Slurm job's CPUs are those that it was told of."""
        needs = tuple(_NEED(each["need"]) for each in replicas)
        if (sizes := self._sizes.get(needs)) is None:
            if self.shown["is_native"]:
                cpus = [math.ceil(millicpus / MILLI) for _, millicpus, _ in needs]
            else:
                cpus = cpus_on_nodes(self.record, len(needs), *needs[0][:2])
            sizes = [(count, _memory(self.record, count, need[2])) for count, need in zip(cpus, needs, strict=True)]
            self._sizes[needs] = sizes
        return [Part(each["node"], *size, each["gpus"]) for each, size in zip(replicas, sizes, strict=True)]


def _memory(record: SlurmJob, cpus: int, of_a_replica: int) -> int:
    """Returns the MiB on one node. Replicas are all alike, whereas Slurm gives less to a node with fewer tasks."""
    held = of_a_replica // MIB
    return min(held, record.mem_per_cpu * cpus) if record.mem_per_cpu else held


class Requests:
    """Collects the distinct requests of one page, and leaves out those of other partitions, accounts and QOS."""

    def __init__(
        self,
        session: Session,
        names: SiteNames,
        budgets: Budgets,
        users: Users,
        reader: UserRow,
        wanted: SlurmJobFilter,
    ) -> None:
        self._session, self._names, self._tree, self._users = session, names, budgets.tree, users
        self._reader, self._is_admin, self._wanted = reader.name, reader.admin, wanted
        self._lists, self.site = SharedLists(session), names.view(reader)
        self._paths = {each.name.lower(): each.budget for each in self.site.accounts}
        self._known: dict[tuple[bytes, str, str | None, int | None], SharedRequest | None] = {}
        self.shown: list[dict[str, Any]] = []
        """Each as the JSON of a `Request`."""

    def of(self, spec: str, owner: str, budget: str | None, group: int | None) -> SharedRequest | None:
        """Returns the request of a job with this stored spec, or None if such jobs are not wanted."""
        try:
            decoder = _decoder(self._wanted.details, self._is_admin or owner == self._reader)
            return self._shared(msgspec.json.encode(decoder.decode(spec)), owner, budget, group)
        except _UNREADABLE:  # A damaged spec must not keep other jobs from being listed.
            return self._shared(b"{}", owner, budget, group)

    def _shared(self, *key: Any) -> SharedRequest | None:
        if key not in self._known:
            request = self._known[key] = self._new(msgspec.json.decode(key[0]), *key[1:])
            self.shown += [request.shown] if request else []
        return self._known[key]

    def _new(self, spec: dict[str, Any], owner: str, budget: str | None, group: int | None) -> SharedRequest | None:
        path = budget and self._tree.path(budget)
        record = spec.get("slurm") or {
            "partition": self._names.partition_of(spec.get("clusters", [])),
            "qos": self._names.qos_of(spec.get("class")),
        }
        named = self._paths.get((record.get("account") or "").lower())
        if path and not f"{path}/".startswith(f"{named}/"):  # An edit of the tree may have moved or renamed its budget.
            record["account"] = self._names.account_of(path)
        if not self._is_wanted(record, path):
            return None
        if "slurm" in spec and _has_default_memory(spec, self.site.def_mem_per_cpu):
            record["mem_per_cpu"] = self.site.def_mem_per_cpu
        spec, limit = self._lists.whole(spec), spec.get("time_limit") or spec.get("timeout")
        shown: dict[str, Any] = {
            "user": self._users.shown(owner),
            "is_mine": owner == self._reader,
            "is_native": "slurm" not in spec,
            "slurm": record,
            "time_limit": limit and math.ceil(parse_duration(limit).total_seconds()),
            **{name: spec[name] for name in (*_AS_THEY_ARE, *_DETAILS) if name in spec},
            **{name: _unix_time(spec[name]) for name in ("not_before", "deadline") if name in spec},
        }
        request = SharedRequest(len(self.shown), shown)
        shown.update(_size(spec, request.record))
        if request.is_array and group is not None:
            shown |= {"group": group_id(group), "array_limit": self._session.get_one(GroupRow, group).limit}
        return request

    def _is_wanted(self, record: dict[str, Any], path: str | None) -> bool:
        wanted = self._wanted
        accounts = {each.lower() for each in wanted.account}
        is_charged = path is not None and path in map(self._paths.get, accounts)
        return (
            (not wanted.partition or not set(wanted.partition).isdisjoint((record.get("partition") or "").split(",")))
            and (not wanted.qos or (record.get("qos") or "").lower() in map(str.lower, wanted.qos))
            and (not accounts or is_charged or (record.get("account") or "").lower() in accounts)
        )


def _has_default_memory(spec: dict[str, Any], per_cpu: int | None) -> bool:
    """Says whether a job named no memory and got the site's default for each CPU, which Slurm shows as if asked for."""
    if not per_cpu or spec["slurm"].keys() & {"mem", "mem_per_cpu", "mem_per_gpu"} or "memory" not in spec:
        return False
    return bool(parse_size(spec["memory"]) == per_cpu * MIB * spec.get("cpus", 1))


def _size(spec: dict[str, Any], record: SlurmJob) -> dict[str, int]:
    most, gpus = spec.get("replicas", 1), spec.get("gpus") or int("mig" in spec)
    nodes, millicpus = spec.get("min_replicas", most), round(spec.get("cpus", 1) * MILLI)
    cpus = cpus_on_nodes(record, nodes, gpus, millicpus) if "slurm" in spec else [math.ceil(millicpus / MILLI)] * nodes
    memory = parse_size(spec["memory"]) if "memory" in spec else 0
    return {
        "nodes": nodes,
        "max_nodes": most,
        "tasks": sum(tasks_on_nodes(record, nodes)),
        "cpus": sum(cpus),
        "gpus": gpus * nodes,
        "memory": sum(_memory(record, each, memory) for each in cpus),
    }


def _unix_time(written: str) -> int:
    return int(datetime.fromisoformat(written).timestamp())
