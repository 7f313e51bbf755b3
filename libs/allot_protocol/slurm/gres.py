"""Reads the GPUs that a Slurm job asks for, from `--gres` and the three `--gpus` options."""

import re
from collections.abc import Collection
from typing import NamedTuple

from allot_protocol.slurm import refusals
from allot_protocol.slurm.fields import SlurmFields
from allot_protocol.slurm.refusals import SlurmRefusalError

_GPUS = re.compile(r"(?:(?P<type>[^:,=\s]+)[:=])?(?P<count>[0-9]{1,9})|(?P<bare>[^:,=\s]*)")


class GpuRequest(NamedTuple):
    """The numbers of GPUs that a job asks for, which are 0 where it names none."""

    type: str | None = None
    total: int = 0
    per_node: int = 0
    per_task: int = 0


def parse_gpus(written: str) -> tuple[str | None, int]:
    """Returns the type and the number in `4`, `a100:4` or `a100`. Raises `ValueError`."""
    if not (found := _GPUS.fullmatch(written.strip())):
        raise ValueError(f"{written[:40]!r} is not a number of GPUs of one type")
    return found["type"] or found["bare"] or None, int(found["count"] or 1)


def resources_in(gres: str | None) -> list[tuple[str, str]]:
    """Splits `gpu:a100:4,scratch:10G` into the name of each resource and what follows that."""
    entries = (re.sub("^gres[:/]", "", each.strip()) for each in (gres or "").split(","))
    pairs = (re.split("[:=]", each, maxsplit=1) for each in entries if each and each.lower() != "none")
    return [(name.lower(), "".join(rest)) for name, *rest in pairs]


def gpus_in_gres(gres: str | None) -> tuple[str | None, int]:
    """Returns the type and the number of the GPUs in a list of generic resources. Raises `ValueError`."""
    gpus = [rest for name, rest in resources_in(gres) if name == "gpu"]
    return parse_gpus(",".join(gpus)) if gpus else (None, 0)


def gpus_of(record: SlurmFields, ignored: Collection[str] = ()) -> GpuRequest:
    """Returns the GPUs that a job asks for. It refuses any other generic resource that is not to be `ignored`."""
    for name in (name for name, _ in resources_in(record.gres) if name not in ("gpu", *ignored)):
        remedy = "Leave it out, or have an admin list it under `slurm.ignored_gres`."
        raise SlurmRefusalError(refusals.GRES, "gres", f"This site schedules GPUs, and no {name[:40]!r}.", remedy)
    asked = {field: _asked(record, field) for field in ("gpus", "gres", "gpus_per_node", "gpus_per_task")}
    if len(types := {kind.lower() for kind, count in asked.values() if kind and count}) > 1:
        cause = f"It names GPUs of the types {' and '.join(sorted(types))}, and a job has those of one."
        raise SlurmRefusalError(refusals.GRES, "gres", cause, "Keep one. --constraint='a|b' accepts either of two.")
    total, in_gres, per_node, per_task = (count for _, count in asked.values())
    return GpuRequest(min(types, default=None), total, in_gres or per_node, per_task)


def _asked(record: SlurmFields, field: str) -> tuple[str | None, int]:
    try:
        written = getattr(record, field)
        return (gpus_in_gres if field == "gres" else parse_gpus)(written) if written else (None, 0)
    except ValueError as error:
        remedy = f"Write it like {'gpu:4 or gpu:a100:4' if field == 'gres' else '4 or a100:4'}."
        raise SlurmRefusalError(refusals.GRES, field, f"{error}.", remedy) from None
