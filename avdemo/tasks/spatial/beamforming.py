"""The minimum variance distortionless response (MVDR) beamformer for first-order ambisonics."""

import numpy as np

from avdemo.tasks.spatial.geometry import compute_steering_vectors

# Relative to the total power. With less, a beam that slightly misses a source would cancel it.
DIAGONAL_LOADING = 0.1


def compute_inverse_covariance(covariance: np.ndarray) -> np.ndarray:
    """Return the regularized inverse of a (4, 4) covariance, independently of its scale."""
    return np.linalg.inv(covariance / max(covariance.trace(), 1e-30) + DIAGONAL_LOADING * np.eye(4) / 4)


def compute_beam_weights(inverse_covariance: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return (4,) channel weights with unit gain towards `direction` and nulls towards other sources."""
    steering_vector = compute_steering_vectors(direction)
    weights = inverse_covariance @ steering_vector
    return (weights / (weights @ steering_vector)).astype(np.float32)
