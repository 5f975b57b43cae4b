"""Maps a prompt or a frame to a `Style`: how its source differs from a typical one of its class."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn

from avdemo.core.vectors import normalize_vectors
from avdemo.errors import InputError
from avdemo.features.phrases import PromptEncoder
from avdemo.models.base import EncoderRole
from avdemo.models.pretrained import ModelConfig, PretrainedModel
from avdemo.ontology.classes import get_role, normalize_label
from avdemo.runtime import Runtime
from avdemo.settings import Settings
from avdemo.tasks.foley.attributes import Attributes
from avdemo.tasks.foley.engine import AudioRequest

ARTICLES = ("a", "an", "the", "some")
MAX_ATTRIBUTE = 1.5  # in magnitude
SHORTENED_DESCRIPTION_BYTES = 50  # fits the text encoder even at one token a byte
# The change of playback for an attribute of 1.
SEMITONES_PER_UNIT = 4.0
DECIBELS_PER_UNIT = 5.0
TEMPO_RATIO_PER_UNIT = 1.5


class Style(NamedTuple):
    """One row for a prompt, or one for each frame. Zeros mean a typical source of the class."""

    residuals: np.ndarray  # (K, D) the embedding, without its modality's mean and its class's direction
    attributes: np.ndarray  # (K, 4) values of `Attributes`

    @property
    def mean_attributes(self) -> Attributes:
        return Attributes.from_array(self.attributes.mean(0))

    @property
    def pitch_ratio(self) -> float:
        """It is rounded to hundredths, which keeps the filter of a polyphase resampler short."""
        return round(2 ** (self.mean_attributes.pitch * SEMITONES_PER_UNIT / 12), 2)

    @property
    def gain_db(self) -> float:
        return self.mean_attributes.level * DECIBELS_PER_UNIT

    @property
    def tempo_ratio(self) -> float:
        return TEMPO_RATIO_PER_UNIT**self.mean_attributes.tempo


@dataclass(frozen=True, kw_only=True)
class DescriptionConfig(ModelConfig):
    visual_prompts: Sequence[str] = ()  # the descriptions of the shipped library's recordings
    image_residual_scale: float = 0.5  # relative to a prompt's; 1 lowered the validation accuracy
    attribute_dead_zone: float = 0.1  # is subtracted from each attribute's magnitude
    min_nearest_cosine: float = 0.3  # between a text that names no class and the class that it gets
    # Weighs the cosine between a style's and a recording's residuals, against their attributes' product.
    recording_similarity_weight: float = 6.0


class DescriptionModel(PretrainedModel[DescriptionConfig]):
    """tools/fit_sound_descriptions.py fits it. Unfitted, it predicts no attributes."""

    model_type = "sound-descriptions"
    config_type = DescriptionConfig
    encoder_roles = (EncoderRole.image,)

    def __init__(self, config: DescriptionConfig) -> None:
        super().__init__(config)
        self.prompt_embeddings = nn.Buffer(torch.zeros(len(config.visual_prompts), config.image_dim))
        # Images and texts occupy separate cones of the embedding space, so each has its own mean.
        self.image_mean = nn.Buffer(torch.zeros(config.image_dim))
        self.attribute_weights = nn.Buffer(torch.zeros(config.image_dim, len(Attributes._fields)))


@dataclass(frozen=True)
class StyleEncoder:
    model: DescriptionModel
    prompt_encoder: PromptEncoder

    @classmethod
    def from_runtime(cls, runtime: Runtime) -> Self:
        """A weights directory that lacks the model gets the shipped one if it fits, else an unfitted one."""
        prompt_encoder = runtime.load_prompt_encoder()
        if (runtime.settings.weights_directory / DescriptionModel.get_file_name()).exists():
            return cls(runtime.load_model(DescriptionModel), prompt_encoder)
        with suppress(InputError):
            return cls(runtime.load_model(DescriptionModel, Settings().weights_directory), prompt_encoder)
        config = DescriptionConfig.from_encoders(runtime.encoders, image_residual_scale=0.0)
        return cls(DescriptionModel(config), prompt_encoder)

    def resolve_request(
        self, request: AudioRequest, sound_classes: Sequence[str]
    ) -> tuple[AudioRequest, Style]:
        """Return the request with the nearest of `sound_classes` if it has no class, and its style."""
        if not request.sound_class:
            sound_class = self.find_nearest_class(request.description, sound_classes)
            request = replace(request, sound_class=sound_class, role=get_role(sound_class))
        return request, self.encode_style(request.sound_class, request.description, request.frame_embeddings)

    def encode_style(self, sound_class: str, description: str, frame_embeddings: np.ndarray) -> Style:
        """Use `description` if it says more than the class, or else the (K, D) frames, if there are any."""
        if is_specific_description(description, sound_class):
            residuals = self.compute_text_residuals(self._embed_description(description), sound_class)
        elif len(frame_embeddings):
            directions = normalize_vectors(frame_embeddings - self.model.image_mean.numpy())
            residuals = self.model.config.image_residual_scale * self._remove_class(directions, sound_class)
        else:
            residuals = np.zeros((1, self.model.config.image_dim), np.float32)
        values = residuals @ self.model.attribute_weights.numpy()
        magnitudes = (np.abs(values) - self.model.config.attribute_dead_zone).clip(0, MAX_ATTRIBUTE)
        return Style(residuals, np.sign(values) * magnitudes)

    def find_nearest_class(self, description: str, sound_classes: Sequence[str]) -> str:
        """Return the class whose visual prompts are most similar to `description`, or "" if none is near."""
        class_embeddings = np.stack([*map(self.prompt_encoder.compute_class_embedding, sound_classes)])
        direction = self._center_texts(self._embed_description(description))[0]
        cosines = class_embeddings @ direction
        return (
            sound_classes[cosines.argmax()] if cosines.max() >= self.model.config.min_nearest_cosine else ""
        )

    def compute_recording_residuals(self, descriptions: Sequence[str], sound_class: str) -> np.ndarray:
        """Return (N, D) residuals. A description that the model does not store is embedded and cached."""
        stored_prompts = self.model.config.visual_prompts
        embeddings = [
            self.model.prompt_embeddings[stored_prompts.index(description)].numpy()
            if description in stored_prompts
            else self.prompt_encoder.embed_prompts([shorten_description(description)])[0]
            for description in descriptions
        ]
        return self.compute_text_residuals(np.stack(embeddings), sound_class)

    def compute_text_residuals(self, embeddings: np.ndarray, sound_class: str) -> np.ndarray:
        """Map (N, D) text embeddings to their residuals."""
        return self._remove_class(self._center_texts(embeddings), sound_class)

    def _center_texts(self, embeddings: np.ndarray) -> np.ndarray:
        return normalize_vectors(
            embeddings - self.prompt_encoder.precomputed.prompt_embeddings.numpy().mean(0)
        )

    def _remove_class(self, directions: np.ndarray, sound_class: str) -> np.ndarray:
        class_embedding = self.prompt_encoder.compute_class_embedding(sound_class)
        return directions - np.outer(directions @ class_embedding, class_embedding)

    def _embed_description(self, description: str) -> np.ndarray:
        """Return (1, D). A user's text is memoized, but not written to the feature cache."""
        store = self.prompt_encoder.store

        def encode_text() -> np.ndarray:
            try:
                return store.encoders.encode_visual_prompts([description])
            except InputError:  # too many tokens
                return store.encoders.encode_visual_prompts([shorten_description(description)])

        return store.memoize_value((StyleEncoder, description), encode_text)


def is_specific_description(description: str, sound_class: str) -> bool:
    """Whether `description` says more than the class's name. If not, the text encoder need not be loaded."""
    words = [word for word in normalize_label(description).split() if word not in ARTICLES]
    return " ".join(words) not in ("", sound_class, f"{sound_class}s")


def shorten_description(description: str) -> str:
    return description.encode()[:SHORTENED_DESCRIPTION_BYTES].decode(errors="ignore")
