"""Parses the values of those options of an allocation that have a notation of their own."""

import re
from collections.abc import Callable

from allot.cli.slurm.values.numbers import count, whole
from allot.cli.slurm.values.times import parse_time_limit

MAIL_TYPES = (
    *("NONE", "ALL", "BEGIN", "END", "FAIL", "REQUEUE", "INVALID_DEPEND", "STAGE_OUT", "ARRAY_TASKS"),
    *("TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50"),
)
HIGHEST_PRIORITY = 1_000_000
_AMONG_NODES = r"\*|block|cyclic|arbitrary|plane(=[1-9][0-9]{0,8})?"
_DISTRIBUTION = re.compile(rf"(({_AMONG_NODES})(:(\*|block|f?cyclic)){{0,2}}(,(no)?pack)?|(no)?pack)")
_PER_TASK = re.compile(r"(cpu|gres[/:]gpu)(?::([^:=]+))?[:=]([0-9]{1,9})")


def one_of(*words: str) -> Callable[[str], str]:
    """Make a parser that takes any of these words, in either case."""

    def read(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(f"write one of {', '.join(words)}")
        return text.lower()

    return read


def time_limit(text: str) -> int:
    """Parse a time limit into seconds, of which 0 stands for none."""
    return parse_time_limit(text) or 0


def node_count(text: str) -> tuple[int, int]:
    """Parse `4` or `2-8` into the fewest and the most nodes."""
    if re.search("[,:]", text):
        raise ValueError("Allot takes no list of sizes: write one number, or a range such as 2-8")
    first, dash, last = text.partition("-")
    fewest, most = count(first), count(last if dash else first)
    if most < fewest:
        raise ValueError("write the lower number first")
    return fewest, most


def exclusiveness(text: str) -> bool:
    """Parse a value of `--exclusive`, as a variable may give it."""
    if text.lower() not in ("exclusive", "oversubscribe"):
        raise ValueError("Allot keeps a node for one job or shares it with all: leave the value out, for whole nodes")
    return text.lower() == "exclusive"


def distribution(text: str) -> str:
    if not _DISTRIBUTION.fullmatch(text.lower()):
        raise ValueError("write block, cyclic, plane=SIZE or arbitrary, as in block:cyclic")
    return text.lower()


def mail_types(text: str) -> list[str]:
    """Parse a list of events, of which at least one must be known."""
    words = [word.strip() for word in text.upper().split(",") if word.strip()]
    if not set(words) & set(MAIL_TYPES):
        raise ValueError(f"write some of {', '.join(MAIL_TYPES)}")
    return words


def priority(text: str) -> int:
    return HIGHEST_PRIORITY if text.upper() == "TOP" else whole(text)


def node_parts(text: str) -> list[int]:
    """Parse `SOCKETS[:CORES[:THREADS]]` into the least of each."""
    if len(parts := text.split(":")) > 3:
        raise ValueError("write SOCKETS:CORES:THREADS, such as 2:8:1")
    return [1 if part in ("", "*") else count(part.partition("-")[0]) for part in parts]


def resources_per_task(text: str) -> dict[str, int | str]:
    """Parse `cpu=4,gres/gpu:a100=1` into the record's fields for each task."""
    fields: dict[str, int | str] = {}
    for part in text.split(","):
        if not (found := _PER_TASK.fullmatch(part)):
            raise ValueError("Allot counts only CPUs and GPUs: write it like cpu=4,gres/gpu=1")
        if found[1] == "cpu":
            fields["cpus_per_task"] = count(found[3])
        else:
            fields["gpus_per_task"] = ":".join(filter(None, found.groups()[1:]))
    return fields


def gpu_binding(text: str) -> str:
    """Parse a value of `--tres-bind` into one of `--gpu-bind`."""
    if not (found := re.fullmatch(r"gres/gpu:([^+]+)", text)):
        raise ValueError("Allot binds only GPUs: write it like gres/gpu:per_task:1")
    return found[1]
