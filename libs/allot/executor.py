"""A `concurrent.futures` executor that runs Python functions as the tasks of an ensemble."""

import atexit
import concurrent.futures
import copy
import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, Literal, ParamSpec, Self, TypeVar

from msgspec.structs import replace

from allot.dispatcher import Dispatcher
from allot.errors import AllotError
from allot_ensemble.api.execution import pickled, this_machine, this_replica
from allot_ensemble.api.model import (
    FAN_OUT,
    Branch,
    Call,
    Settings,
    Task,
    TaskOptions,
    TaskSpecError,
    pack_body,
    parse_task,
)
from allot_ensemble.errors import EnsembleError
from allot_protocol.runtime.ensembles import KEY

__all__ = ["Branch", "Executor", "Task"]

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Executor(concurrent.futures.Executor):
    """Runs functions in warm Python processes, each on cores and GPUs of its own.

    Under `allot ensemble steer` it has that job's replicas, and `nodes`, `cpus` and `gpus` do not count. Elsewhere it
    has this machine. `submit` waits while `max_pending` tasks, or 128 MiB of them, are queued.
    """

    def __init__(
        self,
        *,
        nodes: int | None = None,
        cpus: int | None = None,
        gpus: int | None = None,
        order: str = "fifo",
        routing: str = "least-loaded",
        steal: bool = True,
        fan_out: int = FAN_OUT,
        depth: int | None = None,
        max_pending: int | None = 20_000,
    ) -> None:
        if max_pending is not None and max_pending < 1:
            raise AllotError(f"max_pending is {max_pending}. Give 1 or more, or None.")
        try:
            (settings := Settings(order, routing, steal, fan_out, depth)).check()
            host = this_replica() if KEY in os.environ else this_machine(nodes, cpus, gpus)
            self._dispatcher = Dispatcher(host, settings, max_pending)
        except EnsembleError as error:
            raise AllotError(str(error)) from error.__cause__
        atexit.register(self._dispatcher.shut_down)
        self._fields: dict[str, Any] = {}
        self._take_needs()

    @property
    def slots(self) -> int:
        """How many tasks it can run at once."""
        node, task = self._dispatcher.allocation, self._task
        return (
            node.nodes * min(node.cpus // task.cpus, node.gpus // task.gpus if task.gpus else node.cpus) // task.nodes
        )

    def options(
        self,
        *,
        cpus: int | None = None,
        gpus: int | None = None,
        nodes: int | None = None,
        estimate: str | timedelta | None = None,
        timeout: str | timedelta | None = None,
        retries: int | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Self:
        """Return a view of this executor whose tasks have these needs.

        With several `nodes`, a task's result is a list with one entry from each.
        """
        given = {"cpus": cpus, "gpus": gpus, "nodes": nodes, "retries": retries, "env": env and dict(env)}
        given |= {"estimate": _written(estimate), "timeout": _written(timeout)}  # type: ignore[dict-item]
        other = copy.copy(self)
        other._fields = self._fields | {name: value for name, value in given.items() if value is not None}
        other._take_needs()
        return other

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> "Future[_T]":
        """Queue one call, and return its future. The function and its arguments are pickled now."""
        return self._submit(pickled(fn), args, kwargs)

    def map(
        self, fn: Callable[..., _T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[_T]:
        """Queue a call for each set of arguments, and yield the results in order.

        No future is kept for a task that has succeeded. Tasks are batched automatically, whatever `chunksize`.
        """
        deadline, function = None if timeout is None else time.monotonic() + timeout, pickled(fn)
        places: list[Future[_T] | tuple[_T] | None] = []
        for index, arguments in enumerate(zip(*iterables, strict=False)):
            places.append(future := self._submit(function, arguments, {}))
            future.add_done_callback(functools.partial(_keep_only_the_value, places, index))
        return _in_order(places, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._dispatcher.shut_down(wait=wait, cancel=cancel_futures)
        if wait:
            atexit.unregister(self._dispatcher.shut_down)

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> Literal[False]:
        """Wait for all tasks, unless Ctrl-C or `sys.exit` ended the block, which stops them."""
        if kind in (KeyboardInterrupt, SystemExit):
            self._dispatcher.abandon()
        self.shutdown()
        return False

    def _take_needs(self) -> None:
        try:
            needs: TaskOptions = parse_task(self._fields, TaskOptions)
            self._task, self._env, self._timeout = needs.task("", b""), needs.variables, needs.timeout_seconds
        except TaskSpecError as error:
            raise AllotError(str(error)) from None
        if lack := self._dispatcher.allocation.lacks(self._task):
            raise AllotError(f"Such a task could never start: {lack}. Ask for less, or make the ensemble larger.")

    def _submit(self, function: bytes, positional: tuple[Any, ...], named: dict[str, Any]) -> "Future[Any]":
        body = pack_body(
            Call(function, pickled([positional, named] if named else positional), self._env, self._timeout)
        )
        return self._dispatcher.submit(replace(self._task, body=body))


def _written(duration: str | timedelta | None) -> str | None:
    return f"{duration.total_seconds():f}s" if isinstance(duration, timedelta) else duration


def _keep_only_the_value(places: list[Any], index: int, future: "Future[Any]") -> None:
    if places[index] is future and not future.cancelled() and future.exception() is None:
        places[index] = (future.result(),)


def _in_order(places: list["Future[_T] | tuple[_T] | None"], deadline: float | None) -> Iterator[_T]:
    try:
        for index, place in enumerate(places):
            if isinstance(place, Future):
                place = (place.result(None if deadline is None else deadline - time.monotonic()),)
            assert place is not None
            places[index] = None
            yield place[0]
    finally:
        for place in places:
            if isinstance(place, Future):
                place.cancel()
