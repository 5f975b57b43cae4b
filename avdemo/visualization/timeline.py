"""A figure of lanes over a clip's time, each with a curve, spans or both."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from avdemo.core.timecode import format_time
from avdemo.visualization.figure import ACCENT_COLOR, MUTED_COLOR, open_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LANE_COUNT = 12
MIN_SPAN_SECONDS = 0.04  # so that a photo's axis has a width


class Lane(NamedTuple):
    label: str
    spans: Sequence[tuple[float, float]] = ()
    curve: tuple[np.ndarray, np.ndarray] | None = None  # times, and values from 0 to 1


def plot_timeline(title: str, start: float, end: float, lanes: Sequence[Lane]) -> "Figure":
    """Return a figure of the first MAX_LANE_COUNT `lanes`."""
    lanes = lanes[:MAX_LANE_COUNT] or [Lane("")]
    with open_figure((), (10, 1.3 + 0.6 * len(lanes)), title) as figure:
        for axes, lane in zip(
            figure.subplots(len(lanes), sharex=True, squeeze=False)[:, 0], lanes, strict=True
        ):
            bars = [(span_start, span_end - span_start) for span_start, span_end in lane.spans]
            color = MUTED_COLOR if lane.curve else ACCENT_COLOR
            axes.broken_barh(bars, (0, 1), facecolor=color, edgecolor="white")
            if lane.curve:
                axes.plot(*lane.curve, color=ACCENT_COLOR)
            axes.set(xlim=(start, max(end, start + MIN_SPAN_SECONDS)), ylim=(0, 1.05), yticks=[])
            axes.set_ylabel(lane.label, rotation=0, ha="right", va="center")
            axes.xaxis.set_major_formatter(lambda time, _: format_time(time))
    return figure
