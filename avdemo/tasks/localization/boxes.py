"""Bounding boxes of a heatmap's regions."""

from dataclasses import dataclass

import cv2
import numpy as np

from avdemo.results.manifest import Summary
from avdemo.visualization.overlay import upsample_heatmap

MIN_BOX_FRACTION = 0.002  # of the frame's area
MAX_INTERPOLATION_GAIN = 1.5  # bounds the factor by which bicubic upsampling can raise a maximum


@dataclass(frozen=True)
class Box:
    """Edges in pixels of the upright source, and the heatmap's maximum inside."""

    left: int
    top: int
    right: int
    bottom: int
    heat: float

    def to_summary(self) -> Summary:
        return {
            "left": self.left,
            "top": self.top,
            "right": self.right,
            "bottom": self.bottom,
            "heat": self.heat,
        }


def find_boxes(heatmap: np.ndarray, threshold: float, frame_size: tuple[int, int]) -> list[Box]:
    """Return a box around each region of the (H, W) `heatmap` that reaches `threshold`, hottest first."""
    if MAX_INTERPOLATION_GAIN * heatmap.max() < threshold:
        return []
    heatmap = upsample_heatmap(heatmap)
    scale = np.tile(np.divide(frame_size, heatmap.shape[::-1]), 2)
    min_area = MIN_BOX_FRACTION * heatmap.size
    # Labelling the components takes most of the time, so the heatmap is cropped to them first.
    x, y, width, height = cv2.boundingRect((heatmap >= threshold).view(np.uint8))
    if not width:
        return []
    heatmap = heatmap[y : y + height, x : x + width]
    offset = np.array([x, y, x, y])
    _, regions, stats, _ = cv2.connectedComponentsWithStats((heatmap >= threshold).view(np.uint8))
    boxes = []
    for region, (x, y, width, height, area) in enumerate(stats[1:], 1):
        if area >= min_area:
            edges = scale * (offset + np.array([x, y, x + width, y + height]))
            left, top, right, bottom = edges.round().astype(int).tolist()
            window = np.s_[y : y + height, x : x + width]
            heat = heatmap[window][regions[window] == region].max()
            boxes.append(Box(left, top, right, bottom, round(float(heat), 3)))
    return sorted(boxes, key=lambda box: -box.heat)
