"""Finds a new job's class, and the defaults that the job takes from it."""

from typing import Any

from allot_protocol.base.problems import ProblemError
from allot_protocol.job_fields.defaults import defaults_beside
from allot_protocol.jobs.classes import class_names
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.settings.site import SiteSettings, how_to_name


def class_of(settings: SiteSettings, spec: JobSpec, implied: str | None) -> str | None:
    """Returns the class that a job names, or else the `implied` one if the site configures that."""
    if (name := spec.job_class) is None:
        is_limited = implied and any(each.job_class == implied for each in settings.admission)
        return implied if is_limited or implied in settings.classes else None
    if name not in (known := class_names(settings.classes)):
        raise ProblemError(422, f"There is no class '{name}'.", how_to_name("class", name, known), "class")
    return name


def defaults_for(settings: SiteSettings, spec: JobSpec, name: str) -> dict[str, Any]:
    """Returns the class's defaults for what the job leaves out.

    A null counts as left out, but `flexible: false` does not.
    """
    given = spec.given
    defaults = defaults_beside(given, settings.classes[name].defaults() if name in settings.classes else {})
    said = {field for field, value in given.items() if value is not None or field == "flexible"}
    return {field: value for field, value in defaults.items() if field not in said}
