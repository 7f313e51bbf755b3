"""Runs all the checks of `allot doctor`, in the order in which it shows them."""

import redis

from allot_api.context import Context
from allot_api.operations.doctor.control_plane import (
    check_clocks,
    check_database,
    check_leader,
    check_services,
    check_versions,
)
from allot_api.operations.doctor.diagnostics import ask_nodes
from allot_api.operations.doctor.findings import failed, ok
from allot_api.operations.doctor.nodes import (
    check_accounts,
    check_agents,
    check_containers,
    check_drivers,
    check_isolation,
    unmapped_users,
)
from allot_api.operations.doctor.records import check_records
from allot_api.operations.doctor.storage import check_disks, check_stores
from allot_api.views.nodes import all_nodes
from allot_core.api.model import NodeState
from allot_protocol.models.doctor import Finding
from allot_protocol.wire import heartbeats
from allot_store.snapshot import describe_error


def examine(services: Context) -> list[Finding]:
    with services.database.reading() as session:
        records = check_records(session)
    try:
        return [*_check_everything_else(services), *records]
    except (ValueError, TypeError, LookupError) as error:
        if records[0].verdict == "ok":
            raise
        # What the scheduler cannot read, the other checks may not either.
        return [*records, failed("others", f"They cannot be made: {describe_error(error)}.", "Mend the above first.")]


def _check_everything_else(services: Context) -> list[Finding]:
    with services.database.reading() as session:
        nodes = all_nodes(session, settings := services.site_cache.inventory(session).settings)
        findings, stores = [check_database(session), check_leader(session)], services.stores(session)
        unmapped = unmapped_users(session, settings)
    findings += check_stores(stores, settings)
    up = [node for node in nodes if node.state not in (NodeState.UNREACHABLE, NodeState.REPAIRING)]
    try:
        beats = heartbeats.heartbeats(services.redis)
        vitals = ask_nodes(services, [node.name for node in up])
    except redis.RedisError as error:
        remedy = "Start it, and check ALLOT_REDIS_URL. No job starts without it, and none is lost."
        return [*findings, failed("redis", f"The API cannot use Redis: {error}", remedy), *check_disks(services, nodes)]
    return [
        *findings,
        ok("redis", "It answers."),
        *check_services(beats),
        *check_agents(nodes, [node.name for node in up if node.name not in vitals]),
        *check_clocks(beats, vitals),
        *check_versions(beats, nodes),
        *check_disks(services, nodes),
        *check_drivers(nodes, vitals),
        *check_isolation(nodes),
        *(check_containers(vitals) if settings.containers.images else ()),
        *check_accounts(unmapped, vitals),
    ]
