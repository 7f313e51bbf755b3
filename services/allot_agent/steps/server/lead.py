"""Serves the steps on a job's first node, which schedules those of all its nodes."""

import math
import os
import socket
from collections import deque
from typing import Any

from allot_agent.steps.daemon.variables import of_the_allocation
from allot_agent.steps.server.event_loop import Server
from allot_agent.steps.server.links import SILENCE_SECONDS, Join, Link, Packet
from allot_agent.steps.server.reports import Reports
from allot_agent.steps.server.scheduler import StepScheduler
from allot_agent.steps.settings import Settings
from allot_ensemble.api.links import Address, ServerSocket, listen
from allot_protocol.base.node_ranges import names_in
from allot_protocol.wire import steps as wire
from allot_protocol.wire.steps import Message

_BETWEEN_PROBES = 10
_LONGEST_ABSENCE = 900
"""A client stops dialling after ten minutes, so after this long it is gone whether or not the API answers."""


class _Follower:
    """Holds the link to one other node, and which connection carries it."""

    def __init__(self, listener: ServerSocket) -> None:
        self.sender, self.connection, self.heard_at = b"", 0, math.inf
        self.link = Link(lambda packet: listener.send(self.sender, packet))


class LeadServer(Server):
    """Passes the messages of every node to the `StepScheduler`, and reports the steps to the site."""

    def __init__(self, settings: Settings, listener: socket.socket, control: socket.socket) -> None:
        super().__init__(settings, listener, control)
        self._socket = None
        if settings.replicas > 1:
            self._socket = ServerSocket(self._network, listen(Address(*settings.lead)), Packet)
        self._followers: dict[int, _Follower] = {}
        self._nodes: dict[bytes, int] = {}
        self._for_this_node = deque[Message]()
        self._reports = Reports(settings)
        names = list(names_in([settings.env["SLURM_JOB_NODELIST"]]))
        variables, secret = of_the_allocation(settings), os.urandom(12).hex()
        self._scheduler = StepScheduler(names, settings.lead[1], variables, secret, self._to_node, self._reports.add)
        self._unclaimed_since = self._probed_at = self._checked_at = -math.inf
        self._to_lead(self._info)

    def _to_lead(self, message: Message) -> None:
        self._scheduler.handle(0, message, self._now)

    def _to_node(self, node: int, message: Message) -> None:
        if node:
            self._followers[node].link.send(message)
        else:
            self._for_this_node.append(message)

    def _wait(self, for_client: bool) -> None:
        super()._wait(for_client)
        self._unclaimed_since = self._now if for_client else -math.inf

    def _exchange(self, ready: dict[Any, int]) -> None:
        if self._socket:
            self._hear_the_followers(self._socket, ready)
        self._look_for_the_absent()
        if super()._exit_code() is not None:
            self._scheduler.end(0)
        self._scheduler.advance(self._now)
        while self._for_this_node:
            self._from_lead(self._for_this_node.popleft())

    def _hear_the_followers(self, listener: ServerSocket, ready: dict[Any, int]) -> None:
        for sender, packet in listener.read(ready):
            if isinstance(packet, Join):
                follower = self._followers.setdefault(packet.node, _Follower(listener))
                if packet.connection > follower.connection:
                    self._nodes.pop(follower.sender, None)
                    self._nodes[sender], follower.sender, follower.connection = packet.node, sender, packet.connection
                    follower.link.send_again(packet.received)
            elif (node := self._nodes.get(sender)) is not None:
                self._followers[node].heard_at = self._now
                for message in self._followers[node].link.take(packet):
                    self._scheduler.handle(node, message, self._now)
        if self._now >= self._checked_at + _BETWEEN_PROBES:
            self._checked_at = self._now
            for node, follower in self._followers.items():
                if self._now >= follower.heard_at + SILENCE_SECONDS and self._scheduler.give_up_on(node):
                    follower.heard_at = math.inf

    def _look_for_the_absent(self) -> None:
        """Gives up on clients that have stayed away although the API, through which they come, has answered."""
        if self._scheduler.holder:
            self._unclaimed_since = -math.inf
        if not self._clients.absent and self._unclaimed_since == -math.inf:
            return
        if self._now > self._probed_at + _BETWEEN_PROBES:
            self._probed_at = self._now
            self._reports.send_soon()
        moment = self._now - _LONGEST_ABSENCE
        if self._reports.failed_at < (answering_since := self._reports.answered_at - wire.ABSENCE_SECONDS):
            moment = max(moment, answering_since)
        self._clients.drop_absent_since(moment)
        if -math.inf < self._unclaimed_since < moment:
            self._scheduler.end(1)

    def _exit_code(self) -> int | None:
        # If another node was stopped, as at its shutdown, the site stops this one next. To end first is to succeed.
        awaits_its_stop = self._scheduler.is_stopping and not self._stop
        return None if self._scheduler.running or awaits_its_stop else self._scheduler.exit_code

    def _leave(self) -> None:
        for node in self._followers:
            self._to_node(node, wire.Done())
        self._reports.close()
        super()._leave()
