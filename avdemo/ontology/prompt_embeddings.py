"""Precomputed text embeddings of the ontology's visual prompts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn

from avdemo.models.base import EncoderRole, Encoders
from avdemo.models.pretrained import ModelConfig, PretrainedModel
from avdemo.ontology.classes import SCENE_PROMPTS, SILENT_PROMPTS, SOUND_CLASSES, get_visual_prompts

type TextEncoder = Callable[[list[str]], np.ndarray]  # N strings to (N, D) unit vectors


def list_visual_prompts() -> list[str]:
    """Return the sorted visual prompts whose embeddings are precomputed."""
    class_prompts = (prompt for entry in SOUND_CLASSES.values() for prompt in entry.visual_prompts)
    return sorted({*SILENT_PROMPTS, *SCENE_PROMPTS, *class_prompts})


@dataclass(frozen=True, kw_only=True)
class PromptEmbeddingsConfig(ModelConfig):
    visual_prompts: list[str] = field(default_factory=list)
    # For `ClassMatcher`: minimum cosines of the sentence encoder between a text and a phrase.
    min_sound_class_similarity: float = 0.55
    min_similarity: float = 0.72
    min_similarity_with_listening_word: float = 0.6
    min_similarity_with_sound_word: float = 0.35
    min_synonym_similarity: float = 0.65  # between two words
    extra_word_penalty: float = 0.15  # for a phrase that says more than the text
    # For transcript search: the cosines of a query with an unrelated line, a match, and a close paraphrase.
    paraphrase_cosines: list[float] = field(default_factory=lambda: [0.1, 0.5, 0.9])
    # For Foley's source detection. Logits and cosines are the image encoder's.
    min_source_logit: float = -7.0  # below it, no source is detected
    min_ambience_logit: float = -10.0
    ambience_margin: float = 1.5  # logits by which an ambience must exceed every scene prompt that has none
    obtrusive_ambience_penalty: float = 5.0  # logits, for a class without `is_unobtrusive`
    source_switch_cost: float = 6.0  # of a change of class within a shot, in nats times seconds
    # Cosines between neighbouring keyframes, from the first to the second of which that cost falls to 0.
    same_shot_cosine: float = 0.9
    cut_cosine: float = 0.7
    source_position_logit_scale: float = 40.0  # from patch cosines to a distribution over the image
    same_prompt_cosine: float = 0.97  # from which a prompt of the sound classifier matches an ontology prompt

    @classmethod
    def from_format_1_header(cls, header: Mapping[str, Any]) -> Self:
        return cls(visual_prompts=header["phrases"])


class PromptEmbeddings(PretrainedModel[PromptEmbeddingsConfig]):
    """With it, the text encoder is loaded only for a prompt that the ontology does not have."""

    model_type = "foley-looks"
    config_type = PromptEmbeddingsConfig
    encoder_roles: ClassVar[tuple[EncoderRole, ...]] = (EncoderRole.image, EncoderRole.sentence)
    key_migrations: ClassVar[Mapping[str, str]] = {"looks": "prompt_embeddings"}

    def __init__(self, config: PromptEmbeddingsConfig) -> None:
        super().__init__(config)
        self.prompt_embeddings = nn.Buffer(torch.zeros(len(config.visual_prompts), config.image_dim))

    @classmethod
    def list_prompts(cls) -> list[str]:
        return list_visual_prompts()

    @classmethod
    def from_encoders(cls, encoders: Encoders) -> Self:
        prompts = cls.list_prompts()
        model = cls(PromptEmbeddingsConfig.from_encoders(encoders, visual_prompts=prompts))
        model.prompt_embeddings.copy_(torch.from_numpy(encoders.encode_visual_prompts(prompts)))
        return model

    @cached_property
    def by_prompt(self) -> dict[str, np.ndarray]:
        return dict(zip(self.config.visual_prompts, self.prompt_embeddings.numpy(), strict=True))

    def embed_prompts(self, prompts: Sequence[str], encode_texts: TextEncoder) -> np.ndarray:
        """Return (N, D) unit vectors. `encode_texts` is called only for prompts that are not stored."""
        embeddings = self.by_prompt
        missing = [prompt for prompt in prompts if prompt not in embeddings]
        if missing:
            embeddings = embeddings | dict(zip(missing, encode_texts(missing), strict=True))
        return np.stack([embeddings[prompt] for prompt in prompts])

    def compute_class_embedding(self, class_name: str, encode_texts: TextEncoder) -> np.ndarray:
        """Return the (D,) unit vector from the mean of all stored prompts to the mean of the class's."""
        class_mean = self.embed_prompts(get_visual_prompts(class_name), encode_texts).mean(0)
        centered = class_mean - self.prompt_embeddings.numpy().mean(0)
        return centered / np.linalg.norm(centered)
