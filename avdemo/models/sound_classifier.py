"""A linear, single-label sound classifier.

Linear discriminant analysis takes audio embeddings to a space in which each class has a prototype. The heads
of Match, Emotion, Cluster and 360° are trained in that space.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.models.sound_model import SPEECH_CLASS, SoundModel, SoundModelConfig


@dataclass(frozen=True, kw_only=True)
class SoundClassifierConfig(SoundModelConfig):
    logit_scale: float = 14.0  # from cosines with the prototypes to probabilities; calibrated on real clips
    # Cosines with the speech prototype. Unlike its probability, they stay high under a louder sound.
    faint_speech_cosine: float = 0.25
    speech_cosine: float = 0.4
    clear_speech_cosine: float = 0.7
    # For search: the cosine of "none of these", without which any noise would count as its nearest class.
    unknown_class_cosine: float = 0.5

    @classmethod
    def from_format_1_header(cls, header: Mapping[str, Any]) -> Self:
        return cls(class_names=header["sounds"], visual_prompts=header["looks"])


class SoundClassifier(SoundModel[SoundClassifierConfig]):
    """Its K probabilities sum to 1."""

    model_type = "sound-projection"
    config_type = SoundClassifierConfig
    key_migrations: ClassVar[Mapping[str, str]] = {
        "shown_as": "class_to_prompt",
        "looks": "prompt_embeddings",
        "backdrops": "background_embeddings",
    }

    def __init__(self, config: SoundClassifierConfig) -> None:
        super().__init__(config)
        class_count = len(config.class_names)
        self.discriminant = nn.Buffer(torch.zeros(config.audio_dim, class_count))
        self.prototypes = nn.Buffer(torch.eye(class_count))  # unit rows

    @property
    def speech_thresholds(self) -> tuple[float, float, float]:
        return self.config.faint_speech_cosine, self.config.speech_cosine, self.config.clear_speech_cosine

    def project_embeddings(self, audio_embeddings: Tensor) -> Tensor:
        return F.normalize(self.standardize_embeddings(audio_embeddings) @ self.discriminant, dim=-1)

    def predict_probabilities(self, projected: Tensor, logit_scale: float | None = None) -> Tensor:
        return ((logit_scale or self.config.logit_scale) * projected @ self.prototypes.T).softmax(-1)

    def detect_classes(self, projected: Tensor) -> Tensor:
        cosines = F.pad(projected @ self.prototypes.T, (0, 1), value=self.config.unknown_class_cosine)
        return (self.config.logit_scale * cosines).softmax(1)[:, :-1]

    def compute_union_probability(self, probabilities: Tensor) -> Tensor:
        return probabilities.sum(1).clamp(0, 1)

    def score_speech(self, projected: Tensor) -> Tensor:
        return projected @ self.prototypes[self.class_names.index(SPEECH_CLASS)]
