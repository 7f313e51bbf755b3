"""What can be wrong with a node, and which readings of its GPUs mean that something is."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from allot_core.model.xids import XidAction

XID, ECC, ROW_REMAP, GPU_MISSING, NVLINK, THROTTLING = "xid", "ecc", "row_remap", "gpu_missing", "nvlink", "throttling"
DRIVER, DISK, BURN_IN = "driver", "disk", "burn_in"
STUCK, CANNOT_LAUNCH, LAUNCHES = "stuck_process", "cannot_launch", "launches"
BUILT_IN_CHECKS = (
    *(XID, ECC, ROW_REMAP, GPU_MISSING, NVLINK, THROTTLING),
    *(DRIVER, DISK, BURN_IN, STUCK, CANNOT_LAUNCH, LAUNCHES),
)
INFINIBAND, CONTAINERS = "infiniband", "containers"
"""Built in too, unless the operator has a check of that name."""
UNREACHABLE = "unreachable"
"""Found by the scheduler, and only where the ladder has a power step."""
_FILLING_PART = 0.1


class Cure(StrEnum):
    """The least that may help."""

    RESET = "reset"
    REBOOT = "reboot"
    PERSON = "person"


class Harm(StrEnum):
    """To the work on the GPUs that a fault names, or on all of its node if it names none."""

    NONE = "none"
    POSSIBLE = "possible"
    """A job that fails there is not to blame."""
    CERTAIN = "certain"
    """The work is dead, whether or not its processes have noticed."""


@dataclass(frozen=True, slots=True)
class Fault:
    check: str
    detail: str
    cure: Cure = Cure.REBOOT
    harm: Harm = Harm.NONE
    gpus: tuple[int, ...] = ()
    culprits: tuple[tuple[str, int], ...] = ()
    """The job and the number of each attempt that has filled a disk."""
    suspects: tuple[tuple[str, int], ...] = ()
    """Those of each that wrote much of what filled it, but too little to be blamed the first time."""

    def touches(self, gpus: Sequence[int]) -> bool:
        return not self.gpus or not set(self.gpus).isdisjoint(gpus)


@dataclass(slots=True)
class GpuState:
    """A figure that the GPU does not give is None."""

    is_present: bool = True
    xids: list[int] = field(default_factory=list)
    """Since the reading before."""
    fatal_xids: list[int] = field(default_factory=list)
    """Those among them that the driver has called fatal."""
    recovery: Cure | None = None
    """What the GPU itself asks for."""
    may_finish_work: bool = False
    """It asks for that only once the work on it has ended."""
    error: str = ""
    """With which it has answered a query that it supports."""
    has_joined_fabric: bool | None = None
    """Behind an NVSwitch, CUDA fails until Fabric Manager has set the GPU up."""
    pci_address: str | None = None
    gpu_instance: int | None = None
    device_numbers: Sequence[tuple[int, int]] = ()
    ecc_errors: int | None = None
    """Uncorrected, since the last reset."""
    is_remap_pending: bool = False
    has_remap_failed: bool = False
    links: int | None = None
    is_slowed: bool = False
    processes: list[str] = field(default_factory=list)
    """Their names."""


@dataclass(slots=True)
class GpuHistory:
    xids: list[int] = field(default_factory=list)
    """An Xid is told once, and its damage stays until it is cured."""
    fatal_xids: list[int] = field(default_factory=list)
    most_links: int = 0
    """A link that was never up may have no cable."""
    slowed_since: int | None = None

    def add(self, state: GpuState, now: int) -> None:
        self.xids = sorted({*self.xids, *state.xids})
        self.fatal_xids = sorted({*self.fatal_xids, *state.fatal_xids})
        self.most_links = max(self.most_links, state.links or 0)
        if not state.is_slowed:
            self.slowed_since = None
        elif self.slowed_since is None:
            self.slowed_since = now

    def cure(self, cure: Cure, actions: Mapping[int, XidAction]) -> None:
        beyond = (Cure.REBOOT, Cure.PERSON) if cure is Cure.RESET else ()
        self.xids = [xid for xid in self.xids if self.cure_for(xid, actions) in beyond]
        self.fatal_xids, self.slowed_since = [], None

    def cure_for(self, xid: int, actions: Mapping[int, XidAction]) -> Cure | None:
        """None if the GPU needs none."""
        if actions.get(xid) is XidAction.RESET_IF_FATAL:
            return Cure.RESET if xid in self.fatal_xids else None
        return next((cure for cure in Cure if cure.value == actions.get(xid)), None)


def diagnose(
    gpu: int, state: GpuState, past: GpuHistory, actions: Mapping[int, XidAction], slow_since: int
) -> Iterator[Fault]:
    """`past` includes `state`. A slowdown counts if it has lasted from `slow_since` on."""

    def fault(check: str, what: str, cure: Cure, harm: Harm = Harm.NONE) -> Fault:
        return Fault(check, f"GPU {gpu} {what}", cure, harm, (gpu,))

    yield from _told_by_the_driver(fault, state, past, actions)
    if not state.is_present:
        yield fault(GPU_MISSING, "has gone missing", Cure.REBOOT, Harm.CERTAIN)
    if state.ecc_errors:
        yield fault(ECC, "has uncorrected memory errors", Cure.RESET, Harm.POSSIBLE)
    if state.has_remap_failed:
        yield fault(ROW_REMAP, "could not remap a row of its memory", Cure.PERSON, Harm.POSSIBLE)
    elif state.is_remap_pending:
        yield fault(ROW_REMAP, "has a row of its memory to remap", Cure.RESET)
    if state.links is not None and state.links < past.most_links:
        yield fault(NVLINK, f"has {state.links} of its {past.most_links} NVLinks up", Cure.RESET, Harm.POSSIBLE)
    if past.slowed_since is not None and past.slowed_since <= slow_since:
        yield fault(THROTTLING, "is slowed by heat or a power brake", Cure.REBOOT)


def _told_by_the_driver(
    fault: Callable[[str, str, Cure, Harm], Fault], state: GpuState, past: GpuHistory, actions: Mapping[int, XidAction]
) -> Iterator[Fault]:
    for xid in past.xids:
        if cure := past.cure_for(xid, actions):
            yield fault(XID, f"reported Xid {xid}", cure, Harm.CERTAIN)
    if state.recovery:
        harm = Harm.POSSIBLE if state.may_finish_work else Harm.CERTAIN
        yield fault(XID, f"says that it needs a {state.recovery}", Cure(state.recovery), harm)
    if state.error:
        yield fault(DRIVER, f"answers with an error ({state.error})", Cure.RESET, Harm.POSSIBLE)
    if state.has_joined_fabric is False:
        yield fault(NVLINK, "has not been set up by Fabric Manager", Cure.REBOOT, Harm.CERTAIN)


def diagnose_ports(active: Collection[str], once_active: Collection[str]) -> Iterator[Fault]:
    """A port that was never active may have no cable."""
    for port in sorted(set(once_active).difference(active)):
        yield Fault(INFINIBAND, f"the port {port} is no longer active", Cure.REBOOT, Harm.POSSIBLE)


class Explanation(NamedTuple):
    """What an Xid that needs no cure says about a job that has failed."""

    detail: str
    excuses_job: bool


def explain_failure(seen: Sequence[tuple[int, int]], actions: Mapping[int, XidAction]) -> Explanation | None:
    """`seen` has the GPU and the number of each Xid that came while the job ran."""
    for action, remark in (
        (XidAction.REQUEUE, ". That is the node's fault, not the job's"),
        (XidAction.APPLICATION, ", which programs cause"),
        (None, ", whose meaning Allot does not know"),
    ):
        for gpu, xid in seen:
            if actions.get(xid) is action:
                return Explanation(f"GPU {gpu} reported Xid {xid}{remark}", action is XidAction.REQUEUE)
    return None


class Blame(NamedTuple):
    culprits: list[tuple[str, int]]
    suspects: list[tuple[str, int]]


def blame_for_full_disk(
    written: Mapping[tuple[str, int], int], gone: Mapping[tuple[str, int], int], size: int, spare: int
) -> Blame:
    """The attempts to blame for a disk of that size being short, the worst first. Often that is none.

    `written` is what each has put there, `gone` how much room the disk has lost since each began, and `spare` how much
    it has at least while its node takes jobs.
    """
    worst = sorted(written, key=written.__getitem__, reverse=True)
    if not worst or 4 * (total := sum(written.values())) <= gone[worst[0]]:
        return Blame([], [])
    writers = [each for each in worst if 2 * written[each] >= written[worst[0]]]
    # One that took the last of a disk which was nearly full may run well on another node, or may never stop writing.
    culprits = [each for each in writers if 2 * total > gone[worst[0]] and written[each] >= size * _FILLING_PART]
    return Blame(culprits, [each for each in writers if each not in culprits and 2 * total >= spare])


def in_words(faults: Sequence[Fault]) -> str:
    return "; ".join(fault.detail for fault in faults[:4]) + (f"; and {len(faults) - 4} more" if faults[4:] else "")
