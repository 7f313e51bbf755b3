"""The exceptions that the client raises.

AllotError
├── RefusedError       the request was understood, and turned down
├── TaskError          a function of an `Executor` gave no answer
└── UnreachableError   no answer came; the request may or may not have taken effect
"""


class AllotError(Exception):
    """The base of all the client's errors. Its message gives the cause and the remedy."""


class RefusedError(AllotError):
    """The site understood a request and turned it down. `status` is the HTTP status, and `field` the one at fault.

    With 429, `retry_after` is the number of seconds to wait.
    """

    def __init__(self, message: str, status: int, field: str | None = None, retry_after: int | None = None) -> None:
        super().__init__(message, status, field)
        self.status, self.field, self.retry_after = status, field, retry_after

    def __str__(self) -> str:
        return str(self.args[0])


class UnreachableError(AllotError):
    """No answer came from the site, so the request may or may not have taken effect."""


class TaskError(AllotError):
    """A task of an `Executor` gave no result: it timed out, its process kept dying, or the ensemble ended first."""
