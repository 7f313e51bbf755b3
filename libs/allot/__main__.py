"""Lets `python -m allot` stand for the `allot` command."""

from allot.cli.main import main

main()
