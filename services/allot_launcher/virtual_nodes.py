"""Turns the layouts that `--virtual` gives into clusters and nodes."""

import re
from collections import Counter
from typing import NamedTuple

from allot_core.api.units import listed
from allot_launcher.options import LaunchError
from allot_protocol.base.fields import checked_name, did_you_mean
from allot_protocol.base.virtual import Layout
from allot_protocol.settings.clusters import ClusterSpec
from allot_protocol.settings.site import SiteFile


class LocalNode(NamedTuple):
    """Describes a node whose agent runs on the launcher's own machine."""

    cluster: str
    offer: str | None = None
    """Its pretend devices, if it is virtual."""


def site_for(layouts: list[Layout]) -> SiteFile:
    """Returns the site to make when there is no site file. Its clusters are those that `--virtual` names."""
    usual = SiteFile().cluster_names
    names = [layout.cluster for layout in layouts if layout.cluster]
    for name in names:
        try:
            checked_name(name)
        except ValueError as error:
            raise LaunchError(f"--virtual cannot name a cluster '{name}': {error}") from None
    first = [] if names and len(names) == len(layouts) else usual
    return SiteFile(clusters=[ClusterSpec(name=name) for name in dict.fromkeys([*first, *names])])


def virtual_nodes(layouts: list[Layout], clusters: list[str]) -> dict[str, LocalNode]:
    """Names the nodes of these layouts. Those of a cluster that is named twice are numbered on."""
    nodes, numbered = dict[str, LocalNode](), Counter[str]()
    for named, count, offer in layouts:
        if (cluster := named or clusters[0]) not in clusters:
            raise LaunchError(
                f"--virtual: there is no cluster '{cluster}'. {did_you_mean(cluster, clusters)}The site has "
                f"{listed(clusters)}. Add it to site.yaml (`allot site apply` changes a site that exists), "
                "or start a new site with --data."
            )
        stem = node_name(f"{cluster}-")
        for _ in range(count):
            numbered[stem] += 1
            nodes[f"{stem}{numbered[stem]}"] = LocalNode(cluster, offer)
    return nodes


def node_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", text).lstrip("._-") or "local"
