"""Errors that a user reads as one line, with no traceback."""


class Failure(Exception):
    """The job could not be done. The message says what happened and what to do next."""

    exit_status = 1


class BadInput(Failure):
    """A wrong call, or a file that can't be used."""

    exit_status = 2
