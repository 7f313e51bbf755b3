"""A filter that reads a node's hardware."""

from dataclasses import dataclass

import pytest

from allot_core.filters import registry
from allot_core.lifecycle import node_lifecycle
from tests.core.lab import hardware


@dataclass(frozen=True)
class SmallNodes:
    def allows(self, node):
        return node.hardware.gpus <= 4

    def __str__(self):
        return "only on small nodes"


@pytest.fixture
def small_nodes_only(monkeypatch):
    monkeypatch.setattr(registry, "FILTERS", [lambda shape: SmallNodes()])
    registry.filters_of.cache_clear()
    yield
    registry.filters_of.cache_clear()


def test_a_job_that_no_node_passes_for_is_told_so_and_starts_once_the_hardware_changes(small_nodes_only, site):
    site.submit("job")
    reason, message = site.why("job")
    assert (reason, message.startswith("It needs 1 GPU (only on small nodes), and the nodes")) == ("too_large", True)
    node_lifecycle.set_hardware(site.site, site.site.nodes["n1"], hardware(4))
    assert site.decide().starts == ["job"]
