"""All tests that need the Slurm tests' site. They are in one file, so that one worker starts it once."""

import difflib

import pytest

from tests.harness import REPOSITORY, open_folder
from tests.slurm import cluster
from tests.slurm.allot_site import AllotShell
from tests.slurm.case_files import FILES, read_cases
from tests.slurm.on_the_site.allocations import TestAllocations
from tests.slurm.on_the_site.control import TestControl
from tests.slurm.on_the_site.nodes import TestNodes
from tests.slurm.on_the_site.scripts import TestScripts
from tests.slurm.on_the_site.submission import TestSubmission

__all__ = ["TestAllocations", "TestControl", "TestNodes", "TestScripts", "TestSubmission"]

CASES = [case for path in FILES for case in read_cases(path)]


@pytest.fixture(scope="module")
def answers(request, slurm_site):
    """Runs all the cases that were selected, side by side."""
    tests = [item for item in request.session.items if "answers" in item.fixturenames and item.path == request.path]
    with open_folder() as parent:
        return AllotShell(slurm_site).answers([test.callspec.params["case"] for test in tests], parent)


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=case.name, marks=[pytest.mark.slow] * ("slow" in case.marks)) for case in CASES]
)
def test_allot_answers_as_slurm_did(case, answers):
    assert case.recorded, "Record Slurm's answer with: python -m tests.slurm.record --write"
    if diff := list(difflib.unified_diff(case.expected_of_allot(), answers[case], "expected", "Allot", lineterm="")):
        pytest.fail("\n".join(diff), pytrace=False)


def test_the_nodes_are_those_that_slurm_had(ada):
    nodes = {node["name"]: (node["gpus"], node["cpus"], node["memory"]) for node in ada.get("/nodes")["items"]}
    assert nodes == {
        name: (node.gpus, cluster.CPUS, f"{cluster.MEGABYTES // 1024}GiB") for name, node in cluster.NODES.items()
    }


def test_the_example_of_a_sweep_gives_each_member_its_rate(sh):
    said = sh(f"sbatch --wait --quiet {REPOSITORY}/examples/slurm/sweep.sbatch echo && cat sweep-*.out")
    assert said == "--lr 1e-4\n--lr 3e-4\n--lr 1e-3\n--lr 3e-3\n"
