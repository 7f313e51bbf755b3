"""The base class of answers that a client can read without importing pydantic, and their JSON form."""

import copy
import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

from allot_protocol.base.field_docs import describe_fields
from allot_protocol.base.units import Bytes, format_duration, parse_duration, parse_size
from allot_protocol.job_fields.declarations import JOB_FIELDS

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_Value = TypeVar("_Value")
_Reader = Callable[[Any], Any]

FROM_SERVER = {"from_server": True}
"""The validation context in which a pydantic model ignores fields that it does not know."""
_JSON_NAMES = {name: field.alias for name, field in JOB_FIELDS.items() if field.alias}
"""The fields whose name in JSON is a keyword of Python."""
_READERS: dict[object, _Reader] = {datetime: datetime.fromisoformat, timedelta: parse_duration, Bytes: parse_size}


def json_name(field: str) -> str:
    """Return the name that a field has in JSON."""
    return _JSON_NAMES.get(field, field)


def _describe(schema: dict[str, Any], view: type) -> None:
    """Put the docstrings of a view and of its fields in the API reference."""
    schema["description"] = view.__doc__
    describe_fields(schema, view, json_name)


@dataclass_transform(kw_only_default=True, field_specifiers=(dataclasses.field,))
class View:
    """An answer of the API. Each subclass becomes a dataclass, with the fields of any plain mixin too.

    A client reads it with `from_json`. FastAPI takes it like any dataclass, and the `model_*` methods, which import
    pydantic when they are first called, work like those of a pydantic model.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "alias_generator": json_name,
        "validate_by_name": True,
        "serialize_by_alias": True,
        "json_schema_extra": _describe,
    }

    def __init_subclass__(cls) -> None:
        for mixin in (base for base in cls.__bases__ if not issubclass(base, View)):
            for name in mixin.__annotations__.keys() & vars(mixin).keys() - vars(cls).keys():
                setattr(cls, name, copy.copy(vars(mixin)[name]))
            cls.__annotations__ = mixin.__annotations__ | cls.__annotations__
        # Generating `__eq__` and `__repr__` for each class would take longer than all the rest of its import.
        dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    @classmethod
    def model_validate(cls, fields: object) -> Self:
        """Check and convert the fields, and ignore unknown ones."""
        view: Self = _adapter(cls).validate_python(fields)
        return view

    @classmethod
    def model_validate_json(cls, text: str | bytes) -> Self:
        """Read what `model_dump_json` has written."""
        view: Self = _adapter(cls).validate_json(text)
        return view

    def model_dump(self, **options: Any) -> dict[str, Any]:
        """Return the fields as a dictionary, with the options of pydantic's method of this name."""
        fields: dict[str, Any] = _adapter(type(self)).dump_python(self, **options)
        return fields

    def model_dump_json(self, **options: Any) -> str:
        """Return the fields as JSON text, with the options of pydantic's method of this name."""
        return _adapter(type(self)).dump_json(self, **options).decode()


def _new_adapter(view: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(view)


_adapter: Callable[[type], "TypeAdapter[Any]"] = functools.cache(_new_adapter)


def from_json(kind: type[_Value], data: object) -> _Value:
    """Turn parsed JSON from a server into a view, a pydantic model or a dataclass, and ignore unknown fields.

    Raises `ValueError` if the data has another shape.
    """
    try:
        value: _Value = (_reader_of(kind) or (lambda same: same))(data)
    except (TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"it is no {kind.__name__}: {error}") from None
    return value


def to_json(value: object) -> Any:
    """Turn what `from_json` gave back into the data that the server sent."""
    match value:
        case View():
            return {json_name(name): to_json(field) for name, field in vars(value).items()}
        case list():
            return [to_json(item) for item in value]
        case datetime():
            return value.isoformat().replace("+00:00", "Z")
        case timedelta():
            return format_duration(value)
        case Bytes():
            return str(value)
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else value


def _new_reader(kind: Any) -> _Reader | None:
    """Return the function that converts JSON to this type, or None if JSON already has that type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        return _reader_of(arguments[0])  # The only unions are with None, which is never converted.
    if origin is list:
        read_item = _reader_of(arguments[0])
        return read_item and (lambda items: [read_item(item) for item in items])
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = [(each.name, json_name(each.name), _reader_of(each.type)) for each in dataclasses.fields(kind)]
        return functools.partial(_read_dataclass, kind, fields)
    if isinstance(kind, type) and issubclass(kind, tuple):
        readers = [_reader_of(each) for each in kind.__annotations__.values()]
        return functools.partial(_read_row, kind, len(readers), [each for each in enumerate(readers) if each[1]])
    if hasattr(kind, "model_validate"):
        return functools.partial(kind.model_validate, context=FROM_SERVER)
    return _READERS.get(kind)


_reader_of: Callable[[Any], _Reader | None] = functools.cache(_new_reader)


def _read_row(kind: Any, length: int, readers: list[tuple[int, Any]], data: list[Any]) -> object:
    """Read a named tuple from an array, to which a later release may have added."""
    row = data[:length]
    for position, read in readers:
        row[position] = row[position] and read(row[position])
    return kind._make(row)


def _read_dataclass(kind: type, fields: list[tuple[str, str, _Reader | None]], data: dict[str, Any]) -> object:
    keys = data.keys()
    given = ((name, data[key], read) for name, key, read in fields if key in keys)
    return kind(**{name: read(value) if read and value is not None else value for name, value, read in given})
