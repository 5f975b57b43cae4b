"""The losses of Match's three networks. The order of the random draws is part of a seeded training run."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.models.sound_classifier import SoundClassifier
from avdemo.tasks.matching import dataset
from avdemo.tasks.matching.model import EmbeddingNetwork, LocalizationNetwork
from avdemo.tasks.matching.sync_model import (
    MotionRegions,
    SyncModel,
    average_member_scores,
    compute_log_ratios,
)
from avdemo.training.dataset import Example

INPUT_NOISE_STD = 1.0  # in standardized units; without noise, the embedding network memorizes the videos
SAMPLED_REGION_COUNT = 60
MAX_AUDIO_STEPS = 175
MOTION_CROP_FRACTION = 0.65  # of the audio's length
TARGET_SIGMA_STEPS = 2.0
PER_HEAD_LOSS_WEIGHT = 0.7  # against the ensemble's loss; it keeps the heads from co-adapting


def compute_pair_loss(logits: Tensor) -> Tensor:
    """Class-balanced binary cross-entropy of (B, B) logits whose diagonal holds the positives."""
    is_positive = torch.eye(len(logits), dtype=torch.bool, device=logits.device)
    return (F.softplus(-logits[is_positive]).mean() + F.softplus(logits[~is_positive]).mean()) / 2


def compute_embedding_loss(
    network: EmbeddingNetwork, examples: list[Example], rng: np.random.Generator
) -> Tensor:
    keys = dataset.FRAME_EMBEDDINGS_KEY, dataset.AUDIO_EMBEDDINGS_KEY
    inputs = _sample_pairs(examples, keys, rng, _get_device(network))
    if network.training:
        inputs = [
            embeddings
            + INPUT_NOISE_STD * head.deviation * _sample_normal(embeddings.shape, rng, embeddings.device)
            for embeddings, head in zip(inputs, (network.image_head, network.audio_head), strict=True)
        ]
    return compute_pair_loss(network(*inputs))


def compute_localization_loss(
    network: LocalizationNetwork,
    examples: list[Example],
    rng: np.random.Generator,
    classifier: SoundClassifier,
) -> Tensor:
    keys = dataset.PATCHES_KEY, dataset.SOURCE_PRIORS_KEY, dataset.PROMPT_PROBABILITIES_KEY
    inputs = _sample_pairs(examples, keys, rng, _get_device(network))
    return compute_pair_loss(network(*inputs, classifier).amax((2, 3)))


def compute_sync_loss(network: SyncModel, examples: list[Example], rng: np.random.Generator) -> Tensor:
    """The negative log likelihood ratio of the uniformly random position of a motion crop in the audio."""
    losses = []
    for example in examples:
        regions, levels, position = _sample_sync_trial(example, rng, _get_device(network))
        member_scores = network(regions, levels)
        distances = torch.arange(member_scores[0].shape[1], device=levels.device) - position
        target = (-((distances / TARGET_SIGMA_STEPS) ** 2) / 2).exp()[None]
        head_loss = -compute_log_ratios(torch.cat(member_scores), target).mean()
        ensemble_loss = -compute_log_ratios(average_member_scores(member_scores), target).mean()
        losses.append(PER_HEAD_LOSS_WEIGHT * head_loss + (1 - PER_HEAD_LOSS_WEIGHT) * ensemble_loss)
    return torch.stack(losses).mean()


def _sample_sync_trial(
    example: Example, rng: np.random.Generator, device: torch.device
) -> tuple[MotionRegions, Tensor, float]:
    """Return a motion crop, the levels around it, and its position in steps, with random tempo and gains."""
    motion = example[dataset.MOTION_KEY]
    time_scale = np.exp(rng.uniform(-0.25, 0.25))
    region_indices = rng.permutation(len(motion))[:SAMPLED_REGION_COUNT]
    audio_length = min(motion.shape[-1], MAX_AUDIO_STEPS)
    audio_start = rng.integers(motion.shape[-1] - audio_length + 1)
    crop_length = round(MOTION_CROP_FRACTION * audio_length)
    position = rng.integers(audio_length - crop_length + 1)
    crop_start = audio_start + position
    motion = motion[region_indices, :, crop_start : crop_start + crop_length].to(device) * rng.lognormal(
        0, 0.5
    )
    levels = example[dataset.LEVELS_KEY][:, 2 * audio_start : 2 * (audio_start + audio_length)].to(device)
    levels = (levels + 0.4 * _sample_normal((len(levels), 1), rng, device)) * rng.uniform(0.7, 1.3)
    regions = MotionRegions(
        F.interpolate(motion, round(crop_length * time_scale), mode="linear"),
        example[dataset.REGION_ATTRIBUTES_KEY][region_indices].to(device),
    )
    levels = F.interpolate(levels[None], 2 * round(audio_length * time_scale), mode="linear")[0]
    return regions, levels, position * time_scale


def _sample_pairs(
    examples: list[Example], keys: Sequence[str], rng: np.random.Generator, device: torch.device
) -> list[Tensor]:
    """Return a batch for each key, from one random frame-audio pair of each example."""
    indices = [rng.integers(len(example[dataset.FRAME_EMBEDDINGS_KEY])) for example in examples]
    return [
        torch.stack([example[key][index] for example, index in zip(examples, indices, strict=True)]).to(
            device
        )
        for key in keys
    ]


def _sample_normal(shape: Sequence[int], rng: np.random.Generator, device: torch.device) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32)).to(device)


def _get_device(network: nn.Module) -> torch.device:
    return next(network.parameters()).device
