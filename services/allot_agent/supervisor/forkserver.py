"""Keeps a supervisor forked and waiting for the next request, which is far quicker than starting Python afresh.

A request is a replica's folder, with its control and bell pipes and the file of its variables. The fork server ends
when its agent does.
"""

import os
import select
import signal
import socket
import sys
import time
import traceback

from allot_agent.supervisor import event_loop
from allot_agent.supervisor.child import warm_up
from allot_agent.supervisor.linux import processes
from allot_agent.supervisor.linux.cgroup import Cgroup
from allot_agent.supervisor.preforked import PreforkedChild

_AGENT_IS_GONE = b"x"
_OLDEST_CHILD_SECONDS = 5
"""The waiting child is forked anew this often, since tools such as `ps` count a job's age from that fork."""
_LAUNCH_SECONDS = 0.02
"""Unless another request comes, the next fork waits this long, so as not to slow a launch."""


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    Cgroup.of_supervisors().enter()
    warm_up()
    while True:
        ours, theirs = os.pipe()
        try:
            if os.fork() == 0:
                os.close(ours)
                _supervise(requests, theirs)
        except OSError as error:
            _wait_for_room(error)
        os.close(theirs)
        if os.read(ours, 1) == _AGENT_IS_GONE:
            return
        os.close(ours)
        select.select([requests], [], [], _LAUNCH_SECONDS)


def _wait_for_room(error: OSError) -> None:
    print(f"Cannot fork a supervisor: {error}", file=sys.stderr)
    time.sleep(1)


def _child_for_next_request(requests: socket.socket, forkserver: int) -> PreforkedChild:
    while True:
        preforked = PreforkedChild(requests.fileno(), forkserver)
        warm_up()
        if select.select([requests], [], [], _OLDEST_CHILD_SECONDS)[0]:
            return preforked
        preforked.dismiss()


def _supervise(requests: socket.socket, forkserver: int) -> None:
    """Waits for a request, and then supervises that replica.

    Closing the pipe to the fork server has it fork the next.
    """
    try:
        os.setsid()
        processes.adopt_orphans()
        try:
            preforked = _child_for_next_request(requests, forkserver)
        except OSError as error:
            _wait_for_room(error)
            return
        folder, descriptors, _, _ = socket.recv_fds(requests, 2**16, 3)
        if not folder:
            os.write(forkserver, _AGENT_IS_GONE)
            return
        requests.close()
        os.close(forkserver)
        *pipes, variables_file = descriptors
        for number, pipe in enumerate(pipes):
            os.dup2(pipe, number)
            os.close(pipe)
        os.set_inheritable(variables_file, False)
        event_loop.main(os.fsdecode(folder), variables_file, preforked)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
