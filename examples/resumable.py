"""The shape of a job that loses nothing when it is preempted."""

import os
import signal
import threading
import time
from pathlib import Path

told_to_stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())

checkpoint = Path(os.environ["ALLOT_CHECKPOINT_DIR"]) / "step"
step = int(checkpoint.read_text()) if checkpoint.exists() else 0
print(f"attempt {os.environ['ALLOT_ATTEMPT']} begins at step {step} on GPUs {os.environ['CUDA_VISIBLE_DEVICES']}")

while step < int(os.environ.get("STEPS", "60")) and not told_to_stop.is_set():
    time.sleep(1)  # a step of training
    step += 1
    print(f"step {step}")

# Written beside the old one and then renamed, so that a kill never leaves half a checkpoint.
draft = checkpoint.with_suffix(".new")
draft.write_text(str(step))
draft.replace(checkpoint)
