"""Classification metrics. `probabilities` is (N, K), and `labels` is (N,) class indices."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

ECE_BIN_COUNT = 10


def compute_accuracy(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(probabilities.argmax(1) == labels))


def compute_ece(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Expected calibration error of the top class, over equal-width confidence bins."""
    confidences = probabilities.max(1)
    is_correct = probabilities.argmax(1) == labels
    bin_indices = (confidences * ECE_BIN_COUNT).astype(int).clip(max=ECE_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bin_indices, confidences - is_correct)).sum() / len(labels))


def compute_roc_auc(positive_scores: Sequence[float], negative_scores: Sequence[float]) -> float:
    """The probability that a positive outscores a negative; a tie counts 0.5. NaN if either is empty."""
    if not (len(positive_scores) and len(negative_scores)):
        return float("nan")
    labels = np.repeat([1, 0], [len(positive_scores), len(negative_scores)])
    return float(roc_auc_score(labels, np.concatenate([positive_scores, negative_scores])))
