"""Runs the asynchronous client without an event loop, which works because a `BlockingLink` never suspends."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def finish(work: Awaitable[_Result]) -> _Result:
    """Run a coroutine that never suspends, and return its result."""
    try:
        next(work.__await__())
    except StopIteration as done:
        result: _Result = done.value
        return result
    raise RuntimeError("A blocking call tried to suspend.")


def each_of(items: AsyncIterator[_Result]) -> Iterator[_Result]:
    """Iterate over an asynchronous iterator that never suspends."""
    while True:
        try:
            yield finish(anext(items))
        except StopAsyncIteration:
            return


def blocking(
    method: Callable[Concatenate[Any, _Arguments], Awaitable[_Result]],
) -> Callable[Concatenate[Any, _Arguments], _Result]:
    """Make a blocking method that runs this coroutine method of `self._inner`."""

    def call(self: Any, /, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        return finish(method(self._inner, *arguments, **options))

    return functools.update_wrapper(call, method)


def iterating(
    method: Callable[Concatenate[Any, _Arguments], AsyncIterator[_Result]],
) -> Callable[Concatenate[Any, _Arguments], Iterator[_Result]]:
    """Make a blocking method that iterates over what this method of `self._inner` yields."""

    def call(self: Any, /, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> Iterator[_Result]:
        return each_of(method(self._inner, *arguments, **options))

    return functools.update_wrapper(call, method)
