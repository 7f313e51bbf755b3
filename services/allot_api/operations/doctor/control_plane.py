"""Checks the database, the scheduler's leader and the services, and that clocks and versions agree."""

from collections.abc import Sequence
from importlib.metadata import version

from sqlmodel import Session, func, select

from allot_api.operations.doctor.findings import failed, ok, or_ok, warning
from allot_core.api.model import AGENT_VERSION
from allot_core.api.units import SECOND, duration, listed
from allot_protocol.base import units
from allot_protocol.base.node_ranges import fold
from allot_protocol.models.doctor import Finding, NodeDiagnostics
from allot_protocol.models.nodes import PROTOCOL_VERSION, Node
from allot_protocol.wire import heartbeats
from allot_protocol.wire.heartbeats import Heartbeat
from allot_store.db import REVISIONS, revision_of
from allot_store.tables import LeaderRow

_SILENT_LEADER, _CLOCKS_APART = 10 * SECOND, 2 * SECOND


def check_database(session: Session) -> Finding:
    connection = session.connection()
    if (revision := revision_of(connection, may_be_later=True)) != REVISIONS[-1]:
        return failed("database", f"It has schema {revision}, and this API knows {REVISIONS[-1]}.", "Upgrade this API.")
    return ok("database", f"It answers: {connection.dialect.name}, with schema {revision}.")


def check_leader(session: Session) -> Finding:
    renewed_at = session.exec(select(func.max(LeaderRow.renewed_at))).one()
    if renewed_at and (age := units.now() - renewed_at) < _SILENT_LEADER:
        return ok("leader", "A scheduler leads.")
    since = f"for {duration(age // SECOND * SECOND)}" if renewed_at else "yet"
    return failed("leader", f"No scheduler has worked {since}.", "Start `allot serve scheduler`, or read its log.")


def check_services(beats: list[Heartbeat]) -> Sequence[Finding]:
    copies = {name: sum(beat.service == name for beat in beats) for name in heartbeats.SERVICES}
    troubles = [
        failed("services", f"No {name} is alive.", f"Start `allot serve {name}`, or read its log.")
        for name, alive in copies.items()
        if not alive and name != "api"
    ]
    return or_ok("services", f"Alive: {', '.join(f'{alive} {name}' for name, alive in copies.items())}.", troubles)


def check_clocks(beats: list[Heartbeat], vitals: dict[str, NodeDiagnostics]) -> Sequence[Finding]:
    remedy, troubles = "Run NTP on every host: `timedatectl set-ntp true`.", []
    if off := [
        f"the {b.service} on {b.process} by {b.ahead / SECOND:+.1f} s" for b in beats if abs(b.ahead) > _CLOCKS_APART
    ]:
        troubles.append(failed("clocks", f"Off from Redis's, which shifts protections: {listed(off)}.", remedy))
    if off := [name for name, each in vitals.items() if each.clock > _CLOCKS_APART + len(vitals) * 10]:
        worst = max(each.clock for each in vitals.values()) / SECOND
        troubles.append(warning("clocks", f"Off from the API's by up to {worst:,.1f} s: {fold(off)}.", remedy))
    return or_ok("clocks", f"All are within {duration(_CLOCKS_APART)}.", troubles)


def check_versions(beats: list[Heartbeat], nodes: list[Node]) -> Sequence[Finding]:
    ours, troubles = version("allot-scheduler"), []
    if others := [f"the {beat.service} on {beat.process} ({beat.version})" for beat in beats if beat.version != ours]:
        troubles.append(failed("versions", f"Not {ours}: {listed(others)}.", "Run one release of all services."))
    remedy = f"Install {ours} there, and restart the agent. Its jobs go on."
    if cordoned := [node.name for node in nodes if AGENT_VERSION in node.drained_for]:
        detail = f"The agent of {fold(cordoned)} does not speak protocol {PROTOCOL_VERSION}, and gets no new jobs."
        troubles.append(failed("versions", detail, remedy))
    working = (node for node in nodes if node.seen_at and AGENT_VERSION not in node.drained_for)
    if behind := [node.name for node in working if node.agent_version != ours]:
        troubles.append(warning("versions", f"The agent of {fold(behind)} is not {ours}. It still gets jobs.", remedy))
    return or_ok("versions", f"All is {ours}.", troubles)
