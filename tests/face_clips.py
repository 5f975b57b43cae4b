"""Synthetic videos of a real face, with known positions."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

import avdemo

EXAMPLES = Path(__file__).parents[1] / "assets" / "examples"
FRAME_SIZE = (320, 180)
HEAD_PIXELS = 100
BACKGROUND_LEVEL = 90


@cache
def load_head():
    """Return a square RGB image whose centre is a face of about half its side."""
    pixels = next(avdemo.load(EXAMPLES / "talker.mp4", start=1).frames(size=(640, 480))).pixels
    crop = cv2.getRectSubPix(pixels, (340, 340), (270, 165))
    return cv2.resize(crop, (HEAD_PIXELS, HEAD_PIXELS), interpolation=cv2.INTER_AREA)


def draw_heads(centers, background_level=BACKGROUND_LEVEL):
    """Return a frame of FRAME_SIZE with a head at each (x, y) pixel, on a background with a gradient."""
    gradient = np.indices(FRAME_SIZE[::-1]).sum(0) // 8
    frame = np.dstack([background_level + gradient] * 3).astype(np.uint8)
    for center in centers:
        left, top = (round(value) - HEAD_PIXELS // 2 for value in center)
        frame[top : top + HEAD_PIXELS, left : left + HEAD_PIXELS] = load_head()
    return frame
