"""AVSA's heads: for each modality, a transformer that translates viewpoint tokens to the other modality."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.core.choices import ChoiceEnum
from avdemo.models.base import EncoderRole
from avdemo.models.pretrained import ModelConfig, PretrainedModel
from avdemo.tasks.spatial.audio_features import AUDIO_STATISTIC_COUNT

MODEL_DIM = 64
SEMANTIC_DIM = 48  # principal axes of the text embedding space
VISUAL_STATISTIC_COUNT = 9
LAYER_COUNT = 2
TEMPERATURE = 0.07
# Output multipliers, which scale a layer's effective learning rate. Layers that mix the semantic features
# must learn slowly, or they overfit a hundred clips.
FAST_LAYER_SCALE = 10.0
SLOW_LAYER_SCALE = 0.05
INITIAL_SOURCE_WEIGHT = 0.3  # of a modality's first statistic, which indicates that a source is present


class Stage(ChoiceEnum):
    """AVSA's training stages."""

    correspondence = "correspondence"
    alignment = "alignment"


@dataclass(frozen=True, kw_only=True)
class AvsaConfig(ModelConfig):
    """These were chosen on scenes of training and validation clips."""

    # They keep the norm of the semantic features below that of the constant component of `TokenEncoder`.
    visual_semantic_scale: float = 0.12
    audio_semantic_scale: float = 2.0
    patch_logit_scale: float = 15.0
    audio_logit_scale: float = 11.0
    background_prior_weight: float = 0.3
    saliency_prior_weight: float = 0.12
    min_class_probability: float = 0.2  # below it, a source is named "unknown sound"


class ViewpointTokens(NamedTuple):
    """K viewpoints, with any batch axes. A token is SEMANTIC_DIM shared features, followed by statistics."""

    visual: Tensor  # (..., yaws, K, SEMANTIC_DIM + VISUAL_STATISTIC_COUNT)
    audio: Tensor  # (..., K, SEMANTIC_DIM + AUDIO_STATISTIC_COUNT)
    source_mask: Tensor  # (..., K) 1 for a source, and otherwise 0


class TokenEncoder(nn.Module):
    """Maps one modality's tokens to unit vectors: targets, and predictions of the other modality's targets.

    Both are initialized to the zero-shot answer. They have a constant component on `constant_axis`, which the
    other modality does not use; without it, normalization would amplify a nearly empty viewpoint.
    """

    def __init__(self, statistic_count: int, constant_axis: int, has_translator: bool) -> None:
        super().__init__()
        self.log_gain = nn.Parameter(torch.zeros(()))
        self.statistics_projection = nn.Linear(statistic_count, MODEL_DIM - SEMANTIC_DIM)
        with torch.no_grad():
            self.statistics_projection.weight *= 0.1 / FAST_LAYER_SCALE
            self.statistics_projection.weight[-1, 0] = INITIAL_SOURCE_WEIGHT / FAST_LAYER_SCALE
            self.statistics_projection.bias.zero_()
            self.statistics_projection.bias[constant_axis] = 1 / FAST_LAYER_SCALE
        self.target_head = _build_zero_linear()
        self.prediction_head = _build_zero_linear()
        # Built even if unused, since skipping it would change the random initialization for a seed.
        layers = [
            nn.TransformerEncoderLayer(MODEL_DIM, 1, 2 * MODEL_DIM, batch_first=True)
            for _ in range(LAYER_COUNT)
        ]
        self.translator = nn.Sequential(*layers, _build_zero_linear()) if has_translator else None

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, K, MODEL_DIM) targets and predictions for N unordered sets of K tokens."""
        semantic_features = (FAST_LAYER_SCALE * self.log_gain).exp() * tokens[..., :SEMANTIC_DIM]
        statistics = FAST_LAYER_SCALE * self.statistics_projection(tokens[..., SEMANTIC_DIM:])
        hidden_states = torch.cat([semantic_features, statistics], -1)
        translated_states = hidden_states
        if self.translator:
            translated_states = hidden_states + SLOW_LAYER_SCALE * self.translator(hidden_states)
        targets = hidden_states + SLOW_LAYER_SCALE * self.target_head(hidden_states)
        predictions = translated_states + SLOW_LAYER_SCALE * self.prediction_head(translated_states)
        return F.normalize(targets, dim=-1), F.normalize(predictions, dim=-1)


class AvsaNetwork(nn.Module):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        has_translator = stage is Stage.alignment
        self.visual_encoder = TokenEncoder(VISUAL_STATISTIC_COUNT, 0, has_translator)
        self.audio_encoder = TokenEncoder(AUDIO_STATISTIC_COUNT, 1, has_translator)
        self.calibration = nn.Buffer(torch.tensor([1.0, 0.0, 0.0]))  # for `compute_calibration_features`

    def forward(self, visual_tokens: Tensor, audio_tokens: Tensor) -> Tensor:
        """Return (..., yaws, audio viewpoints, visual viewpoints) logits, averaged over both translations."""
        visual_targets, audio_predictions = (
            output.unflatten(0, visual_tokens.shape[:-2])
            for output in self.visual_encoder(visual_tokens.flatten(0, -3))
        )
        audio_targets, visual_predictions = (
            output.view(*audio_tokens.shape[:-2], 1, -1, MODEL_DIM)
            for output in self.audio_encoder(audio_tokens.reshape(-1, *audio_tokens.shape[-2:]))
        )
        cosine_sums = visual_predictions @ visual_targets.mT + audio_targets @ audio_predictions.mT
        return cosine_sums / (2 * TEMPERATURE)

    def score_alignment(self, tokens: ViewpointTokens) -> tuple[Tensor, Tensor]:
        """Return (yaws, K, K) probabilities of a view given a beam, and (yaws,) log likelihood ratios."""
        logits = self(tokens.visual, tokens.audio)
        log_ratios = compute_calibration_features(logits, tokens.source_mask) @ self.calibration
        return logits.softmax(-1), log_ratios


class AvsaModel(PretrainedModel[AvsaConfig]):
    """The network after each training stage."""

    model_type = "avsa"
    config_type = AvsaConfig
    encoder_roles = (EncoderRole.image, EncoderRole.audio)
    key_migrations: ClassVar[Mapping[str, str]] = {
        "axes": "semantic_axes",
        "picture": "visual_encoder",
        "sound": "audio_encoder",
        "gain": "log_gain",
        "cues": "statistics_projection",
        "target": "target_head",
        "prediction": "prediction_head",
    }

    def __init__(self, config: AvsaConfig) -> None:
        super().__init__(config)
        self.semantic_axes = nn.Buffer(torch.zeros(config.image_dim, SEMANTIC_DIM))
        self.correspondence = AvsaNetwork(Stage.correspondence)
        self.alignment = AvsaNetwork(Stage.alignment)

    def get_network(self, stage: Stage) -> AvsaNetwork:
        return getattr(self, stage)


def compute_yaw_scores(logits: Tensor, source_mask: Tensor) -> Tensor:
    """Return (..., yaws): the sum over the sources of the logit of a viewpoint's beam with its view."""
    return (logits.diagonal(dim1=-2, dim2=-1) * source_mask[..., None, :]).sum(-1)


def compute_calibration_features(logits: Tensor, source_mask: Tensor) -> Tensor:
    """Return (..., yaws, 3): the yaw's score minus the mean score, the source count, and 1."""
    scores = compute_yaw_scores(logits, source_mask)
    source_counts = source_mask.sum(-1, keepdim=True).expand_as(scores)
    return torch.stack([scores - scores.mean(-1, keepdim=True), source_counts, torch.ones_like(scores)], -1)


def _build_zero_linear() -> nn.Linear:
    layer = nn.Linear(MODEL_DIM, MODEL_DIM)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
