"""Keeps the processes of a cgroup v2 from opening certain devices, which there takes a BPF program."""

import ctypes
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_SYS_BPF = {"x86_64": 321, "aarch64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH, _PROG_TYPE_CGROUP_DEVICE, _CGROUP_DEVICE, _F_ALLOW_MULTI = 5, 8, 15, 6, 2
_LOAD_WORD, _AND, _MOVE, _SKIP_IF_NOT_EQUAL, _EXIT = 0x61, 0x57, 0xB7, 0x55, 0x95
_RESULT, _REQUEST, _KIND, _MAJOR, _MINOR = range(5)
"""These are the numbers of the BPF registers that the program uses."""
_CHARACTER_DEVICE = 2
_libc = ctypes.CDLL(None, use_errno=True)


def deny(cgroup: str, devices: "Iterable[Sequence[int]]") -> None:
    """Forbids character devices, each given by its major and minor number.

    The BPF program goes when the cgroup does.
    """
    code = ctypes.create_string_buffer(instructions := b"".join(_program(devices)))
    licence = ctypes.create_string_buffer(b"")
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
    try:
        program = _bpf(_PROG_LOAD, struct.pack("IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(instructions) // 8, *addresses))
        try:
            # With this flag, the programs of the groups above hold too.
            _bpf(_PROG_ATTACH, struct.pack("IIII", folder, program, _CGROUP_DEVICE, _F_ALLOW_MULTI))
        finally:
            os.close(program)
    finally:
        os.close(folder)


def _program(devices: "Iterable[Sequence[int]]") -> list[bytes]:
    """Assembles the BPF program, which is given the kernel's `bpf_cgroup_dev_ctx` and returns 1 to allow."""
    refusals = [
        instruction
        for major, minor in devices
        for instruction in (
            _instruction(_SKIP_IF_NOT_EQUAL, _MAJOR, offset=3, value=major),
            _instruction(_SKIP_IF_NOT_EQUAL, _MINOR, offset=2, value=minor),
            _instruction(_MOVE, _RESULT, value=0),
            _instruction(_EXIT),
        )
    ]
    return [
        *(_instruction(_LOAD_WORD, to, _REQUEST, offset) for to, offset in ((_KIND, 0), (_MAJOR, 4), (_MINOR, 8))),
        _instruction(_AND, _KIND, value=0xFFFF),
        _instruction(_SKIP_IF_NOT_EQUAL, _KIND, offset=len(refusals), value=_CHARACTER_DEVICE),
        *refusals,
        _instruction(_MOVE, _RESULT, value=1),
        _instruction(_EXIT),
    ]


def _instruction(code: int, to: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | to, offset, value)


def _bpf(command: int, attributes: bytes) -> int:
    if (number := _SYS_BPF.get(machine := os.uname().machine)) is None:
        raise OSError(f"Allot cannot load a BPF program on {machine}")
    if (result := _libc.syscall(ctypes.c_long(number), command, attributes, len(attributes))) < 0:
        raise OSError(error := ctypes.get_errno(), os.strerror(error))
    return int(result)
