"""Errors that the command line prints as one line."""


class NetworkError(Exception):
    """Starting, stopping or changing a network failed."""

    exit_status = 1


class InputError(NetworkError):
    """The input is wrong, and nothing was written."""

    exit_status = 2
