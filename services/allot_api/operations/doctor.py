"""What `allot doctor` looks at. Each finding that is not good comes with its remedy."""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import redis
from sqlmodel import Session, col, func, select

from allot_api.context import Context
from allot_api.storage.stores import Stores
from allot_api.views.nodes import all_nodes
from allot_core.base.formatting import count, duration, listed
from allot_core.base.policy import SECOND
from allot_core.model.faults import DISK, DRIVER, GPU_MISSING
from allot_core.model.nodes import AGENT, AGENT_VERSION, NodeState
from allot_protocol.base import units
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import readable_size
from allot_protocol.models.checkups import Finding, Vitals
from allot_protocol.models.nodes import PROTOCOL_VERSION, Node
from allot_protocol.settings.site import SiteSettings
from allot_protocol.wire import heartbeats, streams
from allot_protocol.wire.heartbeats import Heartbeat
from allot_store.blobs import StoreUnavailableError
from allot_store.db import REVISIONS, revision_of
from allot_store.snapshot import RecordKind, describe_error, explain_set_aside
from allot_store.tables import LeaderRow, MembershipRow, SetAsideRow, UserRow

MAKE_ROOM = "Free some, set `retention` in site.yaml, or add a disk."

_PATIENCE_SECONDS = 5
_SILENT_LEADER, _CLOCKS_APART = 10 * SECOND, 2 * SECOND
_LEAST_ROOM = 0.05
_RECORDS_NAMED, _OTHERS_NAMED = 5, 50


def examine(services: Context) -> list[Finding]:
    with services.database.reading() as session:
        records = set_aside(session)
    try:
        return [*_examine_parts(services), *records]
    except (ValueError, TypeError, LookupError) as error:
        if records[0].verdict == "ok":
            raise
        # What the scheduler cannot read, the other checks may not either.
        return [*records, _failed("others", f"They cannot be made: {describe_error(error)}.", "Mend the above first.")]


def set_aside_rows(session: Session) -> Sequence[SetAsideRow]:
    return session.exec(select(SetAsideRow).order_by(col(SetAsideRow.since), col(SetAsideRow.name))).all()


def set_aside(session: Session) -> Sequence[Finding]:
    rows, troubles = set_aside_rows(session), []
    for kind in RecordKind:
        alike = [row for row in rows if row.kind == kind]
        troubles += [_failed("records", *explain_set_aside(row)) for row in alike[:_RECORDS_NAMED]]
        if others := [row.name for row in alike[_RECORDS_NAMED:]]:
            names = ", ".join(others[:_OTHERS_NAMED]) + ", ..." * (len(others) > _OTHERS_NAMED)
            detail = f"It has set {count(len(others), f'more {kind}')} aside: {names}."
            troubles.append(_failed("records", detail, "The way out is the same."))
    return _or_ok("records", "The scheduler has set nothing aside.", troubles)


def _examine_parts(services: Context) -> list[Finding]:
    with services.database.reading() as session:
        nodes = all_nodes(session, settings := services.catalogue.premises(session).settings)
        findings, stores = [_database(session), _leader(session)], services.stores(session)
        unmapped = _unmapped(session, settings)
    findings += _stores(stores, settings)
    up = [node for node in nodes if node.state not in (NodeState.UNREACHABLE, NodeState.REPAIRING)]
    try:
        beats = heartbeats.heartbeats(services.redis)
        vitals = _ask_nodes(services, [node.name for node in up])
    except redis.RedisError as error:
        remedy = "Start it, and check ALLOT_REDIS_URL. No job starts without it, and none is lost."
        return [*findings, _failed("redis", f"The API cannot use Redis: {error}", remedy), *_disks(services, nodes)]
    return [
        *findings,
        _ok("redis", "It answers."),
        *_services(beats),
        *_agents(nodes, [node.name for node in up if node.name not in vitals]),
        *_clocks(beats, vitals),
        *_versions(beats, nodes),
        *_disks(services, nodes),
        *_drivers(nodes, vitals),
        *_isolation(nodes),
        *(_containers(vitals) if settings.containers.images else ()),
        *_accounts(unmapped, vitals),
    ]


def record_vitals(services: Context, examination: str, node: str, vitals: Vitals) -> None:
    """With its clock as the distance from ours."""
    stored = json.dumps(vitals.model_dump() | {"clock": abs(vitals.clock - units.now())})
    services.redis.hset(_key(examination), node, stored)
    services.redis.expire(_key(examination), 60)


def accounts_in_use(session: Session, settings: SiteSettings) -> list[str]:
    mapped = session.exec(select(UserRow.account).where(~col(UserRow.disabled)).distinct())
    return sorted({account for account in (*mapped, settings.shared_account) if account})


def _key(examination: str) -> str:
    return f"allot:examination:{examination}"


def _ask_nodes(services: Context, names: Sequence[str]) -> dict[str, Vitals]:
    examination, deadline = secrets.token_hex(8), time.monotonic() + _PATIENCE_SECONDS + len(names) / 100
    streams.call(services.redis, names, {"examine": examination})
    answers: Any = {}
    while len(answers) < len(names) and time.monotonic() < deadline:
        time.sleep(0.05)
        answers = services.redis.hgetall(_key(examination))
    return {name.decode(): Vitals.model_validate_json(written) for name, written in answers.items()}


def _ok(check: str, detail: str) -> Finding:
    return Finding(check=check, verdict="ok", detail=detail)


def _warning(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check=check, verdict="warning", detail=detail, remedy=remedy)


def _failed(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check=check, verdict="failed", detail=detail, remedy=remedy)


def _or_ok(check: str, detail: str, troubles: Sequence[Finding]) -> Sequence[Finding]:
    return troubles or [_ok(check, detail)]


def _database(session: Session) -> Finding:
    connection = session.connection()
    if (revision := revision_of(connection, may_be_later=True)) != REVISIONS[-1]:
        return _failed(
            "database", f"It has schema {revision}, and this API knows {REVISIONS[-1]}.", "Upgrade this API."
        )
    return _ok("database", f"It answers: {connection.dialect.name}, with schema {revision}.")


def _leader(session: Session) -> Finding:
    renewed_at = session.exec(select(func.max(LeaderRow.renewed_at))).one()
    if renewed_at and (age := units.now() - renewed_at) < _SILENT_LEADER:
        return _ok("leader", "A scheduler leads.")
    since = f"for {duration(age // SECOND * SECOND)}" if renewed_at else "yet"
    return _failed("leader", f"No scheduler has worked {since}.", "Start `allot serve scheduler`, or read its log.")


def _services(beats: list[Heartbeat]) -> Sequence[Finding]:
    copies = {name: sum(beat.service == name for beat in beats) for name in heartbeats.SERVICES}
    troubles = [
        _failed("services", f"No {name} is alive.", f"Start `allot serve {name}`, or read its log.")
        for name, alive in copies.items()
        if not alive and name != "api"
    ]
    return _or_ok("services", f"Alive: {', '.join(f'{alive} {name}' for name, alive in copies.items())}.", troubles)


def _agents(nodes: list[Node], silent: list[str]) -> Sequence[Finding]:
    troubles = []
    if away := [*(node.name for node in nodes if node.state == NodeState.UNREACHABLE), *silent]:
        remedy = "There, read `journalctl -u allot-agent`, and check that it reaches the API and Redis."
        troubles.append(_failed("nodes", f"No answer from {fold(away)}.", remedy))
    if broken := [node.name for node in nodes if node.state == NodeState.NEEDS_HUMAN]:
        remedy = f"`allot nodes show {broken[0]}` has the evidence."
        troubles.append(_failed("nodes", f"A person is needed for {fold(broken)}.", remedy))
    if ailing := [node.name for node in nodes if node.faults and not node.repair]:
        remedy = f"`allot nodes show {ailing[0]}` says why, and `allot nodes repair` overrides that."
        troubles.append(_warning("nodes", f"Faulty and not being repaired: {fold(ailing)}.", remedy))
    if not nodes:
        troubles.append(_warning("nodes", "There is none.", "Add one with `allot join`."))
    return _or_ok("nodes", f"{count(len(nodes), 'node')}, and all answer.", troubles)


def _clocks(beats: list[Heartbeat], vitals: dict[str, Vitals]) -> Sequence[Finding]:
    remedy, troubles = "Run NTP on every host: `timedatectl set-ntp true`.", []
    if off := [
        f"the {b.service} on {b.process} by {b.ahead / SECOND:+.1f} s" for b in beats if abs(b.ahead) > _CLOCKS_APART
    ]:
        troubles.append(_failed("clocks", f"Off from Redis's, which shifts protections: {listed(off)}.", remedy))
    if off := [name for name, each in vitals.items() if each.clock > _CLOCKS_APART + len(vitals) * 10]:
        worst = max(each.clock for each in vitals.values()) / SECOND
        troubles.append(_warning("clocks", f"Off from the API's by up to {worst:,.1f} s: {fold(off)}.", remedy))
    return _or_ok("clocks", f"All are within {duration(_CLOCKS_APART)}.", troubles)


def _versions(beats: list[Heartbeat], nodes: list[Node]) -> Sequence[Finding]:
    ours, troubles = version("allot-scheduler"), []
    if others := [f"the {beat.service} on {beat.process} ({beat.version})" for beat in beats if beat.version != ours]:
        troubles.append(_failed("versions", f"Not {ours}: {listed(others)}.", "Run one release of all services."))
    remedy = f"Install {ours} there, and restart the agent. Its jobs go on."
    if cordoned := [node.name for node in nodes if AGENT_VERSION in node.drained_for]:
        detail = f"The agent of {fold(cordoned)} does not speak protocol {PROTOCOL_VERSION}, and gets no new jobs."
        troubles.append(_failed("versions", detail, remedy))
    working = (node for node in nodes if node.seen_at and AGENT_VERSION not in node.drained_for)
    if behind := [node.name for node in working if node.agent_version != ours]:
        troubles.append(_warning("versions", f"The agent of {fold(behind)} is not {ours}. It still gets jobs.", remedy))
    return _or_ok("versions", f"All is {ours}.", troubles)


def _disks(services: Context, nodes: list[Node]) -> Sequence[Finding]:
    folder, troubles = services.blobs.folder, []
    try:
        room = services.blobs.spool.room()
        services.blobs.try_out()
        detail = f"{folder} has {readable_size(room.free)} free."
        if _is_nearly_full(room):
            troubles.append(_failed("disk", detail, MAKE_ROOM))
    except (OSError, ProblemError) as error:
        detail = f"The blob store cannot be written: {getattr(error, 'cause', error)}"
        troubles.append(_failed("disk", detail, "Check ALLOT_BLOB_DIR, ALLOT_BLOB_URL and their rights."))
    return _or_ok("disk", detail, [*troubles, *_failing("disk", nodes, [DISK], MAKE_ROOM)])


def _is_nearly_full(room: Any) -> bool:
    return bool(room.free < min(_LEAST_ROOM * room.total, 50 * 2**30))


def _stores(stores: Stores, settings: SiteSettings) -> Iterator[Finding]:
    if len(settings.region_names) > 1 and not settings.store_region:
        detail = "The site has several regions but no `store_region`, so residency rules do not cover its own store."
        yield _warning("stores", detail, "Say in site.yaml which region that store lies in.")
    for region, store in stores.regional.items():
        try:
            store.try_out()
        except StoreUnavailableError as error:
            yield _failed("stores", error.cause, error.check)
            continue
        detail = f"The store of {region}, {store.folder}, has {readable_size((room := store.spool.room()).free)} free."
        yield _failed("stores", detail, MAKE_ROOM) if _is_nearly_full(room) else _ok("stores", detail)


def _drivers(nodes: list[Node], vitals: dict[str, Vitals]) -> Sequence[Finding]:
    remedy = "Run `nvidia-smi` there. After an upgrade of the driver, reboot."
    troubles = list(_failing("drivers", nodes, [DRIVER, GPU_MISSING], remedy))
    found: dict[str, dict[str, list[str]]] = {}
    for node in nodes:
        if node.name in vitals and (driver := vitals[node.name].driver):
            found.setdefault(node.cluster, {}).setdefault(driver, []).append(node.name)
    for cluster, by_driver in found.items():
        if len(by_driver) > 1:
            mixed = "; ".join(f"{driver} on {fold(names)}" for driver, names in sorted(by_driver.items()))
            troubles.append(_warning("drivers", f"{cluster} mixes {mixed}.", "Level them with `allot nodes roll`."))
    if unknown := {name: each.unknown_xids for name, each in vitals.items() if each.unknown_xids}:
        numbers = listed([str(xid) for xid in sorted({xid for xids in unknown.values() for xid in xids})])
        detail = f"{fold(unknown)} reported Xid {numbers}, whose meaning Allot does not know."
        remedy = "Look it up in NVIDIA's Xid catalogue, and say in `health.xids` what it calls for."
        troubles.append(_warning("drivers", detail, remedy))
    drivers = sorted({driver for by_driver in found.values() for driver in by_driver})
    return _or_ok("drivers", f"NVIDIA {', '.join(drivers)}." if drivers else "No node has real GPUs.", troubles)


def _isolation(nodes: list[Node]) -> Sequence[Finding]:
    troubles, remedy = [], "Run its agent as root, where it can make cgroups, and without --without-isolation."
    for why in sorted({node.why_not_isolated for node in nodes if node.why_not_isolated}):
        alike = [node for node in nodes if node.why_not_isolated == why]
        if idle := [node.name for node in alike if AGENT in node.drained_for]:
            detail = f"{fold(idle)} takes no work, since it cannot isolate its GPUs: {why}."
            troubles.append(_failed("isolation", detail, "Mend that, or start its agent with --without-isolation."))
        if working := [node.name for node in alike if AGENT not in node.drained_for]:
            detail = f"On {fold(working)}, a job can open another's GPUs, since {why}."
            troubles.append(_warning("isolation", detail, remedy))
    if unlimited := {node.name: node.missing_limits for node in nodes if node.missing_limits}:
        limits = listed(sorted({limit for missing in unlimited.values() for limit in missing}))
        remedy = "Run its agent as root, on a host whose cgroups have those controllers."
        troubles.append(_warning("isolation", f"{fold(unlimited)} cannot limit a job's {limits}.", remedy))
    return _or_ok("isolation", "Each job can open only its own GPUs, and is held to its limits.", troubles)


def _containers(vitals: dict[str, Vitals]) -> Iterator[Finding]:
    if troubles := {
        name: each.trouble_with_containers for name, each in vitals.items() if each.trouble_with_containers
    }:
        remedy = "Mend that before a job with an image runs there, or set `containers.images: []` to allow none."
        yield _warning("containers", f"On {fold(troubles)}, {troubles[min(troubles)]}.", remedy)


def _failing(check: str, nodes: list[Node], checks: list[str], remedy: str) -> Iterator[Finding]:
    faults = {node.name: fault for node in nodes for fault in node.faults if fault.check in checks}
    if faults:
        yield _failed(check, f"On {fold(faults)}, {faults[min(faults)].detail}.", remedy)


def _unmapped(session: Session, settings: SiteSettings) -> list[str]:
    members = select(UserRow.name).join(MembershipRow).where(col(UserRow.account).is_(None), ~col(UserRow.disabled))
    return [] if settings.shared_account else sorted(set(session.exec(members)))


def _accounts(unmapped: list[str], vitals: dict[str, Vitals]) -> Sequence[Finding]:
    troubles = []
    if unmapped:
        detail = f"Mapped to no Unix account, so their jobs are refused: {listed(unmapped)}."
        remedy = f"`allot users set {unmapped[0]} --account ACCOUNT`"
        troubles.append(Finding(check="accounts", verdict="warning", detail=detail, remedy=remedy, people=unmapped))
    if lacking := {name: each.missing_accounts for name, each in vitals.items() if each.missing_accounts}:
        accounts = listed(sorted({account for missing in lacking.values() for account in missing}))
        remedy = "Create them there, or map their people to others."
        troubles.append(_failed("accounts", f"{fold(lacking)} has no Unix account {accounts}.", remedy))
    if limited := [name for name, each in vitals.items() if each.account]:
        detail = f"The agent of {fold(limited)} is not root, so it runs jobs only as {vitals[limited[0]].account}."
        troubles.append(_warning("accounts", detail, "Run it as root, if others are to use it."))
    return _or_ok("accounts", "Every mapped account exists on every node that answered.", troubles)
