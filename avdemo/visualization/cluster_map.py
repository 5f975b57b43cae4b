"""A map of thumbnails, each framed in its cluster's color, beside the clusters' names."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from avdemo.visualization.figure import TEXT_COLOR, Paths, decode_thumbnail, open_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Paul Tol's bright and muted colors. Every thumbnail carries its cluster's number too.
CLUSTER_COLORS = ["#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377"]
CLUSTER_COLORS += ["#ee7733", "#332288", "#44aa99", "#999933", "#882255", "#999999"]
CELL_HEIGHT = 2 / 3  # for a cell width of 1
CELL_MARGIN = 0.05
MAX_LEGEND_ENTRIES = 40


class Tile(NamedTuple):
    clip_index: int  # the clip's index in the input
    column: int
    row: int
    cluster: int
    thumbnail: bytes  # a JPEG file, or empty


def get_cluster_color(cluster: int) -> str:
    return CLUSTER_COLORS[cluster % len(CLUSTER_COLORS)]


def write_cluster_map(paths: Paths, title: str, tiles: Sequence[Tile], names: Sequence[str]) -> "Figure":
    """Write the grid of `tiles` to each of `paths`, with a legend of the clusters' `names`."""
    with open_figure(paths, (13, 7.5), title) as figure:
        axes, legend_axes = figure.subplots(1, 2, width_ratios=[4, 1])
        for tile in tiles:
            _draw_tile(axes, tile)
        column_count = max(tile.column for tile in tiles) + 1
        row_count = max(tile.row for tile in tiles) + 1
        axes.set(xlim=(0, column_count), ylim=(row_count * CELL_HEIGHT, 0), aspect="equal")
        for cluster, name in enumerate(names[:MAX_LEGEND_ENTRIES]):
            legend_axes.plot(0, cluster, "s", color=get_cluster_color(cluster), markersize=9)
            legend_axes.text(
                0.08, cluster, f"{cluster + 1}  {name}", va="center", fontsize=10, color=TEXT_COLOR
            )
        legend_axes.set(xlim=(-0.05, 1), ylim=(max(24, min(len(names), MAX_LEGEND_ENTRIES)), -1))
        axes.set_axis_off()
        legend_axes.set_axis_off()
    return figure


def _draw_tile(axes: Any, tile: Tile) -> None:
    left = tile.column + CELL_MARGIN
    right = tile.column + 1 - CELL_MARGIN
    top = tile.row * CELL_HEIGHT + CELL_MARGIN
    bottom = (tile.row + 1) * CELL_HEIGHT - CELL_MARGIN
    color = get_cluster_color(tile.cluster)
    axes.fill([left, right, right, left], [top, top, bottom, bottom], color=color, linewidth=4, zorder=-1)
    if tile.thumbnail:
        axes.imshow(
            decode_thumbnail(tile.thumbnail, (right - left) / (bottom - top)),
            extent=(left, right, bottom, top),
        )
    label_box = {"facecolor": color, "linewidth": 0, "pad": 1}
    axes.text(left, top, tile.cluster + 1, va="top", fontsize=6, color="white", bbox=label_box)
