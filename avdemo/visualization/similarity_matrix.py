"""A self-similarity matrix as an image, with a square around each event."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

SIDE_PIXELS = 512
LINE_COLOR = 255, 255, 255
MIN_SIMILARITY = -0.3  # the cosine at the dark end of the color map


def draw_similarity_matrix(matrix: np.ndarray, boundaries: Sequence[float]) -> np.ndarray:
    """Return RGB pixels, with time running right and down. `boundaries` are fractions of the clip."""
    levels = np.interp(matrix, [MIN_SIMILARITY, 1], [0, 215]).astype(np.uint8)
    levels = cv2.resize(levels, (SIDE_PIXELS, SIDE_PIXELS), interpolation=cv2.INTER_NEAREST)
    pixels = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    for start, end in pairwise(round(fraction * (SIDE_PIXELS - 1)) for fraction in (0, *boundaries, 1)):
        cv2.rectangle(pixels, (start, start), (end, end), LINE_COLOR, 2 if len(boundaries) < 60 else 1)
    return pixels
