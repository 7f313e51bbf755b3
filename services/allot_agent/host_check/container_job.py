"""Starts the container of `allot check-host` as a job's would be started, with no supervisor and no site."""

import os
import sys

from allot_agent.errands.replica import Replica
from allot_agent.errands.runtimes.registry import runtime_of
from allot_agent.supervisor.child import LaunchError
from allot_protocol.wire.replicas import ImageAccess

if __name__ == "__main__":
    runtime, output = runtime_of((replica := Replica(sys.argv[1])).launch), os.dup(1)
    os.dup2(2, 1)  # What the pull prints is not the job's.
    try:
        runtime.get_image(replica, ImageAccess(owner="", is_shared=True, credentials=None))
    except LaunchError as error:
        sys.exit(str(error))
    os.dup2(output, 1)
    runtime.exec_job(replica, replica.environment({}))
