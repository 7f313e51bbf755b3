"""Writes the reference of a job's fields from their declarations, with a table for each topic."""

import itertools

from allot_docs.reference.tables import bounds, prose, table
from allot_protocol.job_fields.declarations import JOB_FIELDS
from allot_protocol.job_fields.kinds import JobField, Kind

_HEADINGS = ("field", "flag", "values", "default", "meaning")


def markdown() -> str:
    topics = itertools.groupby(JOB_FIELDS.values(), key=lambda field: field.topic)
    return "".join(f"## {topic}\n\n{table(_HEADINGS, map(_row, fields))}" for topic, fields in topics)


def _row(field: JobField) -> tuple[str, ...]:
    limits = dict(field.limits)
    if "max_length" in limits:
        limits["maxLength" if field.kind is Kind.TEXT else "maxItems"] = limits["max_length"]
    return (
        f"`{field.written_name}`",
        ", ".join(f"`{flag}`" for flag in field.flag_names),
        ", ".join([field.type_in_words, *bounds(limits)]),
        prose(field.default_in_words),
        prose(field.help) + (" `allot change` can set it." if field.changeable else ""),
    )
