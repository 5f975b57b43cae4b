"""UBoCo: a boundary-contrastive encoder, and recursive parsing of its temporal self-similarity matrix."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from avdemo.models.base import EncoderRole
from avdemo.models.pretrained import ModelConfig, PretrainedModel

RADIUS = 4  # keyframes on each side; with 2, as in the paper, a cutaway splits a scene
POSITIVE_BLOCK_WEIGHT = 0.1  # in the contrastive kernel; at 1, a scene of many shots hides its boundaries
MAX_NEIGHBOR_WEIGHT = 0.1
MIN_EVENT_SECONDS = 2.5
SHORT_EVENT_SECONDS = 8.0
SHORT_EVENT_PENALTY = 0.14  # on a boundary's score, for each factor of e below SHORT_EVENT_SECONDS


@dataclass(frozen=True, kw_only=True)
class EventEncoderConfig(ModelConfig):
    component_count: int = 128  # principal components that are whitened; the others have little variance
    strictest_threshold_offset: float = 0.22  # added to the trained threshold at sensitivity 0
    loosest_threshold: float = 0.03  # at sensitivity 1
    pseudo_label_threshold: float = 0.95  # the score from which training takes a parsed boundary as a label
    # Shots are grouped into scenes. A boundary must remove this much of the video's variance, in a minute.
    scene_cost_seconds: float = 4.0
    scene_cost_exponent: float = 0.5  # of the duration in minutes, by which that cost grows
    min_scene_variance: float = 0.3  # so that the jump cuts of one setting are not amplified into scenes
    min_title_cosine: float = 0.055  # between a chapter's keyframes and a visual prompt
    # The rest is for moment retrieval. A similarity is a keyframe's cosine with a query, partly whitened:
    # the plain cosine is best at whether an object is present, and the whitened one at which scene has it.
    whitened_similarity_weight: float = 0.2
    action_mean_weight: float = 0.7  # the fraction of the mean action sentence subtracted from a query
    match_threshold: float = 0.040  # similarity, in a video of one event
    match_threshold_growth: float = 0.012  # per factor of e in the ratio of all events to matching ones
    max_match_threshold: float = 0.075
    # On the threshold's rise above `match_threshold`. A sentence partly fits more scenes than a word does.
    sentence_growth_factor: float = 1.5
    missing_crop_offset: float = 0.007  # the mean similarity that motion crops add, for a video without them
    borderline_margin: float = 0.01  # around the threshold, within which motion crops decide a match
    example_threshold: float = 0.22  # the whitened cosine with an example image that counts as a match
    example_scale: float = 0.2  # similarity per unit of that cosine
    # A query of a few words is scored by the cosine of its mean-centred embedding with an image's.
    concept_threshold: float = 0.08  # the cosine that counts as `match_threshold`
    concept_scale: float = 0.55  # similarity per unit of that cosine
    hyponym_penalty: float = 0.08  # on the cosine of "a dog", when the query is "an animal"
    competitor_margin: float = 0.02  # by which another colour or animal may fit better without a penalty
    competitor_weight: float = 2.0  # of the penalty, per unit of cosine beyond that margin
    match_score_scale: float = 0.05  # this far above `match_threshold`, a score is 63% of the way to 1
    brief_match_margin: float = 0.022  # this far above the threshold, a match of any duration counts
    long_region_margin: float = 0.04  # this far above a long region's median, a part replaces the region
    # The cost of ending a region, in similarity times seconds: in a shot, at a cut, at an event boundary.
    region_switch_costs: list[float] = field(default_factory=lambda: [0.5, 0.2, 0.0])
    new_shot_cosine: float = 0.3  # of consecutive whitened keyframes
    same_shot_cosine: float = 0.8
    weak_boundary_score: float = 0.65  # up to which a boundary counts as a cut
    clear_boundary_score: float = 0.88
    scene_similarity_deviation: float = 0.03  # typical within a scene; the unit of the window features
    min_similarity_deviation: float = 0.003  # smaller variation in a window is not amplified


class EventEncoder(PretrainedModel[EventEncoderConfig]):
    """Whitens keyframe embeddings, and mixes each with its neighbours of the same event.

    Untrained, it only whitens. It also stores statistics from training: mean text embeddings, and the minimum
    score of a boundary.
    """

    model_type = "uboco"
    config_type = EventEncoderConfig
    encoder_roles = (EncoderRole.image,)
    key_migrations: ClassVar[Mapping[str, str]] = {
        "picture_mean": "image_mean",
        "axes": "components",
        "shrinking": "shrinkage",
        "pull": "neighbor_gate",
    }

    def __init__(self, config: EventEncoderConfig) -> None:
        super().__init__(config)
        self.image_mean = nn.Buffer(torch.zeros(config.image_dim))
        self.text_means = nn.Buffer(torch.zeros(2, config.image_dim))  # of captions, and of action sentences
        self.threshold = nn.Buffer(torch.zeros(()))
        self.components = nn.Buffer(torch.zeros(config.component_count, config.image_dim))
        self.shrinkage = nn.Buffer(torch.zeros(config.component_count))
        hidden_layer = nn.Linear(2, 16)
        output_layer = nn.Linear(16, 1)
        nn.init.zeros_(output_layer.weight)
        nn.init.constant_(output_layer.bias, -4)  # the gate starts almost closed
        self.neighbor_gate = nn.Sequential(hidden_layer, nn.GELU(), output_layer, nn.Sigmoid())

    def whiten_embeddings(self, embeddings: np.ndarray) -> np.ndarray:
        """Return (K, D) unit vectors in which the components that all images share are attenuated."""
        centered = torch.from_numpy(embeddings) - self.image_mean
        removed = (centered @ self.components.T * self.shrinkage) @ self.components
        return F.normalize(centered - removed, dim=-1).numpy()

    def forward(self, whitened: torch.Tensor) -> torch.Tensor:
        """Map (..., K, D) whitened embeddings to event features of the same shape."""
        keyframe_count = whitened.shape[-2]
        padded = F.pad(whitened, (0, 0, RADIUS, RADIUS))
        mixed = whitened
        for shift in (*range(-RADIUS, 0), *range(1, RADIUS + 1)):
            neighbors = padded[..., RADIUS + shift :, :][..., :keyframe_count, :]
            similarity = 4 * (whitened * neighbors).sum(-1, keepdim=True)
            distance = torch.full_like(similarity, abs(shift) / RADIUS)
            gate = self.neighbor_gate(torch.cat([similarity, distance], -1))
            mixed = mixed + MAX_NEIGHBOR_WEIGHT * gate * neighbors
        return F.normalize(mixed, dim=-1)

    @torch.no_grad()
    def encode(self, embeddings: np.ndarray) -> np.ndarray:
        """Map (K, D) keyframe embeddings to event features."""
        return self(torch.from_numpy(self.whiten_embeddings(embeddings))).numpy()


def parse_boundaries(features: np.ndarray, edges: np.ndarray, threshold: float) -> dict[int, float]:
    """Split recursively at the best edge while its score reaches `threshold`.

    Returns each boundary's score by its index in `edges`, in order. Only a band along the diagonal of the
    matrix is computed, so memory is linear in the length.
    """
    band = _compute_diagonal_band(features)
    boundaries = {}
    pending_intervals = [(0, len(features))]
    while pending_intervals:
        start, stop = pending_intervals.pop()
        candidates = np.arange(start + 1, stop)
        shorter_side = np.minimum(edges[candidates] - edges[start], edges[stop] - edges[candidates])
        candidates = candidates[shorter_side >= MIN_EVENT_SECONDS]
        if not len(candidates):
            continue
        scores = _apply_contrastive_kernel(band, candidates, start, stop)
        if scores.max() >= threshold:
            best = int(candidates[scores.argmax()])
            boundaries[best] = float(scores.max())
            pending_intervals += [(start, best), (best, stop)]
    return dict(sorted(boundaries.items()))


def prune_boundaries(
    features: np.ndarray, edges: np.ndarray, boundaries: Iterable[int], threshold: float
) -> list[int]:
    """Rescore each boundary between its neighbours, and drop the weakest while it is below `threshold`.

    A short event needs a higher score than a long one, since it may be a cutaway.
    """
    band = _compute_diagonal_band(features)
    kept = [0, *boundaries, len(features)]

    def score_boundary(index: int) -> float:
        start, middle, stop = kept[index : index + 3]
        seconds = min(edges[middle] - edges[start], edges[stop] - edges[middle], SHORT_EVENT_SECONDS)
        kernel_score = _apply_contrastive_kernel(band, np.array([middle]), start, stop)[0]
        return kernel_score + SHORT_EVENT_PENALTY * np.log(seconds / SHORT_EVENT_SECONDS)

    scores = [score_boundary(index) for index in range(len(kept) - 2)]
    while scores:
        weakest = int(np.argmin(scores))
        if scores[weakest] >= threshold:
            break
        del kept[weakest + 1]
        del scores[weakest]
        for index in range(max(weakest - 1, 0), min(weakest + 1, len(scores))):
            scores[index] = score_boundary(index)
    return kept[1:-1]


def _compute_diagonal_band(features: np.ndarray) -> np.ndarray:
    """Return (K, 2 RADIUS, 2 RADIUS): the self-similarity block around the edge that starts each keyframe."""
    padded = np.pad(features, ((RADIUS, RADIUS - 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * RADIUS, axis=0)
    return windows.transpose(0, 2, 1) @ windows


def _apply_contrastive_kernel(band: np.ndarray, candidates: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Average over the interval's own keyframes only, since zero padding would score highly at its ends."""
    indices = candidates[:, None] + np.arange(-RADIUS, RADIUS)
    is_before = (start <= indices) & (indices < candidates[:, None])
    is_after = (candidates[:, None] <= indices) & (indices < stop)
    sides = np.stack([is_before, is_after], 1)
    weights = sides / sides.sum(2, keepdims=True)
    blocks = weights @ band[candidates] @ weights.transpose(0, 2, 1)
    within = (blocks[:, 0, 0] + blocks[:, 1, 1]) / 2
    return 1 - POSITIVE_BLOCK_WEIGHT + POSITIVE_BLOCK_WEIGHT * within - blocks[:, 0, 1]
