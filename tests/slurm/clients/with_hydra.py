"""Is swept over by Hydra's launcher, and writes one file for each point."""

import os
from pathlib import Path

import hydra
from progress import wait_for_preemption


@hydra.main(version_base=None)
def main(config):
    wait_for_preemption(Path.cwd(), config.rate)
    Path(f"rate-{config.rate}").write_text(f"restart {os.environ['SLURM_RESTART_COUNT']}")


if __name__ == "__main__":
    main()
