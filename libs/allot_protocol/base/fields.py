"""Defines the base classes of request and response models, and the field types that those share."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationInfo,
    model_validator,
)
from pydantic_core import CoreSchema, PydanticCustomError

from allot_protocol.base.field_docs import describe_fields
from allot_protocol.base.node_ranges import checked_node_name

FROM_FILE = {"from_file": True}
"""The validation context for what a person wrote in a file."""
_SHORT_LIST = 1000


def is_from_file(info: ValidationInfo) -> bool:
    """Returns whether the value that is being validated comes from a file that a person wrote."""
    return bool(info.context and info.context.get("from_file"))


def fold(key: object) -> str:
    """Returns a key in lower case with underscores, so that `Min-Runtime` matches `min_runtime`."""
    return re.sub(r"[-\s]", "_", str(key).strip().lower())


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Returns a "Did you mean" question for the closest choice, with a space after it, or "" if none is close."""
    by_folded = {fold(choice): choice for choice in choices}
    close = difflib.get_close_matches(fold(word[:200]), by_folded, n=1, cutoff=cutoff)
    return f"Did you mean '{by_folded[close[0]]}'? " if close else ""


def _stop_at_the_first_bad_entry(schema: Any) -> None:
    """Makes every mapping and long list stop validating at its first error.

    An error for each entry would take several hundred times the input's size.
    """
    if (kind := schema.get("type")) == "dict" or (
        kind == "list" and not 0 < schema.get("max_length", 0) <= _SHORT_LIST
    ):
        schema["fail_fast"] = True
    # A tuple has a list of schemas, and a fixed length.
    inner = [schema[key] for key in ("schema", "items_schema", "values_schema") if isinstance(schema.get(key), dict)]
    for each in [*inner, *schema.get("fields", {}).values()]:
        _stop_at_the_first_bad_entry(each)


class _Model(BaseModel):
    """A model whose JSON schema describes each field by its docstring."""

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler, /) -> dict[str, Any]:
        aliases = {name: field.alias for name, field in cls.model_fields.items()}
        schema = handler(core_schema)
        describe_fields(handler.resolve_ref_schema(schema), cls, lambda name: aliases.get(name) or name)
        return schema


class Input(_Model):
    """The base class of request bodies and file contents, which refuses a field that it does not know.

    In a file, letter case and empty fields do not matter.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        _stop_at_the_first_bad_entry(schema := handler(source))
        return schema

    @model_validator(mode="before")
    @classmethod
    def _know_every_field(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        known: dict[str, Any] = {}
        fields, is_written = _names_of(cls), is_from_file(info)
        for key, value in data.items():
            name = fold(key) if is_written else key
            if name not in fields and info.context and info.context.get("from_server"):
                continue  # A later server may say more than this client knows.
            if name not in fields:
                hint = did_you_mean(str(key), fields) or f"The fields are {', '.join(fields)}."
                raise about_field(key, "unknown field", hint.strip())
            if name in known:
                raise about_field(key, "given twice", "Keep one.")
            known[name] = value
        return {name: value for name, value in known.items() if value is not None or not is_written}


@functools.cache
def _names_of(model: type[BaseModel]) -> dict[str, None]:
    """Returns the keys that a model accepts. A field whose name Python has reserved has a second one."""
    return dict.fromkeys(each for name, field in model.model_fields.items() for each in (field.alias or name, name))


class Answer(_Model):
    """The base class of responses and messages. It ignores unknown fields, since a later release may send more."""

    # Pydantic's cache of values would fill with job ids, and keep an agent growing for hours.
    model_config = ConfigDict(extra="ignore", cache_strings="keys")


def about_field(key: object, cause: str, remedy: str) -> PydanticCustomError:
    """Returns the error that a validator raises to blame one field or entry of its value, or a path to one."""
    path = key if isinstance(key, tuple) else (key,)
    field = tuple(part if isinstance(part, int) else repr(str(part)[:200])[1:-1] for part in path)
    return PydanticCustomError("field", "{cause}", {"field": field, "cause": cause, "remedy": remedy})


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character: remove it")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("it is not valid Unicode: send it as UTF-8")
    return text


def _printable(text: str) -> str:
    if re.search("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]", _storable(text)):
        raise ValueError("it holds a line break or control character: use one line of plain text")
    return text


def as_id(written: str) -> int:
    """Returns the row id that the text names, or 0, which no row has, if it is not a number."""
    return int(written) if re.fullmatch("[0-9]{1,18}", written) else 0


def composed(text: str) -> str:
    """Joins accents to their letters, since some programs write them apart and no stored name does.

    Other text stays as it is, since normalising it could change a name that is stored.
    """
    return text if text.isascii() or not any(map(unicodedata.combining, text)) else unicodedata.normalize("NFC", text)


def checked_name(text: str) -> str:
    if not re.fullmatch(r"[^\W_][\w.+@-]{0,63}", text := composed(text[:1000])):
        raise ValueError(
            f"{text[:80]!r} is not a name: use up to 64 letters, digits and . _ - + @, a letter or digit first"
        )
    return text


def _account_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.@$-]{0,63}", name):
        raise ValueError(f"{name[:80]!r} is not a Unix account's name: give the name that `id -un` prints")
    return name


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it is true or false: give a number")
    return value


def _of_our_age(time: datetime) -> datetime:
    if not 2000 <= time.year < 3000:
        raise ValueError(f"the year {time.year} is out of range: give one from 2000 to 2999")
    return time


Moment = Annotated[AwareDatetime, AfterValidator(_of_our_age)]
Text = Annotated[str, AfterValidator(_storable)]
Label = Annotated[str, Field(max_length=500), AfterValidator(_printable)]
BudgetPath = Annotated[str, Field(max_length=2000), AfterValidator(_printable), AfterValidator(composed)]
Region = Annotated[Label, AfterValidator(composed)]
Name = Annotated[str, AfterValidator(checked_name)]
NodeName = Annotated[str, AfterValidator(checked_node_name)]
Account = Annotated[str, AfterValidator(_account_name)]
Integer = Annotated[int, BeforeValidator(_not_a_truth_value)]
Number = Annotated[float, BeforeValidator(_not_a_truth_value)]
OnDisconnect = Literal["continue", "stop"]
