"""The prompts, the mean image embedding and the thresholds with which Foley detects sources."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch
from torch import nn

from avdemo.features.phrases import PromptEncoder
from avdemo.models.base import EncoderRole, Encoders
from avdemo.models.pretrained import ModelConfig, PretrainedModel
from avdemo.ontology.classes import SCENE_PROMPTS, SILENT_PROMPTS, get_visual_prompts
from avdemo.ontology.prompt_embeddings import list_visual_prompts
from avdemo.runtime import Runtime

_PROMPTS = tomllib.loads(Path(__file__).with_name("detection_prompts.toml").read_text(encoding="utf-8"))

UNCOMMON_CLASSES = frozenset(_PROMPTS["uncommon"])
NO_SCENE_PROMPTS: list[str] = _PROMPTS["no_scene"]
OBJECT_PROMPTS = [text for text in (*SILENT_PROMPTS, *_PROMPTS["silent"]) if text not in NO_SCENE_PROMPTS]
IDLE_PROMPTS: list[str] = _PROMPTS["idle"]
ROOM_PROMPTS = [text for text in (*SCENE_PROMPTS, *_PROMPTS["rooms"]) if text not in NO_SCENE_PROMPTS]


def get_detection_prompts(sound_class: str) -> list[str]:
    return [*get_visual_prompts(sound_class), *_PROMPTS["classes"].get(sound_class, ())]


def list_added_prompts() -> list[str]:
    """Return the sorted prompts whose embeddings the ontology's weights do not have."""
    prompts = chain(
        NO_SCENE_PROMPTS, OBJECT_PROMPTS, IDLE_PROMPTS, ROOM_PROMPTS, *_PROMPTS["classes"].values()
    )
    return sorted({*prompts} - {*list_visual_prompts()})


@dataclass(frozen=True, kw_only=True)
class SourceDetectorConfig(ModelConfig):
    """Logits and cosines are the image encoder's. `PromptEmbeddingsConfig` has Foley's other thresholds."""

    visual_prompts: list[str] = field(default_factory=list)
    prompt_bias_weight: float = 0.6  # of a prompt's logit on the mean image, which is subtracted
    min_scene_logit: float = -12.0  # of the best prompt; below it, the image shows no scene
    no_scene_margin: float = 3.0  # logits by which text or a chart must exceed every silent object and room
    uncommon_penalty: float = 1.5  # logits, in a video
    ambience_penalty: float = 2.0  # logits, where an ambience competes with a source
    flash_bonus: float = 1.5  # logits, for a class such as "gun" in a segment with a flash
    motion_weight: float = 0.5  # of the moving regions' embedding, beside the frame's
    # The probability of a class and its relatives, from which it is played or suggested.
    min_probability: float = 0.4
    min_keyframe_probability: float = 0.6  # in a shot with one keyframe
    min_photo_probability: float = 0.25
    min_suggestion_probability: float = 0.1
    # A further source: its logit, its best region's cosine, and that cosine's margin over unrelated classes.
    min_companion_logit: float = -10.0
    min_companion_cosine: float = 0.17
    min_companion_margin: float = 0.04
    max_companion_overlap: float = 0.1  # of its position distribution with that of another source


class SourceDetector(PretrainedModel[SourceDetectorConfig]):
    """Stored apart from the ontology's prompts, whose mean other tasks depend on."""

    model_type = "foley-detector"
    config_type = SourceDetectorConfig
    encoder_roles: ClassVar[tuple[EncoderRole, ...]] = (EncoderRole.image,)

    def __init__(self, config: SourceDetectorConfig) -> None:
        super().__init__(config)
        self.prompt_embeddings = nn.Buffer(torch.zeros(len(config.visual_prompts), config.image_dim))
        self.mean_image_embedding = nn.Buffer(torch.zeros(config.image_dim))

    @classmethod
    def from_images(cls, image_embeddings: np.ndarray, encoders: Encoders) -> Self:
        """`image_embeddings` are (N, D) unit vectors of miscellaneous video frames."""
        prompts = list_added_prompts()
        model = cls(SourceDetectorConfig.from_encoders(encoders, visual_prompts=prompts))
        model.prompt_embeddings.copy_(torch.from_numpy(encoders.encode_visual_prompts(prompts)))
        model.mean_image_embedding.copy_(torch.from_numpy(image_embeddings).float().mean(0))
        return model

    @classmethod
    def from_runtime(cls, runtime: Runtime) -> Self:
        """Without a file in the weights directory, prompts are embedded on first use and have no bias."""
        if (runtime.settings.weights_directory / cls.get_file_name()).exists():
            return runtime.load_model(cls)
        return cls(SourceDetectorConfig.from_encoders(runtime.encoders))

    def embed_prompts(self, prompts: Sequence[str], prompt_encoder: PromptEncoder) -> np.ndarray:
        """Return (N, D) unit vectors. `prompt_encoder` embeds those that are not stored here."""
        embeddings = dict(zip(self.config.visual_prompts, self.prompt_embeddings.numpy(), strict=True))
        if missing := [prompt for prompt in prompts if prompt not in embeddings]:
            embeddings |= zip(missing, prompt_encoder.embed_prompts(missing), strict=True)
        return np.stack([embeddings[prompt] for prompt in prompts])

    def compute_cosine_biases(self, prompt_embeddings: np.ndarray) -> np.ndarray:
        """Return the (N,) amounts, of mean 0, by which prompts match any image better than others do."""
        cosines = prompt_embeddings @ self.mean_image_embedding.numpy()
        return self.config.prompt_bias_weight * (cosines - cosines.mean())
