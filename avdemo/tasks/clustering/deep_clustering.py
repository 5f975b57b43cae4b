"""Deep clustering: alternate k-means with training on its pseudo-labels.

The four methods differ in which modality's clusters supervise each encoder.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.core.choices import ChoiceEnum
from avdemo.tasks.clustering.kmeans import run_kmeans, run_ward_kmeans

# Selected on training and validation clips. The inputs are unit vectors of fixed width for any encoder.
ROUND_COUNT = 6
STEPS_PER_ROUND = 20
OVERCLUSTERING_ROUND_COUNT = 3  # the first rounds use OVERCLUSTERING_FACTOR times k clusters
OVERCLUSTERING_FACTOR = 3
INPUT_NOISE_NORM = 1.5
LOGIT_SCALE = 4.0
LEARNING_RATE = 0.1
MOMENTUM = 0.8
WEIGHT_DECAY = 0.003

# Indices into a list of the two modalities' vectors.
VISUAL = (0,)
AUDIO = (1,)
JOINT = (0, 1)


class Method(ChoiceEnum):
    sdc = "sdc"
    mdc = "mdc"
    cdc = "cdc"
    xdc = "xdc"


# For the visual encoder, then the audio encoder: the modalities whose clusters each of its heads predicts.
LABEL_SOURCES: dict[Method, Sequence[Sequence[tuple[int, ...]]]] = {
    Method.sdc: ([VISUAL], [AUDIO]),
    Method.mdc: ([VISUAL, AUDIO], [VISUAL, AUDIO]),
    Method.cdc: ([JOINT], [JOINT]),
    Method.xdc: ([AUDIO], [VISUAL]),
}


class _ClassificationHead(NamedTuple):
    modality_index: int
    pseudo_labels: Tensor  # (N,)
    prototypes: Tensor  # (cluster_count, D), trained

    def compute_loss(self, embeddings: list[Tensor]) -> Tensor:
        """Class-balanced, so that a large cluster cannot absorb the others."""
        logits = LOGIT_SCALE * embeddings[self.modality_index] @ F.normalize(self.prototypes).T
        return F.cross_entropy(logits, self.pseudo_labels, 1 / self.pseudo_labels.bincount())


def iter_training_rounds(
    inputs: list[Tensor], cluster_count: int, method: Method, seed: int
) -> Iterator[list[Tensor]]:
    """Yield the visual and the audio unit vectors, before training and after each round.

    Each modality's encoder is a residual matrix, initialized to zero.
    """
    generator = torch.Generator().manual_seed(seed)
    matrices = [torch.zeros(vectors.shape[1], vectors.shape[1], requires_grad=True) for vectors in inputs]
    overclustering_count = min(OVERCLUSTERING_FACTOR * cluster_count, max(cluster_count, len(inputs[0]) // 3))
    label_sources = {source for sources in LABEL_SOURCES[method] for source in sources}

    def compute_pseudo_labels(vectors: np.ndarray, round_index: int) -> Tensor:
        if round_index < OVERCLUSTERING_ROUND_COUNT:
            return torch.from_numpy(run_kmeans(vectors, overclustering_count, [seed, round_index]))
        return torch.from_numpy(run_ward_kmeans(vectors, cluster_count, seed))

    embeddings = inputs
    yield embeddings
    for round_index in range(ROUND_COUNT):
        labels_by_source = {
            source: compute_pseudo_labels(
                concatenate_modalities([embeddings[index] for index in source]), round_index
            )
            for source in label_sources
        }
        heads = [
            _create_head(modality_index, embeddings[modality_index], labels_by_source[source])
            for modality_index, sources in enumerate(LABEL_SOURCES[method])
            for source in sources
        ]
        _train_encoders(inputs, matrices, heads, generator)
        embeddings = [vectors.detach() for vectors in _encode_inputs(inputs, matrices, 0.0, generator)]
        yield embeddings


def concatenate_modalities(modality_vectors: list[Tensor]) -> np.ndarray:
    return torch.cat(modality_vectors, 1).numpy()


def _create_head(modality_index: int, embeddings: Tensor, pseudo_labels: Tensor) -> _ClassificationHead:
    """Each round has new clusters and so new heads, whose prototypes start at the centroids."""
    centroids = F.normalize(F.one_hot(pseudo_labels).T.float() @ embeddings)
    return _ClassificationHead(modality_index, pseudo_labels, centroids.requires_grad_())


@torch.enable_grad()
def _train_encoders(
    inputs: list[Tensor], matrices: list[Tensor], heads: list[_ClassificationHead], generator: torch.Generator
) -> None:
    """Update `matrices` in place. The input noise keeps them from memorizing a few hundred clips."""
    optimizer = torch.optim.SGD([*matrices, *(head.prototypes for head in heads)], LEARNING_RATE, MOMENTUM)
    for _ in range(STEPS_PER_ROUND):
        embeddings = _encode_inputs(inputs, matrices, INPUT_NOISE_NORM, generator)
        mean_loss = torch.stack([head.compute_loss(embeddings) for head in heads]).mean()
        penalty = WEIGHT_DECAY * sum(matrix.square().sum() for matrix in matrices)
        optimizer.zero_grad()
        (len(matrices) * mean_loss + penalty).backward()
        optimizer.step()


def _encode_inputs(
    inputs: list[Tensor], matrices: list[Tensor], noise_norm: float, generator: torch.Generator
) -> list[Tensor]:
    embeddings = []
    for vectors, matrix in zip(inputs, matrices, strict=True):
        noise = noise_norm * torch.randn(vectors.shape, generator=generator) / vectors.shape[1] ** 0.5
        noisy_vectors = vectors + noise
        embeddings.append(F.normalize(noisy_vectors + noisy_vectors @ matrix, eps=0.1))
    return embeddings
