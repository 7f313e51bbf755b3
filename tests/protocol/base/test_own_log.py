"""A service's own log."""

import subprocess
import sys

ON_A_FULL_DISK = """
import logging, sys
from allot_protocol.base.service_log import start_logging

sys.stderr = open("/dev/full", "w")
start_logging("worker")
sys.stderr = sys.stdout  # As Celery does, it sends what is printed there to the log.
logging.warning("dropped")
logging.warning("a mistake in the code is still told: %d", "text")
"""


def test_a_line_that_finds_no_room_is_dropped_without_a_report():
    printed = subprocess.run([sys.executable, "-c", ON_A_FULL_DISK], capture_output=True, text=True).stdout
    assert (printed.count("Logging error"), "TypeError" in printed, "No space" in printed) == (1, True, False)


INTERRUPTED = """
import logging
from allot_protocol.base.service_log import start_logging

start_logging("scheduler")
for error in (KeyboardInterrupt(), ValueError()):
    logging.error("during a reset", exc_info=error)
"""


def test_a_stop_that_a_library_takes_for_an_error_is_not_logged():
    logged = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True).stderr
    assert ("KeyboardInterrupt" in logged, "ValueError" in logged) == (False, True)
