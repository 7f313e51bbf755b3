"""Starts a step server, given the descriptors of its two sockets as arguments and its settings as input."""

import json
import os
import resource
import signal
import socket
import sys

from allot_agent.steps.daemon.tasks import JOB_SIGNALS
from allot_agent.steps.server.follower import FollowerServer
from allot_agent.steps.server.lead import LeadServer
from allot_agent.steps.settings import Settings
from allot_agent.supervisor.linux import processes


def main() -> None:
    processes.take_name("allot-steps")
    for number in JOB_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    settings = Settings(*json.load(sys.stdin))
    listener, control = (socket.socket(fileno=int(word)) for word in sys.argv[1:])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ.update({"ALLOT_CA_FILE": settings.ca_file} if settings.ca_file else {})
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        server = (FollowerServer if settings.replica else LeadServer)(settings, listener, control)
    except OSError as error:
        sys.exit(f"allot: The job's steps cannot be served on {settings.node}: {error}. Submit it again.")
    os._exit(server.run())


if __name__ == "__main__":
    main()
