"""Dense optical flow between consecutive frames, the camera's part of it, and cuts."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

GRID_CELL_COUNT = 64 * 36  # of a flow field or a heatmap, whatever its aspect ratio
FLOW_SCALE = 2  # flow is estimated on an image this many times finer than the grid
MIN_GRID_SIDE = 12  # DIS needs room for its patches
FULL_TEXTURE_LEVELS = 12  # grey-level range of a cell from which it has full weight in the camera fit
HALF_WEIGHT_GAIN = 0.1  # grey levels that a cell's own flow must explain to get half weight
CUT_MAX_CORRELATION = 0.75  # with the previous frame, after warping
CUT_MIN_RESIDUAL = 10.0  # mean grey levels
CUT_MIN_RESIDUAL_RATIO = 3.0  # to the previous frame's residual, which separates a cut from a whip pan


class FrameMotion(NamedTuple):
    """The motion from the previous frame to this one, on this frame's grid."""

    color: np.ndarray  # (H, W, 3) uint8: the frame itself
    flow: np.ndarray  # (H, W, 2) displacement in cells, right and down
    camera: np.ndarray  # (3, 2) affine weights of x, y and 1: the camera's part of the flow
    residual: np.ndarray  # (H, W) grey levels of difference that the flow does not explain
    is_cut: bool


def compute_grid_size(width: int, height: int) -> tuple[int, int]:
    """Return the even (columns, rows) of the grid that covers a frame of this aspect ratio."""
    half_sides = np.sqrt([GRID_CELL_COUNT * width / height, GRID_CELL_COUNT * height / width]) / 2
    sides = (2 * half_sides.round()).clip(MIN_GRID_SIDE, GRID_CELL_COUNT // MIN_GRID_SIDE)
    columns, rows = sides.astype(int).tolist()
    return columns, rows


@cache
def get_cell_coordinates(height: int, width: int) -> np.ndarray:
    """Return (H, W, 3) homogeneous coordinates: x, y and 1."""
    y, x = np.indices((height, width), np.float32)
    return np.dstack([x, y, np.ones_like(x)])


def sample_bilinear(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Sample the image at (H, W, 2) fractional x, y positions, clamped to its edges."""
    return cv2.remap(image, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def subtract_camera_flow(flow: np.ndarray, camera: np.ndarray) -> np.ndarray:
    """Return (..., H, W, 2) `flow` minus the pan, zoom and roll of the (..., 3, 2) `camera`."""
    return flow - _compute_camera_flow(camera, flow.shape)


class MotionEstimator:
    """Estimates the motion of a clip's frames, which it is given in order."""

    def __init__(self, grid_size: tuple[int, int]) -> None:
        self._grid_size = grid_size
        self._flow_size = (grid_size[0] * FLOW_SCALE, grid_size[1] * FLOW_SCALE)
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._dis.setFinestScale(0)
        self._dis.setVariationalRefinementIterations(2)
        self._previous_gray: np.ndarray | None = None
        self._previous_mean_residual = 0.0

    def estimate_motion(self, pixels: np.ndarray) -> FrameMotion:
        resized = cv2.resize(pixels, self._flow_size, interpolation=cv2.INTER_AREA)
        color = self._resize_to_grid(resized)
        gray = cv2.cvtColor(resized, cv2.COLOR_RGB2GRAY)
        previous_gray = self._previous_gray
        self._previous_gray = gray
        if previous_gray is None or np.array_equal(previous_gray, gray):
            return _build_zero_motion(color, is_cut=previous_gray is None)

        backward_flow = self._dis.calc(gray, previous_gray, None)
        warped, residual = self._warp_previous_frame(backward_flow, previous_gray, gray)
        cut_residual = max(CUT_MIN_RESIDUAL, CUT_MIN_RESIDUAL_RATIO * self._previous_mean_residual)
        self._previous_mean_residual = float(residual.mean())
        if residual.mean() > cut_residual and _compute_correlation(gray, warped) < CUT_MAX_CORRELATION:
            return _build_zero_motion(color, is_cut=True)

        flow = self._resize_to_grid(backward_flow) / -FLOW_SCALE
        texture = self._resize_to_grid(cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))
        camera = _fit_camera(flow, np.minimum(texture, FULL_TEXTURE_LEVELS, dtype=np.float32) + 0.01)
        # Flow in a textureless region is noise, so it is kept only where it explains more than the camera.
        camera_flow = _compute_camera_flow(camera, flow.shape)
        backward_camera_flow = cv2.resize(camera_flow * -FLOW_SCALE, self._flow_size)
        _, camera_residual = self._warp_previous_frame(backward_camera_flow, previous_gray, gray)
        gain = np.square(cv2.blur(camera_residual - residual, (3, 3)).clip(0))[..., None]
        flow = camera_flow + (flow - camera_flow) * gain / (gain + HALF_WEIGHT_GAIN**2)
        return FrameMotion(color, flow, camera, residual, is_cut=False)

    def _warp_previous_frame(
        self, backward_flow: np.ndarray, previous_gray: np.ndarray, gray: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the warped previous frame, and its absolute difference from `gray` on the grid."""
        positions = get_cell_coordinates(*gray.shape)[..., :2] + backward_flow
        warped = sample_bilinear(previous_gray.astype(np.float32), positions)
        return warped, self._resize_to_grid(np.abs(gray - warped))

    def _resize_to_grid(self, image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, self._grid_size, interpolation=cv2.INTER_AREA)


def _build_zero_motion(color: np.ndarray, is_cut: bool) -> FrameMotion:
    zeros = np.zeros((*color.shape[:2], 2), np.float32)
    return FrameMotion(color, zeros, np.zeros((3, 2), np.float32), zeros[..., 0], is_cut)


def _compute_camera_flow(camera: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return (get_cell_coordinates(*shape[-3:-1]).reshape(-1, 3) @ camera).reshape(shape)


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson correlation, which stays high through a flash or a change of exposure."""
    a, b = (image.ravel() - np.float32(image.mean()) for image in (first, second))
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-6))


def _fit_camera(flow: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit the dominant affine motion by iteratively reweighted least squares."""
    coordinates = get_cell_coordinates(*flow.shape[:2])[::3, ::3].reshape(-1, 3)
    vectors = flow[::3, ::3].reshape(-1, 2)
    weights = weights[::3, ::3].ravel()
    fitted = np.median(vectors[weights >= weights.mean() * 0.99], axis=0)
    ridge = 1e-3 * np.eye(3, dtype=np.float32)
    for _ in range(2):
        error = np.square(vectors - fitted).sum(1)
        weighted = coordinates.T * weights / (1 + error / (error.mean() * 0.1 + 1e-6)) ** 2
        camera = np.linalg.solve(weighted @ coordinates + ridge, weighted @ vectors)
        fitted = coordinates @ camera
    return camera
