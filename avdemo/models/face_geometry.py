"""Boxes, landmarks and crops of faces.

A face is a (7, 2) array of points (x, y): its box's top left and bottom right corners, then the eye on the
image's left, the other eye, the nose tip, and the left and right mouth corners.
"""

import cv2
import numpy as np

FACE_POINT_COUNT = 7
MIRRORED_POINT_ORDER = [0, 1, 3, 2, 4, 6, 5]
MAX_SUPERSAMPLING = 3


def compute_face_centers(faces: np.ndarray) -> np.ndarray:
    return (faces[..., 0, :] + faces[..., 1, :]) / 2


def compute_face_sizes(faces: np.ndarray) -> np.ndarray:
    """Return the side of the square that has each box's area."""
    return np.sqrt(np.abs((faces[..., 1, :] - faces[..., 0, :]).prod(-1)))


def build_square_boxes(centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return (N, 2, 2) corners."""
    return centers[:, None] + sizes[:, None, None] * np.array([[-0.5], [0.5]], np.float32)


def compute_face_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersections of the faces' boxes, as fractions of the smaller box."""
    top_left = np.maximum(first[:, None, 0], second[:, 0])
    bottom_right = np.minimum(first[:, None, 1], second[:, 1])
    smaller_sizes = np.minimum(compute_face_sizes(first)[:, None], compute_face_sizes(second))
    return (bottom_right - top_left).clip(min=0).prod(-1) / smaller_sizes.clip(min=1e-6) ** 2


def suppress_overlaps(faces: np.ndarray, scores: np.ndarray, max_overlap: float) -> list[int]:
    """Non-maximum suppression. Return the indices that remain, by descending score."""
    overlaps = compute_face_overlaps(faces, faces)
    indices: list[int] = []
    for index in np.argsort(-scores, kind="stable").tolist():
        if not (overlaps[index, indices] > max_overlap).any():
            indices.append(index)
    return indices


def transform_faces(faces: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Apply a (2, 3) similarity transform. Boxes stay upright and keep their aspect ratio."""
    linear_part = transform[:, :2]
    determinant = linear_part[0, 0] * linear_part[1, 1] - linear_part[0, 1] * linear_part[1, 0]
    points = faces @ linear_part.T + transform[:, 2]
    box_offsets = faces[..., :2, :] - compute_face_centers(faces)[..., None, :]
    points[..., :2, :] = compute_face_centers(points)[..., None, :] + box_offsets * abs(determinant) ** 0.5
    return points[..., MIRRORED_POINT_ORDER, :] if determinant < 0 else points


def compute_crop_transform(
    center: np.ndarray, side: float, crop_size: int, angle: float = 0.0, is_mirrored: bool = False
) -> np.ndarray:
    """Return the (2, 3) transform from the image to a crop of `side` image pixels, rotated by `angle`."""
    cosine = np.cos(angle) * crop_size / side
    sine = np.sin(angle) * crop_size / side
    direction = -1 if is_mirrored else 1
    linear_part = np.array([[direction * cosine, direction * sine], [-sine, cosine]])
    return np.column_stack([linear_part, crop_size / 2 - linear_part @ center])


def warp_crop(image: np.ndarray, transform: np.ndarray, crop_size: int) -> np.ndarray:
    """Return the antialiased crop. In `transform`, a pixel's top left corner has integer coordinates."""
    factor = min(max(round(1 / np.hypot(*transform[0, :2])), 1), MAX_SUPERSAMPLING)
    matrix = transform * factor
    matrix[:, 2] += (matrix[:, :2].sum(1) - 1) / 2
    crop = cv2.warpAffine(image, matrix, (crop_size * factor,) * 2, borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(crop, (crop_size, crop_size), interpolation=cv2.INTER_AREA)
