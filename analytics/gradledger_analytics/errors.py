"""Errors that the command line prints as one line."""


class InputError(ValueError):
    """A table or an option is wrong. The message names the cause and what to do."""

    exit_status = 2
