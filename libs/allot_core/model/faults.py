"""The faults that a node can have, and the rules that turn readings of its GPUs, ports and disks into faults."""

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
"""These two checks are built in too, unless the operator has defined a check of the same name."""
UNREACHABLE = "unreachable"
"""The fault of a silent host. The scheduler raises it, and only if a repair step can cycle the host's power."""
_FILLING_PART = 0.1


class Cure(StrEnum):
    """The mildest kind of repair that may clear a fault."""

    RESET = "reset"
    REBOOT = "reboot"
    PERSON = "person"


class Harm(StrEnum):
    """What a fault does to the jobs on the GPUs that it names, or on its whole node if it names none."""

    NONE = "none"
    POSSIBLE = "possible"
    """A job that fails there is not to blame."""
    CERTAIN = "certain"
    """The work is dead, whether or not its processes have noticed."""


@dataclass(frozen=True, slots=True)
class Fault:
    """One thing that a health check has found wrong with a node."""

    check: str
    detail: str
    cure: Cure = Cure.REBOOT
    harm: Harm = Harm.NONE
    gpus: tuple[int, ...] = ()
    culprits: tuple[tuple[str, int], ...] = ()
    """The job id and the number of each attempt that is blamed for filling a disk."""
    suspects: tuple[tuple[str, int], ...] = ()
    """The same for attempts that wrote much of what filled the disk, but too little to be blamed the first time."""

    def touches(self, gpus: Sequence[int]) -> bool:
        return not self.gpus or not set(self.gpus).isdisjoint(gpus)


@dataclass(slots=True)
class GpuState:
    """One reading of a GPU's health. A figure that the GPU does not report is None."""

    is_present: bool = True
    xids: list[int] = field(default_factory=list)
    """The driver's error numbers (Xids) that were reported since the previous reading."""
    fatal_xids: list[int] = field(default_factory=list)
    """Lists those of the `xids` that the driver has called fatal."""
    recovery: Cure | None = None
    """The repair that the GPU itself asks for, if any."""
    may_finish_work: bool = False
    """Whether the GPU wants that repair only after the work on it has ended."""
    error: str = ""
    """The error with which the GPU has answered a query that it supports."""
    has_joined_fabric: bool | None = None
    """Behind an NVSwitch, CUDA fails until Fabric Manager has set the GPU up."""
    pci_address: str | None = None
    gpu_instance: int | None = None
    device_numbers: Sequence[tuple[int, int]] = ()
    ecc_errors: int | None = None
    """Counts the uncorrected memory errors since the last reset."""
    is_remap_pending: bool = False
    has_remap_failed: bool = False
    links: int | None = None
    is_slowed: bool = False
    processes: list[str] = field(default_factory=list)
    """The names of the processes that use the GPU."""


@dataclass(slots=True)
class GpuHistory:
    """What must be remembered of a GPU's earlier readings in order to judge the next one."""

    xids: list[int] = field(default_factory=list)
    """The Xids that are not cured yet. The driver reports each only once, but its damage stays."""
    fatal_xids: list[int] = field(default_factory=list)
    most_links: int = 0
    """The most NVLinks that were ever up. One that never was may simply have no cable."""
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
        """Returns the repair that an Xid calls for, or None if it calls for none."""
        if actions.get(xid) is XidAction.RESET_IF_FATAL:
            return Cure.RESET if xid in self.fatal_xids else None
        return next((cure for cure in Cure if cure.value == actions.get(xid)), None)


def diagnose(
    gpu: int, state: GpuState, past: GpuHistory, actions: Mapping[int, XidAction], slow_since: int
) -> Iterator[Fault]:
    """Yields the faults of one GPU.

    `past` must already include `state`. A slowdown counts only if it has lasted since `slow_since`.
    """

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
    """Yields a fault for each InfiniBand port that has gone down. One that was never active may have no cable."""
    for port in sorted(set(once_active).difference(active)):
        yield Fault(INFINIBAND, f"the port {port} is no longer active", Cure.REBOOT, Harm.POSSIBLE)


class Explanation(NamedTuple):
    """What an Xid that needs no repair says about a job's failure, and whether it excuses the job."""

    detail: str
    excuses_job: bool


def explain_failure(seen: Sequence[tuple[int, int]], actions: Mapping[int, XidAction]) -> Explanation | None:
    """Explains a job's failure by the Xids that came while it ran. `seen` holds pairs of a GPU and an Xid."""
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
    """The attempts that are blamed for a full disk, and those that are only suspected, by job id and number."""

    culprits: list[tuple[str, int]]
    suspects: list[tuple[str, int]]


def blame_for_full_disk(
    written: Mapping[tuple[str, int], int], gone: Mapping[tuple[str, int], int], size: int, spare: int
) -> Blame:
    """Returns the attempts to blame for a disk being nearly full, the worst first. Often there are none.

    `written` is what each attempt has put there, and `gone` is how much room the disk has lost since each began. `size`
    is the disk's size, and `spare` is the room that it must have left for its node to take jobs.
    """
    worst = sorted(written, key=written.__getitem__, reverse=True)
    if not worst or 4 * (total := sum(written.values())) <= gone[worst[0]]:
        return Blame([], [])
    writers = [each for each in worst if 2 * written[each] >= written[worst[0]]]
    # One that took the last of a disk which was nearly full may run well on another node, or may never stop writing.
    culprits = [each for each in writers if 2 * total > gone[worst[0]] and written[each] >= size * _FILLING_PART]
    return Blame(culprits, [each for each in writers if each not in culprits and 2 * total >= spare])


def describe_faults(faults: Sequence[Fault]) -> str:
    return "; ".join(fault.detail for fault in faults[:4]) + (f"; and {len(faults) - 4} more" if faults[4:] else "")
