"""The interface of the sound classifiers, and their map from classes to the image encoder's text embeddings.

Each class has a few visual prompts ("a violin", "a person playing the violin"), so class probabilities give a
distribution over prompts.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.models.base import EncoderRole
from avdemo.models.pretrained import ModelConfig, PretrainedModel

SPEECH_CLASS = "speech"


@dataclass(frozen=True, kw_only=True)
class SoundModelConfig(ModelConfig):
    class_names: list[str] = field(default_factory=list)
    visual_prompts: list[str] = field(default_factory=list)
    background_count: int = 12
    # The audio encoder's input length. Each sample is encoded once, and windows are pooled from the output.
    # With None, each of the overlapping windows is encoded separately, which costs four times as much.
    context_seconds: float | None = None
    min_class_probability: float = 0.2  # a sound is unknown if no class reaches it
    release_probability: float = 0.1  # hysteresis of a search: a moment continues down to this
    smoothing_seconds: float = 1.5  # time constant of the averaging of similar windows
    smoothing_affinity_scale: float = 3.0  # how strongly temporal smoothing prefers similar windows
    # Weights of the weak priors on a source's position, in units of a patch's cosine.
    background_prior_weight: float = 0.3
    saliency_prior_weight: float = 0.12
    center_prior_weight: float = 0.02


class SoundModel[Config: SoundModelConfig](PretrainedModel[Config], ABC):
    """K sound classes and L visual prompts. The public API calls it the `projection`."""

    encoder_roles = (EncoderRole.image, EncoderRole.audio)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        prompt_count = len(config.visual_prompts)
        self.mean = nn.Buffer(torch.zeros(config.audio_dim))
        self.deviation = nn.Buffer(torch.ones(config.audio_dim))
        # P(prompt | class)
        self.class_to_prompt = nn.Buffer(torch.zeros(len(config.class_names), prompt_count))
        self.prompt_embeddings = nn.Buffer(torch.zeros(prompt_count, config.image_dim))  # unit rows
        # Text embeddings of silent backgrounds, such as walls.
        self.background_embeddings = nn.Buffer(torch.zeros(config.background_count, config.image_dim))

    @property
    def class_names(self) -> list[str]:
        return self.config.class_names

    @property
    def visual_prompts(self) -> list[str]:
        return self.config.visual_prompts

    @property
    @abstractmethod
    def speech_thresholds(self) -> tuple[float, float, float]:
        """The values of `score_speech` for faint, ordinary and clear speech."""

    @abstractmethod
    def project_embeddings(self, audio_embeddings: Tensor) -> Tensor:
        """Map (N, audio_dim) embeddings to (N, P) unit vectors, which may be compared and averaged."""

    @abstractmethod
    def predict_probabilities(self, projected: Tensor) -> Tensor:
        """Return (N, K) class probabilities for the output of `project_embeddings`."""

    @abstractmethod
    def detect_classes(self, projected: Tensor) -> Tensor:
        """Return (N, K) probabilities for search: from 0.5 a class matches, and an unknown sound has none."""

    @abstractmethod
    def compute_union_probability(self, probabilities: Tensor) -> Tensor:
        """Return the (N,) probability that at least one of the classes of (N, C) `probabilities` is heard."""

    @abstractmethod
    def score_speech(self, projected: Tensor) -> Tensor:
        """Return (N,) scores that stay high for speech under a louder sound."""

    def standardize_embeddings(self, audio_embeddings: Tensor) -> Tensor:
        return (audio_embeddings.float() - self.mean) / self.deviation

    def center_text_embeddings(self, text_embeddings: Tensor) -> Tensor:
        """Return unit queries without the component that all texts share, which would dominate cosines."""
        return F.normalize(text_embeddings - self.prompt_embeddings.mean(0), dim=-1)

    def compute_source_prior(self, patches: Tensor, border_saliency: Tensor) -> Tensor:
        """Return (..., h, w) offsets to the cosines of (..., h, w, D) patches: where sources tend to be."""
        rows, columns = border_saliency.shape[-2:]
        center_distance = torch.linspace(-1, 1, rows)[:, None] ** 2 + torch.linspace(-1, 1, columns) ** 2
        background = (patches @ self.center_text_embeddings(self.background_embeddings).T).amax(-1)
        return (
            self.config.saliency_prior_weight * border_saliency.float()
            - self.config.background_prior_weight * background
            - self.config.center_prior_weight * center_distance.to(patches.device)
        )
