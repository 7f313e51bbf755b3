"""Refuses jobs that could never run, with the cause and a remedy. A job that merely has to wait is admitted."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from allot_core.admission.protection import longest_grace, longest_protection
from allot_core.admission.request_text import describe_request
from allot_core.base.formatting import count, duration, moment
from allot_core.base.geography import Aim, ClusterInfo, Wishes
from allot_core.base.policy import Policy
from allot_core.base.resources import MILLI, Resources, Shape
from allot_core.filters.registry import filters_of
from allot_core.model.budgets import BudgetTree


class InadmissibleError(Exception):
    """The job can never run as it was submitted. `field` names the field of the job that is at fault."""

    def __init__(self, field: str, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.field, self.cause, self.remedy = field, cause, remedy


class RuntimeTerms(NamedTuple):
    """How long a job is protected from preemption, and how long it has to exit once it is told to stop."""

    min_runtime: int
    grace: int


def resolve_runtime_terms(
    policy: Policy,
    min_runtime: int | None,
    grace: int | None,
    *,
    is_far_from_gpus: bool = False,
    is_session: bool = False,
    time_limit: int | None = None,
) -> RuntimeTerms:
    """Fills in the site's defaults and enforces its limits, which are wider in clusters without GPUs."""
    longest = longest_protection(policy, is_far_from_gpus=is_far_from_gpus)
    if min_runtime is None:
        min_runtime = longest if is_far_from_gpus and is_session else min(policy.default_min_runtime, longest)
        min_runtime = min(min_runtime, time_limit or min_runtime)
    if min_runtime > longest:
        limit = duration(longest)
        raise InadmissibleError(
            "min_runtime",
            f"min_runtime is {duration(min_runtime)}, and this site protects a job for at most {limit}.",
            f"Ask for {limit} or less. The job may run longer; it is just not protected.",
        )
    if grace is None:
        grace = min(policy.default_grace, policy.max_grace)
    if grace > policy.max_grace:
        limit = duration(policy.max_grace)
        raise InadmissibleError(
            "grace", f"grace is {duration(grace)}, and this site allows {limit}.", f"Ask for {limit} or less."
        )
    return RuntimeTerms(min_runtime, min(grace, longest_grace(policy, min_runtime)))


def check_deadline(deadline: int | None, now: int) -> None:
    """Refuses a deadline that has passed. One that is merely too near is admitted, and the job is warned."""
    if deadline is not None and deadline <= now:
        cause = f"The deadline, {moment(deadline)}, has passed."
        raise InadmissibleError("deadline", cause, "Give a later one, or none.")


def check_hours(wishes: Wishes, clusters: Mapping[str, ClusterInfo]) -> None:
    """Refuses a deadline before the earliest start, and a wait for cheap or clean hours that are not known."""
    if wishes.deadline and wishes.not_before and wishes.deadline <= wishes.not_before:
        cause = f"The job is to end by {moment(wishes.deadline)}, and not to start before {moment(wishes.not_before)}."
        raise InadmissibleError("deadline", cause, "Move one of the two.")
    figure = {Aim.CHEAPEST: "price", Aim.CLEANEST: "carbon"}.get(wishes.flexible or Aim.ANY)
    if figure and all(getattr(info, figure) is None for info in clusters.values()):
        raise InadmissibleError(
            "flexible",
            f"The {wishes.flexible} hours are not known: site.yaml gives no `{figure}` for {' or '.join(clusters)}.",
            "Wait for the quietest hours, or accept a cluster that has one.",
        )


def check_caps(
    tree: BudgetTree, budget: str, shape: Shape, named_milligpus: int = 0, kinds: Iterable[Resources] = ()
) -> None:
    """Refuses a job that is larger than a cap of its budget.

    `named_milligpus` is what a replica's named dimensions, such as a MIG instance, come to in thousandths of a GPU.
    `kinds` are the nodes that it may use, of which an exclusive job holds all GPUs.
    """
    size, cap = (shape.gpus + named_milligpus / MILLI) * shape.replicas, tree.tightest_cap[budget]
    if shape.exclusive:
        size = max(size, shape.most_milligpus(kinds) / MILLI)
    if cap and size > cap[1]:
        whose = ", which are all those of its nodes" * shape.exclusive
        raise InadmissibleError(
            "gpus",
            f"The job needs {count(size, 'GPU')} at once{whose}, and {tree.path(cap[0])} is capped at {cap[1]}.",
            "Ask for fewer, or ask the budget's manager to raise the cap.",
        )


def check_topology(shape: Shape, label: str, domains: Mapping[str, Sequence[Counter[Resources]]]) -> None:
    """Refuses a gang that no one rack or other domain could hold.

    `domains` holds, for each cluster that the job accepts, the nodes that share each value of the label.
    """
    most = max((shape.places_on(nodes.items()) for each in domains.values() for nodes in each), default=0)
    if most < shape.replicas:
        where = _where(shape, domains)
        found = f"the largest in {where} holds {count(most, 'such replica')}"
        raise InadmissibleError(
            "require_same",
            f"The job needs {describe_request(shape)}, and "
            f"{found if any(domains.values()) else f'no node of {where} has that label'}.",
            "Ask for fewer replicas or another cluster, or use prefer_same.",
        )


def _where(shape: Shape, clusters: Iterable[str]) -> str:
    return " or ".join(clusters) + (" that it may use" if filters_of(shape) else "")


def check_hardware(shape: Shape, clusters: Mapping[str, Counter[Resources]]) -> None:
    """Refuses a job that would not fit even on empty nodes, and names the resource that is short.

    `clusters` holds the kinds and counts of nodes in each cluster that the job may use, whether they are up or down.
    """
    if any(shape.fits(nodes.items()) for nodes in clusters.values()):
        return
    where = _where(shape, clusters)
    kinds = [kind for nodes in clusters.values() for kind in nodes]
    if not kinds and filters_of(shape):
        cause = f"No node of {' or '.join(clusters)} is left for a job that needs {describe_request(shape)}."
        raise InadmissibleError("clusters", cause, "Allow it more nodes, or name other clusters.")
    if not kinds:
        raise InadmissibleError(
            "clusters",
            f"There are no nodes in {where}.",
            "An admin adds one with `allot nodes add`, or starts pretend ones with `allot up --virtual 2x8`.",
        )
    for name, _ in shape.named:
        if not (kinds := [kind for kind in kinds if kind.units_of(name)]):
            cause = f"No node in {where} has a MIG instance of {name}."
            raise InadmissibleError("mig", cause, "`allot nodes` shows which do.")
    if shape.gpus > (most := max(kind.gpus for kind in kinds)):
        raise InadmissibleError(
            "gpus",
            f"Each replica needs {count(shape.gpus, 'GPU')}, and the largest node in {where} has {most}.",
            f"Ask for {most} or fewer for each replica, and for more replicas.",
        )
    kinds = [kind for kind in kinds if kind.gpus >= shape.gpus]
    if (shape.millicpus or 0) > (most := max(kind.millicpus for kind in kinds)):
        cause = f"Each replica needs {count((shape.millicpus or 0) / MILLI, 'CPU')}"
        raise InadmissibleError(
            "cpus", f"{cause}, and the largest node in {where} has {most / MILLI:g}.", "Ask for fewer."
        )
    if (shape.memory or 0) > (most := max(kind.memory for kind in kinds)):
        cause = f"Each replica needs {(shape.memory or 0) / 2**30:,.1f} GiB of memory"
        raise InadmissibleError(
            "memory",
            f"{cause}, and the largest node in {where} has {most / 2**30:,.1f} GiB.",
            "Ask for less.",
        )
    places = max(shape.places_on(nodes.items()) for nodes in clusters.values())
    raise InadmissibleError(
        "replicas",
        f"The job needs {describe_request(shape._replace(topology=None))}, and the nodes of {where} have the "
        f"GPUs, CPUs and memory for {count(places, 'such replica')}.",
        "Ask for fewer or smaller replicas.",
    )
