"""Reads a file of tasks, and checks it as a whole before any of them runs."""

import graphlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from allot_ensemble.task_specs import LONGEST_ID, TaskSpec, TaskSpecError, parse_task
from allot_ensemble.tasks import Allocation, Command, Task, open_body, pack_body
from allot_protocol.files.text_files import LARGEST_FILE, FileError, lines_of, read_text
from allot_protocol.runtime import templates

_LONGEST_LINE = 2**20
_MOST_FAULTS = 10
_decode = msgspec.json.Decoder(float_hook=str).decode
"""This decoder keeps a number in a command as it was written."""
_COLUMNS = ("id", "cpus", "gpus", "nodes", "estimate", "after", "timeout", "retries")
_SETTINGS = frozenset(map(templates.variable_of, _COLUMNS))


class TaskFile:
    """Holds the tasks of a file and their dependencies. Making it raises `FileError`, with the lines at fault."""

    def __init__(self, path: Path, template: Sequence[str] = (), defaults: dict[str, Any] | None = None) -> None:
        """Reads the file as CSV if it has a template or is named so, and else as JSON Lines."""
        self.path, self.tasks, self._defaults = path, list[Task](), defaults or {}
        self.after: dict[str, list[str]] = {}
        self.lines: dict[str, int] = {}
        self.notes: list[str] = []
        """What a person should know of how the file was read."""
        self._faults: list[str] = []
        self._read_table(template) if template or path.suffix.lower() in (".csv", ".tsv") else self._read_lines()
        if not self._faults:
            self._check_order()
        self._raise_faults()
        if not self.tasks:
            raise FileError(f'{path} has no tasks. Give a line for each, like {{"id": "a", "command": ["true"]}}.')

    def check_fits(self, allocation: Allocation, tasks: list[Task] | None = None) -> None:
        """Raises `FileError` if any of its tasks, or of those given, could never start.

        The first of each size is named.
        """
        first_of = {
            (task.cpus, task.gpus, task.nodes): task for task in reversed(self.tasks if tasks is None else tasks)
        }
        for task in sorted(first_of.values(), key=lambda task: self.lines[task.id]):
            if lack := allocation.lacks(task):
                self._note(self.lines[task.id], f"{lack}. Ask for less, or make the ensemble larger.")
        self._raise_faults()

    def changed_since(self, hashes: dict[str, str]) -> list[str]:
        """Returns the ids of the tasks whose `command_hash` is no longer the given one."""
        return [task.id for task in self.tasks if task.id in hashes and hashes[task.id] != command_hash(task)]

    def with_followers(self, task_ids: list[str]) -> set[str]:
        """Returns those tasks, and all that come after one of them, however far."""
        followers: dict[str, list[str]] = {}
        for task_id, earlier in self.after.items():
            for each in earlier:
                followers.setdefault(each, []).append(task_id)
        found, unvisited = set[str](), list(task_ids)
        while unvisited:
            found.add(task_id := unvisited.pop())
            unvisited += followers.pop(task_id, ())
        return found

    def _read_lines(self) -> None:
        for number, line in enumerate(lines_of(read_text(self.path)), 1):
            if line := line.strip().lstrip("\ufeff"):  # Files that were joined have marks in the middle.
                try:
                    self._add(number, _fields_of(line))
                except TaskSpecError as error:
                    self._note(number, str(error))

    def _read_table(self, template: Sequence[str]) -> None:
        from allot_protocol.files.parameter_tables import ParameterTable

        table = ParameterTable(self.path, LARGEST_FILE, "task", template or ["{command}"])
        columns = table.columns
        if not (template or "command" in columns):
            raise FileError(
                f"{self.path} has no column command. Add one, or give a template: -- python run.py {{{columns[-1]}}}"
            )
        own = (*_COLUMNS, *([] if template else ["command"]))
        parameters = [name for name in columns if name not in own]
        try:
            templates.check_placeholders("\n".join([*template, *map(templates.variable_of, own)]), columns)
        except templates.TemplateError as error:
            raise FileError(f"The command for {self.path}: {error.args[0]}. {error.args[1]}") from None
        self._check_size(templates.Expansion(template, columns), table.rows())
        self.notes = table.notes
        in_a_script, variables = templates.names_in_a_script(template, columns), [*map(templates.variable_of, columns)]
        for number, cells in table.rows():
            row, env = dict(zip(columns, cells, strict=True)), dict(zip(variables, cells, strict=True))
            fields: dict[str, Any] = {name: row[name] for name in own if row.get(name)}
            fields |= {"command": [templates.filled_in(word, env) for word in template]} if template else {}
            fields |= {} if "id" in row else {"id": _id_from(row, parameters or columns)}
            try:
                for name in in_a_script:
                    templates.check_is_plain_to_a_shell(name, row[name])
                self._add(number, fields | {"env": env, "after": row.get("after", "").replace(",", " ").split()})
            except (TaskSpecError, templates.TemplateError) as error:
                self._note(number, ". ".join(error.args))

    def _check_size(self, expansion: templates.Expansion, rows: Iterator[tuple[int, list[str]]]) -> None:
        """Checks a table's size before any command is filled in.

        It may stand for as much as a file of whole commands may hold.
        """
        total = 0
        for number, cells in rows:
            try:
                expansion.check(added := expansion.added_by(cells), _LONGEST_LINE)
            except templates.TemplateError as error:
                self._note(number, ". ".join(error.args))
            if (total := total + expansion.written + added) > LARGEST_FILE:
                self._note(number, f"the commands so far take over {LARGEST_FILE // 2**30} GiB. Split the file.")
                break
        self._raise_faults()

    def _add(self, line: int, fields: dict[str, Any]) -> None:
        described: TaskSpec = parse_task(fields, defaults=self._defaults)
        body = pack_body(Command(described.words, described.variables, described.timeout_seconds))
        task = described.task(described.name, body)
        if (first := self.lines.setdefault(task.id, line)) != line:
            raise TaskSpecError(f"the id {task.id!r} is on line {first} too. Give each task an id of its own.")
        self.tasks.append(task)
        if described.after != []:
            self.after[task.id] = described.prerequisites

    def _check_order(self) -> None:
        for task_id, earlier in self.after.items():
            for unknown in (each for each in earlier if each not in self.lines):
                self._note(self.lines[task_id], f"after: there is no task {unknown[:LONGEST_ID]!r}. Check the id.")
        try:
            graphlib.TopologicalSorter(self.after).prepare()
        except graphlib.CycleError as error:
            ring = error.args[1][::-1]
            told = " after ".join(map(repr, ring[:8])) + (" and so on" if ring[8:] else "")
            self._note(self.lines[ring[0]], f"after: these wait for each other in a cycle: {told}. Take one link out.")

    def _note(self, line: int, fault: str) -> None:
        self._faults.append(f"{self.path}, line {line}: {fault}")
        if len(self._faults) == _MOST_FAULTS:
            self._faults.append("Later lines were not checked.")
            self._raise_faults()

    def _raise_faults(self) -> None:
        if self._faults:
            raise FileError("\n".join(self._faults))


def command_hash(task: Task) -> str:
    """Identifies a task's words and variables. Its cores, timeout and other such settings are left out."""
    command = open_body(task.body)
    assert isinstance(command, Command)
    variables = sorted(pair for pair in command.env.items() if pair[0] not in _SETTINGS)
    return hashlib.blake2b(pack_body((command.words, variables)), digest_size=8).hexdigest()


def _fields_of(line: str) -> dict[str, Any]:
    remedy = 'Write one whole task on each line, like {"id": "a", "command": ["true"]}.'
    if len(line) > _LONGEST_LINE:
        raise TaskSpecError(f"it is longer than {_LONGEST_LINE // 2**20} MiB. {remedy} Put data in files.")
    try:
        fields = _decode(line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise TaskSpecError(f"it is not JSON ({str(error).removeprefix('JSON is malformed: ')}). {remedy}") from None
    if not isinstance(fields, dict):
        raise TaskSpecError(f"it is not an object. {remedy}")
    return fields


def _id_from(row: dict[str, str], names: list[str]) -> str:
    """Makes an id from a row's values and not its position, so that it keeps its result when other rows are added."""
    told = ",".join(f"{name}={row[name]}" for name in names)
    if len(told) <= LONGEST_ID and told.isprintable():
        return told
    return f"{''.join(filter(str.isprintable, told[:100]))}+{hashlib.sha256(told.encode()).hexdigest()[:16]}"
