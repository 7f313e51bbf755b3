"""Derives a job's own fields from its `slurm` record, and completes that record."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

from allot_api.admission.classes import class_of
from allot_api.admission.slurm import node_sizes, times
from allot_api.admission.slurm.accounts import Payer, payer_of
from allot_api.admission.slurm.mail import mail_of
from allot_api.admission.slurm.names import SiteNames
from allot_api.admission.slurm.partitions import choose, node_kinds
from allot_api.infra.site_cache import Inventory
from allot_api.views.jobs import User
from allot_core.api.admission import permitted, rules_for
from allot_core.api.model import NO_WISHES
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.specs import JobSpec, SlurmRequest
from allot_protocol.settings.slurm import USUAL_QOS, PartitionSpec
from allot_protocol.slurm import refusals
from allot_protocol.slurm.fields import SETTLED_FIELDS
from allot_protocol.slurm.geometry import geometry_of
from allot_protocol.slurm.gres import gpus_of, resources_in
from allot_protocol.slurm.layout import compressed
from allot_protocol.slurm.refusals import SlurmRefusalError
from allot_store.budget_edits import Budgets

_LEAST_MIB = 4
_NOT_FOR_SLURM = ("image", "snapshot", "session", "ensemble")
_REPLICA = re.compile(r"\breplica(?=s?\b)")
_WORDS_BY_FIELD = {
    **dict.fromkeys(("gpus", "cpus", "memory", "mig", "clusters", "regions"), refusals.HARDWARE),
    **dict.fromkeys(("nodelist", "exclude"), refusals.NODE_NAME),
    "replicas": refusals.NODE_COUNT,
    "budget": refusals.ACCOUNT,
}


@contextmanager
def in_slurms_words() -> Iterator[None]:
    """Begins each refusal with the words that Slurm has for it, where it has some."""
    try:
        yield
    except SlurmRefusalError as refusal:
        raise ProblemError(refusal.status, refusal.cause, refusal.remedy, f"slurm.{refusal.field}") from None
    except ProblemError as refusal:
        if (words := _WORDS_BY_FIELD.get((problem := refusal.problem).field or "")) is None:
            raise
        cause, remedy = (_REPLICA.sub("node", text) for text in (refusal.cause, problem.remedy or ""))
        raise ProblemError(problem.status, f"{words}. {cause}", remedy, problem.field) from None


class Translation:
    """The fields that follow from one job's `slurm` record. It raises `SlurmRefusalError` if that cannot be met."""

    def __init__(
        self, inventory: Inventory, budgets: Budgets, user: User, spec: JobSpec, record: SlurmRequest, kind: str | None
    ) -> None:
        """`kind` is the class that the job implies, which is `sweep` for an array."""
        for field in (field for field in _NOT_FOR_SLURM if getattr(spec, field)):
            cause = f"A Slurm job runs on the node itself, in a folder that the node sees, and so takes no {field}."
            raise SlurmRefusalError(refusals.UNSUPPORTED, "kind", cause, "Leave it out, or use `allot run`.")
        self._inventory, self._budgets, self._spec, self._record = inventory, budgets, spec, record
        self._names, self._kind = SiteNames(inventory, budgets), kind
        self._notices: list[str | None] = [*record.notices]
        self._settled: dict[str, Any] = {name: each.default for name, each in SETTLED_FIELDS.items()}
        self._notice_of_cost: str | None = None
        self.fields: dict[str, Any] = {}

        payer = payer_of(self._names, budgets, user, record.account, spec.budget)
        self._notices.append(payer.notice)
        partition = self._place(payer)
        self._set_times(payer, partition)
        if self.fields["min_runtime"]:
            self._notices.append(self._notice_of_cost)
        mail = mail_of(record, inventory.settings, user.name, is_array=kind is not None)
        self.fields |= {"notify": mail.addresses, "notify_on": mail.events} if mail.addresses else {}
        self._settled |= {
            "account": payer.account,
            "cluster_name": inventory.settings.slurm.cluster_name,
            "notices": [*dict.fromkeys(filter(None, (*self._notices, *mail.notices)))],
        }
        self.fields |= {"budget": payer.path, "slurm": record.model_copy(update=self._settled)}

    def _class_defaults(self, qos: str | None) -> tuple[str | None, Mapping[str, Any]]:
        settings = self._inventory.settings
        name = self._names.job_class(qos or USUAL_QOS) or class_of(settings, self._spec, self._kind)
        return name, settings.classes[name].defaults() if name in settings.classes else {}

    def _place(self, payer: Payer) -> PartitionSpec:
        """Sets the job's clusters and size, and returns the first of its partitions."""
        inventory, spec, record, names = self._inventory, self._spec, self._record, self._names
        ignored = [name.lower() for name in inventory.settings.slurm.ignored_gres]
        gpus = gpus_of(record, ignored)
        unkept = (name for name, _ in resources_in(record.gres) if name != "gpu")
        self._notices += (f"This site does not count {name}, so none is set aside for the job." for name in unkept)
        apt, mig = names.with_gpu_type(gpus.type) if gpus.type else (set(inventory.nodes), None)

        rules = rules_for(
            inventory.geography, self._budgets.tree, self._budgets.leaves.get(payer.path or ""), NO_WISHES
        )
        of_class = self._class_defaults(record.qos)[1].get("clusters")
        preferred = set(permitted(inventory.geography, rules, of_class or inventory.nodes))
        preferred -= set(inventory.clusters_without_gpus if any(gpus[1:]) else ())
        choice = choose(names, inventory, spec, record, apt, preferred)
        partitions = times.allowing_its_time(record, choice.partitions)
        allowed = {name for each in partitions.values() for name in names.clusters_of(each)}
        clusters = [name for name in choice.clusters if name in allowed]

        listed = len(set(spec.nodelist) - set(spec.exclude))
        geometry_on = partial(geometry_of, record, gpus, defaults=names.memory_defaults, listed_nodes=listed)
        kinds = node_kinds(inventory, spec, clusters, mig)
        if record.exclusive and not mig and (alike := node_sizes.alike_nodes(inventory, spec, clusters, geometry_on)):
            clusters, kinds = alike.clusters, [kind for kind in kinds if kind.gpus == alike.gpus]
            self.fields["exclude"] = [*spec.exclude, *alike.larger]
            self._notices.append(alike.notice)
        geometry = geometry_on(kinds)
        self._notice_of_cost = node_sizes.notice_of_cost(inventory, spec, clusters, geometry, mig)
        if mig and geometry.gpus > 1:
            cause = f"It asks for {geometry.gpus} instances of {mig} on a node, and a job gets one on each."
            raise SlurmRefusalError(refusals.GRES, "gres", cause, "Ask for more nodes, or for a larger profile.")
        replicas = len(geometry.tasks)
        self._notices += geometry.notices
        self._settled |= {"partition": ",".join(partitions), "task_layout": compressed(geometry.tasks)}
        self.fields |= {
            "clusters": clusters,
            "replicas": replicas,
            "min_replicas": geometry.fewest_nodes if geometry.fewest_nodes < replicas else None,
            "gpus": geometry.gpus,
            "mig": mig,
            "cpus": geometry.cpus,
            "memory": geometry.mib and f"{max(geometry.mib, _LEAST_MIB)}M",
            "exclusive": record.exclusive,
            "one_per_node": replicas > 1,
            "leader": replicas > 1,
        }
        return next(iter(partitions.values()))

    def _set_times(self, payer: Payer, partition: PartitionSpec) -> None:
        """Sets the job's class, its time limit, its protection and its grace."""
        record, qos = self._record, self._record.qos or partition.qos
        job_class, defaults = self._class_defaults(qos)
        limit = times.time_limit_of(record, partition, defaults.get("time_limit"))
        is_far = self._inventory.is_far_from_gpus(self.fields["clusters"], has_gpus=self.fields["gpus"] > 0)
        of_class, why_free = defaults.get("min_runtime") if payer.path else timedelta(), ""
        if of_class == timedelta():
            why_free = f"The job's class is {job_class}. " if payer.path else "You have no budget to pay for the job. "
        protection = times.protection_of(self._inventory, record, limit, of_class, is_far=is_far)
        # A job that has no limit, and asked for none, was promised nothing that it should be warned of losing.
        if why_free or (protection < limit if limit else record.time_seconds == 0):
            self._notices.append(
                why_free + times.notice_of_preemption(protection, limit, resumable=self._spec.resumable)
            )
        self._settled["qos"] = qos or self._names.qos_of(job_class)
        self.fields |= {"job_class": job_class, "time_limit": limit, "min_runtime": protection}
        self.fields["grace"] = self._spec.grace or times.grace_of(record, self._inventory, protection)
        if not limit or protection < limit:
            self._notices.append(times.notice_of_late_signal(record, self.fields["grace"]))
