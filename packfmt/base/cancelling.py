"""Telling threads to stop."""


class CancelledError(Exception):
    """The loop that wanted this has ended."""


class Cancellation:
    """A flag without a lock, so that a finalizer or a signal handler may set it on any thread."""

    def __init__(self, outer: "Cancellation | None" = None) -> None:
        self.is_set = False
        self._outer = outer

    def check(self) -> None:
        if self.is_set:
            raise CancelledError
        if self._outer:
            self._outer.check()


def to_pass_on(error: BaseException) -> BaseException:
    """For a queue. Nobody takes a CancelledError out, and its traceback would keep the shuffle buffer in a cycle."""
    return error.with_traceback(None) if isinstance(error, CancelledError) else error
