"""Decides which defaults of a project or a class still apply beside the fields that a job gives itself."""

from collections.abc import Mapping
from typing import Any

_DISPLACES = {
    "gpus": ("mig",),
    "mig": ("gpus",),
    "replicas": ("min_replicas",),
    "require_same": ("prefer_same",),
    "prefer_same": ("require_same",),
    # A timeout would end it for good.
    "session": ("timeout", "time_limit", "replicas", "min_replicas", "resumable", "deadline", "flexible"),
}


def defaults_beside(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the defaults without those that would contradict what the job says."""
    said = (name for name in _DISPLACES if given.get(name) is not None and given[name] is not False)
    displaced = {each for name in said for each in _DISPLACES[name]}
    return {name: value for name, value in defaults.items() if name not in displaced}
