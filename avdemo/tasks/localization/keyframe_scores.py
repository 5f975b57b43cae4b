"""What the keyframes show, and the similarity of their patches to a source's query."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.features.dense_video import VideoFeatures
from avdemo.models.sound_model import SoundModel
from avdemo.tasks.localization.config import LocalizerConfig
from avdemo.tasks.localization.model import Localizer, pool_patch_flow

REGION_SIDE = 3  # patches
REGION_STRIDE = 2
BORDER_NEIGHBOR_COUNT = 12  # the most similar border patches, whose mean cosine is a patch's border prior
REFINEMENT_FOCUS = 2.0  # logits per standard deviation of a first map, to pool the patches under it


@dataclass(frozen=True)
class VisualEvidence:
    """J keyframes of P patches against L visual prompts. It does not depend on the audio."""

    patches: Tensor  # (J, h, w, D)
    prompt_queries: Tensor  # (L, D) centred unit vectors
    patch_cosines: Tensor  # (J, P, L)
    # (J, L) log ratios of each prompt's probability to its uniform prior: given the keyframe as a whole, and
    # given its small regions as well.
    frame_log_ratios: Tensor
    log_ratios: Tensor

    @classmethod
    def from_video(
        cls, video: VideoFeatures, prompt_embeddings: Tensor, classifier: SoundModel, config: LocalizerConfig
    ) -> Self:
        patches = torch.from_numpy(video.patches).float()
        prompt_queries = classifier.center_text_embeddings(prompt_embeddings)
        patch_cosines = patches.flatten(1, 2) @ prompt_queries.T
        frame_cosines = torch.from_numpy(video.keyframe_embeddings).float() @ prompt_embeddings.T
        logits = config.frame_logit_scale * frame_cosines + config.patch_logit_scale * patch_cosines.amax(1)
        # In the whole frame, the main object takes the probability from every other. In a region it does not.
        region_cosines = F.avg_pool2d(
            patch_cosines.mT.unflatten(2, patches.shape[1:3]), REGION_SIDE, REGION_STRIDE
        )
        region_peaks = (config.region_logit_scale * region_cosines).softmax(1).amax((2, 3))
        probabilities = logits.softmax(1).lerp(F.normalize(region_peaks, p=1), config.region_evidence_weight)
        log_ratios = (len(prompt_embeddings) * probabilities).clamp(min=1e-30).log()
        frame_log_ratios = logits.log_softmax(1) + math.log(len(prompt_embeddings))
        return cls(patches, prompt_queries, patch_cosines, frame_log_ratios, log_ratios)

    def compute_posteriors(self, prompt_probabilities: Tensor, weight: float) -> Tensor:
        """Return (J, S, L) distributions in which the image decides between prompts that sound alike."""
        return F.normalize(prompt_probabilities * (weight * self.log_ratios[:, None]).exp(), p=1, dim=-1)


def pool_log_ratios(log_ratios: Tensor, prompt_probabilities: Tensor) -> Tensor:
    """Return (J, S): the log of the expected ratio, for (J, L) `log_ratios` and (J, S, L) distributions."""
    return (prompt_probabilities @ log_ratios.exp()[..., None])[..., 0].clamp(min=1e-9).log()


@dataclass(frozen=True)
class PatchScores:
    """One keyframe's (S, h, w) maps for S sources."""

    appearance: Tensor  # cosines with the queries
    attended: Tensor  # the same after the flow attention
    scores: Tensor  # with the priors


def score_keyframe(
    video: VideoFeatures,
    keyframe_index: int,
    evidence: VisualEvidence,
    posteriors: Tensor,
    localizer: Localizer,
    classifier: SoundModel,
    refinement_weight: float,
) -> PatchScores:
    """Score a keyframe's patches for the (S, L) `posteriors` over the prompts.

    A misheard sound often finds the right object by a poor query. So the prompts that best describe the
    region under a first map join the query, with `refinement_weight`, and outline that object.
    """
    config = localizer.config
    head = localizer.similarity_head
    patches = evidence.patches[keyframe_index]
    flow = pool_patch_flow(video, int(video.is_keyframe.nonzero()[0][keyframe_index]))
    keys = head.embed_patches(patches[None], flow[None])[0]
    border_saliency = torch.from_numpy(video.border_saliency[keyframe_index])
    prior = classifier.compute_source_prior(patches, border_saliency).flatten()
    prior -= config.border_prior_weight * compute_border_similarity(patches)

    def embed_distributions(distributions: Tensor) -> Tensor:
        return head.embed_queries(F.normalize(distributions @ evidence.prompt_queries, dim=-1))

    queries = embed_distributions(posteriors)
    first_scores = queries @ keys.T + prior
    attention = (REFINEMENT_FOCUS * F.layer_norm(first_scores, prior.shape, eps=1e-8)).softmax(1)
    contrasts = (attention - 1 / len(prior)) @ evidence.patch_cosines[keyframe_index]
    region_queries = embed_distributions((config.refinement_logit_scale * contrasts).softmax(1))
    queries = F.normalize(queries.lerp(region_queries, refinement_weight), dim=-1)
    appearance = queries @ F.normalize(patches.flatten(0, 1), dim=-1).T
    attended = queries @ keys.T
    return PatchScores(
        *(maps.unflatten(1, patches.shape[:2]) for maps in (appearance, attended, attended + prior))
    )


def compute_border_similarity(patches: Tensor) -> Tensor:
    """Return (h * w,): how much each of (h, w, D) patches resembles the top and side borders, as walls do.

    The bottom border is left out, since people and instruments are often cut by it.
    """
    centered = F.normalize(patches - patches.mean((0, 1)), dim=-1, eps=1e-3)
    border = torch.cat([centered[0], centered[1:, 0], centered[1:, -1]])
    return (centered.flatten(0, 1) @ border.T).topk(BORDER_NEIGHBOR_COUNT).values.mean(1)
