"""Translates the usual directives of PBS and LSF into options of `sbatch`."""

import getopt
import re

from allot.cli.slurm.values.times import parse_duration

_PBS_AS_THEY_ARE = {
    "-N": "job-name",
    "-A": "account",
    "-q": "partition",
    "-M": "mail-user",
    "-t": "array",
    "-J": "array",
    "-d": "chdir",
}
_PBS_WITHOUT_EFFECT = ("-j", "-k", "-S", "-V", "-z")
"""Slurm joins the outputs unless -e is given, keeps them, obeys the first line and passes on all variables anyway."""
_PBS_EVENTS = {"a": "FAIL", "b": "BEGIN", "e": "END", "n": "NONE"}
_LSF_AS_THEY_ARE = {
    "-J": "job-name",
    "-P": "account",
    "-q": "partition",
    "-n": "ntasks",
    "-o": "output",
    "-e": "error",
    "-cwd": "chdir",
}


def translated(scheduler: str, words: list[str]) -> list[str]:
    """Return the flags for one directive. Raises `ValueError` with the part that has no translation."""
    if scheduler == "BSUB":
        return _from_lsf(words)
    try:
        pairs, others = getopt.getopt(words, "A:d:e:hj:J:k:l:m:M:N:o:q:r:S:t:v:VW:z")
    except getopt.GetoptError as error:
        raise ValueError(f"-{error.opt[:40]}") from None
    if others:
        raise ValueError(others[0][:40])
    return [flag for letter, value in pairs if letter not in _PBS_WITHOUT_EFFECT for flag in _from_pbs(letter, value)]


def _from_pbs(letter: str, value: str) -> list[str]:
    if letter in _PBS_AS_THEY_ARE:
        return [f"--{_PBS_AS_THEY_ARE[letter]}={value}"]
    if letter == "-l":
        return [flag for resource in value.split(",") for flag in _resource(resource)]
    if letter == "-m" and set(value) <= _PBS_EVENTS.keys():
        return [f"--mail-type={_PBS_EVENTS[event]}" for event in value]
    if letter in ("-o", "-e"):
        return [letter, value]
    if letter == "-W" and value.startswith("depend="):
        return [f"--dependency={value.removeprefix('depend=')}"]
    flags = {"-h": "--hold", "-v": f"--export=ALL,{value}", "-r": "--no-requeue" if value == "n" else "--requeue"}
    if letter not in flags:
        raise ValueError(f"{letter} {value[:40]}")
    return [flags[letter]]


def _resource(written: str) -> list[str]:
    name, _, value = written.partition("=")
    if name == "walltime" and re.fullmatch("[0-9]{1,9}(:[0-9]{1,2}){0,2}", value):
        return [f"--time=0:{value if value.isdecimal() else parse_duration(value)}"]
    if name in ("mem", "pmem"):
        return [f"--{'mem' if name == 'mem' else 'mem-per-cpu'}={value}"]
    if name in ("ncpus", "ngpus"):
        return [f"--{'mincpus' if name == 'ncpus' else 'gpus-per-node'}={value}"]
    if name not in ("nodes", "select"):
        raise ValueError(f"-l {written[:40]}")
    number, *parts = value.split(":")
    flags = [f"--nodes={number}"]
    for part in parts:
        key, _, count = part.partition("=")
        if key in ("ppn", "mpiprocs"):
            flags.append(f"--ntasks-per-node={count}")
        elif key in ("gpus", "ngpus", "ncpus", "mem"):
            flags += _resource(f"n{part}" if key == "gpus" else part)
        else:
            raise ValueError(f"-l {name} with {part[:40]}")
    return flags


def _from_lsf(words: list[str]) -> list[str]:
    flags, left = [], iter(words)
    for word in left:
        value = "" if word == "-x" else next(left, "")
        if word == "-x":
            flags.append("--exclusive")
        elif word == "-W" and (found := re.fullmatch("(?:([0-9]{1,6}):)?([0-9]{1,9})", value)):
            flags.append(f"--time={int(found[1] or 0) * 60 + int(found[2])}")
        elif word in _LSF_AS_THEY_ARE and value and not (word == "-J" and "[" in value):
            flags.append(f"--{_LSF_AS_THEY_ARE[word]}={value}")
        else:
            raise ValueError(f"{word[:40]} {value[:40]}".strip())
    return flags
