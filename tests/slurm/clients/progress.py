"""Lets a client's job say that it has begun, and keeps it running until the test has had it preempted."""

import time
from pathlib import Path


def wait_for_preemption(folder, name):
    Path(folder, f"began-{name}").touch()
    while not Path(folder, "preempted").exists():
        time.sleep(0.2)
