"""The clusters that a new job accepts, and the rules of residency that bind it."""

import dataclasses
from collections.abc import Collection, Iterable
from contextlib import suppress

from allot_api.catalogue import Premises
from allot_core.admission import InadmissibleError
from allot_core.geography import NO_WISHES, Geography, Wishes
from allot_core.residency import Rule, accepted_clusters
from allot_protocol.problems import ProblemError
from allot_protocol.site import how_to_name
from allot_protocol.specs import JobSpec
from allot_store.settings import known_cluster


def check_names(premises: Premises, spec: JobSpec) -> None:
    venues = premises.geography.venues.values()

    def check(field: str, kind: str, known: Iterable[str | None]) -> None:
        if given := getattr(spec, field):
            _check(field, kind, [given] if isinstance(given, str) else given, [*dict.fromkeys(filter(None, known))])

    check("regions", "region", regions := premises.settings.region_names)
    check("near", "region", regions)
    check("gpu_types", "GPU type", (venue.gpu_type for venue in venues))
    check("datasets", "dataset", premises.geography.datasets)
    check("labels", "cluster label", (label for venue in venues for label in venue.labels))
    for field in ("require_same", "prefer_same"):
        check(field, "node label", (label for labels in premises.domains.values() for label in labels))
    if spec.mig and not premises.mig_parts:
        cause = f"There is no MIG profile '{spec.mig}': no node has MIG instances."
        raise ProblemError(422, cause, "An admin makes them with nvidia-smi. Until then, ask for a whole GPU.", "mig")
    check("mig", "MIG profile", premises.mig_parts)


def _check(field: str, kind: str, names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ProblemError(422, f"There is no {kind} '{unknown[0]}'.", how_to_name(kind, unknown[0], known), field)


def settle_clusters(premises: Premises, spec: JobSpec, rules: list[Rule], wishes: Wishes) -> list[str]:
    if not (spec.clusters or rules or premises.geography.anywhere) and wishes is NO_WISHES:
        return premises.settings.cluster_names[:1]  # Most jobs, so it is worth a short way.
    named = [known_cluster(premises.settings, name, "clusters") for name in dict.fromkeys(spec.clusters)]

    def accepted(geography: Geography) -> list[str]:
        return accepted_clusters(geography, rules, wishes, named, spec.gpu_types, spec.labels)

    if not named and (apt := _apt_part(premises, spec, rules)):
        # A refusal is to speak of the whole site.
        with suppress(InadmissibleError):
            return accepted(apt)
    return accepted(premises.geography)


def _apt_part(premises: Premises, spec: JobSpec, rules: list[Rule]) -> Geography | None:
    """The clusters of the kind that it needs, if not all are."""
    whole, without_gpus = premises.geography, premises.clusters_without_gpus
    is_cpu_session = spec.session and not (spec.gpus or spec.mig)
    if spec.mig:
        apt = [name for name, kinds in premises.nodes.items() if any(spec.shape.fits([(k, 4096)]) for k in kinds)]
    elif spec.require_same:
        apt = [name for name, labels in premises.domains.items() if spec.require_same in labels]
    elif is_cpu_session:
        apt = without_gpus
    elif spec.gpus and rules and without_gpus:
        apt = [name for name in whole.venues if name not in without_gpus]
    else:
        return None
    venues = {name: whole.venues[name] for name in apt}
    return dataclasses.replace(whole, venues=venues, anywhere=whole.anywhere and not is_cpu_session) if apt else None
