"""Reads what someone typed into a form or a URL, and keeps track of what is wrong with it."""

import contextlib
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, tzinfo
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError

from allot_protocol.base.local_times import LocalTimeError, with_offset
from allot_protocol.base.problems import ProblemError, faults
from allot_store.repositories import digest

_Model = TypeVar("_Model", bound=BaseModel)
_MOST_FIELDS = 1000
_SAW = "saw-"
"""A hidden field with this prefix holds the value that the page showed in the field of that name."""


class Form:
    """Holds the fields of a posted form or of a query string, and the refusal that they led to, if any."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.pairs = list(pairs)
        self._typed = dict(self.pairs)
        self.refusal: ProblemError | None = None
        self.was_shown = False

    @classmethod
    def parse(cls, encoded: bytes) -> "Form":
        try:
            return cls(parse_qsl(encoded.decode(errors="replace"), keep_blank_values=True, max_num_fields=_MOST_FIELDS))
        except ValueError:
            raise ProblemError(413, f"The form has over {_MOST_FIELDS:,} fields.", "Send fewer.") from None

    def __getitem__(self, name: str) -> str:
        return self._typed.get(name, "").strip()

    def __contains__(self, name: str) -> bool:
        return name in self._typed

    @property
    def digest(self) -> str:
        """Returns a hash of the form's key and fields.

        The key is stored nowhere, so no field can be guessed from it.
        """
        return digest(repr(sorted((name, value) for name, value in self._typed.items() if name != "csrf")))

    @property
    def idempotency_key(self) -> str | None:
        """Returns a key for routes that take one. They can tell a repeat even after a failure during the commit."""
        return self.digest if self["key"] else None

    def typed(self, name: str, default: object = None) -> str:
        """Returns a field exactly as it was typed, so that it can be shown again."""
        return self._typed.get(name, "" if default is None else str(default))

    def every(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name and value]

    def number(self, name: str) -> float | None:
        """Reads a number with a decimal point or a decimal comma. An empty field gives None."""
        if not (text := re.sub(r"[\s'’]", "", self[name])):  # noqa: RUF001
            return None
        if re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", text):
            thousands, decimal = text.replace(",", ""), text.replace(",", ".")
            raise ProblemError(422, f"{text} could be {thousands} or {decimal}.", "Write one of those.", name)
        if not re.fullmatch(r"[+-]?([0-9]{1,20}[.,]?[0-9]{0,20}|[.,][0-9]{1,20})(e[+-]?[0-9]{1,2})?", text):
            raise ProblemError(422, f"{self[name][:40]!r} is not a number.", "Write it like 8, 12.5 or 12,5.", name)
        return float(text.replace(",", "."))

    def measure(self, name: str) -> str:
        """Returns the text of a duration or a size, with a decimal comma turned into a point."""
        return re.sub(r"(?<=\d),(?=\d{1,2}(?!\d))", ".", self[name])

    def names(self, name: str) -> list[str]:
        return self[name].replace(",", " ").split()

    def phrases(self, name: str) -> list[str]:
        """Splits a field at commas only, so that its items may hold spaces."""
        return [each.strip() for each in self[name].split(",") if each.strip()]

    def when(self, name: str, zone: tzinfo) -> str:
        """Returns the text of a field that holds a time, or a duration from now."""
        time = self.moment(name, zone) if self[name][4:5] == "-" else None
        return time.isoformat() if time else self.measure(name)

    def moment(self, name: str, zone: tzinfo) -> datetime | None:
        try:
            return with_offset(datetime.fromisoformat(self[name]), zone) if self[name] else None
        except LocalTimeError as error:
            raise ProblemError(422, f"{error.cause}.", error.remedy, name) from None
        except ValueError:
            remedy = "Write it like 2026-11-30 17:00."
            raise ProblemError(422, f"{self[name][:40]!r} is not a time.", remedy, name) from None

    def saw(self, name: str, now: str) -> str:
        """Returns what a field showed at first, or `now` once its author has been told of a conflict."""
        is_told = self.refusal is not None and self.refusal.problem.field == f"expected.{name}"
        return now if is_told else self.typed(_SAW + name, now)

    def is_changed(self, name: str) -> bool:
        """Says whether the author changed the field from what the page showed."""
        return _SAW + name not in self or self[name] != self[_SAW + name]

    def is_stale(self, now: Mapping[str, str]) -> bool:
        """Says whether any value has changed since the page showed it."""
        return any(self.typed(_SAW + name, value) != value for name, value in now.items())

    def as_seen(self) -> "Form":
        """Returns the form as it was before anything was typed."""
        return Form([*self.pairs, *((n.removeprefix(_SAW), value) for n, value in self.pairs if n.startswith(_SAW))])

    def with_current_values(self, now: Mapping[str, str]) -> "Form":
        """Returns the form with the present value in each field that the author did not change."""
        return Form([*self.pairs, *((name, value) for name, value in now.items() if not self.is_changed(name))])

    def page(self) -> int:
        return int(self["page"]) if re.fullmatch("[1-9][0-9]{0,8}", self["page"]) else 1

    @contextlib.contextmanager
    def catching_field_errors(self) -> Iterator[None]:
        """Catches a refusal that names one of the form's fields, so that the page can show it beside that field."""
        try:
            yield
        except ProblemError as refusal:
            self.refusal = refusal
            if self.field_at_fault is None:
                raise

    @property
    def field_at_fault(self) -> str | None:
        named = re.findall(r"[\w-]+", self.refusal.problem.field or "") if self.refusal else []
        return next((name for name in named if name in self._typed), None)

    def error_in(self, name: str) -> str | None:
        if self.refusal is None or name != self.field_at_fault:
            return None
        self.was_shown = True
        return str(self.refusal)

    def other_error(self) -> str | None:
        """Returns the refusal's message, unless a field has already shown it."""
        if self.refusal is None or self.was_shown:
            return None
        self.was_shown = True
        return str(self.refusal)

    def if_sent_for(self, actions: str, subject: object = "") -> "Form":
        """Returns this form if it was sent for one of `actions` and `subject`, or else an empty one.

        A page has many forms, and only the one that was sent gets its entries back.
        """
        return self if self["action"] in actions.split() and self["subject"] == str(subject) else Form()


def new_key() -> str:
    return secrets.token_hex(12)


def validated(model: type[_Model], **fields: Any) -> _Model:
    """Builds a model from a form's values, or raises a refusal that names the field at fault."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        fault = faults(error.errors())[0]
        raise ProblemError(422, fault._replace(location=()).sentence, fault.remedy, fault.field) from None


def given(**fields: Any) -> dict[str, Any]:
    """Returns the fields that were not left empty."""
    return {name: value for name, value in fields.items() if value not in (None, "", [])}
