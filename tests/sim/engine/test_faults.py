from dataclasses import replace

import pytest

from allot_core.base.policy import HOUR, MINUTE
from allot_sim.engine.world import simulate
from allot_sim.reporting.metrics import summarise
from allot_sim.scenario.files import read_scenario, write_scenario
from allot_sim.scenario.generate import generate
from allot_sim.scenario.model import JobRequest, Maintenance, NodeFault, Scenario, ScenarioSite, SimulatedJob


def scenario(*faults, drains="stop", **rest):
    site = {
        "clusters": [{"name": "main", "nodes": 1}],
        "budgets": [{"name": "a"}],
        "repair": {"ladder": [{"action": "reset_gpu"}, {"action": "power", "command": "true"}, {"action": "reboot"}]},
        "simulation": {"duration": "5d", "stop_time": "0", "drains": drains},
    }
    job = SimulatedJob(JobRequest("job", 0, "someone", "a", 8, 1, 2 * HOUR, True, 0), "small", 100 * HOUR)
    return Scenario(
        ScenarioSite.model_validate(site), [job], faults=[NodeFault("main-1", HOUR, *each) for each in faults], **rest
    )


@pytest.mark.parametrize(
    ("policy", "drains", "fault", "minutes", "people", "gpu_hours"),
    [
        ("budget", "stop", ("reset_gpu", False), 60 + 2 + 10, 0, 8 * 12 / 60),
        ("budget", "stop", ("reboot", True), 2 + 10 + 10, 0, 8 * (22 + 15) / 60),
        ("budget", "stop", ("person", True), 2 + 10 + 10 + 12 * 60 + 10, 1, 8 * (752 + 15) / 60),
        ("priority", "wait", ("reset_gpu", False), 24 * 60 + 2 + 10, 1, 8 * 12 / 60),
    ],
)
def test_a_fault_costs_what_can_be_worked_out_by_hand(policy, drains, fault, minutes, people, gpu_hours):
    figures = summarise(simulate(scenario(fault, drains=drains), policy))["repairs"]
    assert (figures["mean_repair_s"], figures["needed_a_person"]) == (minutes * 60, people)
    assert figures["gpu_hours_lost"] == pytest.approx(gpu_hours, abs=0.06)


@pytest.mark.parametrize(("policy", "idle"), [("budget", 0.0005), ("priority", 1)])
def test_only_allot_works_up_to_a_window(policy, idle):
    history = simulate(scenario(windows=[Maintenance(("main-1",), 20 * HOUR, 30 * MINUTE)]), policy)
    assert summarise(history)["maintenance"] == {"idle_before": idle, "late_nodes": 0}


def test_faults_and_windows_survive_their_files(tmp_path):
    written = replace(generate(1, 4, 2, faults=5), windows=[Maintenance(("main-1", "main-2"), HOUR, HOUR)])
    write_scenario(tmp_path, written)
    read = read_scenario(tmp_path)
    assert (read.faults, read.windows, read.site.repair) == (written.faults, written.windows, written.site.repair)
    assert "main-[1-2]" in (tmp_path / "maintenance.csv").read_text()
