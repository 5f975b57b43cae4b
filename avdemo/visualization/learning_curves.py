"""Learning curves, side by side."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from avdemo.visualization.figure import Paths, open_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Series(NamedTuple):
    name: str
    color: str
    points: list[list[float]]  # each is a frame count, a value, and its lower and upper bound


class Chart(NamedTuple):
    title: str
    frame_count: int
    series: list[Series]


def write_charts(paths: Paths, title: str, charts: list[Chart]) -> "Figure":
    from matplotlib.ticker import EngFormatter

    with open_figure(paths, (max(10, 4.2 * len(charts)), 3.8), title) as figure:
        for axes, chart in zip(figure.subplots(1, len(charts)), charts, strict=True):
            for name, color, points in chart.series:
                frames, values, lower_bounds, upper_bounds = np.array(points).T
                axes.fill_between(frames, lower_bounds, upper_bounds, color=color, alpha=0.18, linewidth=0)
                axes.plot(frames, values, ".-", color=color, label=name)
            axes.set(title=chart.title, xlabel="Frames", xlim=(0, chart.frame_count))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            if chart.series:
                axes.legend(frameon=False, fontsize=9)
    return figure
