"""Reads a shell script's traps, which the kernel shows only as caught signals."""

import os
import re
import signal

_TRAP = re.compile(rb"""\btrap\s+(?:--\s+)?(?:'[^']*'|"(?:\\.|[^"\\])*"|[^\s'";]+)((?:[ \t]+\w+)+)""")
_SCRIPT_DESCRIPTOR, _MOST_BYTES = 255, 2**20


def is_trapped(bash: int, number: int) -> bool:
    """Tells whether a script traps the signal. One that a sourced file traps is not seen."""
    return bool(_traps_on(bash, number))


def is_trapped_with_exit(bash: int, number: int) -> bool:
    """Tells whether a script traps the signal together with EXIT, as in `trap cleanup EXIT TERM`.

    Such a script means to clean up once, but would go on to its next line after the signal.
    """
    on_the_signal = _traps_on(bash, number)
    return bool(on_the_signal) and all(names & {b"EXIT", b"0"} for names in on_the_signal)


def _traps_on(bash: int, number: int) -> list[set[bytes]]:
    """Returns, for each trap on the signal, all that it is set on."""
    name = signal.Signals(number).name.encode()
    spellings = {name, name.removeprefix(b"SIG"), b"%d" % number}
    traps = [set(found[1].upper().split()) for found in _TRAP.finditer(_script_of(bash))]
    return [names for names in traps if names & spellings]


def _script_of(bash: int) -> bytes:
    script = f"/proc/{bash}/fd/{_SCRIPT_DESCRIPTOR}"
    try:
        with open(os.open(script if os.path.isfile(script) else f"/proc/{bash}/cmdline", os.O_NONBLOCK), "rb") as file:
            return file.read(_MOST_BYTES) or b""
    except OSError:
        return b""
