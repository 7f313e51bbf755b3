"""Reads the GPU driver's Xid errors from the kernel's log.

Unlike NVML's events, they wait there for an agent that is away, and say which are fatal.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from allot_core.api.model import GpuState

PATH = "/dev/kmsg"

_RECORD = re.compile(rb"^(?P<priority>\d+),(?P<number>\d+),[^;\n]*;(?P<text>.*)", re.MULTILINE)
_XID = re.compile(
    rb"NVRM: Xid \((?:PCI:)?(?P<address>[0-9a-f]+:[0-9a-f]+:[0-9a-f]+)"
    rb"(?: GPU-I:(?P<instance>\d+))?[^)]*\): (?P<xid>\d+),"
)
_FATAL = re.compile(rb"\sFatal\s+XC\d")
_PRIORITIES_OF_THE_KERNEL = 8
"""What a program writes to the log gets a higher one."""


class LoggedXid(NamedTuple):
    """This is one Xid error from the kernel's log, with the GPU or MIG instance that it is about."""

    pci_address: str
    gpu_instance: int | None
    xid: int
    is_fatal: bool


class KernelLog:
    """Reads /dev/kmsg onwards from a record's number, so that each Xid is seen once."""

    def __init__(self, read_up_to: int | None) -> None:
        """If `read_up_to` is None, the first read passes over all that is already in the log."""
        self.read_up_to, self._file = read_up_to, -1

    def new_xids(self) -> list[LoggedXid]:
        """Returns the Xids since the last call.

        There are none where the log cannot be read, as in a container or without root.
        """
        found, last = [], self.read_up_to
        for record in self._records():
            if last is None:
                self.read_up_to = int(record["number"])
            elif (logged := _xid_in(record)) and int(record["number"]) > last:
                self.read_up_to = int(record["number"])
                found.append(logged)
        return found

    def _records(self) -> Iterator[re.Match[bytes]]:
        while True:
            try:
                if self._file < 0:
                    self._file = os.open(PATH, os.O_RDONLY | os.O_NONBLOCK)
                if not (data := os.read(self._file, 2**16)):
                    return
            except BrokenPipeError:
                continue  # The oldest records were overwritten before they were read.
            except OSError:
                return
            yield from _RECORD.finditer(data)


def with_logged(state: GpuState, logged: list[LoggedXid]) -> GpuState:
    """Adds the Xids that are about this GPU or MIG instance."""
    own = [
        each
        for each in logged
        if each.pci_address == state.pci_address
        and (state.gpu_instance is None or each.gpu_instance in (None, state.gpu_instance))
    ]
    return replace(
        state,
        xids=[*state.xids, *(each.xid for each in own)],
        fatal_xids=[*state.fatal_xids, *(each.xid for each in own if each.is_fatal)],
    )


def _xid_in(record: re.Match[bytes]) -> LoggedXid | None:
    if int(record["priority"]) >= _PRIORITIES_OF_THE_KERNEL or not (said := _XID.match(record["text"])):
        return None
    instance = int(said["instance"]) if said["instance"] else None
    return LoggedXid(said["address"].decode(), instance, int(said["xid"]), bool(_FATAL.search(record["text"])))
