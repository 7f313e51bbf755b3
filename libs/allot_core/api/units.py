"""Lengths of time in milliseconds, and numbers as people read them. It is quick to import."""

from allot_core.base import formatting
from allot_core.base.formatting import as_label, count, duration, listed, moment
from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND

__all__ = ["DAY", "HOUR", "MINUTE", "SECOND", "as_label", "count", "duration", "formatting", "listed", "moment"]
