"""Exceptions. All survive pickling, so that they can leave a worker process."""

from ._types import Restored, Result


class BelljarError(Exception):
    """The base of all that this package raises."""


class InvalidError(BelljarError):
    """A parameter is missing, malformed or too large. The message names it."""


class RefusedError(BelljarError):
    """The call is not possible in the present state."""


class UnauthorizedError(BelljarError):
    """The key is missing or wrong."""


class ForbiddenError(BelljarError):
    """The key, the policy or a file's permissions do not allow it."""


class NotFoundError(BelljarError):
    """There is no such sandbox, file, checkpoint or template."""


class ConflictError(BelljarError):
    """The name is taken, or something changed meanwhile."""


class UnavailableError(BelljarError):
    """Nothing ran: the server cannot be reached, or lacks room. Safe to repeat."""


class FailedError(BelljarError):
    """The action may have begun. Check before you repeat it."""


class CommandError(BelljarError):
    """A command that was run with `check=True` did not succeed."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        ending = "timed out" if result.timed_out else f"exited with {result.exit_code}"
        output = (result.stderr or result.stdout)[-2000:]
        return f"{result.command[:200]!r} {ending}\n{output}".rstrip()


class IncompleteError(BelljarError):
    """A rollback, undo or application left some paths as they were. The others were written."""

    def __init__(self, result: Restored) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        conflict = "someone else changed it too; force=True overwrites it"
        causes = dict.fromkeys(self.result.conflicts, conflict) | self.result.problems
        lines = [f"{path}: {cause}" for path, cause in causes.items()]
        return "\n".join([f"{len(lines)} of the paths stayed as they were", *lines[:20]])


#: By an error's `code`, or a file failure's `error_type`.
BY_CODE: dict[str, type[BelljarError]] = {
    "already_exists": ConflictError,
    "conflict": ConflictError,
    "failed": FailedError,
    "forbidden": ForbiddenError,
    "invalid": InvalidError,
    "io_error": FailedError,
    "not_found": NotFoundError,
    "permission_denied": ForbiddenError,
    "rate_limited": UnavailableError,
    "too_large": InvalidError,
    "unauthorized": UnauthorizedError,
    "unavailable": UnavailableError,
}
