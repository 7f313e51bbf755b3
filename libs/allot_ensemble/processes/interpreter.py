"""A warm Python process, which calls one function at a time for its worker. It imports little, to start quickly."""

import os
import pickle
import sys
import traceback
import types
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

CHANNEL = 3
RETURNED, RAISED = b"\0", b"\1"

_KEPT_FUNCTIONS = 16
_functions: dict[bytes, Any] = {}


def serve() -> None:
    os.set_inheritable(CHANNEL, False)
    channel, interpreter = Connection(CHANNEL), os.getpid()
    sys.path[:] = map(os.path.abspath, sys.argv[1:])
    while True:
        try:
            function, arguments, env = pickle.loads(channel.recv_bytes())
        except (EOFError, ConnectionError):
            return
        answer = _call_with(env, function, arguments) if env else _call(function, arguments)
        sys.stdout.flush()
        if os.getpid() != interpreter:
            os._exit(0)  # The function forked, and both halves returned.
        channel.send_bytes(answer)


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
        positional, named = pickle.loads(arguments)
        value = _function_from(function)(*positional, **named)
        if isinstance(value, types.CoroutineType):
            import asyncio

            value = asyncio.run(value)
        return RETURNED + _pickled(value)
    except BaseException as error:
        below_here = error.__traceback__ and error.__traceback__.tb_next
        story = "".join(traceback.format_exception(type(error), error, below_here))
        try:
            return RAISED + pickle.dumps((_pickled(error), story))
        except Exception:
            return RAISED + pickle.dumps((b"", story))


def _function_from(pickled: bytes) -> Any:
    """A plain function is kept, with what it loads into its globals. Anything else may have state, and is made anew."""
    if (function := _functions.get(pickled)) is None:
        function = pickle.loads(pickled)
        if isinstance(function, types.FunctionType) and not function.__closure__:
            if len(_functions) == _KEPT_FUNCTIONS:
                del _functions[next(iter(_functions))]
            _functions[pickled] = function
    return function


def _pickled(value: Any) -> bytes:
    return (
        pickle.dumps(value) if type(value) in (type(None), int, float, str, bytes) else bytes(cloudpickle.dumps(value))
    )


if __name__ == "__main__":
    serve()
