"""The pydantic types that parse and check a job's fields. A declaration names one of them in `checked_as`."""

import base64
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema

from allot_core.api.model import Aim
from allot_protocol.base.fields import BudgetPath, Name, Region, Text
from allot_protocol.base.units import AtLeastASecond
from allot_protocol.job_fields.conditions import parse_entry, write_entry
from allot_protocol.jobs.allowlists import Destination, Image, WrittenMount
from allot_protocol.runtime.inherited_env import check_is_passable, inheritable
from allot_protocol.slurm.fields import LARGEST_SCRIPT

LONGEST_ARGUMENT = 100_000
"""Linux passes no argument or variable over 128 KiB to a program."""
_SET_BY_ALLOT = {
    "ALLOT_ATTEMPT",
    "ALLOT_CHECKPOINT_DIR",
    "ALLOT_JOB_ID",
    "ALLOT_REPLICA",
    "ALLOT_REPLICAS",
    "CUDA_VISIBLE_DEVICES",
}


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,254}", name):
        raise ValueError(f"{name[:80]!r} is not a variable name: use letters, digits and _, and no digit first")
    if name in _SET_BY_ALLOT:
        raise ValueError(f"Allot sets {name} for each replica: leave it out")
    return name


def _passable(text: str) -> str:
    if len(text.encode()) > LONGEST_ARGUMENT:
        raise ValueError(f"it is longer than {LONGEST_ARGUMENT:,} bytes: put it in a file")
    return text


def _signal_name(written: object) -> object:
    return f"SIG{written.upper().removeprefix('SIG')}" if isinstance(written, str) else written


def _an_id(written: object) -> str:
    if not re.fullmatch("g?[1-9][0-9]{0,17}", str(written)):
        raise ValueError(f"{str(written)[:40]!r} is not the id of a job or a group: `allot jobs` lists them")
    return str(written)


def _a_job_id(written: object) -> str:
    if not re.fullmatch("[1-9][0-9]{0,17}", str(written)):
        raise ValueError(f"{str(written)[:40]!r} is not the id of one job: `allot jobs` lists them")
    return str(written)


def _an_aim(written: object) -> object:
    word = str(written).lower()
    return {"true": Aim.ANY, "yes": Aim.ANY, "false": None, "no": None, "none": None}.get(word, word)


def _a_profile(written: str) -> str:
    if not re.fullmatch(r"([0-9]{1,2}c\.)?[0-9]{1,2}g\.[0-9]{1,4}gb([+-][a-z.]{1,12})?", written.lower()):
        raise ValueError(f"{written[:40]!r} is not a MIG profile: write it like 1g.10gb")
    return written.lower()


def _decoded(written: Any) -> bytes:
    try:
        script = written if isinstance(written, bytes) else base64.b64decode(written, validate=True)
    except (TypeError, ValueError):
        raise ValueError("it is not in Base64: encode the script's bytes") from None
    if len(script) > LARGEST_SCRIPT:
        raise ValueError(f"it is larger than {LARGEST_SCRIPT // 2**20} MiB: put its data in a file")
    return script


Argument = Annotated[Text, AfterValidator(_passable)]
InheritedEnv = Annotated[dict[str, str], AfterValidator(inheritable), AfterValidator(check_is_passable)]
MigProfile = Annotated[str, AfterValidator(_a_profile)]
Script = Annotated[
    bytes,
    PlainValidator(_decoded),
    PlainSerializer(lambda script: base64.b64encode(script).decode(), return_type=str, when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
"""A batch script, which may hold any bytes, and so is Base64 in JSON."""
VariableName = Annotated[str, AfterValidator(_variable_name)]

NAMED_TYPES: dict[str, object] = {
    "Argument": Argument,
    "AtLeastASecond": AtLeastASecond,
    "BudgetPath": BudgetPath,
    "Conditions": Annotated[Text, Field(max_length=50_000), AfterValidator(lambda it: write_entry(parse_entry(it)))],
    "Destination": Destination,
    "Flexibility": Annotated[Aim | None, BeforeValidator(_an_aim)],
    "Folder": Annotated[Text, Field(max_length=4000)],
    "Image": Image,
    "InheritedEnv": InheritedEnv,
    "JobId": Annotated[str, BeforeValidator(_a_job_id)],
    "JobOrGroupId": Annotated[str, BeforeValidator(_an_id)],
    "MigProfile": MigProfile,
    "Name": Name,
    "Region": Region,
    "Signal": Annotated[
        Literal["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"], BeforeValidator(_signal_name)
    ],
    "VariableName": VariableName,
    "Variables": dict[VariableName, Argument],
    "WrittenMount": WrittenMount,
}
