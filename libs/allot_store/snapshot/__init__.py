"""Loads the core's state from the database, and stores what a plan has changed.

The scheduler and dry runs both start here.
"""

from allot_store.snapshot.booked_slots import as_booking
from allot_store.snapshot.damaged_specs import SPEC_TEXT, WITHOUT_SPEC, core_spec, read_spec
from allot_store.snapshot.planned_work import as_rollout, as_window, live_windows, openings_after
from allot_store.snapshot.set_aside import (
    RecordKey,
    RecordKind,
    SetAside,
    describe_error,
    explain_set_aside,
    is_among,
    set_aside_records,
)
from allot_store.snapshot.site_reader import load_forecasts, load_history, load_site
from allot_store.snapshot.site_writer import Waits, drop_waits_except, save_changes, save_waits
from allot_store.snapshot.trial import TrialSetup, check_on_core

__all__ = [
    "SPEC_TEXT",
    "WITHOUT_SPEC",
    "RecordKey",
    "RecordKind",
    "SetAside",
    "TrialSetup",
    "Waits",
    "as_booking",
    "as_rollout",
    "as_window",
    "check_on_core",
    "core_spec",
    "describe_error",
    "drop_waits_except",
    "explain_set_aside",
    "is_among",
    "live_windows",
    "load_forecasts",
    "load_history",
    "load_site",
    "openings_after",
    "read_spec",
    "save_changes",
    "save_waits",
    "set_aside_records",
]
