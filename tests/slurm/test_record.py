"""The record of Slurm's answers, and the tools that compare with it."""

import os
import subprocess
import sys

import pytest

from tests.harness import REPOSITORY
from tests.slurm.case_files import FILES, read_cases, write_cases
from tests.slurm.shell import normalised


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("REAL_SLURM"), reason="opt-in: set REAL_SLURM=1")
def test_a_real_slurm_still_answers_as_recorded():
    check = subprocess.run([sys.executable, "-m", "tests.slurm.record"], cwd=REPOSITORY, capture_output=True, text=True)
    assert check.returncode == 0, check.stdout + check.stderr


def test_renewing_the_record_keeps_the_cases_and_their_differences(tmp_path):
    for path in FILES:
        write_cases(copy := tmp_path / path.name, read_cases(path))
        assert copy.read_text() == path.read_text()


def test_only_ids_times_and_the_folder_are_normalised():
    seen = "700012 700009_3 7000123 700012.0\n2026-01-02T03:04:05 2090-01-02T03:04:05 /a/b/out \n\n0:05"
    lines = ["JOB001 JOB002_3 7000123 JOB001.0", "YYYY-MM-DDThh:mm:ss 2090-01-02T03:04:05 /FOLDER/out $", "$", "0:05"]
    assert normalised(seen, "/a/b") == lines


def test_a_difference_must_be_from_what_slurm_answered(tmp_path):
    (path := tmp_path / "one.cases").write_text("=== Title\ntrue\n--- Slurm\na\nb\n--- Allot: Why.\n a\n-b\n+c\n")
    [case] = read_cases(path)
    assert case.expected_of_allot() == ["a", "c"]
    case.recorded = ["a", "d"]
    with pytest.raises(AssertionError, match="0 times"):
        case.expected_of_allot()
