"""Reads the YAML that people write: site.yaml, job.yaml and budget trees.

Every scalar stays text until the field's own type reads it, so `8:00:00`, `no`, `3.10` and `010` mean
what their writer meant. Every error names its line.
"""

import re
from pathlib import Path
from typing import TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from allot_protocol.base.fields import FROM_FILE, fold
from allot_protocol.base.problems import faults
from allot_protocol.files.text_files import FileError, decode_file, read_bytes, read_text

MAX_BYTES = 4 * 2**20
MAX_VALUES = 500_000
"""The most values that a file may hold, counted with every alias written out."""
MAX_NESTING = 64

_Model = TypeVar("_Model", bound=BaseModel)
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TRAPS = {
    "\t": "YAML cannot be indented with tabs. Use spaces.",
    "\N{NO-BREAK SPACE}": "this line or the one before holds a no-break space. Type a plain space there.",
    "```": "``` belongs to the page that this was copied from. Remove those lines.",
}


class _LineError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


def read_file(path: Path, model: type[_Model], **context: object) -> _Model:
    """Reads a YAML file, or standard input for `-`, into a model.

    Files that it names are looked for beside it. `context` is for the validators.
    """
    source = "standard input" if str(path) == "-" else str(path)
    return read_yaml(read_bytes(path, MAX_BYTES), model, source, folder=path.parent, **context)


def place_of(path: Path, field: str) -> str:
    """Returns the file and line of a field such as `admission[1].budget`, to put before a server's refusal of it."""
    root = _compose(read_text(path)) if path.is_file() else None
    location = tuple(int(part) if part.isdecimal() else part for part in re.split(r"\]?\.|\[", field.removesuffix("]")))
    is_written = root is not None and any(fold(key.value) == location[0] for key, _ in root.value)
    return f"{path}, line {_line_of(root, location)}" if root and is_written else str(path)


def read_yaml(content: bytes, model: type[_Model], source: str, **context: object) -> _Model:
    if len(content) > MAX_BYTES:
        raise FileError(f"{source} is larger than {MAX_BYTES // 2**20} MiB. Check that it is the right file.")
    try:
        root = _compose(decode_file(content, source))
        if root is None:
            raise _LineError(1, f"the file is empty. Its fields are {', '.join(model.model_fields)}.")
        return model.model_validate(_Values().of(root, 0), context=FROM_FILE | context)
    except _LineError as error:
        raise FileError(f"{source}, line {error.line}: {error.message}") from None
    except ValidationError as error:
        assert root is not None
        found = faults(error.errors())
        lines = (f"{source}, line {_line_of(root, f.location)}: {f.sentence} {f.remedy}" for f in found)
        raise FileError("\n".join(lines)) from None


def write_yaml(data: object) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=110)


def _compose(text: str) -> yaml.Node | None:
    try:
        _check_extent(text)
        documents = [node for node in yaml.compose_all(text, _Loader) if node.value]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        if "nesting" in str(error.problem):
            raise _too_deep(line) from None
        nearby = "\n".join(text.split("\n")[max(0, line - 1) : line + 1])
        if trap := next((message for characters, message in _TRAPS.items() if characters in nearby), None):
            raise _LineError(line + 1, trap) from None
        began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        message = f"{error.problem}{began}. Check the indentation, and quote text that holds : # or *."
        raise _LineError(line + 1, message) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise _LineError(line, "it holds a control character. Remove it, and save the file as UTF-8.") from None
    if len(documents) > 1:
        raise _LineError(documents[1].start_mark.line + 1, "a second document begins. Give each its own file.")
    return documents[0] if documents else None


def _check_extent(text: str) -> None:
    """Refuses a text that is too deep or too long before composing it, which recurses and takes a hundred times its
    size."""
    depth = values = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        values += isinstance(event, yaml.NodeEvent)
        if depth > MAX_NESTING or values > MAX_VALUES:
            line = event.start_mark.line if event.start_mark else 0
            too_many = _LineError(line + 1, f"it has more than {MAX_VALUES:,} values. Shorten it.")
            raise _too_deep(line) if depth > MAX_NESTING else too_many


def _too_deep(line: int) -> _LineError:
    return _LineError(line + 1, f"it is nested more than {MAX_NESTING} deep, or contains itself. Flatten it.")


class _Values:
    """Turns nodes into dicts, lists, text and None."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def of(self, node: yaml.Node, depth: int) -> object:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values > MAX_VALUES or self._characters > 4 * MAX_BYTES:
            message = f"aliases expand to more than {MAX_VALUES:,} values or {4 * MAX_BYTES // 2**20} MiB. Use fewer."
            raise _LineError(node.start_mark.line + 1, message)
        if depth > MAX_NESTING:
            raise _too_deep(node.start_mark.line)
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in ("", "~", "null", "Null", "NULL") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.of(item, depth + 1) for item in node.value]
        return self._mapping(node, depth + 1)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise _LineError(line, "a field's name must be plain text. Quote values that begin with { or [.")
            if key.value in own:
                raise _LineError(line, f"'{key.value}' is given twice. Keep one.")
            if key.value != "<<":
                own[key.value] = self.of(value, depth)
                continue
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(fields := self.of(source, depth), dict):
                    raise _LineError(line, "<< takes the fields of a mapping. Name one, as in <<: *defaults.")
                merged |= {name: each for name, each in fields.items() if name not in merged}
        return merged | own


def _line_of(node: yaml.Node, location: tuple[str | int, ...]) -> int:
    """Returns the line of the deepest part of a location that the file writes out."""
    line = node.start_mark.line
    for part in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            entries = [(key, value) for key, value in node.value if fold(key.value) == fold(part)]
            if not entries:
                break
            key, node = next((entry for entry in entries if entry[0].value == part), entries[-1])
            line = key.start_mark.line
    return line + 1
