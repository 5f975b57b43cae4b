"""Metrics of generated audio that need no model."""

import numpy as np
from scipy.linalg import eigvals
from scipy.special import rel_entr, softmax

ONSET_TOLERANCE_SECONDS = 0.1


def compute_frechet_distance(reference_embeddings: np.ndarray, generated_embeddings: np.ndarray) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to two (N, D) sets."""
    reference_covariance = np.cov(reference_embeddings.T)
    generated_covariance = np.cov(generated_embeddings.T)
    sqrt_trace = np.sqrt(eigvals(reference_covariance @ generated_covariance).real.clip(0)).sum()
    mean_distance = np.square(reference_embeddings.mean(0) - generated_embeddings.mean(0)).sum()
    return float(mean_distance + np.trace(reference_covariance + generated_covariance) - 2 * sqrt_trace)


def compute_kl_divergence(reference_logits: np.ndarray, generated_logits: np.ndarray) -> float:
    """Return KL(p || q), with p the mean softmax of (N, K) logits and q the softmax of (K,) logits."""
    return float(rel_entr(softmax(reference_logits, axis=1).mean(0), softmax(generated_logits)).sum())


def count_matched_onsets(reference_times: np.ndarray, generated_times: np.ndarray) -> int:
    """Count the reference onsets that have a generated one within ONSET_TOLERANCE_SECONDS."""
    distances = np.abs(reference_times[:, None] - generated_times).min(1, initial=np.inf)
    return int((distances <= ONSET_TOLERANCE_SECONDS + 1e-9).sum())


def compute_chance_matches(reference_times: np.ndarray, onset_count: int, duration: float) -> float:
    """Return the expectation of `count_matched_onsets` for `onset_count` uniformly random onsets."""
    window_starts = np.maximum(reference_times - ONSET_TOLERANCE_SECONDS, 0)
    window_ends = np.minimum(reference_times + ONSET_TOLERANCE_SECONDS, duration)
    hit_probabilities = (window_ends - window_starts) / duration
    return float((1 - (1 - hit_probabilities) ** onset_count).sum())
