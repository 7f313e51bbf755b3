"""The constructor that the blocking client and the one for asyncio share."""

import abc
from collections.abc import Callable

from allot.errors import AllotError
from allot.transport.link import Link


class ClientBase(abc.ABC):
    """A client of one Allot site."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float | None = None,
        on_retry: Callable[[AllotError], None] | None = None,
        on_warning: Callable[[str], None] | None = None,
    ) -> None:
        """Find the site in the arguments, or else in ALLOT_URL and ALLOT_TOKEN, or else in what `allot login` saved.

        While the site is busy or away, a request is tried again for `patience` seconds: ALLOT_PATIENCE, or else 30.
        `on_retry` is told the first time that a request is. `on_warning` gets what a submitter should know, which
        otherwise goes to the logger `allot`.
        """
        self._use(self._link_class()(url, token, patience, on_retry), on_warning or _log)

    @abc.abstractmethod
    def _link_class(self) -> type[Link]:
        """Return the kind of link over which this client reaches its site."""

    @abc.abstractmethod
    def _use(self, link: Link, warn: Callable[[str], None]) -> None:
        """Make the client's methods work over this link."""


def _log(warning: str) -> None:
    import logging

    logging.getLogger("allot").warning(warning)
