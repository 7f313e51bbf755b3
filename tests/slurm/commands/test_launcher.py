"""The links to Slurm's commands, and what all of the commands do alike."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from packaging.version import Version

from allot.cli.main import app
from allot.cli.parsing.to_click import to_click
from allot.cli.slurm.links import LAUNCHER, make_links
from allot.cli.slurm.programs import PROGRAMS
from allot.errors import AllotError


def run(*command, **more):
    """Runs a command for someone who has signed in nowhere, and whose variables name another Python."""
    env = {"PATH": os.defpath, "HOME": str(Path.cwd()), "PYTHONHOME": "/nowhere"} | more.pop("env", {})
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(command, env=env, text=True, check=False, **(streams | more))


def link(path):
    return CliRunner().invoke(
        to_click(app, "allot"), ["slurm", "link", "bin"], env={"PATH": path}, catch_exceptions=False
    )


def test_linking_is_safe_to_repeat_and_says_what_the_shell_would_run(tmp_path):
    Path("real").mkdir()
    Path("real/squeue").touch(0o755)
    assert "not on your PATH" in link("/nowhere").stderr
    Path("bin/sacct").unlink()
    assert "would run real/squeue" in link(f"real:{tmp_path}/bin").stderr
    assert link(f"{tmp_path}/bin:real").stderr == ""
    assert {path.name for path in Path("bin").iterdir()} == {*PROGRAMS, LAUNCHER}


@pytest.mark.parametrize("name", ["srun", LAUNCHER])
@pytest.mark.parametrize("make", [Path.touch, Path.mkdir, lambda path: path.symlink_to("elsewhere")])
def test_nothing_is_linked_where_a_name_is_taken(tmp_path, name, make):
    make(tmp_path / name)
    with pytest.raises(AllotError, match=f"already has {name}"):
        make_links(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_version_can_be_compared_also_from_a_python_with_a_space_in_its_path(tmp_path, monkeypatch):
    (tmp_path / "my tools").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "my tools" / Path(sys.executable).relative_to(sys.prefix)))
    make_links(tmp_path)
    name, version = run("./sbatch", "--version").stdout.split()
    assert (name, Version(version) >= Version("22.05"), "Allot" in version) == ("slurm", True, True)


def test_failures_end_as_slurms_do(tmp_path):
    make_links(tmp_path)
    unknown = run("./sbatch", "--wrap=true", env={"SLURM_EXIT_ERROR": "9"})
    assert (unknown.returncode, unknown.stderr.startswith("sbatch: error: No site is known.")) == (9, True)

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        broken = run("./sbatch", "--help", stdout=closed)
    assert (broken.returncode, broken.stderr) == (-signal.SIGPIPE, "")

    os.mkfifo("job.sh")
    # The command is past its start once it has opened the script.
    with subprocess.Popen(["./sbatch", "job.sh"], stderr=subprocess.PIPE) as reading, Path("job.sh").open("w"):
        reading.send_signal(signal.SIGINT)
        assert (reading.stderr.read(), reading.wait()) == (b"", -signal.SIGINT)


def test_a_site_that_does_not_answer_is_named_in_the_words_that_tools_retry_on(tmp_path):
    make_links(tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        site = {"ALLOT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}", "ALLOT_TOKEN": "t", "ALLOT_PATIENCE": "0"}
        result = run("./sbatch", "--wrap=true", env=site)
    words = "sbatch: error: Batch job submission failed: Unable to contact slurm controller (connect failure)"
    assert (result.returncode, result.stderr.splitlines()[0]) == (1, words)
