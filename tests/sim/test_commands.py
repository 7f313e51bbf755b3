import csv
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from allot_sim.engine.world import simulate
from allot_sim.scenario.files import read_scenario
from tests.harness import ALLOT, moment, wait_for

TRAINER = Path(__file__).parent.parent / "end_to_end" / "trainer.py"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.slow
def test_the_same_input_gives_the_same_bytes_and_nothing_is_overwritten_unasked(sim, tmp_path):
    sim("generate", "--out", "lab", "--nodes", 4, "--days", 2)
    for seed in "12":
        assert "Goodput" in sim("run", "lab", "--out", seed, PYTHONHASHSEED=seed).stdout
    first = contents(tmp_path / "1")
    assert first.keys() == {"attempts.csv", "promises.csv", "summary.json", "report.html"}
    assert first == contents(tmp_path / "2")

    assert "add --overwrite" in sim("run", "lab", "--out", "1", "--policy", "fifo").stderr
    assert contents(tmp_path / "1") == first
    (tmp_path / "1/notes.txt").write_text("mine")
    sim("run", "lab", "--out", "1", "--policy", "fifo", "--overwrite")
    assert json.loads(contents(tmp_path / "1")["summary.json"])["policy"] == "fifo"
    assert contents(tmp_path / "1").keys() == {*first, "notes.txt"}


def test_names_stay_text_in_a_report_that_needs_no_network(sim, scenario_folder, tmp_path):
    (scenario_folder() / "jobs.csv").write_text(
        "id,submit,user,budget,class,gpus,runtime\nj,0,u,a,<script>$\\x$数,1,99\n"
    )
    result = sim("run", "scenario", "--out", "out")
    # A slow machine also reports its progress.
    assert (result.returncode, re.sub(r"budget: \d+%\n", "", result.stderr)) == (0, "")
    report = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;$\\x$数" in report
    assert "<script" not in report
    assert not re.search(r'(src|href)="(?!#|data:)', report)
    assert report.count("<svg") == 6


@pytest.mark.slow
def test_compare_puts_policies_and_settings_side_by_side(sim, scenario_folder, tmp_path):
    scenario_folder("long,0,u,a,8,2,5000,1000,,0", "short,100,v,b,8,1,500,1000,,0")
    policies = ["--policy", "budget", "--policy", "fifo"]
    result = sim("compare", "scenario", *policies, "--vary", "policy.max_min_runtime=200s", "--out", "out", "--json")
    waits = {name: summary["wait_s"]["small"]["mean"] for name, summary in json.loads(result.stdout).items()}
    assert waits == {"budget": 910, "budget policy.max_min_runtime=200s": 110, "fifo": 4900}
    links = re.findall('<a href="(.*?)"', (tmp_path / "out/report.html").read_text())
    assert [(tmp_path / "out" / link.replace("%3D", "=")).is_file() for link in links] == [True] * 3


@pytest.mark.slow
def test_a_bad_scenario_is_one_line_and_ctrl_c_leaves_no_result(sim, scenario_folder, tmp_path):
    scenario_folder("j,0,u,nobody,1,1,5,60,,0")
    refusal = sim("run", "scenario", "--out", "out").stderr
    assert (
        refusal
        == "allot: scenario/jobs.csv, line 2, column budget: there is no budget 'nobody'. site.yaml lists them.\n"
    )
    sim("generate", "--out", "large", "--nodes", 64, "--days", 60)
    with subprocess.Popen(
        [*ALLOT, "sim", "run", "large", "--out", "out"], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as run:
        wait_for(lambda: list(tmp_path.glob(".unfinished-*/draft")))
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.communicate()[1]
    # Python ends by the signal itself if that came during an `exec`, as in an import. A shell shows 130 for both.
    assert run.returncode in (130, -signal.SIGINT)
    assert [*tmp_path.glob("out"), *tmp_path.glob(".unfinished-*")] == []


@pytest.mark.slow
def test_compare_says_so_when_a_trial_is_killed(sim, tmp_path):
    sim("generate", "--out", "large", "--nodes", 64, "--days", 60)
    command = [*ALLOT, "sim", "compare", "large", "--policy", "budget", "--out", "out"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
        wait_for(lambda: list(tmp_path.glob(".unfinished-*/draft/budget")))
        next(child for child in psutil.Process(run.pid).children() if "spawn_main" in str(child.cmdline())).kill()
        assert "process was killed" in run.stderr.read()
    assert (run.returncode, (tmp_path / "out").exists()) == (1, False)


@pytest.mark.slow
def test_the_live_site_and_the_simulator_start_and_stop_jobs_in_one_order(start_site, tmp_path):
    """The simulator gets the live site's own export. Unrelated events lie seconds apart."""
    site = start_site({"budgets": [{"name": "a"}, {"name": "b"}], "policy": {"default_grace": "3s"}}, virtual="1x8")
    admin = site.admin

    def submit(steps, **spec):
        return admin.submit([sys.executable, str(TRAINER), str(steps)], **spec)

    admin.running(submit(60, gpus=8, min_runtime=0))
    admin.running(submit(90, gpus=8, budget="a", min_runtime="4s"))
    submit(20, gpus=6, budget="b", min_runtime="30s")
    submit(20, gpus=3, budget="b", min_runtime="30s")
    wait_for(lambda: not admin.live_jobs(), "the workload", 120)
    live = sorted(
        (moment(attempt[when]), order, job["id"], attempt["outcome"] if order == 0 else "starts")
        for job in admin.get("/jobs")["items"]
        for attempt in job["attempts"]
        for order, when in enumerate(("ended_at", "started_at"))
    )

    admin.output("sim", "export", "--out", tmp_path / "history")
    assert [row["budget"] for row in csv.DictReader((tmp_path / "history/jobs.csv").read_text().splitlines())] == [
        "",
        *"abb",
    ]
    scenario = read_scenario(tmp_path / "history", ["simulation.stop_time=1ms", "simulation.restart_cost=0"])
    simulated = sorted(
        (time, order, run.job.request.id, run.outcome if order == 0 else "starts")
        for run in simulate(scenario, "budget").runs
        for order, time in enumerate((run.end, run.start))
    )
    assert [event[2:] for event in simulated] == [event[2:] for event in live]
    assert [job for _, _, job, what in live if what == "starts"] == list("123421")
    assert [job for _, _, job, what in live if what == "preempted"] == list("12")
