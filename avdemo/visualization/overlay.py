"""The sources' heatmaps, contours and labels, and optical flow, over a frame.

The browser's player renders them from OVERLAY_CONSTANTS.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from avdemo.errors import InputError
from avdemo.visualization.map_scales import MAP_SCALES
from avdemo.visualization.source_colors import parse_color
from avdemo.visualization.source_labels import LABEL_CONSTANTS, draw_labels

# Inferno is color-blind safe. Its black end is omitted, since it would resemble a shadow.
_PALETTE_LEVELS = np.linspace(50, 245, 256).astype(np.uint8)
PALETTE = cv2.applyColorMap(_PALETTE_LEVELS[None], cv2.COLORMAP_INFERNO)[0, :, ::-1]
FADE_RANGE = (-0.2, 0.25)  # heatmap values, relative to the threshold, between which the color fades in
MIN_FADE_START = 0.02
UPSAMPLING_FACTOR = 4  # by which maps are interpolated before they are colored
MIN_FLOW_SPEED = 0.015  # frame lengths per second; slower flow is not drawn
MAX_FLOW_SPEED = 0.25  # frame lengths per second, at which the flow strength saturates
MAX_ARROW_LENGTH = 0.04  # a fraction of the frame's longer side
MIN_ARROW_STRENGTH = 0.25  # weaker flow gets no arrow
LINE_WIDTH_FRACTION = 1 / 700  # of the frame's longer side
SOURCE_LINE_WIDTH_FACTOR = 2  # a color needs a wider line than white does
OVERLAY_CONSTANTS: dict[str, Any] = {
    "palette": PALETTE.tolist(),
    "fade": FADE_RANGE,
    "minFadeStart": MIN_FADE_START,
    "upsampling": UPSAMPLING_FACTOR,
    "speeds": (MIN_FLOW_SPEED, MAX_FLOW_SPEED),
    "arrowLength": MAX_ARROW_LENGTH,
    "arrowStrength": MIN_ARROW_STRENGTH,
    "lineWidthFraction": LINE_WIDTH_FRACTION,
    "sourceLineWidthFactor": SOURCE_LINE_WIDTH_FACTOR,
    "labels": LABEL_CONSTANTS,
}
CONTOUR_TOLERANCE_CELLS = 0.3  # of the traced mask; each remaining vertex costs an antialiased join
SUBPIXEL_BITS = 4
LINE_COLOR = (255, 255, 255)
LINE_EDGE_COLOR = (40, 40, 40)


class Layer(StrEnum):
    heat = "heat"
    outline = "outline"
    flow = "flow"
    arrows = "arrows"


@dataclass(frozen=True)
class Look:
    """The style of the overlay that `Localization.save` draws.

    Attributes:
        layers: The layers to draw, in any order: "heat" (each source's heatmap), "outline" (its contour at
            `threshold`, and its label), "flow" (optical flow, with hue for direction) and "arrows" (optical
            flow as arrows).
        opacity: The maximum opacity of the "heat" and "flow" layers, from 0 to 1.
        threshold: The heatmap value at which outlines and bounding boxes lie, strictly between 0 and 1.
        source: The label of the only source to draw. None draws all.
        intermediate_map: "appearance", "flow_attention", "synchrony" or "trimap", which the "heat" layer
            then shows instead of the sources' heatmaps.
        colors: "#rrggbb" by label, for the sources that should not get their default color.

    Raises:
        InputError: A layer, `intermediate_map` or a color is invalid, or `opacity` or `threshold` is out of
            range.
    """

    layers: tuple[Layer | str, ...] = (Layer.heat, Layer.outline, Layer.arrows)
    opacity: float = 0.6
    threshold: float = 0.5
    source: str | None = None
    intermediate_map: str | None = None
    colors: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not all(layer in tuple(Layer) for layer in self.layers):
            raise InputError(f"layers must be among {', '.join(Layer)}, got {[*map(str, self.layers)]}.")
        if not 0 <= self.opacity <= 1:
            raise InputError(f"opacity must be between 0 and 1, got {self.opacity}.")
        if not 0 < self.threshold < 1:
            raise InputError(f"threshold must be strictly between 0 and 1, got {self.threshold}.")
        if self.intermediate_map not in (None, *MAP_SCALES):
            raise InputError(
                f"intermediate_map must be one of {', '.join(MAP_SCALES)}, got {self.intermediate_map!r}."
            )
        if not all(re.fullmatch("#[0-9a-fA-F]{6}", str(color)) for color in self.colors.values()):
            raise InputError(f"colors must have values of the form '#rrggbb', got {dict(self.colors)}.")

    @classmethod
    def from_layer_names(cls, layers: str, opacity: float = opacity, threshold: float = threshold) -> "Look":
        """Parse `layers`, a list of names separated by commas or spaces."""
        return cls(tuple(re.findall(r"[^,\s]+", (layers or "").lower())), opacity, threshold)

    @property
    def fade_start(self) -> float:
        """The heatmap value up to which nothing is drawn."""
        return max(self.threshold + FADE_RANGE[0], MIN_FADE_START)

    @cached_property
    def heatmap_colors(self) -> np.ndarray:
        """The uint8 RGBA color of each 8-bit heatmap level, with shape (256, 4)."""
        fade_end = self.threshold + FADE_RANGE[1]
        fraction = ((np.linspace(0, 1, 256) - self.fade_start) / (fade_end - self.fade_start)).clip(0, 1)
        alpha = 255 * self.opacity * fraction**2 * (3 - 2 * fraction)
        return np.column_stack([PALETTE, alpha.round()]).astype(np.uint8)


class SourceRegion(NamedTuple):
    """One source in one frame."""

    label: str
    color: str  # "#rrggbb"
    heatmap: np.ndarray  # (H, W) over the whole frame
    anchor: tuple[float, float]  # of the label: x and y in fractions of the frame


def upsample_heatmap(heatmap: np.ndarray) -> np.ndarray:
    return cv2.resize(
        heatmap, None, fx=UPSAMPLING_FACTOR, fy=UPSAMPLING_FACTOR, interpolation=cv2.INTER_CUBIC
    ).clip(0, 1)


def draw_overlay(
    pixels: np.ndarray,
    regions: Sequence[SourceRegion],
    flow: np.ndarray,
    look: Look,
    intermediate_values: np.ndarray | None = None,
) -> np.ndarray:
    """Return a copy of RGB `pixels` under the layers of `look`.

    Args:
        pixels: The frame.
        regions: Its sources, in the order in which their labels are positioned.
        flow: (h, w, 2) over the whole frame.
        look: The style.
        intermediate_values: (h, w) values of `look.intermediate_map`, if it is set.
    """
    canvas = pixels.copy()
    regions = [
        region
        for region in regions
        if look.source in (None, region.label) and region.heatmap.max() > look.fade_start
    ]
    heatmaps = [upsample_heatmap(region.heatmap) for region in regions]
    flow = flow.astype(np.float32)
    line_width = max(1, round(LINE_WIDTH_FRACTION * max(canvas.shape)))
    if Layer.flow in look.layers:
        _blend_layer(canvas, _compute_flow_colors(flow, look.opacity))
    if Layer.heat in look.layers:
        if look.intermediate_map and intermediate_values is not None:
            _blend_layer(
                canvas, _compute_map_colors(intermediate_values, look.intermediate_map, look.opacity)
            )
        elif regions:
            _blend_layer(canvas, _compute_source_colors(regions, heatmaps, look))
    if Layer.arrows in look.layers:
        _stroke_lines(canvas, _trace_arrows(flow, canvas.shape[1] / canvas.shape[0]), line_width, LINE_COLOR)
    if Layer.outline in look.layers:
        labels = []
        for region, heatmap in zip(regions, heatmaps, strict=True):
            if region.heatmap.max() >= look.threshold:
                contours = _trace_contours(heatmap, look.threshold)
                color = parse_color(region.color)
                _stroke_lines(canvas, contours, SOURCE_LINE_WIDTH_FACTOR * line_width, color)
                labels.append((region.label, region.color, region.anchor))
        draw_labels(canvas, labels)
    return canvas


def _quantize_levels(values: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(values, alpha=255)


def _compute_source_colors(
    regions: Sequence[SourceRegion], heatmaps: Sequence[np.ndarray], look: Look
) -> np.ndarray:
    """Return RGBA with the color of the source whose heatmap is highest, and alpha for its value."""
    rgba = np.zeros((*heatmaps[0].shape, 4), np.uint8)
    packed_rgba = rgba.view(np.uint32)[..., 0]
    maximum = np.zeros_like(heatmaps[0])
    for region, heatmap in zip(regions, heatmaps, strict=True):
        packed_rgba[heatmap > maximum] = np.array([*parse_color(region.color), 0], np.uint8).view(np.uint32)[
            0
        ]
        np.maximum(maximum, heatmap, out=maximum)
    rgba[..., 3] = cv2.LUT(_quantize_levels(maximum), look.heatmap_colors[:, 3])
    return rgba


def _compute_map_colors(values: np.ndarray, map_name: str, opacity: float) -> np.ndarray:
    scale = MAP_SCALES[map_name]
    colors = (scale.colors * (1, 1, 1, opacity)).round().astype(np.uint8)
    return colors[_quantize_levels(upsample_heatmap(scale.normalize_values(values)))]


def _blend_layer(canvas: np.ndarray, rgba: np.ndarray) -> None:
    """Scale `rgba` to the canvas and blend it in, within the bounding box of its nonzero alpha."""
    x, y, width, height = cv2.boundingRect(rgba[..., 3])
    # A transparent margin of one cell lets the interpolation fade to zero.
    corners = np.array([[x - 1, y - 1], [x + width + 1, y + height + 1]]).clip(0, rgba.shape[1::-1])
    (left, top), (right, bottom) = np.rint(corners * canvas.shape[1::-1] / rgba.shape[1::-1]).astype(int)
    target = canvas[top:bottom, left:right]
    if not (width and target.size):
        return
    (left, top), (right, bottom) = corners
    rgba = rgba[top:bottom, left:right]
    size = target.shape[1::-1]
    alpha = cv2.cvtColor(rgba[..., 3], cv2.COLOR_GRAY2RGB)
    premultiplied_rgb = cv2.multiply(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), alpha, scale=1 / 255)
    cv2.multiply(target, cv2.resize(255 - alpha, size), target, scale=1 / 255)
    cv2.add(target, cv2.resize(premultiplied_rgb, size), target)


def _compute_flow_strength(flow: np.ndarray) -> np.ndarray:
    """Map speed to [0, 1]. The square root keeps small motion, such as lips, visible beside large motion."""
    speed = np.hypot(flow[..., 0], flow[..., 1])
    return np.sqrt(((speed - MIN_FLOW_SPEED) / (MAX_FLOW_SPEED - MIN_FLOW_SPEED)).clip(0, 1))


def _compute_flow_colors(flow: np.ndarray, opacity: float) -> np.ndarray:
    """Return RGBA with hue for direction (right is red, increasing clockwise) and alpha for speed."""
    flow = cv2.resize(flow, None, fx=UPSAMPLING_FACTOR, fy=UPSAMPLING_FACTOR)
    hue = np.degrees(np.arctan2(flow[..., 1], flow[..., 0])) % 360
    colors = cv2.cvtColor(np.dstack([hue, np.ones_like(hue), np.ones_like(hue)]), cv2.COLOR_HSV2RGB)
    return (255 * np.dstack([colors, opacity * _compute_flow_strength(flow)])).astype(np.uint8)


def _trace_contours(heatmap: np.ndarray, threshold: float) -> list[np.ndarray]:
    """Return closed polylines (n, 2) of x and y in fractions of the frame."""
    x, y, width, height = cv2.boundingRect((heatmap >= threshold).view(np.uint8))
    left = max(x - 1, 0)
    top = max(y - 1, 0)
    mask = cv2.resize(heatmap[top : y + height + 1, left : x + width + 1], None, fx=2, fy=2) >= threshold
    contours, _ = cv2.findContours(
        mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE, offset=(2 * left, 2 * top)
    )
    lines = []
    for contour in contours:
        # Averaging neighboring points removes the aliasing of the pixel grid.
        neighbors = np.arange(0, len(contour), 3)[:, None] + np.arange(-3, 4)
        smoothed = contour[neighbors % len(contour), 0].mean(1, dtype=np.float32)
        points = cv2.approxPolyDP(smoothed, CONTOUR_TOLERANCE_CELLS, closed=True)[:, 0]
        lines.append((np.vstack([points, points[0]]) + 0.5) / 2 / heatmap.shape[::-1])
    return lines


def _trace_arrows(flow: np.ndarray, aspect_ratio: float) -> list[np.ndarray]:
    """Return polylines of x and y in fractions of the frame: tail, tip, first barb, tip, second barb."""
    strength = _compute_flow_strength(flow)
    checkerboard = np.indices(strength.shape).sum(0) % 2 == 0
    rows, columns = np.nonzero((strength > MIN_ARROW_STRENGTH) & checkerboard)
    direction = np.exp(1j * np.arctan2(flow[rows, columns, 1], flow[rows, columns, 0]))
    unit_arrow = np.array([-0.5, 0.5, 0.2 + 0.2j, 0.5, 0.2 - 0.2j])
    points = (MAX_ARROW_LENGTH * strength[rows, columns] * direction)[:, None] * unit_arrow
    x = (columns[:, None] + 0.5) / flow.shape[1] + points.real / min(aspect_ratio, 1)
    y = (rows[:, None] + 0.5) / flow.shape[0] + points.imag * max(aspect_ratio, 1)
    return list(np.dstack([x, y]))


def _stroke_lines(
    canvas: np.ndarray, lines: list[np.ndarray], line_width: int, line_color: tuple[int, ...]
) -> None:
    """Draw `lines` with a dark edge, so that they are visible on any image."""
    fixed_point_lines = [(line * canvas.shape[1::-1] * 2**SUBPIXEL_BITS).astype(np.int32) for line in lines]
    for color, width in (LINE_EDGE_COLOR, line_width + 1), (line_color, line_width):
        cv2.polylines(canvas, fixed_point_lines, False, color, width, cv2.LINE_AA, SUBPIXEL_BITS)
