"""Features from the similarity of a video's frames to each other, which no encoder's scale affects."""

from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from avdemo.core.vectors import normalize_vectors

NOVELTY_RADII = (1, 2, 4)  # samples on each side of an edge
NEIGHBOR_LOGIT_SCALE = 6.0
FEEDBACK_LOGIT_SCALE = 2.0
MIN_DEVIATION = 0.05  # smaller variation is not amplified


class SelfSimilarity(NamedTuple):
    """Of A samples, given their standardized similarity to a query."""

    novelty: np.ndarray  # (radii, A - 1) how much the samples before each edge differ from those after it
    neighbor_similarity: np.ndarray  # (A,) the query's similarity to the samples that resemble each one
    feedback_similarity: np.ndarray  # (A,) pseudo-relevance feedback: the cosine with the better matches
    peak_similarity: np.ndarray  # (A,) the cosine with the best match

    @classmethod
    def from_embeddings(cls, embeddings: np.ndarray, query_similarity: np.ndarray) -> Self:
        centered = center_embeddings(embeddings)
        cosines = centered @ centered.T
        smoothed = gaussian_filter1d(query_similarity, 1)
        return cls(
            novelty=np.array([compute_novelty(centered, radius) for radius in NOVELTY_RADII]),
            neighbor_similarity=softmax(NEIGHBOR_LOGIT_SCALE * cosines, 1) @ query_similarity,
            feedback_similarity=standardize_values(cosines @ softmax(FEEDBACK_LOGIT_SCALE * smoothed)),
            peak_similarity=cosines[smoothed.argmax()],
        )


def center_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Return the directions from the mean of (A, D) unit vectors. Rounding errors are not amplified."""
    centered = embeddings - embeddings.mean(0)
    return centered / np.linalg.norm(centered, axis=1, keepdims=True).clip(min=MIN_DEVIATION)


def compute_novelty(embeddings: np.ndarray, radius: int) -> np.ndarray:
    """Return (A - 1,) half the squared distance between the mean directions before and after each edge."""
    sums = np.pad(embeddings.cumsum(0), ((1, 0), (0, 0)))
    edges = np.arange(1, len(embeddings))
    before = sums[edges] - sums[(edges - radius).clip(min=0)]
    after = sums[(edges + radius).clip(max=len(embeddings))] - sums[edges]
    return np.square(normalize_vectors(before) - normalize_vectors(after)).sum(1) / 2


def standardize_values(values: np.ndarray, min_deviation: float = MIN_DEVIATION) -> np.ndarray:
    return (values - values.mean()) / (values.std() + min_deviation)
