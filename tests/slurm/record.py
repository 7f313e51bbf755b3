"""Runs the differential cases on a private Slurm, and compares its answers with the record or renews the record.

sudo .venv/bin/python -m tests.slurm.record [--write] [WORDS...]
"""

import argparse
import difflib
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.support.private_slurm import NEEDS, can_run_slurm, restart_in_namespaces
from tests.slurm.case_files import FILES, read_cases, write_cases
from tests.slurm.real_slurm import SlurmShell, real_slurm


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="the name of a file of cases, or part of a title; all by default")
    parser.add_argument("--write", action="store_true", help="renew the record")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (can_run_slurm() and shutil.which("slurmdbd") and shutil.which("mariadbd")):
        parser.error(
            f"This needs {NEEDS}, and for accounting slurmdbd, slurm-wlm-mysql-plugin and mariadb-server-core."
        )
    if not options.inside:
        restart_in_namespaces()
    by_file = {path: read_cases(path) for path in FILES}
    cases = [case for each in by_file.values() for case in each]
    cases = [case for case in cases if any(w == case.path.stem or w in case.title for w in options.words or [""])]
    with real_slurm(), tempfile.TemporaryDirectory() as parent:
        Path(parent).chmod(0o755)
        answers = SlurmShell().answers(cases, parent)
    changed = [case for case in cases if answers[case] != case.recorded]
    for case in changed:
        print(*difflib.unified_diff(case.recorded, answers[case], case.name, "Slurm", n=1, lineterm=""), sep="\n")
        case.recorded = answers[case]
    for path in {case.path for case in changed if options.write}:
        write_cases(path, by_file[path])
    print(f"{len(cases) - len(changed)} of {len(cases)} answers are as they were recorded.")
    return int(bool(changed) and not options.write)


if __name__ == "__main__":
    sys.exit(main())
