"""Finds the budgets, clusters and classes that Slurm's names stand for, and the names that those go by.

A name from the site's `slurm:` settings comes first. The names that Allot itself uses work beside them.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TypeVar

from allot_api.infra.site_cache import Inventory
from allot_api.views.jobs import User
from allot_core.api.units import listed
from allot_protocol.base.fields import did_you_mean
from allot_protocol.jobs.classes import class_names
from allot_protocol.jobs.slurm import HIGHEST_INDEX
from allot_protocol.settings.slurm import USUAL_QOS, PartitionSpec
from allot_protocol.slurm import refusals
from allot_protocol.slurm.fields import SlurmFields
from allot_protocol.slurm.geometry import MemoryDefaults
from allot_protocol.slurm.refusals import SlurmRefusalError
from allot_protocol.views.slurm import Account, Partition, Qos, SlurmNames
from allot_store.budget_edits import Budgets

_Meaning = TypeVar("_Meaning")


class SiteNames:
    """The site under the names that Slurm's commands use. Each look-up refuses an unknown name in Slurm's words."""

    def __init__(self, inventory: Inventory, budgets: Budgets) -> None:
        self._inventory, self._budgets = inventory, budgets
        self._clusters, self._mapped = inventory.settings.clusters, inventory.settings.slurm

    @cached_property
    def partitions(self) -> dict[str, PartitionSpec]:
        """The partitions that the site lists, and then one for each cluster that is in none of those."""
        covered = {name for each in self._mapped.partitions.values() for name in self.clusters_of(each)}
        others = (each.name for each in self._clusters if each.name not in {*covered, *self._mapped.partitions})
        return self._mapped.partitions | {name: PartitionSpec(clusters=[name]) for name in others}

    @property
    def default_partition(self) -> str:
        return self._mapped.default_partition or next(iter(self.partitions))

    def partition(self, name: str) -> PartitionSpec:
        if name in self.partitions:
            return self.partitions[name]
        if name in self._inventory.nodes:
            return PartitionSpec(clusters=[name])
        raise _unknown(refusals.PARTITION, "partition", "partition", name, self.partitions)

    def clusters_of(self, partition: PartitionSpec) -> list[str]:
        return partition.among(self._clusters)

    def partition_of(self, clusters: Collection[str], record: SlurmFields | None = None) -> str:
        """Returns the first partition that has all of these clusters, or else one for each, with commas between.

        The partitions that a job's `record` names come before the others.
        """
        own = [name for name in ((record and record.partition) or "").split(",") if name in self.partitions]

        def first_with(wanted: Collection[str]) -> str | None:
            names = dict.fromkeys((*own, self.default_partition, *self.partitions))
            return next((name for name in names if set(wanted) <= set(self.clusters_of(self.partition(name)))), None)

        return first_with(clusters) or ",".join(dict.fromkeys(first_with([name]) or name for name in clusters))

    @cached_property
    def _accounts(self) -> dict[str, list[str]]:
        """Maps each budget's path to its names, the usual one first."""
        tree, paths = self._budgets.tree, self._budgets.by_path
        names: dict[str, list[str]] = {path: [] for path in paths}
        for name, key in self._mapped.accounts.items():
            if not tree.budgets[key].archived:
                names[tree.path(key)].append(name)
        taken = {name.lower() for each in names.values() for name in each}
        last_names = Counter(tree.budgets[key].name.lower() for key in paths.values())
        for path, key in paths.items():
            last = tree.budgets[key].name
            is_free = last_names[last.lower()] == 1 and last.lower() not in taken
            names[path] = names[path] or [last if is_free else path]
        return names

    def account_of(self, path: str) -> str:
        return self._accounts.get(path, [path])[0]

    def budget(self, account: str) -> str | None:
        """Returns the id of the budget that an account stands for, if there is one."""
        return self._budgets.by_account(account, self._mapped.accounts)

    def default_account(self, user: User) -> str | None:
        """Returns the account that the site has set for a user, while they may charge it."""
        if (stored := self._mapped.default_accounts.get(user.name)) is None:
            return None
        tree, key = self._budgets.tree, self._mapped.accounts.get(stored, stored)
        if tree.budgets[key].archived or not self.leaves_for(user, key):
            return None
        return self.account_of(tree.path(key)) if stored == key else stored

    def leaves_for(self, user: User, budget: str | None) -> list[str]:
        """Returns the paths of the leaves that a user may charge in a budget, or in all. One of their name is first."""
        budgets = self._budgets

        def within(paths: Collection[str]) -> list[str]:
            return [path for path in paths if budget is None or budget in budgets.tree.lineage[budgets.leaves[path]]]

        paths = within(budgets.leaves_of(user.name)) or within(budgets.leaves if user.admin else ())
        return sorted(paths, key=lambda path: path.rpartition("/")[2] != user.name)

    @cached_property
    def _qos(self) -> dict[str, str | None]:
        classes = class_names(self._inventory.settings.classes)
        mapped = {name.lower() for name in self._mapped.qos}
        natural: dict[str, str | None] = {USUAL_QOS: None} | {name: name for name in classes}
        return self._mapped.qos | {name: each for name, each in natural.items() if name.lower() not in mapped}

    def job_class(self, qos: str) -> str | None:
        if qos.lower() not in map(str.lower, self._qos):
            raise _unknown(refusals.QOS, "qos", "QOS", qos, self._qos)
        return _look_up(self._qos, qos)

    def qos_of(self, job_class: str | None) -> str:
        return next((name for name, each in self._qos.items() if job_class and each == job_class), USUAL_QOS)

    @cached_property
    def _gpu_types(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for cluster in self._clusters:
            if cluster.gpu_type:
                found.setdefault(re.sub(r"\s+", "_", cluster.gpu_type.lower()), []).append(cluster.name)
        return found

    @cached_property
    def features(self) -> dict[str, list[str]]:
        """Maps each feature to its clusters. A label is one by its value, or by its name if it is true."""
        found = {name: list(clusters) for name, clusters in self._gpu_types.items()}
        for cluster in self._clusters:
            for label, value in cluster.labels.items():
                feature = {"true": label, "yes": label, "false": "", "no": ""}.get(value.lower(), value).lower()
                if feature and cluster.name not in found.setdefault(feature, []):
                    found[feature].append(cluster.name)
        return found | {name.lower(): each.among(self._clusters) for name, each in self._mapped.features.items()}

    @cached_property
    def gres_types(self) -> dict[str, list[str]]:
        """Maps each type of GPU, and each MIG profile, to its clusters."""
        with_mig = {
            profile: [name for name, kinds in self._inventory.nodes.items() if any(k.units_of(profile) for k in kinds)]
            for profile in self._inventory.mig_parts
        }
        mapped = {name.lower(): each.among(self._clusters) for name, each in self._mapped.gres_types.items()}
        return self._gpu_types | with_mig | mapped

    def having(self, feature: str) -> set[str]:
        """Returns the clusters that have a feature, which may also be a label as `name=value`."""
        label, _, value = feature.partition("=")
        labelled = [each.name for each in self._clusters if each.labels.get(label) == value]
        if not (found := self.features.get(feature.lower()) or labelled or self._with_word(feature)):
            raise _unknown(refusals.FEATURE, "constraint", "feature", feature, self.features)
        return set(found)

    def with_gpu_type(self, name: str) -> tuple[set[str], str | None]:
        """Returns the clusters that have a type of GPU, and the MIG profile that it names, if it does."""
        if mapped := _look_up(self._mapped.gres_types, name):
            return set(mapped.among(self._clusters)), mapped.mig
        # Slurm calls an instance after its GPU too, as in nvidia_a100_1g.10gb.
        for profile in (each for each in self._inventory.mig_parts if f"_{name}".endswith(f"_{each}")):
            return set(self.gres_types[profile]), profile
        if not (found := self.gres_types.get(name) or self._with_word(name)):
            raise _unknown(refusals.GRES, "gres", "GPU type", name, self.gres_types)
        return set(found), None

    def _with_word(self, word: str) -> list[str]:
        """Returns the clusters whose GPU type holds this word, as A100-80GB holds a100."""
        types = self._gpu_types.items()
        return [name for kind, clusters in types if word.lower() in re.split("[-_]", kind) for name in clusters]

    @property
    def memory_defaults(self) -> MemoryDefaults:
        sizes = (self._mapped.def_mem_per_cpu, self._mapped.def_mem_per_gpu)
        return MemoryDefaults(*(size and max(1, size // 2**20) for size in sizes))

    def view(self, user: User) -> SlurmNames:
        leaves = self._budgets.leaves
        partitions = [
            Partition(
                name=name,
                clusters=self.clusters_of(each),
                is_default=name == self.default_partition,
                default_time=each.default_time,
                max_time=each.max_time,
                qos=each.qos,
            )
            for name, each in (
                self.partitions | {self.default_partition: self.partition(self.default_partition)}
            ).items()
        ]
        return SlurmNames(
            cluster_name=self._mapped.cluster_name,
            partitions=partitions,
            accounts=[
                Account(name=name, budget=path, is_leaf=path in leaves)
                for path, names in self._accounts.items()
                for name in names
            ],
            qos=[Qos(name=name, job_class=each) for name, each in self._qos.items()],
            features=self.features,
            gres_types=self.gres_types,
            default_account=self.default_account(user) or next(map(self.account_of, self.leaves_for(user, None)), None),
            max_array_size=HIGHEST_INDEX + 1,
            def_mem_per_cpu=self.memory_defaults.per_cpu,
            def_mem_per_gpu=self.memory_defaults.per_gpu,
        )


def _look_up(entries: Mapping[str, _Meaning], name: str) -> _Meaning | None:
    """Finds a name in any letter case, as Slurm does."""
    if name in entries:
        return entries[name]
    return next((meaning for known, meaning in entries.items() if known.lower() == name.lower()), None)


def _unknown(words: str, field: str, kind: str, name: str, known: Collection[str]) -> SlurmRefusalError:
    choices = f"The site has {listed([*known])}. " if known else ""
    remedy = f"{did_you_mean(name, known)}{choices}An admin maps other names under `slurm:` in site.yaml."
    return SlurmRefusalError(words, field, f"There is no {kind} {name[:80]!r}.", remedy)
