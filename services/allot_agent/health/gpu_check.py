"""Checks the GPUs through their driver and the kernel's log, and notes which Xids came while a job ran."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator

from allot_agent.devices.gpus import by_card
from allot_agent.devices.probes import DriverError, Probe
from allot_agent.health.history import HealthHistory
from allot_agent.health.kernel_log import KernelLog, LoggedXid, with_logged
from allot_agent.health.mig_faults import faults_of_instances, state_of_card
from allot_agent.replicas.launch_record import Host
from allot_agent.supervisor import files
from allot_core.api.model import DRIVER, Cure, Fault, GpuHistory, GpuState, Harm, diagnose
from allot_protocol.wire.messages import CheckPlan

_log = logging.getLogger(__name__)


class GpuCheck:
    """Turns the GPUs' states into faults. `held` gives the numbers of the GPUs that jobs hold now."""

    def __init__(self, host: Host, probe: Probe, history: HealthHistory, held: Callable[[], set[int]]) -> None:
        self._host, self._probe, self._history, self._held = host, probe, history, held
        self._kernel_log = None if host.virtual else KernelLog(history.stored.kernel_log_read_up_to)
        if history.stored.kernel_log_read_up_to is None:
            self._skip_kernel_log()  # Before any job can start.
        self._xids_of_jobs: dict[int, list[int]] = {}
        """For each GPU, the Xids that came while its job ran."""
        self._just_vacated: list[Collection[int]] = []
        self.foreign: list[int] = []
        """The GPUs that had a process which belongs to no job, at the last check."""

    async def faults(self, plan: CheckPlan) -> list[Fault]:
        held = self._held()
        try:
            states = await self._probe.states(plan.timeout_ms / 1000)
        except DriverError as error:
            return [Fault(DRIVER, f"the GPUs' driver does not work ({error})", harm=Harm.POSSIBLE)]
        held, before = held | self._held(), repr(self._history.stored)
        logged = self._read_kernel_log()
        states = [with_logged(state, logged) for state in states]
        faults = list(self._diagnose(states, plan))
        self._note_devices_and_xids(states, held.union(*self._just_vacated))
        strangers = [set(state.processes).difference(plan.tolerated_processes) for state in states]
        self.foreign = [index for index, names in enumerate(strangers) if names and index not in held]
        if repr(self._history.stored) != before:
            self._history.save()
            if unknown := self._history.unknown_xids:
                _log.warning("The GPUs have reported Xids whose meaning is not known: %s", unknown)
        return faults

    def cure(self, cure: Cure) -> None:
        """Forgets the faults that a repair has cured, including any Xids that were logged while a reset ran."""
        if cure is Cure.RESET:
            self._skip_kernel_log()
        self._history.forget_what_is_cured_by(cure)

    @contextlib.contextmanager
    def just_vacated(self, gpus: Collection[int]) -> Iterator[None]:
        """Within this block, new Xids on these GPUs still count for the job that has just ended there."""
        self._just_vacated.append(gpus)
        try:
            yield
        finally:
            self._just_vacated.remove(gpus)

    def take_xids_of_job(self, gpus: Collection[int]) -> list[tuple[int, int]]:
        """Returns and forgets the Xids that came while a job held these GPUs, each as a GPU's number and an Xid."""
        return [(gpu, xid) for gpu in gpus for xid in self._xids_of_jobs.pop(gpu, ())]

    def _diagnose(self, states: list[GpuState], plan: CheckPlan) -> Iterator[Fault]:
        now, actions = files.uptime(), self._history.xid_actions
        for card, numbers in by_card(self._host.gpus).items():
            instances = {number: states[number] for number in numbers if self._host.gpus[number].instance}
            state = state_of_card(instances) if instances else states[numbers[0]]
            (history := self._history.stored.gpus.setdefault(card, GpuHistory())).add(state, now)
            found = list(diagnose(numbers[0], state, history, actions, now - 2 * plan.interval_ms))
            yield from faults_of_instances(found, instances) if instances else found

    def _note_devices_and_xids(self, states: list[GpuState], of_jobs: set[int]) -> None:
        for index, (gpu, state) in enumerate(zip(self._host.gpus, states, strict=True)):
            # A GPU that was missing at the start tells its devices only now.
            devices = tuple((major, minor) for major, minor in state.device_numbers) or gpu.device_numbers
            self._host.gpus[index] = gpu._replace(missing=not state.is_present, device_numbers=devices)
            if index in of_jobs and state.xids:
                self._xids_of_jobs[index] = [*dict.fromkeys([*self._xids_of_jobs.get(index, ()), *state.xids])]

    def _read_kernel_log(self) -> list[LoggedXid]:
        if self._kernel_log is None:
            return []
        logged = self._kernel_log.new_xids()
        self._history.stored.kernel_log_read_up_to = self._kernel_log.read_up_to
        return logged

    def _skip_kernel_log(self) -> None:
        """Moves past the Xids that are in the kernel's log by now, so that they never count as faults."""
        self._read_kernel_log()
