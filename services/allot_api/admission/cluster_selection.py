"""Works out which clusters a new job accepts, and refuses names that the site does not have."""

import dataclasses
from collections.abc import Collection, Iterable
from contextlib import suppress

from allot_api.infra.site_cache import Inventory
from allot_core.api.admission import InadmissibleError, Rule, accepted_clusters
from allot_core.api.model import NO_WISHES, Geography, Wishes
from allot_protocol.base.fields import did_you_mean
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.settings.site import how_to_name
from allot_store.repositories import known_cluster


def check_names(inventory: Inventory, spec: JobSpec) -> None:
    """Refuses a region, GPU type, dataset, label or MIG profile that the site does not have."""
    cluster_info = inventory.geography.cluster_info.values()

    def check(field: str, kind: str, known: Iterable[str | None]) -> None:
        if given := getattr(spec, field):
            _check(field, kind, [given] if isinstance(given, str) else given, [*dict.fromkeys(filter(None, known))])

    check("regions", "region", regions := inventory.settings.region_names)
    check("near", "region", regions)
    check("gpu_types", "GPU type", (info.gpu_type for info in cluster_info))
    check("datasets", "dataset", inventory.geography.datasets)
    check("labels", "cluster label", (label for info in cluster_info for label in info.labels))
    for field in ("require_same", "prefer_same"):
        check(field, "node label", (label for labels in inventory.domains.values() for label in labels))
    if spec.mig and not inventory.mig_parts:
        cause = f"There is no MIG profile '{spec.mig}': no node has MIG instances."
        raise ProblemError(422, cause, "An admin makes them with nvidia-smi. Until then, ask for a whole GPU.", "mig")
    check("mig", "MIG profile", inventory.mig_parts)


def check_node_names(inventory: Inventory, spec: JobSpec) -> None:
    """Refuses an unknown node.

    Only a new job is checked, since one that runs again may name a node that was removed since.
    """
    for field in ("nodelist", "exclude"):
        if unknown := next((name for name in getattr(spec, field) if name not in inventory.cluster_of), None):
            remedy = f"{did_you_mean(unknown, inventory.cluster_of)}`allot nodes` lists them."
            raise ProblemError(422, f"There is no node '{unknown}'.", remedy, field)


def _check(field: str, kind: str, names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ProblemError(422, f"There is no {kind} '{unknown[0]}'.", how_to_name(kind, unknown[0], known), field)


def select_clusters(inventory: Inventory, spec: JobSpec, rules: list[Rule], wishes: Wishes) -> list[str]:
    """Returns the clusters that a job accepts, the best first."""
    if not (spec.clusters or spec.nodelist or rules or inventory.geography.anywhere) and wishes is NO_WISHES:
        return inventory.settings.cluster_names[:1]  # Most jobs, so it is worth a short way.
    named = [known_cluster(inventory.settings, name, "clusters") for name in dict.fromkeys(spec.clusters)]
    if spec.nodelist:
        named = _clusters_of_nodelist(inventory, spec, named)

    def accepted(geography: Geography) -> list[str]:
        return accepted_clusters(geography, rules, wishes, named, spec.gpu_types, spec.labels)

    if not named and (apt := _suitable_clusters(inventory, spec, rules)):
        # A refusal is to speak of the whole site.
        with suppress(InadmissibleError):
            return accepted(apt)
    return accepted(inventory.geography)


def _clusters_of_nodelist(inventory: Inventory, spec: JobSpec, named: list[str]) -> list[str]:
    """Returns the clusters that the job names, or else those of its nodes, in the order of the list."""
    excluded = set(spec.exclude)
    if not (nodes := [name for name in spec.nodelist if name not in excluded]):
        raise InadmissibleError("exclude", "Every node of its nodelist is excluded.", "Leave at least one in.")
    if not (homes := list(dict.fromkeys(filter(None, map(inventory.cluster_of.get, nodes))))):
        raise InadmissibleError("nodelist", "Every node of its nodelist has been removed.", "Submit it with others.")
    if named and set(named).isdisjoint(homes):
        cause = f"Its nodelist has nodes of {' and '.join(homes)}, and none of {' or '.join(named)}."
        raise InadmissibleError("clusters", cause, "Leave the clusters out: they follow from the nodes.")
    return named or homes


def _suitable_clusters(inventory: Inventory, spec: JobSpec, rules: list[Rule]) -> Geography | None:
    """Returns the site narrowed to the clusters of the kind that the job needs, or None if that narrows nothing."""
    whole, without_gpus = inventory.geography, inventory.clusters_without_gpus
    is_cpu_session = spec.session and not (spec.gpus or spec.mig)
    if spec.mig:
        apt = [name for name, kinds in inventory.nodes.items() if any(spec.shape.fits([(k, 4096)]) for k in kinds)]
    elif spec.require_same:
        apt = [name for name, labels in inventory.domains.items() if spec.require_same in labels]
    elif is_cpu_session:
        apt = without_gpus
    elif spec.gpus and rules and without_gpus:
        apt = [name for name in whole.cluster_info if name not in without_gpus]
    else:
        return None
    cluster_info = {name: whole.cluster_info[name] for name in apt}
    return (
        dataclasses.replace(whole, cluster_info=cluster_info, anywhere=whole.anywhere and not is_cpu_session)
        if apt
        else None
    )
