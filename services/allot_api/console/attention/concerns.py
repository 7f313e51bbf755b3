"""Defines an item on the admin's list of things that need attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

MOST_OF_A_KIND = 10


class Urgency(StrEnum):
    """Says how pressing a concern is. Each value is the heading of one section of the page."""

    FAILING = "Failing"
    TO_DECIDE = "To decide"
    TO_LOOK_AT = "To look at"


class Button(NamedTuple):
    """A button posts one of the page's actions for a subject, such as a node's name."""

    text: str
    action: str
    subject: str = ""


class Link(NamedTuple):
    """A link leads to the page where a concern can be dealt with."""

    text: str
    url: str


@dataclass(frozen=True)
class Concern:
    """Describes one thing that needs an admin, with the buttons and links that deal with it."""

    urgency: Urgency
    title: str
    detail: str = ""
    since: datetime | int | None = None
    buttons: Sequence[Button] = ()
    links: Sequence[Link] = ()


def truncated(concerns: Sequence[Concern], total: int, what: str, links: Sequence[Link] = ()) -> list[Concern]:
    """Returns the first few of many similar concerns, and one more that counts the rest."""
    shown = list(concerns[:MOST_OF_A_KIND])
    if total > len(shown):
        shown.append(Concern(shown[0].urgency, f"And {total - len(shown):,} more {what}", links=links))
    return shown
