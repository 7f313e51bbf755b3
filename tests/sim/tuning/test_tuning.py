import csv
import json
import os
import signal
import subprocess
from dataclasses import replace

import psutil
import pytest
import yaml
from click.testing import CliRunner

from allot.cli.parsing.to_click import to_click
from allot.cli.sim import tune as sim_tune
from allot_core.base.policy import DAY, HOUR
from allot_protocol.files.text_files import FileError
from allot_sim.engine.world import simulate
from allot_sim.reporting.metrics import summarise
from allot_sim.scenario.files import read_scenario
from allot_sim.tuning import findings, periods, search
from allot_sim.tuning.goals import Trial, figures_of, pareto_front, verdict, winner_of
from allot_sim.tuning.space import DEFAULT_SPACE, own_value, space_of
from allot_sim.tuning.tuner import TuningResult, Validation, plan_tuning, tune
from tests.harness import ALLOT, is_alive, wait_for

SITE = """\
clusters: [{name: main, nodes: 1, gpus_per_node: 8}]
budgets: [{name: a, share: 1}, {name: b, share: 1}]
policy: {window: 4h, min_step: 5m, margin: 0}
simulation: {duration: 15d, stop_time: 10s, restart_cost: 5m}
"""


def rivals(days):
    """Two teams that want the one node at once. With no margin they take turns, and pay for each restart."""
    return [f"{team}{day},{day * 86400},{team},{team},8,1,3600,600,,0" for day in days for team in "ab"]


def strangers(days):
    """They never meet, so no setting matters."""
    return [f"{t}{d},{d * 86400 + at},{t},{t},8,1,600,600,,0" for d in days for t, at in (("a", 0), ("b", 7200))]


def tuned_on(folder, *varied, trials=3, workers=1):
    return tune(plan_tuning(folder, [], varied, None, trials, 1), workers, lambda *_: None)


@pytest.mark.slow
def test_the_block_pastes_into_site_yaml_and_gives_the_figures_of_the_check(sim, scenario_folder, tmp_path):
    folder = scenario_folder(*rivals(range(15)), site=SITE)
    result = sim("tune", "scenario", "--vary", "policy.margin=0.5", "--workers", 1, "--out", "out")
    assert (result.returncode, result.stderr.splitlines()[0]) == (0, "Searching margin in 2 trials.")
    assert "10d to 15d (10 charged jobs), which the search did not see" in result.stdout
    block = (tmp_path / "out/policy.yaml").read_text()
    assert result.stdout.endswith(block)
    assert block.startswith("# Trial 1 also wins on the later period")
    assert yaml.safe_load(block) == {"policy": {"window": "4h", "min_step": "5m", "margin": 0.5}}

    found = json.loads((tmp_path / "out/summary.json").read_text())
    rows = csv.DictReader((tmp_path / "out/trials.csv").read_text().splitlines())
    assert [(row["margin"], int(row["preemptions"])) for row in rows] == [
        (margin, trial["preemptions"]) for margin, trial in zip(("0", "0.5"), found["trials"], strict=True)
    ]
    assert "1 winner" in (tmp_path / "out/trade-off.svg").read_text()
    (folder / "site.yaml").write_text(SITE.replace("policy: {window: 4h, min_step: 5m, margin: 0}\n", block))
    pasted = summarise(simulate(read_scenario(folder, ["simulation.warmup=10d"]), "budget"))
    assert pasted == found["check"]["winner"]["summary"]
    assert pasted["charged_preemptions"] < found["check"]["own"]["preemptions"]


@pytest.mark.slow
def test_neither_the_later_period_nor_the_workers_change_the_search_and_a_failed_check_is_told(scenario_folder):
    same, other = (
        tuned_on(scenario_folder(*rivals(range(10)), *later(range(10, 15)), site=SITE), "margin", trials=5, workers=n)
        for later, n in ((rivals, 1), (strangers, 2))
    )
    assert len({trial.figures for trial in same.trials}) > 2
    assert (same.trials, same.winner) == (other.trials, other.winner)
    assert (same.check.verdict, other.check.verdict) == ("wins", "level")
    assert "does not win on the later period: level in every goal. Keep the" in findings.policy_block(other)


def test_with_no_winner_the_block_is_the_scenarios_own(scenario_folder):
    folder = scenario_folder(*strangers(range(15)), site=SITE)
    flags = ["--vary", "policy.window=2d", "--set", "policy.truce=1m", "--workers", "1", "--json"]
    result = CliRunner().invoke(to_click(sim_tune.app.commands["tune"], "tune"), [str(folder), *flags])
    found = json.loads(result.stdout)
    assert (found["winner"], found["check"], found["front"]) == (None, None, [0])
    assert found["policy"] == {"window": "4h", "min_step": "5m", "margin": 0, "truce": "1m"}
    assert "window is not among the usual settings" in result.stderr


@pytest.mark.parametrize("ending", ["ctrl-c", "parent killed", "worker killed"])
def test_an_early_end_leaves_nothing_running_and_no_result(scenario_folder, tmp_path, ending):
    endless = [f"{team}{day},{day * 86400},{team},{team},8,1,99999999,1,,0" for day in range(15) for team in "ab"]
    scenario_folder(*endless, site=SITE.replace("15d", "3000d"))
    command = [*ALLOT, "sim", "tune", "scenario", "--check-from", "9d", "--trials", "2000", "--workers", "1"]
    with subprocess.Popen(
        [*command, "--out", "out"], cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        parent = psutil.Process(run.pid)
        [worker] = wait_for(lambda: [child for child in parent.children() if "spawn_main" in str(child.cmdline())])
        children = parent.children()
        if ending == "ctrl-c":
            os.killpg(run.pid, signal.SIGINT)
        else:
            (parent if ending == "parent killed" else worker).kill()
        said = run.stderr.read()
    wait_for(lambda: not any(is_alive(child.pid) for child in children), "the workers' end")
    assert run.returncode == {"ctrl-c": 130, "parent killed": -9, "worker killed": 1}[ending]
    assert not (tmp_path / "out").exists()
    if ending != "parent killed":
        assert "Traceback" not in said
        assert ("Use fewer --workers" in said) == (ending == "worker killed")
        assert not list(tmp_path.glob(".unfinished-*"))


def bowl(generation):
    """Best where both settings are 30."""
    return [(1, abs(changes.get("x", 0) - 30), abs(changes.get("y", 0) - 30)) for changes in generation]


WIDE = {"x": list(range(40)), "y": list(range(40))}


def test_the_search_starts_from_the_own_settings_repeats_nothing_and_follows_its_seed():
    first, again, other = (search.evolve(WIDE, {"x": 0, "y": 0}, 41, seed, bowl) for seed in (1, 1, 2))
    assert first[0] == Trial(0, {}, (1, 30, 30))
    assert len({str(trial.changes) for trial in first}) == len(first) == 41
    assert first == again != other


def test_later_generations_are_better():
    def total(generation):
        return [(1, sum(changes.get(name, 9) for name in space), 0) for changes in generation]

    space = {name: list(range(10)) for name in "abcdefgh"}
    costs = [trial.figures[1] for trial in search.evolve(space, dict.fromkeys(space, 9), 80, 1, total)]
    by_chance = 4.5 * len(space)
    assert sum(costs[-20:]) / 20 < 0.8 * by_chance


def test_the_own_settings_have_children():
    space = {name: list(range(1000)) for name in "wxyz"}
    trials = search.evolve(space, dict.fromkeys(space, 0), 16, 1, lambda each: [(1, len(c), 0) for c in each])
    assert any(len(trial.changes) < 4 for trial in trials[4:])


@pytest.mark.parametrize("trials", [2, 5, 7, 99])
def test_a_range_without_the_own_value_is_kept_to(trials):
    tried = search.evolve({"x": [1, 2, 3], "y": [0, 1]}, {"x": 9, "y": 0}, trials, 1, bowl)
    assert (len(tried), tried[0].changes) == (min(trials, 7), {})
    assert {trial.changes["x"] for trial in tried[1:]} <= {1, 2, 3}


def test_the_front_and_its_winner():
    own, *others = trials = [
        Trial(0, {}, (0.98, 1000, 100)),
        Trial(1, {"a": 1, "b": 1}, (0.979, 700, 104)),
        Trial(2, {"a": 1}, (0.979, 700, 104)),
        Trial(3, {"a": 2}, (0.90, 10, 1)),
        Trial(4, {"a": 3}, (0.98, 900, 100)),
        Trial(5, {"a": 4}, (0.97, 800, 200)),
    ]
    assert [trial.number for trial in pareto_front(trials)] == [4, 2, 3]
    assert winner_of(pareto_front(trials), own).number == 2
    assert winner_of([own, others[2]], own) is None
    assert verdict((0.978, 950, 105), own.figures) == "level"
    assert verdict((1, 0.5, 0), (1, 0, 1)) == "level"


def summary(delivered, delay, preemptions, weekly=None):
    waits = {"all charged": {"mean_delay": delay}}
    return {"delivered": delivered, "delivered_weekly": weekly, "wait_s": waits, "charged_preemptions": preemptions}


def test_fairness_is_the_stricter_figure():
    for whole, weekly, fairness in ((1, 0.9, 0.9), (0.8, 1, 0.8), (0.7, None, 0.7), (None, None, 1)):
        assert figures_of(summary(whole, 0, 0, weekly))[0] == fairness


@pytest.mark.parametrize(
    ("winner", "words"),
    [
        (summary(0.9, 50, 10), "better in mean delay, but worse in fairness"),
        (summary(0.9, 200, 20), "worse in fairness, mean delay and preemptions, and better in no goal"),
    ],
)
def test_a_loss_on_the_later_period_is_named(winner, words):
    tuned = TuningResult(None, [], [], Trial(7, {}, ()), Validation(summary(1, 100, 10), winner))
    assert findings.conclusion(tuned).startswith(f"Trial 7 does not win on the later period: {words}. Keep")


def test_the_usual_search_leaves_the_contract_alone_and_holds_the_own_values(scenario):
    site = scenario(*rivals([0]), site=SITE, overrides=["policy.truce=7m"]).site
    space = space_of(site, [], ["Policy.Gang-Ratio=2"])
    assert space.keys() == DEFAULT_SPACE.keys() - {"gang_ratio"}
    assert not [name for name in space if any(w in name for w in ("runtime", "grace", "window", "debug", "starv"))]
    assert all(own_value(site, name) in values for name, values in space.items())
    assert space["truce"][:4] == ["0s", "5m", "7m", "15m"]


@pytest.mark.parametrize(
    ("varied", "values"),
    [
        ("policy.truce=60m, 1h,0", ["0s", "1h"]),
        ("truce=10m..50m", [f"{minutes}m" for minutes in range(10, 51, 5)]),
        ("policy.promises_per_leaf=2..4", [2, 3, 4]),
        ("policy.gang_ratio=1..256", [1, 2, 3, 4, 8, 16, 32, 64, 130, 256]),
    ],
)
def test_values_and_ranges(scenario, varied, values):
    assert list(space_of(scenario(*rivals([0])).site, [varied], []).values()) == [values]


@pytest.mark.parametrize(
    ("varied", "words"),
    [
        (["policy.margn"], "Did you mean 'margin'"),
        (["simulation.restart_cost=0,1m"], "no part of the policy"),
        (["policy.window"], "no usual values.*it is 7d now"),
        (["policy.truce=5..10"], "5 has no unit"),
        (["policy.truce=1h..5m"], r"backwards. Write 5m\.\.1h"),
        (["policy.truce=5m.."], "a value is missing"),
        (["policy.margin=-1,0"], "policy.margin=-1,0: "),
        (["policy.margin=nan"], "policy.margin=nan: "),
        (["policy.promises_per_leaf=1.5"], "promises_per_leaf=1.5: "),
        (["policy.max_min_runtime=0..8h"], "jobs are free"),
        (["policy.margin=0.05"], "only the scenario's own"),
        (["policy.margin", "margin=1"], "varied twice"),
    ],
)
def test_a_bad_range_is_refused(scenario, varied, words):
    with pytest.raises(FileError, match=words):
        space_of(scenario(*rivals([0])).site, varied, [])


def test_the_split_follows_the_jobs_and_hides_all_that_comes_later(scenario):
    drains = ["main-1,3600,60", f"main-1,{12 * 86400},60"]
    whole = scenario(*rivals(range(15)), site=SITE.replace("15d", "90d"), drains=drains)
    assert periods.choose_split(whole, None) == 10 * DAY
    early = periods.search_period(whole, 10 * DAY)
    assert (early.period, len(early.jobs), [drain.at for drain in early.drains]) == ((0, 10 * DAY), 20, [HOUR])
    assert periods.validation_period(whole, 10 * DAY).period == (10 * DAY, 90 * DAY)

    at_once = [job._replace(request=job.request._replace(submit=5)) for job in whole.jobs]
    for wrong, asked, words in (
        (whole, 90 * DAY, "between 0s and 90d"),
        (whole, 13 * DAY, "4 to check on.*after 4d, and no later than 10d"),
        (replace(whole, jobs=whole.jobs[:19]), None, "19 charged jobs.*at least 20"),
        (replace(whole, jobs=at_once), None, "all arrive at once"),
    ):
        with pytest.raises(FileError, match=words):
            periods.choose_split(wrong, asked)
