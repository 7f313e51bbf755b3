"""A job that counts to a number, ten steps a second, and saves its place when it is told to stop."""

import os
import signal
import sys
import threading
from pathlib import Path

stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop.set())
checkpoint = Path(os.environ["ALLOT_CHECKPOINT_DIR"], "step")
step = int(checkpoint.read_text()) if checkpoint.exists() else 0
while step < int(sys.argv[1]) and not stop.wait(0.1):
    step += 1
    print(step)
checkpoint.write_text(str(step))
