"""Parsing and formatting of times in seconds, m:ss and h:mm:ss."""

import re

from avdemo.errors import InputError

_TIME_PATTERN = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:\.\d*|,\d{1,2})?|\.\d+)\s*s?")


def parse_time(text: str) -> float | None:
    """Convert `text` such as "90", "1,5", "1:30.5" or "1:02:03" to seconds, or blank text to None."""
    if not text.strip():
        return None
    match = _TIME_PATTERN.fullmatch(text.strip())
    if not match:
        raise InputError(f"{text.strip()[:30]} is not a time; write seconds, such as 12.5, or m:ss.")
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


def format_time(seconds: float) -> str:
    """Format `seconds` as m:ss.s, or as h:mm:ss.s from one hour."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    prefix = f"{hours}:{minutes:02}" if hours else str(minutes)
    return f"{prefix}:{tenths / 10:04.1f}"
