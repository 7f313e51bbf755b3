"""Applies maintenance windows, so that nodes work until a window opens and are empty when it does."""

from collections.abc import Iterable

from allot_core.base.formatting import moment
from allot_core.model.nodes import MAINTENANCE, NextMaintenance, Node, Window
from allot_core.state.site import Site
from allot_core.state.timers import SiteTimer


def set_windows(site: Site, windows: Iterable[Window], now: int) -> None:
    site.windows = list(windows)
    set_next_maintenance(site, now)
    site.timers.set(SiteTimer.WINDOWS, 0)


def set_next_maintenance(site: Site, now: int) -> None:
    """Tell each node by when it must next be empty."""
    first: dict[Node, NextMaintenance] = {}
    for window in site.windows:
        if (opens := window.opening_after(now)) is not None:
            closing = NextMaintenance(opens - site.policy.window_margin, opens, window.reason)
            first |= {node: min(closing, first.get(node, closing)) for node in _nodes_of(site, window)}
    for cluster in site.clusters.values():
        times = (first[node].empty_by for node in cluster.nodes.values() if node in first)
        cluster.first_closing = min(times, default=None)
    for node in site.nodes.values():
        if node.closing != first.get(node):
            node.closing = first.get(node)
            site.clusters[node.cluster].open_all()
            for attempt in node.attempts:
                site.timers.set(attempt, now)


def review_windows(site: Site, now: int) -> None:
    """Drains the nodes whose window is open, resumes those whose window has closed, and sets the timer for the next."""
    set_next_maintenance(site, now)
    reasons: dict[Node, str] = {}
    alarms = []
    for window in site.windows:
        if (opens := window.opening_after(now - window.length)) is None:
            continue
        alarms += [opens + window.length, window.opening_after(now)]
        if opens <= now:
            reason = f"maintenance until {moment(opens + window.length)}{': ' if window.reason else ''}{window.reason}"
            reasons |= dict.fromkeys(_nodes_of(site, window), reason)
    for node in site.nodes.values():
        if node in reasons:
            site.drain(node, MAINTENANCE, reasons[node], now)
        else:
            site.resume(node, MAINTENANCE)
    site.timers.set(SiteTimer.WINDOWS, min((time for time in alarms if time is not None), default=None))


def _nodes_of(site: Site, window: Window) -> list[Node]:
    whole = site.clusters.get(window.cluster or "")
    return [
        *(whole.nodes.values() if whole else ()),
        *(site.nodes[name] for name in window.nodes if name in site.nodes),
    ]
