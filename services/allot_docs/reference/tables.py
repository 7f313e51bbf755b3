"""Writes Markdown tables, and the rows that describe the fields of a JSON Schema."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from allot_core.api.units import formatting
from allot_protocol.base.units import Bytes, millis

Schema = dict[str, Any]

_HEADINGS = ("field", "values", "default", "meaning")
_TYPE_NAMES = {"string": "text", "boolean": "true or false", "object": "mapping"}
_BOUNDS = (
    (("minimum", "ge"), "at least {}"),
    (("exclusiveMinimum", "gt"), "above {}"),
    (("maximum", "le"), "at most {}"),
    (("maxItems", "maxProperties"), "up to {} entries"),
    (("maxLength",), "up to {} characters"),
)


class _WithWrittenDefaults(GenerateJsonSchema):
    """Gives durations and sizes as people write them in a file, and not in ISO 8601."""

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, timedelta):
            return formatting.duration(millis(dft))
        return str(dft) if isinstance(dft, Bytes) else super().encode_default(dft)


def schema_of(model: type[BaseModel]) -> Schema:
    return model.model_json_schema(schema_generator=_WithWrittenDefaults)


def prose(text: str | None) -> str:
    """Returns a docstring as Markdown in which words like <id> are not taken for HTML."""
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", text or "")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table and the blank line after it, or nothing if there are no rows."""
    if not (body := list(rows)):
        return ""
    lines = (" | ".join(map(_cell, row)) for row in (headings, ["---"] * len(headings), *body))
    return "".join(f"| {line} |\n" for line in lines) + "\n"


def _cell(text: str) -> str:
    return re.sub(r"(`[^`]*`)|\|", lambda found: found[1] or r"\|", " ".join(text.split()))


def bounds(schema: Schema) -> list[str]:
    """Says in words how small or large a value may be."""
    return [words.format(_number(schema[key])) for keys, words in _BOUNDS for key in keys if key in schema]


def is_model(schema: Schema) -> bool:
    return "properties" in schema


def references(schema: Schema) -> Iterator[str]:
    """Yields the names of the definitions that a field's values are made of."""
    if "$ref" in schema:
        yield schema["$ref"].rpartition("/")[2]
    for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items"), _entries(schema)):
        if part:
            yield from references(part)


def _entries(schema: Schema) -> Schema | None:
    entries = schema.get("additionalProperties")
    return entries if isinstance(entries, dict) else None


class FieldTables:
    """Describes the fields of models. A field whose value is another model links to that model's heading."""

    def __init__(self, definitions: dict[str, Schema], headings: dict[str, str]) -> None:
        self._definitions, self._headings = definitions, headings

    def section(self, level: int, heading: str, model: Schema) -> str:
        """Returns a heading, the model's description, and a table with a row for each of its fields."""
        rows = (
            (
                f"`{name}`",
                self.values(field),
                "required" if name in model.get("required", ()) else self._default(field),
                prose(self._description(field)),
            )
            for name, field in model["properties"].items()
        )
        return f"{'#' * level} {heading}\n\n{prose(model.get('description'))}\n\n{table(_HEADINGS, rows)}"

    def values(self, schema: Schema) -> str:
        """Says in words which values the schema allows."""
        return ", ".join([self._kind(schema), *bounds(schema)])

    def _kind(self, schema: Schema) -> str:
        if "$ref" in schema:
            if heading := self._headings.get(name := next(references(schema))):
                return f"[{heading}](#{re.sub(r'[^a-z0-9_-]', '', heading.lower())})"
            return self.values(self._definitions[name])
        if choices := schema.get("anyOf", schema.get("oneOf")):
            return " or ".join(dict.fromkeys(self.values(each) for each in choices if each.get("type") != "null"))
        if "enum" in schema or "const" in schema:
            return " or ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
        if schema.get("items"):
            return f"list of {self._kind(schema['items'])}"
        if entries := _entries(schema):
            return f"mapping to {self._kind(entries)}"
        if examples := schema.get("examples"):
            return "like " + " or ".join(f"`{example}`" for example in examples[:2])
        kind = str(schema.get("format", schema.get("type", "anything")))
        return _TYPE_NAMES.get(kind, kind)

    def _description(self, field: Schema) -> str | None:
        """Pydantic drops a field's description where it is the same as that of its type."""
        described = (field, *(self._definitions[name] for name in references(field)))
        return next((each["description"] for each in described if "description" in each), None)

    def _default(self, field: Schema) -> str:
        default = field.get("default")
        if default in (None, "", [], {}) or any(name in self._headings for name in references(field)):
            return ""
        return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _number(bound: float) -> str:
    return f"{int(bound) if bound == int(bound) else bound:,}"
