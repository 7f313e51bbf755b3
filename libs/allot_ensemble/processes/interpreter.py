"""This is a warm Python process, which calls one function at a time for its worker.

It is run as a script, to start quickly.
"""

import os
import pickle
import sys
import traceback
import types
from typing import Any

import cloudpickle

CALLS, ANSWERS = 3, 4
RETURNED, RAISED = b"\0", b"\1"

_HEADER, _PIECE = 8, 2**16
_PLAIN = {type(None), bool, int, float, str, bytes}
_KEPT_FUNCTIONS = 16
_functions: dict[bytes, Any] = {}


def serve() -> None:
    for fd in (CALLS, ANSWERS):
        os.set_inheritable(fd, False)
    interpreter = os.getpid()
    sys.path[:] = map(os.path.abspath, sys.argv[1:])
    while True:
        try:
            function, arguments, env = pickle.loads(receive(CALLS))
        except EOFError:
            return
        answer = _call_with(env, function, arguments) if env else _call(function, arguments)
        sys.stdout.flush()
        if os.getpid() != interpreter:
            os._exit(0)  # The function forked, and both halves returned.
        send(ANSWERS, answer)


def send(fd: int, message: bytes) -> None:
    written = os.write(fd, whole := len(message).to_bytes(_HEADER) + message)
    while written < len(whole):
        written += os.write(fd, memoryview(whole)[written:])


def receive(fd: int) -> bytes:
    """Reads one message. Only one is ever on its way, so a short one takes a single read."""
    pieces = [piece := os.read(fd, _PIECE)]
    missing = int.from_bytes(piece[:_HEADER]) + _HEADER - len(piece)
    while missing and piece:
        pieces.append(piece := os.read(fd, _PIECE))
        missing -= len(piece)
    if missing:
        raise EOFError
    return b"".join(pieces)[_HEADER:]


def _call_with(env: dict[str, str], function: bytes, arguments: bytes) -> bytes:
    earlier = {name: os.environ.get(name) for name in env}
    os.environ.update(env)
    try:
        return _call(function, arguments)
    finally:
        for name, value in earlier.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def _call(function: bytes, arguments: bytes) -> bytes:
    try:
        given = pickle.loads(arguments)
        positional, named = (given, {}) if isinstance(given, tuple) else given
        value = _function_from(function)(*positional, **named)
        if isinstance(value, types.CoroutineType):
            import asyncio

            value = asyncio.run(value)
        return RETURNED + pickled(value)
    except BaseException as error:
        below_here = error.__traceback__ and error.__traceback__.tb_next
        story = "".join(traceback.format_exception(type(error), error, below_here))
        try:
            return RAISED + pickle.dumps((pickled(error), story))
        except Exception:
            return RAISED + pickle.dumps((b"", story))


def _function_from(packed: bytes) -> Any:
    """Unpickles a function.

    A plain one is cached, with what it loads into its globals. Any other may have state, and is made anew.
    """
    if (function := _functions.get(packed)) is None:
        function = pickle.loads(packed)
        if isinstance(function, types.FunctionType) and not function.__closure__:
            if len(_functions) == _KEPT_FUNCTIONS:
                del _functions[next(iter(_functions))]
            _functions[packed] = function
    return function


def pickled(value: Any) -> bytes:
    """Pickles a value with cloudpickle, unless the far quicker pickle is sure to do."""
    is_plain = type(value) in _PLAIN or (type(value) is tuple and _PLAIN.issuperset(map(type, value)))
    return pickle.dumps(value) if is_plain else bytes(cloudpickle.dumps(value))


if __name__ == "__main__":
    serve()
