"""The sources' labels on a frame: their anchors, their layout and their rendering.

The anchors serve both the player and exports. `browser/source_labels.js` repeats the layout with the
browser's text metrics.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from avdemo.visualization.source_colors import parse_color

FONT_SIZE_FRACTION = 0.02  # of the frame's longer side
MIN_FONT_PIXELS = 12
FONT_WEIGHT = 600
MAX_WIDTH_FRACTION = 0.6  # of the frame's width; longer text is truncated
HEIGHT_EMS = 1.5
PADDING_EMS = 0.6  # left and right of the text
MARGIN_EMS = 0.25  # from other labels and from the frame's edges
BASELINE_EMS = 1.1  # from the label's top
EQUAL_CONTRAST_LUMINANCE = 0.179  # black and white text both have a contrast of 4.58:1 on it
LABEL_CONSTANTS = {
    "fontSizeFraction": FONT_SIZE_FRACTION,
    "minFontPixels": MIN_FONT_PIXELS,
    "fontWeight": FONT_WEIGHT,
    "maxWidthFraction": MAX_WIDTH_FRACTION,
    "heightEms": HEIGHT_EMS,
    "paddingEms": PADDING_EMS,
    "marginEms": MARGIN_EMS,
    "equalContrastLuminance": EQUAL_CONTRAST_LUMINANCE,
}

REGION_LEVEL = 0.5  # the heatmap value that bounds a labelled region
REGION_PEAK_FRACTION = 0.8  # of the maximum, which bounds the region of a weaker heatmap
PREVIOUS_REGION_WEIGHT = 2.0  # keeps a label from alternating between two regions of similar size
SMOOTHING_SECONDS = 0.3
MAX_SMOOTHED_DISTANCE = 0.3  # in fractions of the frame; over a longer distance the anchor jumps


class Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class _LabelState(NamedTuple):
    time: float
    anchor: np.ndarray  # x and y in fractions of the frame
    region: np.ndarray  # (H, W) bool


class LabelTracker:
    """Anchors each label at the top of its source's main region, smoothed over consecutive frames."""

    def __init__(self) -> None:
        self._states: dict[str, _LabelState] = {}

    def compute_anchors(
        self, times: np.ndarray, labels: np.ndarray, maps: np.ndarray, owners: np.ndarray
    ) -> np.ndarray:
        """Return the (T, slots, 2) x and y of the next frames' labels, in fractions of the frame.

        Args:
            times: (T,) seconds.
            labels: (T, slots) strings, which are "" in an empty slot.
            maps: (T, H, W) heatmaps.
            owners: (T, H, W) slot index of each cell.
        """
        anchors = np.zeros((*labels.shape, 2), np.float32)
        for index, time in enumerate(times.tolist()):
            states = {}
            for slot, label in enumerate(labels[index].tolist()):
                if label and (heatmap := maps[index] * (owners[index] == slot)).any():
                    states[label] = _update_state(self._states.get(label), time, heatmap)
                    anchors[index, slot] = states[label].anchor
            self._states = states
        return anchors


def _update_state(previous: _LabelState | None, time: float, heatmap: np.ndarray) -> _LabelState:
    is_inside = heatmap >= min(REGION_LEVEL, REGION_PEAK_FRACTION * heatmap.max())
    _, components = cv2.connectedComponents(is_inside.astype(np.uint8))
    weights = np.where(previous.region, PREVIOUS_REGION_WEIGHT * heatmap, heatmap) if previous else heatmap
    region = components == np.bincount(components[is_inside], weights[is_inside]).argmax()
    rows, columns = np.nonzero(region)
    center_column = columns.mean()
    top_row = rows[np.abs(columns - center_column) <= 1].min()
    anchor = np.array([center_column + 0.5, top_row]) / heatmap.shape[::-1]
    if previous and math.dist(anchor, previous.anchor) < MAX_SMOOTHED_DISTANCE:
        anchor += (previous.anchor - anchor) * math.exp((previous.time - time) / SMOOTHING_SECONDS)
    return _LabelState(time, anchor, region)


def position_label(
    anchor: tuple[float, float],
    size: tuple[int, int],
    frame_size: tuple[int, int],
    margin: int,
    obstacles: Sequence[Rectangle],
) -> Rectangle | None:
    """Return the rectangle of `size` above `anchor`, moved vertically to avoid `obstacles`.

    It stays `margin` pixels from them and from the frame's edges. None means that it does not fit.
    """
    width, height = size
    max_left = frame_size[0] - width - margin
    max_top = frame_size[1] - height - margin
    if min(max_left, max_top) < margin:
        return None
    left = min(max(round(anchor[0] * frame_size[0] - width / 2), margin), max_left)
    preferred_top = min(max(round(anchor[1] * frame_size[1] - height), margin), max_top)
    blocked_ranges = [
        (other.top - height - margin, other.top + other.height + margin)
        for other in obstacles
        if other.left - width - margin < left < other.left + other.width + margin
    ]
    free_tops = [
        top
        for top in (preferred_top, *(bound for bounds in blocked_ranges for bound in bounds))
        if margin <= top <= max_top and not any(start < top < end for start, end in blocked_ranges)
    ]
    if not free_tops:
        return None
    return Rectangle(left, min(free_tops, key=lambda top: abs(top - preferred_top)), width, height)


def draw_labels(canvas: np.ndarray, labels: Sequence[tuple[str, str, tuple[float, float]]]) -> None:
    """Draw each (text, color, anchor) on the RGB `canvas`. An earlier label displaces a later one."""
    frame_size = canvas.shape[1], canvas.shape[0]
    font_size = max(MIN_FONT_PIXELS, round(FONT_SIZE_FRACTION * max(frame_size)))
    rectangles: list[Rectangle] = []
    for text, color, anchor in labels:
        pixels, alpha = _render_label(text, color, font_size, int(MAX_WIDTH_FRACTION * frame_size[0]))
        size = pixels.shape[1], pixels.shape[0]
        if rectangle := position_label(anchor, size, frame_size, round(MARGIN_EMS * font_size), rectangles):
            rectangles.append(rectangle)
            background = canvas[rectangle.top :, rectangle.left :][: rectangle.height, : rectangle.width]
            background[:] = cv2.blendLinear(pixels, background, alpha, 1 - alpha)


@cache
def _load_font() -> cv2.FontFace:
    return cv2.FontFace("sans")  # built into OpenCV


def _measure_text(text: str, font_size: int) -> int:
    return cv2.getTextSize((0, 0), text, (0, 0), _load_font(), font_size, FONT_WEIGHT)[2]


def _truncate_text(text: str, font_size: int, max_width: int) -> str:
    if _measure_text(text, font_size) <= max_width:
        return text
    lengths = range(1, len(text))
    length = bisect_right(
        lengths, max_width, key=lambda length: _measure_text(f"{text[:length]}…", font_size)
    )
    return f"{text[:length]}…"


def _select_text_color(background: tuple[int, ...]) -> tuple[int, int, int]:
    """Return black or white, whichever has the higher WCAG contrast."""
    srgb = np.array(background) / 255
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    return (0, 0, 0) if linear @ (0.2126, 0.7152, 0.0722) > EQUAL_CONTRAST_LUMINANCE else (255, 255, 255)


@lru_cache(maxsize=32)
def _render_label(text: str, color: str, font_size: int, max_width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the RGB pixels and the float32 alpha of `text` on a capsule of `color`."""
    padding = round(PADDING_EMS * font_size)
    text = _truncate_text(text, font_size, max_width - 2 * padding)
    height = round(HEIGHT_EMS * font_size)
    width = max(_measure_text(text, font_size) + 2 * padding, height)
    background = parse_color(color)
    pixels = np.full((height, width, 3), background, np.uint8)
    origin = padding, round(BASELINE_EMS * font_size)
    cv2.putText(pixels, text, origin, _select_text_color(background), _load_font(), font_size, FONT_WEIGHT)
    radius = height / 2
    y, x = np.indices((height, width)) + 0.5
    distance = np.hypot(x - x.clip(radius, width - radius), y - radius)
    return pixels, (radius + 0.5 - distance).clip(0, 1).astype(np.float32)
