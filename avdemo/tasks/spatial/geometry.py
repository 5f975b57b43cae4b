"""Directions and rotations on the sphere.

A direction is a unit vector (forward, left, up), or an azimuth and elevation in degrees with left and up
positive. A panorama's center is forward, so azimuth decreases from 180° on the left to -180° on the right.
"""

import numpy as np
from numpy.typing import ArrayLike

AMBIX_AXIS_ORDER = [1, 2, 0]  # the vector components of the AmbiX channels Y, Z and X


def angles_to_vectors(azimuth: ArrayLike, elevation: ArrayLike) -> np.ndarray:
    """Return (..., 3) unit vectors. The arguments are broadcast."""
    azimuth_radians, elevation_radians = np.broadcast_arrays(np.radians(azimuth), np.radians(elevation))
    forward = np.cos(elevation_radians) * np.cos(azimuth_radians)
    left = np.cos(elevation_radians) * np.sin(azimuth_radians)
    return np.stack([forward, left, np.sin(elevation_radians)], -1)


def vectors_to_angles(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the azimuths and elevations of (..., 3) vectors."""
    forward, left, up = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(left, forward)), np.degrees(np.arctan2(up, np.hypot(forward, left)))


def vector_to_rounded_angles(vector: np.ndarray) -> tuple[float, float]:
    """Return one vector's azimuth and elevation, rounded to 0.1° and without a negative zero."""
    azimuth, elevation = (round(float(angle), 1) + 0.0 for angle in vectors_to_angles(vector))
    return azimuth, elevation


def compute_angular_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the great-circle distance between unit vectors, in degrees."""
    return np.degrees(np.arccos((first * second).sum(-1).clip(-1, 1)))


def wrap_degrees(degrees: ArrayLike) -> np.ndarray:
    """Wrap angles into [-180, 180)."""
    return (np.asarray(degrees) + 180) % 360 - 180


def compute_spherical_kernel(centers: np.ndarray, points: np.ndarray, sigma_degrees: float) -> np.ndarray:
    """Return (..., M) von Mises-Fisher weights with a peak of 1, for (..., 3) centers and (M, 3) points."""
    return np.exp(((centers @ points.T - 1) / np.radians(sigma_degrees) ** 2).clip(-40))


def build_direction_grid(column_count: int) -> np.ndarray:
    """Return the (column_count / 2, column_count, 3) directions of the cells of an equirectangular grid."""
    offsets = (np.arange(column_count) + 0.5) * 360 / column_count
    return angles_to_vectors(180 - offsets, 90 - offsets[: column_count // 2, None])


def find_cell_indices(vectors: np.ndarray, column_count: int) -> np.ndarray:
    """Return each vector's index in the flattened output of `build_direction_grid`."""
    azimuth, elevation = vectors_to_angles(vectors)
    column = ((180 - azimuth) * column_count / 360).astype(int)
    row = ((90 - elevation) * column_count / 360).astype(int)
    return row.clip(max=column_count // 2 - 1) * column_count + column % column_count


def build_view_rotation(azimuth: float, elevation: float) -> np.ndarray:
    """Return the (3, 3) rotation that maps this direction to forward and keeps the horizon level.

    It undoes the azimuth first. The opposite order is correct only at elevation 0.
    """
    return angles_to_vectors([azimuth, azimuth + 90, azimuth], [elevation, 0, elevation + 90])


def build_ambisonic_rotation(rotation: np.ndarray) -> np.ndarray:
    """Return the (4, 4) matrix that applies a (3, 3) rotation to AmbiX channels."""
    matrix = np.eye(4, dtype=np.float32)
    matrix[1:, 1:] = rotation[np.ix_(AMBIX_AXIS_ORDER, AMBIX_AXIS_ORDER)]
    return matrix


def build_ambisonic_yaw(degrees: float) -> np.ndarray:
    """Return the (4, 4) matrix that adds `degrees` to the azimuth of every source in AmbiX channels."""
    return build_ambisonic_rotation(build_view_rotation(-degrees, 0))


def compute_steering_vectors(directions: np.ndarray) -> np.ndarray:
    """Return the (..., 4) AmbiX gains of a plane wave from each direction."""
    return np.concatenate([np.ones_like(directions[..., :1]), directions[..., AMBIX_AXIS_ORDER]], -1)
