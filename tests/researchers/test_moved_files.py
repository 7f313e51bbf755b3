"""What a job renames above its project or in linked data, or leaves in an overlay, is neither lost nor the owner's."""

import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from allot_agent.errands.workspace import overlay_layer
from allot_agent.errands.workspace.ignored_files import COPIED_BYTES, OPENED_ENTRIES
from allot_protocol.files.archives import list_folder
from tests.harness import needs_root, wait_for
from tests.researchers.conftest import move, node_of
from tests.researchers.test_project_files import fetched, last_job, put, run


@pytest.fixture
def root(repository):
    """A project with a file and a folder that are too large to copy, and that no job may change."""
    needs_root()
    put(top := repository({".gitignore": "data\n"}), {f"data/many/{each}": "x" for each in range(OPENED_ENTRIES + 1)})
    (top / "data/many/latest").symlink_to("8")
    put(top, {"data/many/run/a": "a", "../scratch/away": "scratch"})
    (top / "data/many/far").symlink_to("../../../scratch")
    (top / "data/large").touch()
    os.truncate(top / "data/large", COPIED_BYTES + 1)
    before = list_folder(top / "data")
    yield top
    assert list_folder(top / "data") == before


def test_what_a_job_made_above_its_project_can_be_renamed_and_removed(apart, researcher, repository, folder):
    first = "mkdir ../runs ../tmp; echo old > ../runs/model; echo ready; sleep 3600"
    second = "mv ../runs ../kept; mkdir ../runs; echo new > ../runs/model; rmdir ../tmp; ln -s kept ../best"
    script = f"if [ $ALLOT_ATTEMPT = 1 ]; then {first}; else {second}; fi"
    researcher.printed(job := run(researcher, repository({"a": ""}), script, "-d").strip(), "ready")
    move(apart, researcher, job)
    assert researcher.ended(job)["state"] == "succeeded"
    assert fetched(researcher, job, folder / "got") == {"_parent/kept/model": "old\n", "_parent/runs/model": "new\n"}
    assert (folder / "got/_parent/best/model").read_text() == "old\n"


def test_linked_data_that_a_job_renames_keeps_its_changes_in_the_next_job(researcher, root):
    script = "echo first > data/large; mv data/large data/old; echo second > data/large"
    script += "; mv data/many data/moved; echo 1 >> data/moved/8; exit 1"
    researcher.ended(job := run(researcher, root, script, "-d").strip())
    script = "echo 2 >> data/moved/9; cat data/old data/large data/moved/latest data/moved/9; echo $(ls data)"
    assert run(researcher, root, script, "--resume-from", job).endswith("\nfirst\nsecond\nx1\nx2\nlarge moved old\n")


def test_python_renames_into_within_and_out_of_linked_data(researcher, root, folder):
    program = """if True:
        import contextlib, os, pathlib
        pathlib.Path("made").write_text("new")
        pathlib.Path("made").replace("data/many/9")
        os.rename("data/many/run", "data/many/run.old")
        os.rename("data/many/7", "out")
        with open("log", "w"), contextlib.suppress(OSError):
            os.rename("log", "data/many/log")
        os.remove("log")
        try:
            os.rename("data/many/6", "/dev/shm/no/such")
        except FileNotFoundError:
            print(*map(os.path.exists, ["made", "data/many/run", "data/many/7", "data/many/6"]))
    """
    said = researcher.output("run", "--", sys.executable, "-c", program, cwd=root)
    assert said.endswith("False False False True\n")
    job = last_job(researcher)["id"]
    assert fetched(researcher, job, folder / "got") == {"data/many/9": "new", "data/many/run.old/a": "a", "out": "x"}


def test_a_relative_link_in_linked_data_leaves_the_project_as_in_the_shell(researcher, root):
    assert run(researcher, root, "cat data/many/far/away").endswith("scratch")
    assert "other replicas do not see" in run(researcher, root, "cat data/many/far/away", "--replicas", "2")


def test_an_attempt_finds_what_the_last_changed_in_linked_data_though_nothing_was_handed_over(researcher, root):
    script = (
        "echo $ALLOT_ATTEMPT >> data/many/8; cat data/many/8; echo $PPID ready; [ $ALLOT_ATTEMPT = 2 ] || sleep 3600"
    )
    job = run(researcher, root, script, "-d", "--nodelist", "left", "--retries", "1").strip()
    supervisor = int(researcher.printed(job, "ready").split()[-2])
    assert b"allot_agent" in Path(f"/proc/{supervisor}/cmdline").read_bytes()
    os.kill(supervisor, signal.SIGKILL)
    assert (researcher.ended(job)["state"], node_of(researcher.job(job))) == ("succeeded", "left")
    assert "x1\n2\n" in researcher.logs(job, attempt=2)


def test_the_replica_that_uploads_a_shared_folder_waits_for_the_layers_of_the_others(folder, monkeypatch):
    first, second = (SimpleNamespace(job_dir=folder, attempt=1, number=n, layer=folder / f"layer{n}") for n in (0, 1))
    overlay_layer.mark_as_in_use(first)
    assert overlay_layer.wait_for_the_others(first) == []
    overlay_layer.mark_as_in_use(second)
    monkeypatch.setattr(overlay_layer, "_LONGEST_WAIT_SECONDS", 0.1)
    assert overlay_layer.wait_for_the_others(first) == [f"{second.layer} on the node of replica 1"]


def test_a_job_that_a_job_submits_cannot_change_linked_data_and_is_told(researcher, root):
    child = f"{sys.executable} -m allot run --nodelist left -- sh -c 'cat data/many/9; ! echo child > data/many/9'"
    said = run(researcher, root, child, "--signed-in", "--nodelist", "left")
    assert ("they can only be read: data/large, data/many.]\nx" in said, "Read-only file system" in said) == (
        True,
        True,
    )


@pytest.mark.parametrize("kind", [["run", "-d"], ["session", "start", "-d"]])
def test_a_command_beside_the_job_shares_its_changes_to_linked_data(researcher, root, kind):
    script = "echo job >> data/many/8; until grep -q visitor data/many/8; do touch ready; sleep 0.05; done"
    job = researcher.output(*kind, "--", "sh", "-c", script, cwd=root).split()[0]
    wait_for(lambda: researcher.cli("exec", job, "--", "test", "-e", "ready").returncode == 0)
    assert researcher.output("exec", job, "--", "sh", "-c", "cat data/many/8; echo visitor >> data/many/8") == "xjob\n"
    assert researcher.until(job, lambda job: job["attempts"][0]["outcome"])["attempts"][0]["exit_code"] == 0


def test_a_command_beside_the_job_does_not_follow_it_into_a_namespace_of_its_own(researcher, root):
    script = "exec unshare --mount sh -c 'mount -t tmpfs tmpfs /mnt; touch /mnt/made; echo ready; exec sleep 3600'"
    researcher.printed(job := run(researcher, root, script, "-d").strip(), "ready")
    script = "test ! -e /mnt/made && cat data/many/8 && ! echo visitor >> data/many/8"
    assert researcher.output("exec", job, "--", "sh", "-c", script) == "x"
    researcher.post(f"/jobs/{job}/cancel")
