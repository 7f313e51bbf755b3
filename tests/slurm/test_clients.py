"""Real clients of Slurm, unchanged, each of which survives a preemption. `make test-examples` installs and runs them.

They run side by side. Once all their jobs have begun, one job that needs every GPU preempts them all.
"""

import contextlib
import json
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.harness import REPOSITORY, open_folder, wait_for
from tests.slurm.allot_site import SETTINGS, allot_site

pytestmark = [pytest.mark.examples, pytest.mark.timeout(900)]

# Some tasks ignore SIGTERM, and so take their whole grace.
_POLICY = {
    "max_min_runtime": "1s",
    "default_min_runtime": "1s",
    "default_grace": "2s",
    "max_grace": "25s",
    "max_free_grace": "25s",
}
_LAUNCHER = "hydra/launcher=submitit_slurm hydra.launcher.gpus_per_node=1 hydra.launcher.signal_delay_s=20"
_POLLING = "--slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2"
# Each client's command, and the number of its processes that wait to be preempted.
CLIENTS = {
    "submitit": ("python with_submitit.py", 4),
    "hydra": (f"python with_hydra.py --multirun +rate=1,2 {_LAUNCHER}", 2),
    "dask": ("python with_dask.py", 1),
    "snakemake": (f"snakemake --executor slurm --jobs 1 --slurm-requeue {_POLLING}", 1),
    "lightning": ("sbatch --wait lightning.sbatch", 2),
    "torchrun": (f"sbatch --wait {REPOSITORY}/examples/slurm/torchrun.sbatch with_torchrun.py", 2),
}


@pytest.fixture(scope="module")
def runs(request):
    """Starts the clients that were selected and has their jobs preempted. Yields a function that waits for one."""
    tests = [item.name for item in request.session.items if item.path == request.path]
    with open_folder() as parent, allot_site(SETTINGS | {"policy": _POLICY}) as site, contextlib.ExitStack() as stack:
        started = {name: _start(name, site, parent / name, stack) for name in CLIENTS if name in " ".join(tests)}
        for name, run in started.items():
            wait_for(lambda run=run: run.has_begun() or run.process.poll() is not None, f"{name} to begin", 300)
        urgent = site.ada.submit(["true"], budget="physics", gpus=8, replicas=2, priority=1)
        wait_for(lambda: site.ada.job(urgent)["attempts"], "the preemption", 200)
        for run in started.values():
            (run.folder / "preempted").touch()

        def finished(name):
            run = started[name]
            status, run.said = run.process.wait(300), (run.folder / "said").read_text()
            logs = [run.folder / "errors", *run.folder.rglob("*.log"), *run.folder.rglob("*.out")]
            assert status == 0, run.said + "".join(log.read_text() for log in logs)
            wait_for(lambda: all(job["ended_at"] for job in _jobs_in(site, run.folder)), "its jobs to end")
            run.outcomes = [[each["outcome"] for each in job["attempts"]] for job in _jobs_in(site, run.folder)]
            return run

        yield finished


def _start(name, site, folder, stack):
    command, waiting = CLIENTS[name]
    shutil.copytree(Path(__file__).with_name("clients"), folder)
    env = site.ada.env | {"PATH": f"{REPOSITORY}/.venv-examples/bin:{site.ada.env['PATH']}"}
    env |= {"HOME": str(folder), "PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1"}
    with (folder / "said").open("w") as said, (folder / "errors").open("w") as errors:
        process = subprocess.Popen(command.split(), env=env, cwd=folder, stdout=said, stderr=errors)
    stack.callback(stack.enter_context(process).kill)
    return SimpleNamespace(folder=folder, process=process, has_begun=lambda: len([*folder.glob("began-*")]) == waiting)


def _jobs_in(site, folder):
    jobs = (site.ada.job(each["id"]) for each in site.ada.get("/jobs")["items"])
    return [job for job in jobs if job["slurm"] and job["slurm"]["submit_dir"] == str(folder)]


def test_an_array_of_submitit_goes_on_from_its_checkpoints(runs):
    run = runs("submitit")
    tasks = [{"rank": 0, "node": "gpu1", "calls": 2}, {"rank": 1, "node": "gpu2", "calls": 2}]
    assert json.loads(run.said) == [{"member": member, **task} for member in "ab" for task in tasks]
    assert run.outcomes == [["preempted", "finished"]] * 2


def test_a_sweep_of_hydra_runs_every_point(runs):
    run = runs("hydra")
    assert {path.name: path.read_text() for path in run.folder.glob("rate-*")} == {
        f"rate-{n}": "restart 1" for n in (1, 2)
    }
    assert run.outcomes == [["preempted", "finished"]] * 2


def test_a_worker_of_dask_comes_back_and_computes(runs):
    run = runs("dask")
    assert run.said == "[(0, '1'), (1, '1'), (4, '1')]\n"
    assert [outcomes[:-1] for outcomes in run.outcomes] == [["preempted"]]


def test_a_rule_of_snakemake_runs_again_in_the_same_job(runs):
    run = runs("snakemake")
    assert (run.folder / "report.txt").read_text() == "step 0 with GPUs: 1\n"
    assert run.outcomes == [["preempted", "finished"]]


def test_lightning_saves_requeues_itself_and_resumes_on_two_nodes(runs):
    run = runs("lightning")
    output = (run.folder / "lightning.out").read_text()
    for rank in (0, 1):
        assert re.findall(rf"rank {rank} of 2 begins at step (\d+)", output) == ["0", "5"], output
        assert f"rank {rank} ends at step 10" in output
    assert "Requeued SLURM job" in output
    assert run.outcomes == [["preempted", "finished"]]


def test_the_usual_recipe_for_torchrun_resumes_on_two_nodes(runs):
    run = runs("torchrun")
    output = next(run.folder.glob("train-*.out")).read_text()
    assert sorted(re.findall(r"(\w+) went from step 5 to a total of 30", output)) == ["gpu1", "gpu2"], output
    assert run.outcomes == [["preempted", "finished"]]
