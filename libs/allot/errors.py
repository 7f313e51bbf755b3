"""AllotError
├── RefusedError       the request was understood, and turned down
├── TaskError          a function of an `Executor` gave no answer
└── UnreachableError   no answer came; the request may or may not have taken effect
"""


class AllotError(Exception):
    pass


class RefusedError(AllotError):
    """The message gives the cause and the remedy. `status` is the HTTP status.

    With 429, `retry_after` is the number of seconds to wait.
    """

    def __init__(self, message: str, status: int, field: str | None = None, retry_after: int | None = None) -> None:
        super().__init__(message, status, field)
        self.status, self.field, self.retry_after = status, field, retry_after

    def __str__(self) -> str:
        return str(self.args[0])


class UnreachableError(AllotError):
    pass


class TaskError(AllotError):
    """It timed out, its process kept dying, or the ensemble ended before it did."""
