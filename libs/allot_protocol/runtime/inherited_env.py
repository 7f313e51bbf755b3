"""Decides which of a shell's variables a job inherits, and which of their values are masked in its log."""

import re
from collections.abc import Iterable, Mapping

from allot_protocol.runtime.launchers import is_launcher_variable

LARGEST_ENVIRONMENT = 2**19
_LONGEST_VARIABLE = 2**17 - 1
"""Linux passes no longer variable to a program."""

_OF_THE_SUBMITTER = re.compile(
    "|".join(
        [
            # The job that it is sent from, under any scheduler.
            "ALLOT_(?!UMASK$).*|(SLURM|SLURMD|SBATCH|SRUN|SALLOC|PBS|LSB|SGE|KUBERNETES)_.*|WANDB_SERVICE",
            "JPY_.*|JUPYTER_(PORT|PORT_RETRIES|TOKEN_FILE|SERVER_ROOT|SERVER_URL)",
            # Its devices.
            "(CUDA|NVIDIA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|GPU_DEVICE_ORDINAL",
            # Its host and its login.
            "HOME|USER|LOGNAME|MAIL|SHELL|HOST|HOSTNAME|KRB5CCNAME|SUDO_.*|INVOCATION_ID|JOURNAL_STREAM",
            "SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)|XDG_(RUNTIME_DIR|SESSION_.*|SEAT|VTNR)",
            "DBUS_SESSION_BUS_ADDRESS|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|VSCODE_.*",
            # Its shell and its terminal.
            "_|PWD|OLDPWD|SHLVL|PS1|TERM|TERM_.*|COLORTERM|COLUMNS|LINES|TMUX|TMUX_PANE|STY|GPG_TTY",
        ]
    )
)
_LISTS_OF_VARIABLES = ("SBATCH_EXPORT", "SRUN_EXPORT_ENV")
"""These may hold the values of other variables, and then must be sealed as those are."""
_NAMED_LIKE_A_KEY = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|KEY|WEBHOOK|(^|_)(PASS|PWD|PAT|AUTH|JWT))S?(_|$)",
    re.IGNORECASE,
)
_NAMED_LIKE_SOMETHING_ELSE = re.compile(
    r"(?<!WEBHOOK)_(PATH|FILE|DIR|HOME|URL|HOST|NAME)$"
    r"|(^|_)(SORT|PARTITION|PRIMARY|CACHE|LABEL|TEXT|METRIC|MONITOR|INPUT|OUTPUT|TARGET)_KEYS?$"
    r"|(^|_)(PAD|BOS|EOS|UNK|SEP|CLS|MASK|STOP|SPECIAL)_TOKENS?(_IDS?)?$",
    re.IGNORECASE,
)
_KEY_IN_A_URL = re.compile(r"://(?:[^/:@\s]*:([^/@\s]+)|([^/:@\s]{20,}))@")
_SHORTEST_SECRET, _SHORTEST_KEY = 4, 8
"""Masking anything shorter would blot out ordinary words and numbers."""


def inheritable(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables without those that describe the submitting host or job."""
    return {
        name: value
        for name, value in variables.items()
        if not (_OF_THE_SUBMITTER.fullmatch(name) or is_launcher_variable(name))
        or (name in _LISTS_OF_VARIABLES and "=" in value)
    }


def check_is_passable(variables: dict[str, str]) -> dict[str, str]:
    """Raises `ValueError`, which never shows a value, if a program could not be given these variables.

    Any name will do, since bash exports functions under odd ones.
    """
    total = 0
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name[:80]!r} is no variable that a program can be given: leave it out")
        try:
            total += (size := len(f"{name}={value}".encode()))
        except UnicodeEncodeError:
            raise ValueError(f"{name[:80]!a} is not UTF-8: unset it, or pass on none with --clean-env") from None
        if size > _LONGEST_VARIABLE or total > LARGEST_ENVIRONMENT:
            cause = f"at {name[:80]} it passes 128 KiB for one variable or {LARGEST_ENVIRONMENT // 2**10} KiB for all"
            raise ValueError(f"{cause}: unset the largest, or pass on none with --clean-env")
    return variables


def values_to_mask(secrets: Iterable[str], inherited: Mapping[str, str]) -> list[str]:
    """Returns the secrets and keys to hide in a log.

    One of several lines is also masked line by line, since a terminal changes its line breaks.
    """
    keys = [value for name, value in inherited.items() if is_a_key(name, value)]
    keys += (key for value in inherited.values() for found in _KEY_IN_A_URL.findall(value) for key in found)
    whole = {value.strip() for value in secrets if len(value.strip()) >= _SHORTEST_SECRET}
    lines = {line.strip() for value in (*whole, *keys) for line in value.splitlines()}
    return sorted(whole | {line for line in lines if len(line) >= _SHORTEST_KEY})


def is_a_key(name: str, value: str) -> bool:
    """Returns whether a variable looks as if it holds a credential."""
    is_a_count = name.upper().endswith("S") and value.isdecimal()
    return bool(_NAMED_LIKE_A_KEY.search(name)) and not (_NAMED_LIKE_SOMETHING_ELSE.search(name) or is_a_count)
