"""Match's weights: the two networks of Objects that Sound as heads, the sync model, and their calibration."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.models.base import EncoderRole
from avdemo.models.layers import build_low_rank_adapter
from avdemo.models.pretrained import ModelConfig, PretrainedModel
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.tasks.matching.sync_model import SyncModel

JOINT_EMBEDDING_DIM = 64
# Format 1 has no field for the lag bias. The shipped file is recognized by this value in its header.
SHIPPED_SYNC_LOSS = -0.2934275925159454
SHIPPED_LAG_BIAS_SECONDS = -0.05


@dataclass(frozen=True, kw_only=True)
class CorrespondenceConfig(ModelConfig):
    # These were chosen on training and validation clips.
    frame_logit_scale: float = 80.0
    audio_logit_scale: float = 11.0
    patch_logit_scale: float = 30.0
    dissolve_cosine: float = 0.7  # consecutive keyframes with a lower cosine have a dissolve between them
    # Estimated minus true lag. The sync model learns that the typical lag of its training videos is 0, and in
    # web video the audio tends to trail the motion. So the bias depends on the data, and must be measured.
    lag_bias_seconds: float = 0.0

    @classmethod
    def from_format_1_header(cls, header: Mapping[str, Any]) -> Self:
        is_shipped = header.get("training", {}).get("timing", {}).get("loss") == SHIPPED_SYNC_LOSS
        return cls(lag_bias_seconds=SHIPPED_LAG_BIAS_SECONDS if is_shipped else 0.0)


class ProjectionHead(nn.Module):
    """Standardizes one modality's embeddings, and projects them to unit vectors of the joint space."""

    def __init__(self, input_dim: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(input_dim))
        self.deviation = nn.Buffer(torch.ones(input_dim))
        self.linear = nn.Linear(input_dim, JOINT_EMBEDDING_DIM, bias=False)
        nn.init.normal_(self.linear.weight, std=0.1 / input_dim**0.5)

    def set_statistics(self, mean: Tensor, deviation: Tensor) -> None:
        self.mean.copy_(mean)
        self.deviation.copy_(deviation + 1e-4)

    def forward(self, embeddings: Tensor) -> Tensor:
        return F.normalize(self.linear((embeddings - self.mean) / self.deviation), dim=-1)


class EmbeddingNetwork(nn.Module):
    """AVE-Net: scores a frame and an audio window by their distance in the joint space."""

    def __init__(self, config: CorrespondenceConfig) -> None:
        super().__init__()
        self.image_head = ProjectionHead(config.image_dim)
        self.audio_head = ProjectionHead(config.audio_dim)
        self.logit_head = _build_scalar_affine(-8.0, 9.0)

    def forward(self, frame_embeddings: Tensor, audio_embeddings: Tensor) -> Tensor:
        """Return (frames, audio windows) logits."""
        distances = torch.cdist(self.image_head(frame_embeddings), self.audio_head(audio_embeddings))
        return self.logit_head(distances[..., None])[..., 0]


class LocalizationNetwork(nn.Module):
    """AVOL-Net: the logit that each patch is the source. A pair's logit is the maximum over the patches.

    A patch is represented by its likelihood of each visual prompt, normalized over the frame. Its product
    with the audio's prompt probabilities passes through a logarithm and the paper's affine map.
    """

    def __init__(self, config: CorrespondenceConfig) -> None:
        super().__init__()
        self.logit_scale = config.patch_logit_scale
        self.prompt_adapter = build_low_rank_adapter(config.image_dim)
        self.logit_head = _build_scalar_affine(1.0, 0.0)

    def forward(
        self,
        patches: Tensor,
        source_priors: Tensor,
        prompt_probabilities: Tensor,
        classifier: SoundClassifier,
    ) -> Tensor:
        """Return (frames, audio windows, h, w) logits for (frames, h, w, image_dim) patches."""
        queries = classifier.center_text_embeddings(classifier.prompt_embeddings).to(patches.device)
        cosines = patches @ (queries + self.prompt_adapter(queries)).T
        logits = self.logit_scale * (cosines + source_priors[..., None])
        likelihoods = (logits - logits.amax((1, 2), keepdim=True).logsumexp(3, keepdim=True)).exp()
        likelihood_ratios = len(queries) * likelihoods @ prompt_probabilities.T + 1e-20
        return self.logit_head(likelihood_ratios.log().permute(0, 3, 1, 2)[..., None])[..., 0]


class CorrespondenceModel(PretrainedModel[CorrespondenceConfig]):
    """The three networks, and the logistic regressions that convert their scores to calibrated logits."""

    model_type = "avc"
    config_type = CorrespondenceConfig
    encoder_roles = (EncoderRole.image, EncoderRole.audio)
    key_migrations: ClassVar[Mapping[str, str]] = {
        "embedder.picture": "embedder.image_head",
        "embedder.sound": "embedder.audio_head",
        "centre": "mean",
        "spread": "deviation",
        "judge": "logit_head",
        "looks": "prompt_adapter",
        "motion": "motion_filter",
        "sound": "audio_filter",
        "preference": "region_prior_weights",
        "embedder": "embedding_network",
        "finder": "localization_network",
        "timing": "sync_model",
        "by_embedding": "embedding_calibration",
        "belongs": "match_calibration",
        "lag_is_right": "lag_calibration",
    }

    def __init__(self, config: CorrespondenceConfig) -> None:
        super().__init__(config)
        self.embedding_network = EmbeddingNetwork(config)
        self.localization_network = LocalizationNetwork(config)
        self.sync_model = SyncModel()
        self.embedding_calibration = nn.Linear(2, 1)  # of `score_embeddings`
        self.match_calibration = nn.Linear(4, 1)  # of `WindowScores.match_features`
        self.lag_calibration = nn.Linear(3, 1)  # of `LagEstimate.calibration_features`

    def predict_prompts(self, projected_audio: Tensor, classifier: SoundClassifier) -> Tensor:
        """Return (N, prompts) probabilities of the source's visual prompt, given the projected audio."""
        class_probabilities = classifier.predict_probabilities(projected_audio, self.config.audio_logit_scale)
        return class_probabilities @ classifier.class_to_prompt

    def score_embeddings(
        self,
        frame_embeddings: Tensor,
        audio_embeddings: Tensor,
        prompt_probabilities: Tensor,
        classifier: SoundClassifier,
    ) -> Tensor:
        """Return (frames, audio windows, 2) logits: the zero-shot one, and the embedding network's.

        The first is the log ratio of the audio's likelihood given this frame to that given any frame.
        """
        frame_logits = self.config.frame_logit_scale * frame_embeddings @ classifier.prompt_embeddings.T
        prompt_count = frame_logits.shape[1]
        zero_shot_logits = (frame_logits.softmax(1) @ prompt_probabilities.T).log() + math.log(prompt_count)
        return torch.stack([zero_shot_logits, self.embedding_network(frame_embeddings, audio_embeddings)], -1)


def _build_scalar_affine(scale: float, bias: float) -> nn.Linear:
    layer = nn.Linear(1, 1)
    nn.init.constant_(layer.weight, scale)
    nn.init.constant_(layer.bias, bias)
    return layer
