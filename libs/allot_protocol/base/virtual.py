"""Parses the value of `--virtual`, which describes pretend nodes and GPUs.

The CLI reads it, so it imports nothing slow.
"""

import re
from typing import NamedTuple

_MOST_NODES, _MOST_DEVICES = 64, 1024
_DEVICES = re.compile(r"([0-9]{1,4})((?:\+[0-9]{1,4}x[1-7]g\.[1-9][0-9]{0,2}gb)*)")
_LAYOUT = re.compile(r"(?:([^=]+)=)?([0-9]{1,4})[xX](.*)")


class Offer(NamedTuple):
    """One node's pretend devices, written like `8` or `4+7x1g.10gb`."""

    gpus: int
    profiles: list[str]
    """The profile of each MIG instance."""


class Layout(NamedTuple):
    """A set of like pretend nodes, written like `2x8` or `a100=1x4+7x1g.10gb`."""

    cluster: str | None
    """The cluster that they join. None means the site's first."""
    nodes: int
    offer: str


def parse_offer(written: str) -> Offer:
    if found := _DEVICES.fullmatch(written.strip().lower()):
        kinds = [kind.split("x") for kind in found[2].split("+")[1:]]
        if int(found[1]) + sum(int(count) for count, _ in kinds) <= _MOST_DEVICES:
            return Offer(int(found[1]), [profile for count, profile in kinds for _ in range(int(count))])
    raise ValueError(
        f"--virtual {written}: write a number of GPUs, like 8, or add MIG instances, like 4+7x1g.10gb, "
        f"with at most {_MOST_DEVICES} in all."
    )


def parse_layouts(written: list[str]) -> list[Layout]:
    layouts = [_layout(each) for each in written]
    if (nodes := sum(layout.nodes for layout in layouts)) > _MOST_NODES:
        raise ValueError(f"--virtual asks for {nodes} nodes. Start at most {_MOST_NODES} in all.")
    return layouts


def _layout(written: str) -> Layout:
    found = _LAYOUT.fullmatch(written.strip())
    try:
        if found and 1 <= int(found[2]) <= _MOST_NODES and any(parse_offer(found[3])):
            return Layout(found[1], int(found[2]), found[3].lower())
    except ValueError:
        pass
    raise ValueError(
        f"--virtual {written}: write it as [CLUSTER=]NODESxGPUS, like 2x8, east=2x8 or, with MIG instances, "
        f"east=1x4+7x1g.10gb, with 1 to {_MOST_NODES} nodes of 1 to {_MOST_DEVICES} GPUs."
    )
