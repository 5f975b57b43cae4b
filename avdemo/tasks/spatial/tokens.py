"""AVSA's tokens: each viewpoint's audio, and its view at every candidate yaw of the sound field."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.models.sound_classifier import SoundClassifier
from avdemo.tasks.spatial.audio_features import BeamFeatures
from avdemo.tasks.spatial.geometry import angles_to_vectors, compute_spherical_kernel, vectors_to_angles
from avdemo.tasks.spatial.model import SEMANTIC_DIM, AvsaConfig, AvsaModel, ViewpointTokens
from avdemo.tasks.spatial.visual_features import VIEW_FOV_DEGREES, RingFeatures
from avdemo.tasks.spatial.yaw import YAW_ANGLES

# These were chosen on scenes of training and validation clips.
NARROW_POOLING_DEGREES = 8
WIDE_POOLING_DEGREES = 16
MAX_ELEVATION_DEGREES = VIEW_FOV_DEGREES[1] / 2  # the views end there


def build_tokens(
    ring: RingFeatures, beams: BeamFeatures, classifier: SoundClassifier, model: AvsaModel
) -> ViewpointTokens:
    """Express both modalities as weighted sums of the visual prompts, with statistics appended."""
    config = model.config
    prompt_queries = classifier.center_text_embeddings(classifier.prompt_embeddings)
    prompt_coordinates = prompt_queries @ model.semantic_axes

    source_mask = torch.from_numpy(beams.is_source).float()
    projected_audio = classifier.project_embeddings(torch.from_numpy(beams.embeddings))
    class_probabilities = classifier.predict_probabilities(projected_audio, config.audio_logit_scale)
    prompt_probabilities = source_mask[:, None] * class_probabilities @ classifier.class_to_prompt
    audio_semantics = config.audio_semantic_scale * prompt_probabilities @ prompt_coordinates

    prompt_ratios, visual_statistics = _pool_patches(
        ring, beams.viewpoints, prompt_queries, classifier, config
    )
    visual_semantics = config.visual_semantic_scale * (prompt_ratios.sqrt() - 1) @ prompt_coordinates
    return ViewpointTokens(
        visual=torch.cat([visual_semantics, visual_statistics], -1),
        audio=torch.cat([audio_semantics, torch.from_numpy(beams.statistics)], -1),
        source_mask=source_mask,
    )


def compute_semantic_axes(classifier: SoundClassifier) -> Tensor:
    """Return the (image_dim, SEMANTIC_DIM) whitened principal axes of the visual prompts."""
    prompt_queries = classifier.center_text_embeddings(classifier.prompt_embeddings)
    _, singular_values, axes = torch.linalg.svd(prompt_queries, full_matrices=False)
    whitened_axes = (axes.T / singular_values.clamp(min=0.1))[:, :SEMANTIC_DIM]
    return F.pad(whitened_axes, (0, SEMANTIC_DIM - whitened_axes.shape[1]))


def _pool_patches(
    ring: RingFeatures,
    viewpoints: np.ndarray,
    prompt_queries: Tensor,
    classifier: SoundClassifier,
    config: AvsaConfig,
) -> tuple[Tensor, Tensor]:
    """Pool the patches around each viewpoint at each yaw.

    Returns (yaws, K, prompts) likelihoods relative to their mean over all prompts and directions, and
    (yaws, K, VISUAL_STATISTIC_COUNT) statistics.
    """
    patches = torch.from_numpy(ring.patches).float()
    saliency = torch.from_numpy(ring.border_saliency).float()
    motion = torch.from_numpy(ring.motion).float()
    patch_weights = torch.from_numpy(ring.weights).float()
    azimuths, elevations = vectors_to_angles(viewpoints)
    centers = angles_to_vectors(
        azimuths + YAW_ANGLES[:, None], elevations.clip(-MAX_ELEVATION_DEGREES, MAX_ELEVATION_DEGREES)
    )

    def compute_pooling_weights(sigma_degrees: float) -> Tensor:
        kernel = torch.from_numpy(compute_spherical_kernel(centers, ring.directions, sigma_degrees)).float()
        return F.normalize(kernel * patch_weights, p=1, dim=-1, eps=0)

    narrow_weights = compute_pooling_weights(NARROW_POOLING_DEGREES)
    wide_weights = compute_pooling_weights(WIDE_POOLING_DEGREES)
    global_weights = patch_weights / patch_weights.sum()

    background = (patches @ classifier.center_text_embeddings(classifier.background_embeddings).T).amax(1)
    priors = config.saliency_prior_weight * saliency - config.background_prior_weight * background
    patch_ratios = (config.patch_logit_scale * (patches @ prompt_queries.T + priors[:, None])).exp()
    patch_ratios /= (global_weights @ patch_ratios).mean()
    # The factors give the statistics similar ranges.
    statistics = torch.stack([patch_ratios.mean(1).log(), 5 * saliency, 10 * background, motion.log1p()], 1)
    statistics -= global_weights @ statistics
    prompt_ratios = narrow_weights @ patch_ratios
    peak_log_ratios = prompt_ratios.amax(-1, keepdim=True).log() / 3
    return prompt_ratios, torch.cat(
        [narrow_weights @ statistics, wide_weights @ statistics, peak_log_ratios], -1
    )
