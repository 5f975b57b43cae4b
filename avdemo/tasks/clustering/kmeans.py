"""k-means, the selection of k, and the agreement of two clusterings.

scikit-learn is imported inside the functions, since importing it would delay the app's start by 0.5 s.
"""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy

MAX_SELECTED_CLUSTER_COUNT = 24  # if k is not given
MAX_SAMPLE_SIZE = 1000  # vectors for the steps of quadratic cost: Ward linkage and silhouette scores


@dataclass(frozen=True)
class Round:
    """The agreement of the visual clusters with the audio clusters, over clips that have both modalities.

    Attributes:
        overlap: (k, k) clip counts, visual clusters by audio clusters. The diagonal is the optimal matching.
    """

    overlap: np.ndarray

    @property
    def agreement(self) -> float:
        """The fraction of clips on the diagonal of `overlap`."""
        return float(self.overlap.trace() / self.overlap.sum())


def run_kmeans(
    vectors: np.ndarray, cluster_count: int, seed: int | list[int], initialization_count: int = 1
) -> np.ndarray:
    """Return the labels of the best of `initialization_count` k-means++ initializations."""
    random_state = np.random.default_rng(seed).integers(2**31)
    return _fit_kmeans(vectors, cluster_count, n_init=initialization_count, random_state=random_state)


def run_ward_kmeans(vectors: np.ndarray, cluster_count: int, seed: int) -> np.ndarray:
    """Return the labels of k-means from Ward's clusters: more stable and accurate than random restarts."""
    if cluster_count == 1:
        return np.zeros(len(vectors), int)
    return next(_iter_ward_kmeans(vectors, [cluster_count], seed))


def select_cluster_count(vectors: np.ndarray, seed: int) -> int:
    """Return the k with the best silhouette score, up to a limit that keeps clusters from being tiny."""
    from sklearn.metrics import silhouette_score

    max_count = min(math.ceil((2 * len(vectors)) ** 0.5), len(vectors) // 2, MAX_SELECTED_CLUSTER_COUNT)
    if max_count <= 2:
        return min(2, len(vectors))
    sample = _sample_vectors(vectors, seed)
    candidates = range(2, max_count + 1)
    clusterings = _iter_ward_kmeans(sample, candidates, seed)
    scores = [silhouette_score(sample, labels) if labels.any() else -1 for labels in clusterings]
    return candidates[np.argmax(scores)]


def compare_modalities(modality_vectors: list[np.ndarray], cluster_count: int, seed: int) -> Round:
    """Cluster the visual and the audio vectors separately, and match their clusters."""
    overlap = np.zeros((cluster_count, cluster_count), int)
    labels = tuple(run_ward_kmeans(vectors, cluster_count, seed) for vectors in modality_vectors)
    np.add.at(overlap, labels, 1)
    rows, columns = scipy.optimize.linear_sum_assignment(overlap, maximize=True)
    order = np.argsort(-overlap[rows, columns], kind="stable")
    return Round(overlap[rows[order]][:, columns[order]])


def _iter_ward_kmeans(vectors: np.ndarray, cluster_counts: Iterable[int], seed: int) -> Iterator[np.ndarray]:
    sample = _sample_vectors(vectors, seed)
    linkage = scipy.cluster.hierarchy.ward(sample)
    for cluster_count in cluster_counts:
        ward_labels = scipy.cluster.hierarchy.fcluster(linkage, cluster_count, "maxclust")
        centroids = np.stack([sample[ward_labels == label].mean(0) for label in np.unique(ward_labels)])
        yield _fit_kmeans(vectors, len(centroids), init=centroids, n_init=1)


def _sample_vectors(vectors: np.ndarray, seed: int) -> np.ndarray:
    return vectors[np.sort(np.random.default_rng(seed).permutation(len(vectors))[:MAX_SAMPLE_SIZE])]


def _fit_kmeans(vectors: np.ndarray, cluster_count: int, **options: object) -> np.ndarray:
    """Return consecutive labels from 0: fewer than `cluster_count` only if fewer vectors are distinct."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.unique(KMeans(cluster_count, **options).fit_predict(vectors), return_inverse=True)[1]
