"""The one site of the Slurm tests. `cluster.py` describes it."""

import pytest

from tests.slurm.allot_site import AllotShell, allot_site


@pytest.fixture(scope="session")
def slurm_site():
    with allot_site() as site:
        yield site


@pytest.fixture
def ada(slurm_site):
    """The cluster's user, who has Slurm's commands on the PATH in `ada.env`."""
    yield slurm_site.ada
    slurm_site.admin.cancel_all()


@pytest.fixture
def sh(folder, ada, slurm_site):
    """Runs shell commands as the user in `sh.folder`, with `prelude.sh`, and returns the transcript."""

    def run(commands):
        return AllotShell(slurm_site).run(commands, folder)

    run.folder = folder
    return run
