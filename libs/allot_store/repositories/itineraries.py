"""Converts a job's wishes and itinerary to and from JSON. The keys are a stored format, so they are spelt out."""

from typing import Any

from allot_core.api.model import NO_WISHES, Aim, Itinerary, Job, TimeSlot, Wishes


def stored_wishes(wishes: Wishes) -> dict[str, Any]:
    return {
        "regions": wishes.regions,
        "datasets": wishes.datasets,
        "near": wishes.near,
        "not_before": wishes.not_before,
        "deadline": wishes.deadline,
        "flexible": wishes.flexible,
        "estimate": wishes.estimate,
        "sponsor": wishes.sponsor,
    }


def wishes_from(stored: dict[str, Any] | None) -> Wishes:
    if not stored:
        return NO_WISHES
    wishes = Wishes(**stored)
    aim = wishes.flexible and Aim(wishes.flexible)
    return wishes._replace(regions=tuple(wishes.regions), datasets=tuple(wishes.datasets), flexible=aim)


def stored_itinerary(itinerary: Itinerary) -> dict[str, Any]:
    job, slot = itinerary.job, itinerary.slot
    return {
        "openings": list(itinerary.openings.items()),
        "reason": itinerary.reason,
        "counts_on": itinerary.counts_on,
        "slot": slot and {"cluster": slot.cluster, "since": slot.since, "until": slot.until, "gpus": slot.gpus},
        "ran_in": itinerary.ran_in,
        "warning": itinerary.warning,
        "late_since": itinerary.late_since,
        "open_clusters": job.open_clusters,
        "urgency": job.urgency,
        "length": job.length,
    }


def restore_itinerary(job: Job, stored: dict[str, Any]) -> None:
    plan = (
        dict(stored["openings"]),
        stored["reason"],
        stored["counts_on"],
        stored["slot"] and TimeSlot(**stored["slot"]),
    )
    job.itinerary = Itinerary(job, *plan, stored["ran_in"], stored["warning"], stored["late_since"])
    job.open_clusters, job.urgency, job.length = tuple(stored["open_clusters"]), stored["urgency"], stored["length"]
    job.derive()
