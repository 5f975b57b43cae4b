"""The exception that dataset assembly reports without a traceback."""


class SourceError(Exception):
    """A source is unavailable, or does not match its specification."""
