"""Exceptions whose messages are shown to users unchanged."""

import errno
from pathlib import Path


class AvdemoError(Exception):
    """The base class. Its message states the cause, and what to try."""


class InputError(AvdemoError, ValueError):
    """A file or argument that avdemo cannot use."""


class DamagedFileError(InputError):
    """A file that cannot be decoded."""


class OutputConflictError(InputError):
    """Saving would replace a file that avdemo did not write, or a different result."""


class ModelError(AvdemoError):
    """A model that could not be downloaded or run."""


def is_disk_full(error: BaseException) -> bool:
    """Whether the error, or one that caused it, reports a full disk or an exhausted quota."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return error.__cause__ is not None and is_disk_full(error.__cause__)


DISK_FULL_MESSAGE = "The disk is full; free some space and try again."


def describe_full_disk(directory: Path) -> str:
    return f"The disk is full while saving in {directory}; free some space and try again."
