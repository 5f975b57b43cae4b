"""Aligned grayscale mouth crops, the visual input of the lip-sync model."""

import cv2
import numpy as np

from avdemo.models.lip_sync import MOUTH_CROP_SIZE

CROP_SIDE_IN_FACE_SCALES = 1.7  # covers the nostrils and the chin of an open jaw
CENTER_SHIFT_IN_FACE_SCALES = 0.08  # from the mouth toward the chin
FACE_SCALE_PER_EYE_DISTANCE = 1.0  # the lower bound of the face scale, for a head that is pitched down
MAX_SUPERSAMPLING = 4


def compute_mouth_transform(landmarks: np.ndarray) -> np.ndarray:
    """Return the (2, 3) similarity transform from the unit square around the origin to image pixels.

    The scale and the roll come from the axis between the eyes and the mouth, which yaw does not shorten.
    `landmarks` is (5, 2) pixels (x, y): two eyes, the nose tip and two mouth corners.
    """
    mouth_center = landmarks[3:5].mean(0)
    axis = mouth_center - landmarks[:2].mean(0)
    axis_length = float(np.hypot(*axis))
    eye_distance = float(np.hypot(*(landmarks[0] - landmarks[1])))
    face_scale = max(axis_length, FACE_SCALE_PER_EYE_DISTANCE * eye_distance, 1.0)
    down = axis / axis_length if axis_length else np.array([0.0, 1.0])
    right = np.array([down[1], -down[0]])
    side = CROP_SIDE_IN_FACE_SCALES * face_scale
    center = mouth_center + CENTER_SHIFT_IN_FACE_SCALES * face_scale * down
    return np.stack([side * right, side * down, center], axis=1)


def crop_mouth(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return the upright uint8 (MOUTH_CROP_SIZE, MOUTH_CROP_SIZE) crop of a uint8 luma or RGB `image`."""
    transform = compute_mouth_transform(landmarks)
    source_side = np.hypot(*transform[:, 0])
    # warpAffine does not filter, so a large face is sampled at a multiple of the size and then averaged.
    size = MOUTH_CROP_SIZE * int(np.clip(round(source_side / MOUTH_CROP_SIZE), 1, MAX_SUPERSAMPLING))
    linear_part = transform[:, :2] / size
    origin = transform[:, 2] - linear_part.sum(1) * (size - 1) / 2
    crop = cv2.warpAffine(
        image,
        np.column_stack([linear_part, origin]),
        (size, size),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    crop = cv2.resize(crop, (MOUTH_CROP_SIZE, MOUTH_CROP_SIZE), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) if crop.ndim == 3 else crop
