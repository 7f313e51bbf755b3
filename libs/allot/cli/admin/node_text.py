"""Puts a node's state into the words and columns that `allot nodes` prints."""

from allot.cli.common.tables import local_time, printable
from allot_protocol.models.nodes import Node


def headline(node: Node) -> str:
    return printable(f"{node.name} is {node.state}{': ' if (note := _note(node)) else ''}{note}.")


def _note(node: Node) -> str:
    def gpus(numbers: list[int], what: str) -> list[str]:
        return [f"GPUs {','.join(map(str, numbers))} {what}"] if numbers else []

    said = "; ".join(node.drain_reasons)
    notes = [
        *node.drain_reasons,
        *(f"{f.detail}{' (an outbreak)' * f.is_outbreak}" for f in node.faults if f.detail not in said),
        *(["too many others are in repair"] if node.is_over_limit else []),
        *([f"now at the step {node.repair.step}"] if node.repair and node.repair.step else []),
        *([node.repair.gave_up] if node.repair and node.repair.gave_up else []),
        *([f"empty by {local_time(node.empty_by)}"] if node.empty_by else []),
        *(["GPUs are not isolated"] if node.why_not_isolated else []),
        *gpus(node.withheld_gpus, "are withheld"),
        *gpus(node.foreign_gpus, "have a foreign process"),
    ]
    if node.state == "unreachable":
        notes.append(f"last heard {local_time(node.seen_at)}" if node.seen_at else "its agent has not joined")
    return "; ".join(notes)


def _labels(node: Node) -> str:
    return ",".join(f"{label}={value}" for label, value in node.labels.items())


def layout(node: Node) -> list[str]:
    facts = {
        "Labels": _labels(node),
        "Why jobs can open each other's GPUs": node.why_not_isolated,
        "Limits that cannot be set": ", ".join(node.missing_limits),
        "GPUs that share NVLink or a NUMA node": " ".join(",".join(map(str, group)) for group in node.gpu_groups),
        **{
            f"MIG instance {each.number}": f"{each.profile}, {each.part / 1000:g} of a GPU{', idle' * each.is_idle}"
            for each in node.mig
        },
    }
    return [f"{name}: {fact}" for name, fact in facts.items() if fact]


def row(node: Node) -> dict[str, str | None]:
    return {
        "NODE": node.name,
        "CLUSTER": node.cluster,
        "STATE": node.state,
        "GPUS>": str(node.gpus),
        "IDLE>": str(node.idle_gpus),
        "MODEL": node.gpu_model,
        "MIG": ", ".join(node.mig_in_words()),
        "LABELS": _labels(node),
        "JOBS": ",".join(node.jobs),
        "NOTE": _note(node),
    }
