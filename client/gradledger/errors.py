"""Errors that the command line prints as one line.

Every package marks such errors with an `exit_status`: 2 for bad input, 1 for a failed run.
"""


class GradledgerError(Exception):
    """A run failed."""

    exit_status = 1


class InputError(GradledgerError):
    """The input is wrong, and nothing was written."""

    exit_status = 2
