"""CSV and WebVTT, escaped so that queries and transcripts are not interpreted as formulas or markup."""

import csv
import html
import io
import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from avdemo.core.filesystem import write_atomically
from avdemo.media import PathLike

FORMULA_SIGN = (
    r"[-=+@\uff0d\uff1d\uff0b\uff20]"  # East Asian versions of Excel also accept the full-width forms
)
# Where the decimal mark is a comma, Excel also begins a cell at any semicolon or line break.
FORMULA_START = re.compile(rf"^(?=[\t\r]|\s*{FORMULA_SIGN})|(?<=[;\r\n])(?={FORMULA_SIGN})")
BLANK_LINE_BREAK = re.compile(r"\A\n|\n(?=\n|\Z)")

Cell = str | float
Cue = tuple[float, float, str]  # start and end in seconds, and plain text
SpokenCue = tuple[float, float, str, str]  # with the name of its speaker, or ""


def write_csv(path: PathLike, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write a table. Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerows(
        map(_escape_cell, row) for row in chain([columns], rows)
    )
    write_text(path, buffer.getvalue(), "utf-8-sig")  # without the BOM, Excel assumes a legacy encoding


def write_vtt(path: PathLike, cues: Iterable[Cue | SpokenCue]) -> None:
    """Write WebVTT in order of start. Times are rounded to milliseconds, and a cue lasts at least 1 ms."""
    sorted_cues = sorted(cues, key=lambda cue: cue[0])
    write_text(path, "WEBVTT\n\n" + "".join(_format_cue(*cue) for cue in sorted_cues))


def write_text(path: PathLike, text: str, encoding: str = "utf-8") -> None:
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(text.encode(encoding, "replace"))  # a file name may be invalid Unicode


def _escape_cell(value: Cell) -> Cell:
    if isinstance(value, str):
        return FORMULA_START.sub("'", value)
    return value if math.isfinite(value) else ""


def _format_cue(start: float, end: float, text: str, speaker: str = "") -> str:
    start_ms = max(round(start * 1000), 0)
    end_ms = max(round(end * 1000), start_ms + 1)
    escaped_text = re.sub(r"\r\n?", "\n", html.escape(text, quote=False))
    payload = BLANK_LINE_BREAK.sub("&#10;", escaped_text)  # a blank line would end the cue
    if speaker:
        payload = f"<v {html.escape(' '.join(speaker.split()))}>{payload}"
    return f"{_format_timestamp(start_ms)} --> {_format_timestamp(end_ms)}\n{payload}\n\n"


def _format_timestamp(milliseconds: int) -> str:
    minutes, remaining_ms = divmod(milliseconds, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{remaining_ms / 1000:06.3f}"
