"""Turns refusals and validation errors into RFC 9457 problem documents that name the field and the remedy."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from allot_protocol.base.fields import Answer

MEDIA_TYPE = "application/problem+json"

_REMEDIES = {
    "missing": ("it is missing", "Add it."),
    "greater_than_equal": ("it is too small", "Use {ge} or more."),
    "greater_than": ("it is too small", "Use more than {gt}."),
    "less_than_equal": ("it is too large", "Use {le} or less."),
    "too_long": ("it has too many entries", "Give at most {max_length}."),
    "too_short": ("it is empty", "Give at least {min_length}."),
    "string_too_long": ("it is too long", "Use at most {max_length} characters."),
    "string_too_short": ("it is empty", "Fill it in."),
    "string_type": ("it is not text", "Give a string, in quotes."),
    "list_type": ("it is not a list", 'Write it like ["one", "two"].'),
    "dict_type": ("it is not a mapping", "Give names with their values."),
    "model_type": ("it is not a mapping", "Give fields with their values."),
    "model_attributes_type": ("it is not a JSON object", "Send one, with Content-Type: application/json."),
    "json_invalid": ("it is not valid JSON ({error})", "Correct it."),
    "recursion_loop": ("it is nested too deeply", "Use fewer levels."),
    "string_pattern_mismatch": ("it is not one that this server gave out", "Pass it on unchanged."),
    "int_parsing": ("it is not a whole number", "Write it in digits, like 8."),
    "int_from_float": ("it is not a whole number", "Round it."),
    "float_parsing": ("it is not a number", "Write it in digits, with a point for decimals, like 12.5."),
    "date_from_datetime_parsing": ("it is not a date", "Write it like 2026-11-30."),
    "datetime_from_date_parsing": ("it is not a time", "Write it like 2026-11-30T17:00:00Z."),
    "timezone_aware": ("it names no time zone", "End it in Z, or in an offset like +01:00."),
    "bool_parsing": ("it is neither true nor false", "Write true or false."),
}


class Problem(Answer):
    """The body of every error response, as RFC 9457 defines it."""

    type: str = "about:blank"
    """It is always about:blank."""
    title: str
    """The name of the HTTP status."""
    status: int
    """The HTTP status."""
    detail: str
    """The cause, followed by the remedy."""
    field: str | None = None
    """The field of the request that is at fault, if one is."""
    remedy: str | None = None
    """What to do about it."""


class ProblemError(Exception):
    """A refusal that a service raises, and that its caller receives as a problem document."""

    def __init__(self, status: int, cause: str, remedy: str, field: str | None = None, retry_after: int = 1) -> None:
        """`retry_after` is in seconds, and is told with a 429 or a 503."""
        super().__init__(f"{cause} {remedy}")
        self.cause, self.retry_after = cause, retry_after
        title = HTTPStatus(status).phrase
        self.problem = Problem(title=title, status=status, detail=str(self), field=field, remedy=remedy)


class FieldError(NamedTuple):
    """One validation error, with its place, cause and remedy in plain words."""

    location: tuple[str | int, ...]
    cause: str
    remedy: str

    @property
    def field(self) -> str:
        parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.location)
        return "".join(parts).removeprefix(".")

    @property
    def sentence(self) -> str:
        return f"{self.field}: {self.cause}." if self.field else f"{self.cause[0].upper()}{self.cause[1:]}."


def faults(errors: Sequence[Mapping[str, Any]]) -> list[FieldError]:
    """Puts the first ten of pydantic's errors into plain words."""
    return [_fault(error) for error in errors[:10]]


def _fault(error: Mapping[str, Any]) -> FieldError:
    context = error.get("ctx", {})
    location = tuple(
        part if isinstance(part, int) else repr(part[:80])[1:-1] for part in error["loc"] if part != "[key]"
    )
    if error["type"] == "field":
        return FieldError((*location, *context["field"]), context["cause"], context["remedy"])
    if error["type"] == "value_error":
        cause, _, remedy = str(context["error"]).rpartition(": ")
        if cause:
            return FieldError(location, cause, f"{remedy[0].upper()}{remedy[1:]}.")
        return FieldError(location, remedy, "Correct it.")
    if error["type"] in _REMEDIES:
        cause, remedy = _REMEDIES[error["type"]]
        return FieldError(location, cause.format(**context), remedy.format(**context))
    return FieldError(location, error["msg"].replace("Input should", "it should"), "Correct it.")
