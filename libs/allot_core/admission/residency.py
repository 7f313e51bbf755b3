"""Data residency: which clusters a job may run in.

Every rule that names regions binds the job, and its logs and checkpoints too.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from allot_core.admission.feasibility import InadmissibleError
from allot_core.base.geography import ClusterInfo, Geography, Wishes
from allot_core.model.budgets import BudgetTree


class Rule(NamedTuple):
    """A list of permitted regions, with the budget, dataset or job that imposes it."""

    source: str
    regions: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.source} allows {' or '.join(self.regions)}"


def rules_for(geography: Geography, tree: BudgetTree, budget: str | None, wishes: Wishes) -> list[Rule]:
    """Collects the rules that bind a job: those of its budget and all above it, of its datasets, and its own."""
    lineage = tree.lineage.get(budget or wishes.sponsor or "", ())
    datasets = ((name, geography.datasets[name]) for name in wishes.datasets if name in geography.datasets)
    return [
        *(Rule(f"budget {tree.path(key)}", regions) for key in lineage if (regions := tree.budgets[key].regions)),
        *(Rule(f"dataset {name}", dataset.regions) for name, dataset in datasets if dataset.regions),
        *([Rule("the job", wishes.regions)] if wishes.regions else []),
    ]


def permitted(geography: Geography, rules: Sequence[Rule], clusters: Iterable[str]) -> list[str]:
    """Returns those of the clusters that satisfy every rule."""
    return [name for name in clusters if all(geography.info_of(name).lies_in(rule.regions) for rule in rules)]


def why_nowhere(geography: Geography, rules: Sequence[Rule], clusters: Sequence[str]) -> str:
    """Explains why the rules permit none of these clusters."""
    said = ", and ".join(map(str, rules))
    if not (shared := set.intersection(*(set(rule.regions) for rule in rules))):
        return f"No region is left: {said}."

    def lies(name: str) -> str:
        info = geography.info_of(name)
        if info.region in shared:
            return f"{name} keeps logs and checkpoints in {info.store_region}"
        return f"{name} lies in {info.region or 'no region'}"

    return f"No cluster is left: {said}, but {' and '.join(map(lies, clusters[:4]))}."


def accepted_clusters(
    geography: Geography,
    rules: Sequence[Rule],
    wishes: Wishes,
    named: Sequence[str],
    gpu_types: Sequence[str],
    labels: Mapping[str, str],
) -> list[str]:
    """Returns the clusters that a new job accepts, its preferred one first.

    Those that a budget or a dataset rules out stay in the list, since the rules may change.
    """

    def suits(info: ClusterInfo) -> bool:
        return (not gpu_types or info.gpu_type in gpu_types) and labels.items() <= info.labels.items()

    if not (clusters := [name for name in named or geography.cluster_info if suits(geography.info_of(name))]):
        wanted = [
            *([" or ".join(gpu_types)] if gpu_types else []),
            *(f"{key}={value}" for key, value in labels.items()),
        ]
        cause = f"{'None of ' + ', '.join(named) if named else 'No cluster'} has {' and '.join(wanted)}."
        raise InadmissibleError("gpu_types" if gpu_types else "labels", cause, "`allot clusters` lists what each has.")
    if not (allowed := permitted(geography, rules, clusters)):
        remedy = "Name other regions or clusters, or have one of those rules changed."
        raise InadmissibleError("regions", why_nowhere(geography, rules, clusters), remedy)
    if named:
        return clusters
    if not (gpu_types or labels or wishes.regions or wishes.datasets or wishes.near or geography.anywhere):
        return allowed[:1]

    def order(name: str) -> tuple[bool, int]:
        region = geography.info_of(name).region
        return name not in allowed, wishes.regions.index(region) if region in wishes.regions else 0

    return sorted(
        (n for n in clusters if not wishes.regions or geography.info_of(n).region in wishes.regions), key=order
    )
