"""Racks and MIG instances on virtual nodes: `main` has two racks of two nodes, and `a100` one node with MIG."""

import re

import pytest

from tests.console.visitor import visiting
from tests.harness import allot, clean_environment, running_site, wait_for

pytestmark = pytest.mark.slow

SETTINGS = {
    "clusters": [{"name": "main", "topology": {"rack": {"r1": "main-[1,3]", "r2": "main-[2,4]"}}}, {"name": "a100"}],
    "policy": {"default_grace": "1s", "repair_delay": "0"},
}


@pytest.fixture(scope="module")
def site():
    with running_site(SETTINGS, ["4x2", "a100=1x1+1x3g.40gb+2x1g.10gb"]) as site:
        yield site


@pytest.fixture
def admin(site):
    yield site.admin
    site.admin.cancel_all()


def test_labels_and_instances_are_shown(site, admin):
    assert "9 virtual GPUs and 3 MIG instances on 5 nodes" in site.output
    assert (admin.node("main-3")["labels"], admin.node("a100-1")["gpus"]) == ({"rack": "r1"}, 1)
    assert admin.node("a100-1")["mig"][0] == {"number": 1, "profile": "3g.40gb", "part": 500, "is_idle": True}
    listed = admin.output("nodes")
    assert re.search(r"a100-1 .* 1x3g.40gb \(1 idle\), 2x1g.10gb \(2 idle\)", listed)
    assert re.search(r"main-2 .* rack=r2", listed)
    assert "MIG" not in admin.output("nodes", "--cluster", "main")
    assert "MIG instance 3: 1g.10gb, 0.143 of a GPU, idle" in admin.output("nodes", "show", "a100-1")
    with visiting(site.url, admin.token) as visitor:
        wait_for(lambda: "main-2 rack r2" in visitor.reads("/nodes"))
        assert visitor.get("/?cluster=a100").count(' instance" title') == 3
        assert "a100-1" in visitor.reads("/schedule?cluster=a100")
        assert "It is in rack r2" in visitor.reads("/nodes/main-2")
        assert "2x1g.10gb (2 idle)" in visitor.reads("/nodes?cluster=a100")
        assert "1 3g.40gb 0.5 yes" in visitor.reads("/nodes/a100-1")


def test_an_agent_refuses_devices_that_it_cannot_pretend(folder):
    result = allot("agent", "--url", "x", "--token", "x", "--virtual", "4+7", env=clean_environment(folder))
    assert (result.returncode > 0, result.stderr.count("\n")) == (True, 1)
    assert "like 4+7x1g.10gb" in result.stderr
