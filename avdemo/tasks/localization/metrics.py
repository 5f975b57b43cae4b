"""Metrics of a heatmap against ground-truth boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

IMAGE_SIDE = 224  # pixels, as in the papers


class BoxScores(NamedTuple):
    pointing: float  # 1 if the maximum is in a box
    iou: float  # of the boxes with an equally large area of the highest values
    consensus: float  # the papers' IoU, with the higher half of the image


def score_heatmap(heatmap: np.ndarray, boxes: Sequence[Sequence[float]]) -> BoxScores:
    """Boxes are left, top, right and bottom as fractions of the frame. A flat map predicts nothing."""
    heatmap = cv2.resize(heatmap.astype(np.float32), (IMAGE_SIDE, IMAGE_SIDE))
    mask = np.zeros((IMAGE_SIDE, IMAGE_SIDE), bool)
    for left, top, right, bottom in (np.array(boxes) * IMAGE_SIDE).round().astype(int):
        mask[top:bottom, left:right] = True
    sorted_values = np.sort(heatmap, axis=None)

    def compute_iou(predicted: np.ndarray) -> float:
        return float((predicted & mask).sum() / (predicted | mask).sum())

    return BoxScores(
        float(sorted_values[-1] > sorted_values[0] and mask.flat[heatmap.argmax()]),
        compute_iou(heatmap > sorted_values[max(heatmap.size - mask.sum() - 1, 0)]),
        compute_iou(heatmap > sorted_values[heatmap.size // 2]),
    )


def compute_ciou(consensus: Sequence[float]) -> float:
    """Return the fraction of samples whose consensus IoU is at least 0.5."""
    return float(np.mean(np.array(consensus) >= 0.5))


def compute_ciou_auc(consensus: Sequence[float]) -> float:
    thresholds = np.linspace(0, 1, 21)
    return float(np.trapezoid((np.array(consensus) >= thresholds[:, None]).mean(1), thresholds))


def score_left_side(heatmap: np.ndarray, split: float) -> float:
    """Return 1 if the maximum is left of `split`, a fraction of the width; 0.5 for a tie; else 0."""
    column = round(split * heatmap.shape[1])
    return float(np.heaviside(heatmap[:, :column].max() - heatmap[:, column:].max(), 0.5))


def create_center_prior() -> np.ndarray:
    return -np.square(np.indices((IMAGE_SIDE, IMAGE_SIDE)) - (IMAGE_SIDE - 1) / 2).sum(0)
