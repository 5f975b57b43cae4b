"""The losses of the localizers, none of which needs a label. `dataset.py` describes the examples."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.tasks.localization.model import SimilarityHead
from avdemo.tasks.localization.pairs import HALF_SIDE, compose_pairs
from avdemo.tasks.localization.synchrony import SynchronyModel, correlate_signals
from avdemo.tasks.localization.trimap import (
    COSINE_GAIN,
    COSINE_OFFSET,
    NEGATIVE_THRESHOLD,
    POSITIVE_THRESHOLD,
)
from avdemo.training.dataset import Example

# The temperatures of the LVS paper.
MASK_TEMPERATURE = 0.03
LOSS_TEMPERATURE = 0.07
OBJECT_FRACTION = 0.2  # of a half of a composed image: the patches that count as its object

REGIONS_PER_STEP = 96
EXCERPT_FRACTION = 0.65  # of an example's length
NO_SYNC_PRIOR = 0.3  # the expected fraction of examples without any synchrony, which must not be memorized
SYNC_TOLERANCE_STEPS = 1
REGION_LOGIT_SCALE = 15.0
LAG_LOGIT_SCALE = 10.0


def compute_trimap_loss(similarity: Tensor) -> Tensor:
    """Return the loss of LVS for (B, B, P) similarities of image i's P positions to audio j.

    An image's most similar positions should outscore both its least similar ones and every other audio.
    """
    matched = similarity.diagonal().T
    positive_masks = torch.sigmoid((similarity - POSITIVE_THRESHOLD) / MASK_TEMPERATURE)
    negative_masks = torch.sigmoid((NEGATIVE_THRESHOLD - matched) / MASK_TEMPERATURE)
    pair_scores = _compute_weighted_mean(similarity, positive_masks)
    hard_negatives = _compute_weighted_mean(matched, negative_masks)
    # Each row has its positive on the diagonal, so an image's own audio is never an easy negative.
    logits = torch.cat([pair_scores, hard_negatives[:, None]], 1) / LOSS_TEMPERATURE
    return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device))


def compute_masked_trimap_loss(similarity: Tensor, appearance: Tensor, is_source: Tensor) -> Tensor:
    """Return the tri-map loss of images whose (P,) mask `is_source` marks the part that the audio is from.

    The positive is the object of that part, found by (B, P) `appearance` so that the head cannot shrink it.
    It should outscore, in (B, P) `similarity`, that part's background and the best patches outside it.
    """
    source = similarity[:, is_source]
    source_appearance = appearance[:, is_source]
    silent = similarity[:, ~is_source]
    scores = [
        _compute_weighted_mean(source, _compute_object_masks(source_appearance)),
        _compute_weighted_mean(source, _compute_object_masks(-source_appearance)),
        _compute_weighted_mean(silent, _compute_object_masks(silent.detach())),
    ]
    return -(torch.stack(scores, 1) / LOSS_TEMPERATURE).log_softmax(1)[:, 0].mean()


def _compute_object_masks(similarity: Tensor) -> Tensor:
    thresholds = similarity.quantile(1 - OBJECT_FRACTION, -1, keepdim=True)
    return torch.sigmoid((similarity - thresholds) / MASK_TEMPERATURE)


def _compute_weighted_mean(scores: Tensor, weights: Tensor) -> Tensor:
    return (scores * weights).sum(-1) / weights.sum(-1).clamp(min=1e-20)


def compute_pair_loss(head: SimilarityHead, examples: list[Example], rng: np.random.Generator) -> Tensor:
    """Return the masked tri-map loss of each example beside a silent object."""
    patches, flow = compose_pairs(examples, rng)
    queries = head.embed_queries(torch.stack([example["query"] for example in examples]))[..., None]
    similarity = COSINE_GAIN * (head.embed_patches(patches, flow) @ queries)[..., 0]
    appearance = COSINE_GAIN * (F.normalize(patches.flatten(1, 2), dim=-1) @ queries.detach())[..., 0]
    is_source = torch.arange(similarity.shape[1], device=similarity.device) % (2 * HALF_SIDE) < HALF_SIDE
    return compute_masked_trimap_loss(similarity, appearance, is_source)


def compute_similarity_loss(
    head: SimilarityHead, examples: list[Example], rng: np.random.Generator
) -> Tensor:
    queries = head.embed_queries(torch.stack([example["query"] for example in examples]))
    flow_dim, *grid_shape = examples[0]["flow"].shape  # examples of another aspect ratio are resized to it
    channels = [torch.cat([example["patches"].permute(2, 0, 1), example["flow"]]) for example in examples]
    batch = torch.cat([F.interpolate(grid[None], grid_shape) for grid in channels])
    keys = head.embed_patches(batch[:, :-flow_dim].permute(0, 2, 3, 1), batch[:, -flow_dim:])
    return compute_trimap_loss(COSINE_OFFSET + COSINE_GAIN * torch.einsum("ipd,jd->ijp", keys, queries))


def compute_adapter_loss(head: SimilarityHead, examples: list[Example], rng: np.random.Generator) -> Tensor:
    """Return the tri-map loss of the examples alone plus that of composed pairs."""
    return compute_similarity_loss(head, examples, rng) + compute_pair_loss(head, examples, rng)


def compute_synchrony_loss(
    model: SynchronyModel, examples: list[Example], rng: np.random.Generator
) -> Tensor:
    """Classify the position in the audio of an excerpt of the motion, by its best regions' correlation.

    Every position is equally likely. With circular shifts of whole sequences instead, both networks learn to
    signal their first step, and match on that.
    """
    losses = []
    for example in examples:
        region_indices = rng.permutation(len(example["motion"]))[:REGIONS_PER_STEP]
        step_count = example["motion"].shape[-1]
        length = round(EXCERPT_FRACTION * step_count)
        start = int(rng.integers(step_count - length + 1))
        excerpt = example["motion"][region_indices, :, start : start + length]
        motion = model.encode_motion(excerpt * rng.lognormal(0, 0.5))
        audio = model.encode_audio(example["sound"] * rng.uniform(0.7, 1.3))
        window = motion.new_full((length, 1), 1 / length)
        correlations = correlate_signals(motion, audio.unfold(1, length, 1).transpose(0, 1), window)[..., 0]
        lag_scores = (REGION_LOGIT_SCALE * correlations).logsumexp(1) / REGION_LOGIT_SCALE
        correct_lags = slice(max(start - SYNC_TOLERANCE_STEPS, 0), start + SYNC_TOLERANCE_STEPS + 1)
        probability = (LAG_LOGIT_SCALE * lag_scores).softmax(0)[correct_lags].sum()
        chance_probability = len(lag_scores[correct_lags]) / len(lag_scores)
        losses.append(-((1 - NO_SYNC_PRIOR) * probability + NO_SYNC_PRIOR * chance_probability).log())
    return torch.stack(losses).mean()
