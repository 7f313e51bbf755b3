"""Translates between the health of a physical GPU, which faults belong to, and its MIG instances, which jobs hold."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from allot_core.api.model import GPU_MISSING, Cure, Fault, GpuState, Harm


def state_of_card(instances: Mapping[int, GpuState]) -> GpuState:
    """Merges the states of a GPU's instances into that of the GPU.

    Each instance tells its GPU's figures, and only its own Xids. One that is missing is a fault of its own.
    """
    present = next((state for state in instances.values() if state.is_present), GpuState())
    return replace(
        present,
        xids=[xid for state in instances.values() for xid in state.xids],
        fatal_xids=[xid for state in instances.values() for xid in state.fatal_xids],
    )


def faults_of_instances(of_card: list[Fault], instances: Mapping[int, GpuState]) -> Iterator[Fault]:
    """Extends the GPU's faults, which name its first instance, to all instances, and adds one for missing ones."""
    numbers = tuple(instances)
    for fault in of_card:
        what = fault.detail.removeprefix(f"GPU {numbers[0]} ")
        yield replace(fault, detail=f"the GPU of {_named(numbers)} {what}", gpus=numbers)
    if gone := tuple(number for number, state in instances.items() if not state.is_present):
        detail = f"{_named(gone)} {'have' if gone[1:] else 'has'} gone missing"
        yield Fault(GPU_MISSING, detail, Cure.REBOOT, Harm.CERTAIN, gone)


def _named(numbers: tuple[int, ...]) -> str:
    return f"MIG instance{'s' * (len(numbers) > 1)} {','.join(map(str, numbers))}"
