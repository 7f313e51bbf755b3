import pytest

from allot_sim.scenario.files import read_scenario
from tests.harness import allot, clean_environment

SITE = """\
clusters:
  - {name: main, nodes: 2, gpus_per_node: 8}
budgets:
  - {name: a, share: 1}
  - {name: b, share: 1}
simulation: {duration: 1d, stop_time: 10s, restart_cost: 2m}
"""
HEADER = "id,submit,user,budget,gpus,replicas,runtime,min_runtime,cancel_at,priority\n"


@pytest.fixture
def scenario_folder(tmp_path):
    def write(*jobs, drains=(), site=SITE):
        (folder := tmp_path / "scenario").mkdir(exist_ok=True)
        (folder / "site.yaml").write_text(site)
        (folder / "jobs.csv").write_text(HEADER + "\n".join(jobs))
        (folder / "drains.csv").write_text("\n".join(["node,at,repair", *drains]))
        return folder

    return write


@pytest.fixture
def scenario(scenario_folder):
    return lambda *jobs, overrides=(), **files: read_scenario(scenario_folder(*jobs, **files), overrides)


@pytest.fixture
def sim(tmp_path):
    return lambda *arguments, **env: allot("sim", *arguments, env=clean_environment(tmp_path) | env, cwd=tmp_path)
