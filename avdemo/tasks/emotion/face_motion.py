"""A descriptor of the movement of a face's parts, and of its head, during one segment.

It has only magnitudes, and is mirror-symmetric, so it says little about whose face it is.
"""

from itertools import pairwise

import cv2
import numpy as np

from avdemo.core.signal import smoothstep
from avdemo.models.face_geometry import compute_crop_transform, compute_face_sizes, warp_crop

MOTION_FRAME_STEP = 2  # frames of a face track between two crops
MIN_MOTION_FRAMES = 3 * MOTION_FRAME_STEP
MOTION_CROP_PIXELS = 48
MOTION_CROP_SIDE_IN_FACE_SIZES = 1.2
NOSE_REGION = np.s_[18:28, 18:30]  # of a crop; its flow is the head's, and is subtracted
GRID_CELLS_PER_SIDE = 6
# The noise floors that are added before the logarithm.
HEAD_SPEED_FLOOR = 0.002  # face sizes, or radians, for each step
FLOW_FLOOR = 0.03  # pixels for each step
DIFFERENCE_FLOOR = 0.02  # standard deviations of the crops
GRID_DIM = GRID_CELLS_PER_SIDE**2 // 2
MOTION_DIM = 4 + 3 * GRID_DIM
STILL_DIFFERENCE_RANGE = (0.055, 0.08)  # of the cell that changes most: a still image, and a moving face


def crop_upright_face(luma: np.ndarray, face: np.ndarray) -> np.ndarray:
    """Return a crop with level eyes. `face` is (7, 2) pixels."""
    roll = np.arctan2(*_compute_face_axes(face))
    side = MOTION_CROP_SIDE_IN_FACE_SIZES * float(compute_face_sizes(face))
    transform = compute_crop_transform(face[2:].mean(0), side, MOTION_CROP_PIXELS, -roll)
    return warp_crop(luma, transform, MOTION_CROP_PIXELS)


def describe_motion(crops: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (MOTION_DIM,) logarithms: the head's speeds, then grids of flow speeds and of pixel changes.

    `faces` is (K, 7, 2) pixels in consecutive frames, and `crops` has every MOTION_FRAME_STEP-th of them.
    """
    if len(faces) < MIN_MOTION_FRAMES:
        return np.zeros(MOTION_DIM)
    flow = np.array([_compute_flow(*pair) for pair in pairwise(crops)])
    flow_speeds = np.abs(flow).mean(0)
    levels = (crops - crops.mean((1, 2), keepdims=True)) / (crops.std() + 1)
    return np.log(
        np.concatenate(
            [
                _compute_head_speeds(faces) + HEAD_SPEED_FLOOR,
                _pool_symmetrically(flow_speeds[..., 0]) + FLOW_FLOOR,
                _pool_symmetrically(flow_speeds[..., 1]) + FLOW_FLOOR,
                _pool_symmetrically(np.abs(np.diff(levels, axis=0)).mean(0)) + DIFFERENCE_FLOOR,
            ]
        )
    )


def compute_motion_presence(descriptors: np.ndarray) -> np.ndarray:
    """Return (N,) values that are 0 for a still image, whose lack of motion is no sign of calm."""
    differences = np.exp(descriptors[:, -GRID_DIM:].max(1))
    return smoothstep(differences, *STILL_DIFFERENCE_RANGE) * descriptors.any(1)


def _compute_face_axes(faces: np.ndarray) -> np.ndarray:
    """Return the (..., 2) vectors from between the eyes to the middle of the mouth."""
    return faces[..., 5:, :].mean(-2) - faces[..., 2:4, :].mean(-2)


def _compute_head_speeds(faces: np.ndarray) -> np.ndarray:
    """Return the mean speeds of its x, y, roll and log scale."""
    axes = _compute_face_axes(faces).T
    positions = faces[:, 2:].mean(1) / compute_face_sizes(faces).mean()
    poses = np.column_stack([positions, np.arctan2(*axes), np.log(np.hypot(*axes).clip(1))])
    return np.abs(poses[MOTION_FRAME_STEP:] - poses[:-MOTION_FRAME_STEP]).mean(0)


def _compute_flow(previous: np.ndarray, current: np.ndarray) -> np.ndarray:
    flow = np.zeros((*current.shape, 2), np.float32)
    cv2.calcOpticalFlowFarneback(
        previous,
        current,
        flow,
        pyr_scale=0.5,
        levels=1,
        winsize=7,
        iterations=2,
        poly_n=5,
        poly_sigma=1.1,
        flags=0,
    )
    return flow - flow[NOSE_REGION].mean((0, 1))


def _pool_symmetrically(values: np.ndarray) -> np.ndarray:
    """Average a crop's values in the cells of a grid, and each cell with its mirror image."""
    cells = cv2.resize(values.astype(np.float32), (GRID_CELLS_PER_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    return ((cells + cells[:, ::-1]) / 2)[:, : GRID_CELLS_PER_SIDE // 2].ravel()
