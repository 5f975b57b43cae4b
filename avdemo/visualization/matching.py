"""The figures of Match: a clip's probability by time and by lag, and the audio-to-video similarity matrix."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from avdemo.core.timecode import format_time
from avdemo.media.retiming import OffsetSegment
from avdemo.visualization.figure import ACCENT_COLOR, MUTED_COLOR, TEXT_COLOR, Paths, open_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_TICK_LABELS = 60  # per axis
MAX_ANNOTATED_SIZE = 16  # rows or columns of a matrix whose cells show their value

Curve = tuple[np.ndarray, np.ndarray]
Span = tuple[float, float]


def write_match_figure(
    paths: Paths,
    title: str,
    span: Span,
    curve: Curve,
    mismatched_spans: Sequence[Span],
    lag_curve: Curve,
    offset_segments: Sequence[OffsetSegment] = (),
) -> "Figure":
    with open_figure(paths, (12, 6 if offset_segments else 3.6), title) as figure:
        layout = [["time", "lag"], ["offset", "."]] if offset_segments else [["time", "lag"]]
        axes = figure.subplot_mosaic(layout, width_ratios=[5, 2])
        time_axes = axes["time"]
        lag_axes = axes["lag"]
        if offset_segments:
            _plot_offsets(axes["offset"], span, offset_segments)
        time_axes.broken_barh(
            [(start, end - start) for start, end in mismatched_spans], (0, 1), color=MUTED_COLOR, alpha=0.6
        )
        time_axes.axhline(0.5, color=MUTED_COLOR, linewidth=1)
        time_axes.plot(
            np.r_[span[0], curve[0], span[1]], np.pad(curve[1], 1, "edge"), color=ACCENT_COLOR, linewidth=2
        )
        time_axes.set(
            xlim=span, ylim=(0, 1.02), ylabel="The sound belongs", xlabel="Grey: dubbed or off screen"
        )
        time_axes.xaxis.set_major_formatter(lambda time, _: format_time(time))
        lag_axes.fill_between(*lag_curve, color=ACCENT_COLOR, linewidth=0)
        lag_axes.axvline(0, color=TEXT_COLOR, linewidth=1)
        lag_axes.set(xlim=lag_curve[0][[0, -1]], ylim=(0, max(0.1, 1.05 * lag_curve[1].max())), yticks=[])
        lag_axes.set(xlabel="The sound is early or late by (s)", ylabel="Evidence")
    return figure


def _plot_offsets(axes: "Axes", span: Span, segments: Sequence[OffsetSegment]) -> None:
    knots = np.array(segments)
    axes.axhline(0, color=MUTED_COLOR, linewidth=1)
    axes.plot(knots[:, :2].ravel(), knots[:, 2:].ravel(), color=ACCENT_COLOR, linewidth=2)
    axes.set(xlim=span, ylabel="The sound is late by (s)")
    axes.xaxis.set_major_formatter(lambda time, _: format_time(time))


def write_matrix_figure(
    paths: Paths, title: str, matrix: np.ndarray, audio_names: list[str], video_names: list[str]
) -> "Figure":
    """Write `matrix`, whose rows are `audio_names` and whose columns are `video_names`."""
    with open_figure(paths, (10, 9), title) as figure:
        axes = figure.subplots()
        figure.colorbar(
            axes.imshow(matrix, "inferno", vmin=0, vmax=1, aspect="auto"), label="They belong together"
        )
        axes.set(xlabel="Picture", ylabel="Sound")
        for axis, names, rotation in (axes.xaxis, video_names, 90), (axes.yaxis, audio_names, 0):
            if len(names) <= MAX_TICK_LABELS:
                tick_labels = [
                    textwrap.fill(name[-48:], 24).encode(errors="replace").decode() for name in names
                ]
                axis.set_ticks(range(len(names)), tick_labels, rotation=rotation, fontsize=7)
        if max(matrix.shape) > MAX_ANNOTATED_SIZE:
            return figure
        for (row, column), value in np.ndenumerate(matrix):
            axes.text(
                column,
                row,
                f"{value:.2f}",
                ha="center",
                va="center",
                color="black" if value > 0.6 else "white",
            )
    return figure
