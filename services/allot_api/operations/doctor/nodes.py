"""Checks the nodes' agents, drivers, isolation, container engines and Unix accounts."""

from collections.abc import Iterator, Sequence

from sqlmodel import Session, col, select

from allot_api.operations.doctor.findings import failed, failing_nodes, or_ok, warning
from allot_core.api.model import AGENT, DRIVER, GPU_MISSING, NodeState
from allot_core.api.units import count, listed
from allot_protocol.base.node_ranges import fold
from allot_protocol.models.doctor import Finding, NodeDiagnostics
from allot_protocol.models.nodes import Node
from allot_protocol.settings.site import SiteSettings
from allot_store.tables import MembershipRow, UserRow


def check_agents(nodes: list[Node], silent: list[str]) -> Sequence[Finding]:
    troubles = []
    if away := [*(node.name for node in nodes if node.state == NodeState.UNREACHABLE), *silent]:
        remedy = "There, read `journalctl -u allot-agent`, and check that it reaches the API and Redis."
        troubles.append(failed("nodes", f"No answer from {fold(away)}.", remedy))
    if broken := [node.name for node in nodes if node.state == NodeState.NEEDS_HUMAN]:
        remedy = f"`allot nodes show {broken[0]}` has the evidence."
        troubles.append(failed("nodes", f"A person is needed for {fold(broken)}.", remedy))
    if ailing := [node.name for node in nodes if node.faults and not node.repair]:
        remedy = f"`allot nodes show {ailing[0]}` says why, and `allot nodes repair` overrides that."
        troubles.append(warning("nodes", f"Faulty and not being repaired: {fold(ailing)}.", remedy))
    if not nodes:
        troubles.append(warning("nodes", "There is none.", "Add one with `allot join`."))
    return or_ok("nodes", f"{count(len(nodes), 'node')}, and all answer.", troubles)


def check_drivers(nodes: list[Node], vitals: dict[str, NodeDiagnostics]) -> Sequence[Finding]:
    remedy = "Run `nvidia-smi` there. After an upgrade of the driver, reboot."
    troubles = list(failing_nodes("drivers", nodes, [DRIVER, GPU_MISSING], remedy))
    found: dict[str, dict[str, list[str]]] = {}
    for node in nodes:
        if node.name in vitals and (driver := vitals[node.name].driver):
            found.setdefault(node.cluster, {}).setdefault(driver, []).append(node.name)
    for cluster, by_driver in found.items():
        if len(by_driver) > 1:
            mixed = "; ".join(f"{driver} on {fold(names)}" for driver, names in sorted(by_driver.items()))
            troubles.append(warning("drivers", f"{cluster} mixes {mixed}.", "Level them with `allot nodes roll`."))
    if unknown := {name: each.unknown_xids for name, each in vitals.items() if each.unknown_xids}:
        numbers = listed([str(xid) for xid in sorted({xid for xids in unknown.values() for xid in xids})])
        detail = f"{fold(unknown)} reported Xid {numbers}, whose meaning Allot does not know."
        remedy = "Look it up in NVIDIA's Xid catalogue, and say in `health.xids` what it calls for."
        troubles.append(warning("drivers", detail, remedy))
    drivers = sorted({driver for by_driver in found.values() for driver in by_driver})
    return or_ok("drivers", f"NVIDIA {', '.join(drivers)}." if drivers else "No node has real GPUs.", troubles)


def check_isolation(nodes: list[Node]) -> Sequence[Finding]:
    troubles, remedy = [], "Run its agent as root, where it can make cgroups, and without --without-isolation."
    for why in sorted({node.why_not_isolated for node in nodes if node.why_not_isolated}):
        alike = [node for node in nodes if node.why_not_isolated == why]
        if idle := [node.name for node in alike if AGENT in node.drained_for]:
            detail = f"{fold(idle)} takes no work, since it cannot isolate its GPUs: {why}."
            troubles.append(failed("isolation", detail, "Mend that, or start its agent with --without-isolation."))
        if working := [node.name for node in alike if AGENT not in node.drained_for]:
            detail = f"On {fold(working)}, a job can open another's GPUs, since {why}."
            troubles.append(warning("isolation", detail, remedy))
    if unlimited := {node.name: node.missing_limits for node in nodes if node.missing_limits}:
        limits = listed(sorted({limit for missing in unlimited.values() for limit in missing}))
        remedy = "Run its agent as root, on a host whose cgroups have those controllers."
        troubles.append(warning("isolation", f"{fold(unlimited)} cannot limit a job's {limits}.", remedy))
    return or_ok("isolation", "Each job can open only its own GPUs, and is held to its limits.", troubles)


def check_containers(vitals: dict[str, NodeDiagnostics]) -> Iterator[Finding]:
    if troubles := {
        name: each.trouble_with_containers for name, each in vitals.items() if each.trouble_with_containers
    }:
        remedy = "Mend that before a job with an image runs there, or set `containers.images: []` to allow none."
        yield warning("containers", f"On {fold(troubles)}, {troubles[min(troubles)]}.", remedy)


def unmapped_users(session: Session, settings: SiteSettings) -> list[str]:
    """Returns the members of budgets who have no Unix account to run jobs as."""
    members = select(UserRow.name).join(MembershipRow).where(col(UserRow.account).is_(None), ~col(UserRow.disabled))
    return [] if settings.shared_account else sorted(set(session.exec(members)))


def check_accounts(unmapped: list[str], vitals: dict[str, NodeDiagnostics]) -> Sequence[Finding]:
    troubles = []
    if unmapped:
        detail = f"Mapped to no Unix account, so their jobs are refused: {listed(unmapped)}."
        remedy = f"`allot users set {unmapped[0]} --account ACCOUNT`"
        troubles.append(Finding(check="accounts", verdict="warning", detail=detail, remedy=remedy, people=unmapped))
    if lacking := {name: each.missing_accounts for name, each in vitals.items() if each.missing_accounts}:
        accounts = listed(sorted({account for missing in lacking.values() for account in missing}))
        remedy = "Create them there, or map their people to others."
        troubles.append(failed("accounts", f"{fold(lacking)} has no Unix account {accounts}.", remedy))
    if limited := [name for name, each in vitals.items() if each.account]:
        detail = f"The agent of {fold(limited)} is not root, so it runs jobs only as {vitals[limited[0]].account}."
        troubles.append(warning("accounts", detail, "Run it as root, if others are to use it."))
    return or_ok("accounts", "Every mapped account exists on every node that answered.", troubles)
