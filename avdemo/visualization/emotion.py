"""The figure of a clip's emotions: thumbnails, attention to each modality, each label, and each person."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from avdemo.core.timecode import format_time
from avdemo.visualization.figure import (
    ACCENT_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    Paths,
    decode_thumbnail,
    open_figure,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's color-blind-safe palette.
EMOTION_COLORS = {
    "anger": "#d55e00",
    "disgust": "#009e73",
    "fear": "#cc79a7",
    "happiness": "#e6b400",
    "sadness": "#0072b2",
    "surprise": "#56b4e9",
    "neutral": "#999999",
}

MODALITY_NAMES = ("picture", "sound", "speech")
PERSON_ROW_INCHES = 0.35
ERASED_OPACITY = 0.35  # as in the player

Thumbnail = tuple[bytes, float, bool, bool]  # a segment's JPEG, its start time, is_key and is_erased


class SegmentColumns(NamedTuple):
    edges: np.ndarray  # (N + 1,) seconds
    attention: np.ndarray  # (N, 3) to each of MODALITY_NAMES, from 0 to 1
    probabilities: np.ndarray  # (N, labels); zeros where a person is not in view
    is_key: np.ndarray  # (N,) bool
    is_erased: np.ndarray  # (N,) bool

    def compute_curves(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the times and probabilities at each column's center, with edge padding to both ends."""
        centers = (self.edges[:-1] + self.edges[1:]) / 2
        times = np.r_[self.edges[0], centers, self.edges[-1]]
        return times, np.pad(self.probabilities, ((1, 1), (0, 0)), "edge")


def write_emotion_figure(
    paths: Paths,
    title: str,
    caption: str,
    probabilities: dict[str, float],
    columns: SegmentColumns,
    thumbnails: Sequence[Thumbnail],
    people: Mapping[str, SegmentColumns] | None = None,
) -> "Figure":
    """Each of `people` gets a row, if there are several."""
    people = people if people and len(people) > 1 else {}
    has_duration = columns.edges[-1] > columns.edges[0]
    height_inches = (
        2 + (4.2 + PERSON_ROW_INCHES * len(people) if has_duration else 0) + (1.4 if thumbnails else 0)
    )
    with open_figure(paths, (12, height_inches), title) as figure:
        figure.supxlabel(caption, x=0.01, ha="left", fontsize=9, color=TEXT_COLOR)
        panels = figure.add_gridspec(1, 2, width_ratios=[4 if has_duration else 1, 1])
        row_heights = [1.3] if thumbnails else []
        if has_duration:
            row_heights += [*[PERSON_ROW_INCHES] * len(people), *[0.7] * len(MODALITY_NAMES), 2.2]
        grid = panels[0].subgridspec(len(row_heights), 1, height_ratios=row_heights)
        rows = [grid[index] for index in range(len(row_heights))]
        if thumbnails:
            thumbnail_grid = rows.pop(0).subgridspec(1, len(thumbnails))
            for index, thumbnail in enumerate(thumbnails):
                _draw_thumbnail(figure.add_subplot(thumbnail_grid[index]), *thumbnail)
        if has_duration:
            for name, person_columns in people.items():
                _draw_person(figure.add_subplot(rows.pop(0)), name, [*probabilities], person_columns)
            _draw_timeline([figure.add_subplot(row) for row in rows], [*probabilities], columns)
        _draw_prediction(figure.add_subplot(panels[1]), probabilities)
    return figure


def _draw_thumbnail(axes: Any, jpeg: bytes, time: float, is_key: bool, is_erased: bool) -> None:
    pixels = decode_thumbnail(jpeg)
    role = "key" if is_key else "context"
    if is_erased:
        axes.imshow(pixels.mean(-1), "gray", vmin=0, vmax=255, alpha=ERASED_OPACITY)
        role += ", erased"
    else:
        axes.imshow(pixels)
    axes.set_title(
        f"{format_time(time)} {role}",
        fontsize=8,
        color=ACCENT_COLOR if is_key and not is_erased else TEXT_COLOR,
    )
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=is_key, color=MUTED_COLOR if is_erased else ACCENT_COLOR, linewidth=2.5)


def _draw_person(axes: Any, name: str, labels: list[str], columns: SegmentColumns) -> None:
    colors = [EMOTION_COLORS[labels[index]] for index in columns.probabilities.argmax(1)]
    widths = 0.94 * np.diff(columns.edges)
    axes.bar(columns.edges[:-1], columns.probabilities.max(1), widths, align="edge", color=colors)
    axes.set(xlim=columns.edges[[0, -1]], ylim=(0, 1), xticks=[], yticks=[])
    axes.set_ylabel(name.capitalize(), rotation=0, ha="right", va="center")


def _draw_timeline(rows: list[Any], labels: list[str], columns: SegmentColumns) -> None:
    starts = columns.edges[:-1]
    widths = np.diff(columns.edges)
    for axes, modality, attention in zip(rows, MODALITY_NAMES, columns.attention.T, strict=False):
        axes.bar(
            starts,
            attention,
            widths * 0.94,
            align="edge",
            color=np.where(columns.is_key, ACCENT_COLOR, MUTED_COLOR),
        )
        axes.set(ylabel=f"Attention,\n{modality}", ylim=(0, 1), yticks=[0, 1], xticks=[])
    times, probabilities = columns.compute_curves()
    for label, curve in zip(labels, probabilities.T, strict=True):
        rows[-1].plot(times, curve, color=EMOTION_COLORS[label], linewidth=2)
    rows[-1].set(ylabel="Probability", ylim=(0, 1))
    rows[-1].xaxis.set_major_formatter(lambda time, _: format_time(time))
    for axes in rows:
        axes.set_xlim(columns.edges[0], columns.edges[-1])
        erased_spans = np.column_stack([starts, widths])[columns.is_erased]
        axes.broken_barh(
            erased_spans, (0, 1), facecolor="#fffa", hatch="//", edgecolor=MUTED_COLOR, linewidth=0, zorder=3
        )


def _draw_prediction(axes: Any, probabilities: dict[str, float]) -> None:
    bars = axes.barh(
        [*probabilities],
        [*probabilities.values()],
        0.6,
        color=[EMOTION_COLORS[label] for label in probabilities],
    )
    axes.bar_label(bars, fmt="{:.0%}", padding=3)
    axes.set(xlim=(0, 1.25 * max(0.5, *probabilities.values())), xticks=[])
    axes.set_title("Prediction", loc="left", fontsize=10)
    axes.spines["bottom"].set_visible(False)
    axes.invert_yaxis()
