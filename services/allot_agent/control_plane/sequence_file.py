"""Stores the sequence number of the newest orders that were obeyed here, so that the next agent obeys no older ones."""

import os
import struct
from pathlib import Path

from allot_protocol.wire.messages import Sequence

_FORMAT = struct.Struct("<qq")


class SequenceFile:
    """Holds one sequence number in a file that is overwritten in place, which works on a full disk too."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        stored = os.read(self._descriptor, _FORMAT.size)
        self.at_start: Sequence = _FORMAT.unpack(stored) if len(stored) == _FORMAT.size else (0, 0)
        self.write(self.at_start)

    def write(self, sequence: Sequence) -> None:
        os.pwrite(self._descriptor, _FORMAT.pack(*sequence), 0)

    def close(self) -> None:
        os.close(self._descriptor)
