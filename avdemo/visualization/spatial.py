"""The figure of a 360° clip: the energy map over the panorama, the score by yaw, and AVSA's matrix."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from avdemo.visualization.figure import ACCENT_COLOR, TEXT_COLOR, Paths, open_figure
from avdemo.visualization.overlay import UPSAMPLING_FACTOR, Look, upsample_heatmap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANORAMA_STYLE = Look(opacity=0.7, threshold=0.4)  # shared with the player
SEAM_PADDING_CELLS = 2  # of periodic padding for the upsampling kernel
LABEL_BOX = {"facecolor": "black", "alpha": 0.65, "boxstyle": "round", "linewidth": 0}

Marker = tuple[float, float, str]  # azimuth, elevation and name
Viewpoint = tuple[str, np.ndarray, np.ndarray]  # name, image and matrix row


def write_sphere_figure(
    paths: Paths,
    title: str,
    panorama: np.ndarray,
    heatmap: np.ndarray,
    markers: Sequence[Marker],
    yaw_scores: tuple[np.ndarray, np.ndarray],
    viewpoints: Sequence[Viewpoint],
    *,
    yaw_degrees: float = 0.0,
) -> "Figure":
    """`heatmap` and `markers` are as recorded, and are drawn rotated to the left by `yaw_degrees`."""
    with open_figure(paths, (12, 10), title) as figure:
        axes = figure.subplot_mosaic([["map", "map"], ["yaw", "matrix"]], height_ratios=[2, 1])
        _draw_map(axes["map"], panorama, heatmap, markers, yaw_degrees)
        _draw_yaw_scores(axes["yaw"], *yaw_scores, yaw_degrees)
        if viewpoints:
            _draw_matrix(axes["matrix"], viewpoints)
        else:
            axes["matrix"].set_axis_off()
    return figure


def _draw_map(
    axes: Any, panorama: np.ndarray, heatmap: np.ndarray, markers: Sequence[Marker], yaw_degrees: float
) -> None:
    padded_map = np.pad(
        heatmap.astype(np.float32), ((0, 0), (SEAM_PADDING_CELLS, SEAM_PADDING_CELLS)), "wrap"
    )
    padding_pixels = SEAM_PADDING_CELLS * UPSAMPLING_FACTOR
    upsampled_map = upsample_heatmap(padded_map)[:, padding_pixels:-padding_pixels]
    rotated_map = np.roll(upsampled_map, -round(yaw_degrees / 360 * upsampled_map.shape[1]), axis=1)
    for layer in panorama, PANORAMA_STYLE.heatmap_colors[(255 * rotated_map).astype(np.uint8)]:
        axes.imshow(layer, extent=(180, -180, -90, 90), interpolation="bilinear")
    axes.set(xticks=range(-180, 181, 45), yticks=range(-90, 91, 45), xlabel=_describe_yaw(yaw_degrees))
    for recorded_azimuth, elevation, name in markers:
        azimuth = (recorded_azimuth + yaw_degrees + 180) % 360 - 180
        axes.plot(azimuth, elevation, "w+", markersize=12, scalex=False, scaley=False)
        label_position = np.clip(azimuth, -160, 160), elevation + (14 if elevation < 60 else -14)
        axes.text(*label_position, name, color="white", ha="center", va="center", bbox=LABEL_BOX)


def _describe_yaw(yaw_degrees: float) -> str:
    if not yaw_degrees:
        return "The sound as recorded"
    side = "left" if yaw_degrees > 0 else "right"
    return f"The sound turned {abs(yaw_degrees):.0f}° to the {side}, as in the corrected video"


def _draw_yaw_scores(axes: Any, angles: np.ndarray, probabilities: np.ndarray, yaw_degrees: float) -> None:
    axes.fill_between(angles, probabilities, color=ACCENT_COLOR, linewidth=0)
    axes.axvline(0, color=TEXT_COLOR, linewidth=1)
    axes.axvline((yaw_degrees + 180) % 360 - 180, color=TEXT_COLOR, linewidth=1, linestyle="--")
    axes.set(xlim=(180, -180), xticks=range(-180, 181, 90), ylim=(0, 1))
    axes.set(xlabel="The sound turned to the left by (°)", ylabel="It lines up")


def _draw_matrix(axes: Any, viewpoints: Sequence[Viewpoint]) -> None:
    names, images, rows = zip(*viewpoints, strict=True)
    axes.imshow(rows, "inferno", vmin=0, vmax=1)
    for (row, column), value in np.ndenumerate(rows):
        color = "black" if value > 0.6 else "white"
        axes.text(column, row, f"{value:.0%}", ha="center", va="center", color=color)
    axes.imshow(np.hstack(images), extent=(-0.5, len(rows) - 0.5, -0.6, -2))
    axes.set(ylim=(len(rows) - 0.5, -2), xticks=[], aspect="auto", frame_on=False)
    axes.set_yticks(range(len(rows)), names)
    axes.set_xlabel("Each viewpoint's sound against each one's picture, as recorded")
