"""The commands for native jobs point to sbatch when they meet a batch script."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from allot.cli.jobs.batch_scripts import ignored_directives
from allot.cli.main import app
from allot.cli.parsing.to_click import to_click
from allot.errors import AllotError

SCRIPT = "#!/bin/bash\n\n# Trains.\n#SBATCH --gres=gpu:8\npython train.py\n"


@pytest.mark.parametrize("command", [["./job.sh"], ["bash", "job.sh", "x"], ["sh", "-c", "cd . && bash job.sh"]])
def test_a_command_that_names_a_batch_script_is_warned_of(command, tmp_path):
    Path("job.sh").write_text(SCRIPT, encoding="utf-8-sig", newline="\r\n")
    for place in ({"workdir": str(tmp_path)}, {"snapshot": tmp_path}):
        assert "job.sh have no effect on this job" in ignored_directives({"command": command} | place)


def test_only_directives_that_slurm_would_read_are_warned_of():
    Path("job.sh").write_text(SCRIPT)
    Path("off.sh").write_text(SCRIPT.replace("#SBATCH", "##SBATCH"))
    Path("launch.py").write_text(f'TEMPLATE = """\n{SCRIPT}"""\n')
    for command in (["sbatch", "job.sh"], ["bash", "off.sh"], ["python", "launch.py"]):
        assert ignored_directives({"command": command}) is None
    assert "in the command" in ignored_directives({"command": ["/bin/sh", "-c", SCRIPT]})


def test_submit_names_sbatch_for_a_batch_script():
    Path("job.sh").write_text(SCRIPT)
    with pytest.raises(AllotError, match=r"Run `sbatch job\.sh`"):
        CliRunner().invoke(to_click(app, "allot"), ["submit", "job.sh"], catch_exceptions=False)
