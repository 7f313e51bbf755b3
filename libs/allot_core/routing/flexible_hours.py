"""Chooses the cleanest, cheapest or quietest hours and cluster for a job whose start is flexible."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from allot_core.base.formatting import moment
from allot_core.base.geography import Aim
from allot_core.base.policy import DAY
from allot_core.base.resources import MILLI
from allot_core.model.jobs import Job, TimeSlot
from allot_core.routing.preferences import Offer, time_left
from allot_core.state.site import Site

_WEEK, _MOST_STARTS = 7 * DAY, 168
_UNITS = {
    Aim.CLEANEST: "{:,.1f} kg of CO2",
    Aim.CHEAPEST: "price of {:,.2f}",
    Aim.QUIETEST: "{:.0%} of its GPUs in use",
}


class Choice(NamedTuple):
    """The hours that were chosen for a flexible job, with the sentence that tells its owner why."""

    slot: TimeSlot
    reason: str


def choose_hours(site: Site, job: Job, offers: Sequence[Offer], earliest: int, latest: int) -> Choice | None:
    """Returns the best hours, the earliest among equals, or None if other flexible jobs have taken them all."""
    aim, length, step = _aim_of(site, job, offers), time_left(site, job), site.policy.flexible_step
    stride = step * max(1, math.ceil((latest - earliest) / step / _MOST_STARTS))
    starts = [earliest, *range(earliest - earliest % step + step, latest + 1, stride)]
    up = [offer for offer in offers if math.isfinite(offer.wait)] or offers
    options = sorted(
        (round(figure, 6), start, place)
        for place, offer in enumerate(up)
        for start in starts
        if start == earliest or start + offer.transfer.time <= latest
        if (figure := _figure(site, aim, offer, job, start, start + length)) is not None
    )
    for figure, start, place in options:
        if _has_room(site, slot := TimeSlot(up[place].cluster, start, start + length, job.size)):
            at_once, _, home = min((each for each in options if each[1] == earliest), key=lambda each: each[2])
            reason = (
                f"Its {aim} hours are on {slot.cluster} from {moment(start)}: an estimated {_UNITS[aim].format(figure)}"
            )
            if (start, place) != (earliest, home):
                reason += f", against an estimated {_UNITS[aim].format(at_once)} at once on {up[home].cluster}"
            return Choice(slot, f"{reason}.")
    return None


def count_slot(site: Site, slot: TimeSlot | None, sign: int) -> None:
    """Adds a slot's GPUs to those that flexible jobs plan to use, or takes them away if `sign` is -1."""
    if slot is None:
        return
    for key in _steps(site, slot):
        site.planned[key] += sign * slot.gpus
        if not site.planned[key]:
            del site.planned[key]


def _aim_of(site: Site, job: Job, offers: Sequence[Offer]) -> Aim:
    cluster_info = [site.geography.info_of(offer.cluster) for offer in offers]
    known = {
        Aim.CLEANEST: any(info.carbon for info in cluster_info),
        Aim.CHEAPEST: any(info.price for info in cluster_info),
        Aim.QUIETEST: True,
    }
    return next(aim for aim in (job.wishes.flexible, *known) if aim and known.get(aim))


def _figure(site: Site, aim: Aim, offer: Offer, job: Job, since: int, until: int) -> float | None:
    if aim is Aim.QUIETEST:
        if (cluster := site.clusters.get(offer.cluster)) is None or not cluster.milligpus:
            return None
        # The last day stands for any that lies ahead, and the same hours a week before know of weekends.
        past = cluster.fair_share.past_use()
        return round((past.mean(since, until) + past.mean(since - _WEEK, until - _WEEK)) / 2 / cluster.milligpus, 2)
    cost, _, co2 = site.geography.info_of(offer.cluster).footprint(max(job.size, 1) * MILLI, since, until)
    return co2 if aim is Aim.CLEANEST else None if cost is None else cost + offer.transfer.cost


def _has_room(site: Site, slot: TimeSlot) -> bool:
    """Limits the GPUs that flexible jobs plan for one time.

    Otherwise all would choose one hour, and most would miss it.
    """
    cluster = site.clusters.get(slot.cluster)
    room = site.policy.flexible_part * (cluster.milligpus if cluster else 0) / MILLI - slot.gpus
    return all(site.planned[key] <= max(room, 0) for key in _steps(site, slot))


def _steps(site: Site, slot: TimeSlot) -> list[tuple[str, int]]:
    step = site.policy.flexible_step
    first = slot.since // step
    return [(slot.cluster, index) for index in range(first, min(-(-slot.until // step), first + _MOST_STARTS))]
