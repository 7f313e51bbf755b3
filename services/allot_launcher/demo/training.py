"""This is the demo's job, which counts steps, saves a checkpoint when told to stop, and resumes from it."""

import os
import signal
import sys
import threading
from pathlib import Path

STEP_SECONDS = 0.1


def train(steps: int) -> None:
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    checkpoint = Path(os.environ["ALLOT_CHECKPOINT_DIR"]) / f"step-{os.environ['ALLOT_REPLICA']}"
    step = int(checkpoint.read_text()) if checkpoint.exists() else 0
    if step:
        print(f"resumed from the checkpoint at step {step}")
    while step < steps:
        if told_to_stop.wait(STEP_SECONDS):
            checkpoint.write_text(str(step))
            print(f"saved a checkpoint at step {step}")
            return
        step += 1
    print(f"finished all {steps} steps")


if __name__ == "__main__":
    train(int(sys.argv[1]))
