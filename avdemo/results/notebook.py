"""How results display themselves in a notebook: a description, a player and a table."""

import base64
import html
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from avdemo.media import Clip, fit, write_picture, write_sound, write_video
from avdemo.media.writers import DrawCallback

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A preview is embedded in the notebook's file, so it is short and small.
MAX_PREVIEW_SECONDS = 30
MAX_PREVIEW_SIDE = 640
MAX_PREVIEW_COUNT = 4  # of a result with several clips
PREVIEW_SAMPLE_RATE = 24_000
MAX_TABLE_ROWS = 12
ELEMENT_TEMPLATES = {
    ".mp4": '<video controls style="max-width: 100%" src="data:video/mp4;base64,{}"></video>',
    ".wav": '<audio controls src="data:audio/wav;base64,{}"></audio>',
    ".jpg": '<img alt="" style="max-width: 100%" src="data:image/jpeg;base64,{}">',
}

type Record = dict[str, Any]


class NotebookResult(ABC):
    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def plot(self) -> "Figure": ...

    @abstractmethod
    def to_records(self) -> list[Record]: ...

    @abstractmethod
    def _write_previews(self, output_directory: Path) -> None:
        """Write the files to display, with suffixes among those of ELEMENT_TEMPLATES."""

    def _repr_html_(self) -> str:
        with TemporaryDirectory() as directory:
            self._write_previews(Path(directory))
            players = "".join(map(_embed_file, sorted(Path(directory).iterdir())))
        return f"<div><p>{html.escape(self.describe())}</p>{players}{_format_table(self.to_records())}</div>"


def write_preview(
    path_stem: Path, clip: Clip, draw: DrawCallback | None = None, sound: Iterator[np.ndarray] | None = None
) -> None:
    """Write the clip's start as a video, an image or audio. `draw` and `sound` are as in `write_video`."""
    clip = replace(clip, end=min(clip.end, clip.start + MAX_PREVIEW_SECONDS))
    size = fit(clip.width, clip.height, MAX_PREVIEW_SIDE)
    if not clip.has_frames:
        write_sound(path_stem.with_suffix(".wav"), clip.sound(PREVIEW_SAMPLE_RATE), PREVIEW_SAMPLE_RATE)
    elif clip.duration:
        write_video(path_stem.with_suffix(".mp4"), clip, size=size, draw=draw, sound=sound, fast=True)
    else:
        frame = next(clip.frames(size=size))
        write_picture(path_stem.with_suffix(".jpg"), draw(frame) if draw else frame.pixels)


def _embed_file(path: Path) -> str:
    return ELEMENT_TEMPLATES[path.suffix].format(base64.b64encode(path.read_bytes()).decode())


def _format_table(records: list[Record]) -> str:
    if not records:
        return ""
    rows = [
        _format_row("th", records[0]),
        *(_format_row("td", row.values()) for row in records[:MAX_TABLE_ROWS]),
    ]
    is_truncated = len(records) > MAX_TABLE_ROWS
    note = (
        f"<p>The first {MAX_TABLE_ROWS} of {len(records):,} rows of to_records().</p>" if is_truncated else ""
    )
    return f"<table>{''.join(rows)}</table>{note}"


def _format_row(tag: str, values: Any) -> str:
    texts = (f"{value:.2f}" if isinstance(value, float) else str(value) for value in values)
    return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"
