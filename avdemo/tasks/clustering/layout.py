"""A grid layout in which similar clips are adjacent and no two share a cell."""

import math

import numpy as np
import scipy

CELLS_PER_CLIP = 1.9  # the empty cells separate the clusters
CENTROID_WEIGHT = 0.4  # each vector is interpolated toward its centroid, so that clusters stay contiguous


def compute_grid_layout(vectors: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return the (N, 2) column and row of each vector: t-SNE, then an optimal assignment to cells."""
    from sklearn.manifold import TSNE  # deferred, as in kmeans.py

    clip_count, dim = vectors.shape
    centroids = np.stack([vectors[labels == label].mean(0) for label in labels])
    # Without jitter and two extra dimensions, identical vectors would give t-SNE zero variance.
    jitter = np.random.default_rng(seed).normal(0, 1e-3, (clip_count, dim + 2))
    points = np.pad(vectors + CENTROID_WEIGHT * (centroids - vectors), ((0, 0), (0, 2))) + jitter
    learning_rate = min(50, clip_count / 2.5)  # scikit-learn's minimum, 50, creates outliers in small sets
    tsne = TSNE(
        perplexity=min(30, clip_count / 3), learning_rate=learning_rate, max_iter=400, random_state=seed
    )
    points = tsne.fit_transform(points)
    row_count = math.ceil((CELLS_PER_CLIP * clip_count) ** 0.5)
    grid_size = np.array([math.ceil(CELLS_PER_CLIP * clip_count / row_count), row_count])
    points = (points - points.min(0)) / np.ptp(points, axis=0).clip(1e-9) * (grid_size - 1)
    cells = np.indices(grid_size.tolist()).reshape(2, -1).T
    _, cell_indices = scipy.optimize.linear_sum_assignment(
        scipy.spatial.distance.cdist(points, cells, "sqeuclidean")
    )
    positions = cells[cell_indices]
    return positions - positions.min(0)
