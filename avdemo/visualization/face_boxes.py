"""A labelled box around a face."""

import cv2
import numpy as np

SPEAKING_COLOR = (255, 196, 0)
SILENT_COLOR = (230, 230, 230)
TEXT_COLOR = (0, 0, 0)
REFERENCE_SIDE_PIXELS = 640  # the frame side at which lines are one pixel wide
FONT_SCALE = 0.45


def draw_face_box(pixels: np.ndarray, box: np.ndarray, label: str, is_speaking: bool) -> None:
    """Draw on RGB `pixels` in place. `box` is left, top, right and bottom in fractions of the frame."""
    height, width = pixels.shape[:2]
    left, top, right, bottom = (box * (width, height, width, height)).round().astype(int).tolist()
    scale = max(1, max(width, height) / REFERENCE_SIDE_PIXELS)
    color = SPEAKING_COLOR if is_speaking else SILENT_COLOR
    cv2.rectangle(pixels, (left, top), (right, bottom), color, round(scale * (3 if is_speaking else 1)))
    font = cv2.FONT_HERSHEY_SIMPLEX
    (text_width, text_height), descent = cv2.getTextSize(label, font, FONT_SCALE * scale, 1)
    left = min(left, width - text_width)
    top = max(top, text_height + descent)
    cv2.rectangle(pixels, (left, top - text_height - descent), (left + text_width, top), color, cv2.FILLED)
    cv2.putText(pixels, label, (left, top - descent), font, FONT_SCALE * scale, TEXT_COLOR, 1, cv2.LINE_AA)
