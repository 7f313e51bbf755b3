"""Only a holder of the key gets through a door, and nothing passes it in the clear."""

import contextlib
import select
import socket

import zmq

from allot_ensemble.processes.sockets import Address, ClientSocket, Network, ServerSocket, listen
from tests.harness import wait_for


def test_a_stranger_is_refused_even_with_the_parents_public_key():
    with contextlib.ExitStack() as stack:
        parent, child, stranger = networks = [Network("key"), Network("key"), Network("guess")]
        for network in networks:
            stack.callback(network.close, at_once=True)
        door, heard = ServerSocket(parent, listen(Address("127.0.0.1", 0)), str), []
        stranger.parent_keys = parent.parent_keys
        line = ClientSocket(stranger, address := Address("127.0.0.1", door.port), str)
        line._socket.monitor(None)
        refusals = line._socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH)
        stack.callback(refusals.close)
        line.send("stranger")
        wait_for(lambda: heard.extend(door.read(parent.wait(0))) or refusals.poll(0), "the refusal")
        ClientSocket(child, address, str).send("child")
        wait_for(lambda: heard.extend(door.read(parent.wait(0))) or heard)
        assert [message for _, message in heard] == ["child"]


def test_a_message_cannot_be_read_on_its_way():
    with contextlib.ExitStack() as stack:
        for network in (parent := Network("key"), child := Network("key")):
            stack.callback(network.close, at_once=True)
        door, tap = (
            ServerSocket(parent, listen(Address("127.0.0.1", 0)), str),
            stack.enter_context(listen(Address("127.0.0.1", 0))),
        )
        ClientSocket(child, Address(*tap.getsockname()), str).send("a secret " * 100)
        near, far = (
            stack.enter_context(tap.accept()[0]),
            stack.enter_context(socket.create_connection(("127.0.0.1", door.port))),
        )
        passed = bytearray()

        def pass_on():
            for end in select.select([near, far], [], [], 0)[0]:
                passed.extend(data := end.recv(2**16))
                (far if end is near else near).sendall(data)
            return list(door.read(parent.wait(0)))

        assert wait_for(pass_on)[0][1] == "a secret " * 100
        assert (len(passed) > 900, b"secret" in passed) == (True, False)
