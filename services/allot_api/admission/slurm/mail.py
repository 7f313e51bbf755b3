"""Turns --mail-type and --mail-user into notifications. Mail that cannot be sent gives a notice, and refuses no job."""

from typing import NamedTuple

from allot_core.api.units import listed
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.allowlists import is_mail_address
from allot_protocol.settings.site import SiteSettings
from allot_protocol.slurm.fields import SlurmFields

_EVENTS: dict[str, tuple[str, ...]] = {
    "NONE": (),
    "BEGIN": ("started",),
    "END": ("finished", "failed"),
    "FAIL": ("failed",),
    "REQUEUE": ("preempted",),
    "ALL": ("started", "finished", "failed", "preempted"),
    "INVALID_DEPEND": ("failed",),
    "TIME_LIMIT": ("failed",),
    "STAGE_OUT": (),  # No job has a burst buffer.
    "ARRAY_TASKS": (),
    **dict.fromkeys(("TIME_LIMIT_50", "TIME_LIMIT_80", "TIME_LIMIT_90"), ("protection_ending",)),
}
_OF_AN_ARRAY = ("finished", "failed")
_MOST_ADDRESSES = 10


class Mail(NamedTuple):
    """A job's `notify` and `notify_on`, with the notices about what will not be sent."""

    addresses: list[str]
    events: list[str]
    notices: list[str]


def mail_of(record: SlurmFields, settings: SiteSettings, owner: str, *, is_array: bool) -> Mail:
    types = [*dict.fromkeys(each.upper() for each in record.mail_type)]
    events = [*dict.fromkeys(event for each in types for event in _EVENTS.get(each, ()))]
    notices = [f"No mail is sent for the unknown --mail-type {each[:40]}." for each in types if each not in _EVENTS]
    if is_array and ("ARRAY_TASKS" in types or not set(events) <= set(_OF_AN_ARRAY)):
        notices.append("Mail about an array is sent only when all of it has ended.")
        events = [event for event in events if event in _OF_AN_ARRAY] or [*_OF_AN_ARRAY]
    elif "protection_ending" in events:
        parts = listed([each for each in types if each.startswith("TIME_LIMIT_")])
        notices.append(f"For --mail-type {parts}, one mail is sent shortly before the job's protection ends.")
    if not events:
        return Mail([], [], notices)
    written = [*dict.fromkeys(each.strip() for each in (record.mail_user or owner).split(",") if each.strip())]
    troubles = {address: _trouble(settings, address) for address in (_address(settings, each) for each in written)}
    addresses = [address for address, trouble in troubles.items() if not trouble]
    unsent = [f"No mail is sent to {address[:80]}: {trouble}" for address, trouble in troubles.items() if trouble]
    if len(addresses) > _MOST_ADDRESSES:
        notices.append(f"Mail is sent only to the first {_MOST_ADDRESSES} addresses.")
    return Mail(addresses[:_MOST_ADDRESSES], events if addresses else [], notices + unsent[:_MOST_ADDRESSES])


def _address(settings: SiteSettings, written: str) -> str:
    domains = settings.notifications.mail_domains
    domain = settings.slurm.mail_domain or (domains[0] if len(domains) == 1 else None)
    return f"{written}@{domain}" if domain and "@" not in written else written


def _trouble(settings: SiteSettings, address: str) -> str | None:
    if not (domains := settings.notifications.mail_domains):
        return "this site sends none. An admin can add to notifications.mail_domains."
    if not is_mail_address(address):
        return f"it is not a whole address. Write --mail-user=NAME@{domains[0]}."
    try:
        settings.notifications.check(address)
    except ProblemError:
        return f"this site sends mail only to {listed(domains[:8])}."
    return None
