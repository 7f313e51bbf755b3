"""Makes the findings that the doctor's checks return."""

from collections.abc import Iterator, Sequence

from allot_protocol.base.node_ranges import fold
from allot_protocol.models.doctor import Finding
from allot_protocol.models.nodes import Node


def ok(check: str, detail: str) -> Finding:
    return Finding(check=check, verdict="ok", detail=detail)


def warning(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check=check, verdict="warning", detail=detail, remedy=remedy)


def failed(check: str, detail: str, remedy: str) -> Finding:
    return Finding(check=check, verdict="failed", detail=detail, remedy=remedy)


def or_ok(check: str, detail: str, troubles: Sequence[Finding]) -> Sequence[Finding]:
    """Returns the troubles, or else one finding that all is well."""
    return troubles or [ok(check, detail)]


def failing_nodes(check: str, nodes: list[Node], checks: list[str], remedy: str) -> Iterator[Finding]:
    """Yields a failure if some nodes fail one of these health checks."""
    faults = {node.name: fault for node in nodes for fault in node.faults if fault.check in checks}
    if faults:
        yield failed(check, f"On {fold(faults)}, {faults[min(faults)].detail}.", remedy)
