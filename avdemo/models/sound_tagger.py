"""A multi-label sound classifier: each class has its own probability, and an unknown sound has none high.

Two linear discriminants project the audio embedding: that of a `SoundClassifier`, which was fitted to single
sounds, and one that is fitted to mixtures. A logistic regression on their output gives the probabilities.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.models.sound_model import SPEECH_CLASS, SoundModel, SoundModelConfig


@dataclass(frozen=True, kw_only=True)
class SoundTaggerConfig(SoundModelConfig):
    base_dim: int = 0  # the output width of the single-sound discriminant
    mixture_weight: float = 0.7  # of the mixture discriminant's unit vector, relative to the other's
    logit_scale: float = 10.0  # of the cosines with the prototypes
    min_class_probability: float = 0.5
    detection_logit_offset: float = 0.5  # for search, in which any class at 0.5 is a match
    release_probability: float = 0.25
    faint_speech_probability: float = 0.25
    speech_probability: float = 0.45
    clear_speech_probability: float = 0.9


class SoundTagger(SoundModel[SoundTaggerConfig]):
    """Its K probabilities need not sum to 1."""

    model_type = "sound-tagger"
    config_type = SoundTaggerConfig

    def __init__(self, config: SoundTaggerConfig) -> None:
        super().__init__(config)
        class_count = len(config.class_names)
        projected_dim = config.base_dim + class_count
        self.base_discriminant = nn.Buffer(torch.zeros(config.audio_dim, config.base_dim))
        self.mixture_discriminant = nn.Buffer(torch.zeros(config.audio_dim, class_count))
        self.mixture_offset = nn.Buffer(torch.zeros(class_count))
        self.prototypes = nn.Buffer(torch.zeros(class_count, projected_dim))
        # All classes share these three, so a class with few recordings is calibrated by the others.
        self.similarity_weight = nn.Parameter(torch.tensor(1.0))
        self.competition_weight = nn.Parameter(torch.tensor(0.0))
        self.shared_bias = nn.Parameter(torch.tensor(-5.0))
        self.residual_weight = nn.Parameter(torch.zeros(class_count, projected_dim))
        self.residual_bias = nn.Parameter(torch.zeros(class_count))

    @property
    def speech_thresholds(self) -> tuple[float, float, float]:
        config = self.config
        return config.faint_speech_probability, config.speech_probability, config.clear_speech_probability

    def project_embeddings(self, audio_embeddings: Tensor) -> Tensor:
        standardized = self.standardize_embeddings(audio_embeddings)
        base = F.normalize(standardized @ self.base_discriminant, dim=-1)
        mixture = F.normalize(standardized @ self.mixture_discriminant - self.mixture_offset, dim=-1)
        return F.normalize(torch.cat([base, self.config.mixture_weight * mixture], dim=-1), dim=-1)

    def compute_logits(self, projected: Tensor) -> Tensor:
        similarities = self.config.logit_scale * projected @ self.prototypes.T
        # A strong match also raises the similarity of related classes, which this term discounts.
        competition = similarities.logsumexp(-1, keepdim=True)
        shared = (
            self.similarity_weight * similarities - self.competition_weight * competition + self.shared_bias
        )
        return shared + F.linear(projected, self.residual_weight, self.residual_bias)

    def predict_probabilities(self, projected: Tensor) -> Tensor:
        return torch.sigmoid(self.compute_logits(projected))

    def detect_classes(self, projected: Tensor) -> Tensor:
        return torch.sigmoid(self.compute_logits(projected) - self.config.detection_logit_offset)

    def compute_union_probability(self, probabilities: Tensor) -> Tensor:
        """The maximum, since the classes of one query, such as the instruments of "music", are correlated."""
        return probabilities.amax(1)

    def score_speech(self, projected: Tensor) -> Tensor:
        return self.predict_probabilities(projected)[:, self.class_names.index(SPEECH_CLASS)]
