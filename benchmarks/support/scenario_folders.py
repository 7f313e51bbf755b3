"""Reads the scenarios that a benchmark is given."""

import tempfile
from pathlib import Path

from allot_sim.api.scenarios import generate, read_scenario, write_scenario
from support.sizes import IS_TINY


def named_scenarios(folders):
    """Yields the name and the scenario of each folder. With `--tiny`, a small generated one comes first."""
    if IS_TINY:
        with tempfile.TemporaryDirectory() as folder:
            write_scenario(Path(folder), generate(1, 2, 3))
            yield "tiny", read_scenario(Path(folder))
    for folder in folders:
        yield folder.name, read_scenario(folder)
