"""The posterior over the yaw that aligns a sound field with its video."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from avdemo.tasks.spatial.geometry import wrap_degrees

YAW_ANGLES = np.arange(-180, 180, 5)  # the candidates, in degrees to the left
ZERO_YAW_INDEX = YAW_ANGLES.tolist().index(0)
YAW_TOLERANCE_DEGREES = 15  # the largest error of a correct estimate
IS_WITHIN_TOLERANCE = np.abs(wrap_degrees(YAW_ANGLES[:, None] - YAW_ANGLES)) <= YAW_TOLERANCE_DEGREES


class YawEstimate(NamedTuple):
    degrees: float
    confidence: float  # the probability that the error is within YAW_TOLERANCE_DEGREES


class YawPosterior(NamedTuple):
    # Of each of YAW_ANGLES. The remainder to 1 is the null hypothesis: no source is visible.
    probabilities: np.ndarray

    @classmethod
    def from_log_ratios(cls, log_ratios: np.ndarray) -> Self:
        """Take log likelihood ratios to the null hypothesis, which has a prior of 0.5."""
        return cls(softmax([*(log_ratios - np.log(len(YAW_ANGLES))), 0])[:-1])

    def estimate_yaw(self) -> YawEstimate:
        """Return the mean of the posterior around its mode."""
        confidences = IS_WITHIN_TOLERANCE @ self.probabilities
        peak_index = (confidences + self.probabilities).argmax()
        weights = IS_WITHIN_TOLERANCE[peak_index] * (self.probabilities + 1e-300)
        offset = np.average(wrap_degrees(YAW_ANGLES - YAW_ANGLES[peak_index]), weights=weights)
        degrees = wrap_degrees(YAW_ANGLES[peak_index] + offset)
        return YawEstimate(float(degrees), float(confidences[peak_index]))

    def compute_alignment_probabilities(self) -> np.ndarray:
        """Return the probability that the field is aligned after each yaw, given a prior of 0.5."""
        likelihoods = len(YAW_ANGLES) * self.probabilities + 1 - self.probabilities.sum()
        aligned_likelihoods, misaligned_likelihoods = (
            mask @ likelihoods / mask.sum(1) for mask in (IS_WITHIN_TOLERANCE, ~IS_WITHIN_TOLERANCE)
        )
        return aligned_likelihoods / (aligned_likelihoods + misaligned_likelihoods)
