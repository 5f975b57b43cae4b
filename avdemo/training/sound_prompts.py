"""The visual prompts of a sound model's classes, and their text embeddings."""

from collections.abc import Sequence

import torch

from avdemo.models.base import Encoders
from avdemo.models.sound_model import SoundModel
from avdemo.ontology.classes import CLASSIFIER_CLASSES

BACKGROUND_PROMPTS = (
    *("a wall", "the floor", "the sky", "grass", "trees", "a room", "a table", "a street", "text"),
    *("a black screen", "a building", "the ground"),
)


def list_visual_prompts(class_names: Sequence[str]) -> list[str]:
    """Include those of untrained classes, since an image is scored against everything that it might show."""
    return sorted({prompt for name in (*class_names, *CLASSIFIER_CLASSES) for prompt in _get_prompts(name)})


def embed_visual_prompts(model: SoundModel, encoders: Encoders) -> None:
    """Fill the buffers of `model` that map its classes to the image encoder's space."""
    groups = map(_get_prompts, model.class_names)
    rows = [[(prompt in group) / len(group) for prompt in model.visual_prompts] for group in groups]
    model.class_to_prompt.copy_(torch.tensor(rows))
    model.prompt_embeddings.copy_(torch.from_numpy(encoders.encode_visual_prompts(model.visual_prompts)))
    model.background_embeddings.copy_(torch.from_numpy(encoders.encode_visual_prompts(BACKGROUND_PROMPTS)))


def _get_prompts(class_name: str) -> tuple[str, ...]:
    return (
        CLASSIFIER_CLASSES[class_name].visual_prompts if class_name in CLASSIFIER_CLASSES else (class_name,)
    )
