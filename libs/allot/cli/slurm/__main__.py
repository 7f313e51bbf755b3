"""Lets `python -m allot.cli.slurm squeue` stand for `squeue`, where there are no links."""

import sys

from allot.cli.slurm.main import main

main(sys.argv[1:])
