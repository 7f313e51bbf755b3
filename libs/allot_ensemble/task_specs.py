"""Parses and checks a task as people write it."""

import json
import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from allot_ensemble.tasks import Task

LONGEST_ID = 200

_Many = Annotated[int, Meta(ge=1, le=10**6)]
_REMEDIES = {
    "id": f"Give a text of 1 to {LONGEST_ID} characters on one line.",
    "command": 'Give a list of words, as in ["python", "run.py"], or one line for the shell.',
    "cpus": "Give a whole number from 1.",
    "gpus": "Give a whole number from 0.",
    "nodes": "Give a whole number from 1.",
    "estimate": "Write it like 90s or 15m.",
    "timeout": "Write it like 90s or 15m.",
    "after": "Give the id of a task, or a list of them.",
    "retries": "Give a whole number from 0 to 100.",
    "env": 'Give names with their values, as in {"SEED": "1"}.',
}
_CONTROLS = re.compile(r"[\0-\x1f\x7f-\x9f]")


class TaskSpecError(Exception):
    """A task is written wrongly. The message gives the field, the cause and the remedy."""


class TaskOptions(Struct, kw_only=True, forbid_unknown_fields=True):
    """Holds the resources and settings that a task may ask for, whether it is a command or a function."""

    cpus: _Many = 1
    gpus: Annotated[int, Meta(ge=0, le=10**6)] = 0
    nodes: _Many = 1
    estimate: str | int | None = None
    timeout: str | int | None = None
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    env: dict[str, str | int] = {}

    def check(self) -> None:
        _seconds("estimate", self.estimate)
        _seconds("timeout", self.timeout)

    def task(self, task_id: str, body: bytes) -> Task:
        return Task(
            task_id, body, 0, self.cpus, self.gpus, self.nodes, _seconds("estimate", self.estimate), self.retries
        )

    @property
    def timeout_seconds(self) -> float | None:
        return _seconds("timeout", self.timeout) or None

    @property
    def variables(self) -> dict[str, str]:
        env = {name: str(value) for name, value in self.env.items()}
        for name in (name for name in env if not name or "=" in name or "\0" in name + env[name]):
            raise TaskSpecError(f"env: {name[:40]!r} cannot be a variable. Leave out any = in its name, and NUL.")
        return env


class TaskSpec(TaskOptions, kw_only=True):
    """This is one task of a task file: a command with its id, its options and the tasks that it comes after."""

    id: str | int
    command: list[str | int] | str
    after: list[str | int] | str | int = []

    @property
    def name(self) -> str:
        if not 0 < len(name := str(self.id)) <= LONGEST_ID or _CONTROLS.search(name):
            raise TaskSpecError(f"id: it is {name[:40]!r}. {_REMEDIES['id']}")
        return name

    @property
    def words(self) -> list[str]:
        words = ["/bin/sh", "-c", self.command] if isinstance(self.command, str) else list(map(str, self.command))
        if not (self.command and words[0].strip()) or "\0" in "".join(words):
            raise TaskSpecError(f"command: it is empty, or holds a NUL. {_REMEDIES['command']}")
        return words

    @property
    def prerequisites(self) -> list[str]:
        return list(dict.fromkeys(map(str, self.after))) if isinstance(self.after, list) else [str(self.after)]


def parse_task(fields: dict[str, Any], kind: Any = TaskSpec, defaults: dict[str, Any] | None = None) -> Any:
    """Checks fields, and returns them as a `kind`.

    The letter case of a name does not matter, and null leaves a field out.
    """
    if not fields.keys() <= _REMEDIES.keys() or None in fields.values():
        fields = _tidied(fields)
    fields = defaults | fields if defaults else fields
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        name = (re.search(r"(?:at `\$\.|field `)(\w+)", str(error)) or ["", "id"])[1]
        cause = f"it is {json.dumps(fields[name], default=str)[:60]}" if name in fields else "it is missing"
        raise TaskSpecError(f"{name}: {cause}. {_REMEDIES[name]}") from None


def _tidied(fields: dict[str, Any]) -> dict[str, Any]:
    tidied = {name.strip().lower(): value for name, value in fields.items()}
    for name in tidied.keys() - _REMEDIES.keys():
        from allot_protocol.base.fields import did_you_mean

        hint = did_you_mean(name, _REMEDIES) or f"A task has {', '.join(_REMEDIES)}."
        raise TaskSpecError(f"{name[:40]!r} is not a field. {hint}".strip())
    if len(tidied) < len(fields):
        raise TaskSpecError("a field is there twice, in different letter cases. Keep one.")
    return {name: value for name, value in tidied.items() if value is not None}


def _seconds(field: str, written: str | int | None) -> float | None:
    if written is None:
        return None
    from allot_protocol.base.units import parse_duration

    try:
        return parse_duration(written).total_seconds()
    except ValueError as error:
        raise TaskSpecError(f"{field}: {error}.") from None
