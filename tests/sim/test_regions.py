"""Wishes, bookings and several regions in the simulator."""

import json
from dataclasses import replace

import pytest

from allot_core.base.policy import HOUR
from allot_protocol.files.text_files import FileError
from allot_sim.engine.world import simulate
from allot_sim.reporting.metrics import summarise
from allot_sim.scenario import three_regions
from allot_sim.scenario.files import read_scenario, write_scenario

SITE = """\
clusters:
  - name: main
    region: eu
    gpu_type: H100
    nodes: 2
    topology: {rack: {r1: main-1, r2: main-2}}
    watts_per_gpu: 500
    price: 2
    carbon: {start: "2026-03-02T00:00:00Z", step: 6h, values: [400, 100, 400, 400]}
  - {name: far, region: us, gpu_type: A100 80GB, nodes: 1}
datasets: [{name: scans, regions: [eu]}]
budgets: [{name: a}, {name: b}]
simulation: {duration: 1d, start: "2026-03-02T00:00:00Z", mig: {far: {1g.10gb: 2}}}
"""


@pytest.fixture
def wishing(scenario_folder):
    def read(jobs, wishes="id\n", bookings=None, drains=()):
        folder = scenario_folder(*jobs, site=SITE, drains=drains)
        (folder / "wishes.csv").write_text(wishes, encoding="utf-8")
        if bookings:
            (folder / "bookings.csv").write_text(f"budget,cluster,gpus,at,length,replicas\n{bookings}")
        return read_scenario(folder)

    return read


def runs_of(scenario):
    runs = simulate(scenario, "budget").runs
    return [(r.job.request.id, [node for node, _ in r.placement], r.start / HOUR, r.end / HOUR) for r in runs]


def test_each_wish_reaches_the_core(wishing):
    jobs = [f"{name},0,someone,a,4,{2 if name in 'ce' else 1},3600,3600,," for name in "abcdef"]
    wishes = (
        "\N{BYTE ORDER MARK}ID;GPU types;Not before;flexible;require_same;min_replicas;mig;datasets\r\n"
        "a;a100 80gb;;;;;;\r\nb;;7200;;;;;\r\n\r\nc;;;;rack;;;\r\nd;;;Cleanest;;;;scans\r\ne;A100 80GB;;;;1;;\r\n"
        "f;;;;;;1g.10gb;\r\n"
    )
    assert sorted(runs_of(wishing(jobs, wishes))) == [
        ("a", ["far-1"], 0, 1),
        ("b", ["main-1"], 2, 3),
        ("c", ["main-1", "main-1"], 0, 1),
        ("d", ["main-1"], 6, 7),
        ("e", ["far-1"], 0, 2),
        ("f", ["far-1"], 0, 1),
    ]


def test_the_figures_of_one_flexible_job(wishing):
    scenario = wishing(["j,0,someone,a,8,1,7200,3600,,"], "id,flexible,deadline,regions\nj,true,72000,eu\n")
    figures = summarise(history := simulate(scenario, "budget"))
    assert figures["footprint"] == {"cost": 32, "kwh": 8, "co2_kg": 0.8, "flexible_co2_kg": 0.8}
    assert figures["deadlines"] == {"jobs": 1, "feasible": 1, "feasible_missed": 0}
    assert (figures["delivered"], list(figures["wait_s"])) == (1, ["small"])
    assert figures["residency"] == {"attempts": 1, "breaches": 0}
    history.runs = [replace(history.runs[0], placement=[("far-1", ())], end=21 * HOUR)]
    planted = summarise(history)
    assert (planted["residency"]["breaches"], planted["deadlines"]["feasible_missed"]) == (1, 1)


def test_a_booking_keeps_others_out_and_a_service_moves_before_a_drain(wishing):
    booked = wishing(["j,3600,someone,a,8,1,60,3600,,"], "id,clusters\nj,far\n", "b,far,4,0,7200,")
    assert [run[2] for run in runs_of(booked)] == [2]
    serving = wishing(
        ["j,0,someone,a,1,1,60,3600,,"], "id,clusters\nj,far\n", "b,main,8,0,72000,1", ["main-1,36000,60"]
    )
    (_, old, _, left), (_, new, came, until) = [run for run in runs_of(serving) if run[0] != "j"]
    assert (old, new, came, came < left < 10.01, round(until)) == (["main-1"], ["main-2"], 10, True, 20)


@pytest.mark.parametrize(
    ("wishes", "said"),
    [
        ("id,regions\nj,mars", "line 2, column regions: there is no region 'mars'"),
        ("id,datasets\nj,scan", "there is no dataset 'scan'. Did you mean 'scans'?"),
        ("id,regions,datasets\nj,us,scans", "No region is left: dataset scans allows eu, and the job allows us"),
        ("id,flexible\nj,cleanst", "Did you mean 'cleanest'?"),
        ("id,near\nk,eu", "jobs.csv has no job 'k'"),
        ("id,near\nj,eu\nj,us", "'j' is also on line 2"),
    ],
)
def test_a_mistake_is_named(wishing, wishes, said):
    with pytest.raises(FileError) as refusal:
        wishing(["j,0,someone,a,1,1,60,3600,,"], wishes)
    assert said in str(refusal.value)


def test_the_three_regions_are_seeded_and_read_back_as_they_were_written(tmp_path):
    scenario = three_regions.generate_three_regions(seed=3, nodes=4, days=3, free=0.2)
    write_scenario(tmp_path, scenario)
    again = read_scenario(tmp_path)
    assert (again.jobs, again.tree.budgets) == (scenario.jobs, scenario.tree.budgets)
    assert again.site.clusters == scenario.site.clusters
    assert (
        three_regions.generate_three_regions(3, 4, 3, 0.2).jobs
        == scenario.jobs
        != three_regions.generate_three_regions(4, 4, 3, 0.2).jobs
    )
    assert scenario.shares == pytest.approx(dict.fromkeys(scenario.shares, 16))


@pytest.mark.slow
def test_one_command_compares_isolated_regions_with_one_queue(sim, tmp_path):
    result = sim("regions", "--out", "world", "--nodes", 4, "--days", 3, "--json")
    assert "The scenario is synthetic." in result.stderr
    isolated, one_queue, shifting = json.loads(result.stdout).values()
    assert one_queue["goodput"] > isolated["goodput"]
    assert shifting["footprint"]["flexible_co2_kg"] < one_queue["footprint"]["flexible_co2_kg"]
    assert [each["residency"]["breaches"] for each in (isolated, one_queue, shifting)] == [0, 0, 0]
    assert (tmp_path / "world" / "scenario" / "wishes.csv").exists()
