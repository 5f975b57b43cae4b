"""The similarity of images to a query of a few words, which scores far lower than a caption does."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from avdemo.core.vectors import normalize_vectors
from avdemo.features.phrases import PromptEncoder
from avdemo.models.uboco import EventEncoder
from avdemo.ontology.classes import normalize_label
from avdemo.ontology.related_prompts import ARTICLES, list_competitor_prompts, list_hyponym_prompts

MAX_CONCEPT_WORDS = 3


def is_concept(text: str) -> bool:
    return len(text.split()) <= MAX_CONCEPT_WORDS


def is_action(text: str) -> bool:
    """Whether the text may be an action: a sentence, "opening a door" or "she falls", but not "dogs"."""
    words = [word for word in normalize_label(text).split() if word not in ARTICLES]
    has_verb = any(word.endswith("ing") for word in words) or any(word.endswith("s") for word in words[1:])
    return has_verb or not is_concept(text)


@dataclass(frozen=True)
class Concept:
    """Unit vectors from the mean of the ontology's visual prompts to each text."""

    embedding: np.ndarray  # (D,) of the text itself, before centring
    direction: np.ndarray  # (D,)
    hyponyms: np.ndarray  # (H, D) which also match: "a dog" for "an animal"
    competitors: np.ndarray  # (C, D) which must not match better: "a green car" for "a red car"

    @classmethod
    def from_text(cls, text: str, prompt_encoder: PromptEncoder) -> Self:
        hyponyms = list_hyponym_prompts(text)
        prompts = [text, *hyponyms, *list_competitor_prompts(text)]
        # Not `PromptEncoder.embed_prompts`, which would store every query in the feature cache.
        precomputed = prompt_encoder.precomputed
        embeddings = precomputed.embed_prompts(prompts, prompt_encoder.store.encoders.encode_visual_prompts)
        directions = normalize_vectors(embeddings - precomputed.prompt_embeddings.numpy().mean(0))
        return cls(embeddings[0], directions[0], *np.split(directions[1:], [len(hyponyms)]))

    def compute_similarity(self, image_embeddings: np.ndarray, encoder: EventEncoder) -> np.ndarray:
        """Return the (N,) similarities of (N, D) images, on the scale of a sentence's similarities."""
        config = encoder.config
        images = normalize_vectors(image_embeddings - encoder.image_mean.numpy())
        cosines = images @ self.direction
        best_hyponym = (images @ self.hyponyms.T).max(1, initial=-1)
        cosines = np.maximum(cosines, best_hyponym - config.hyponym_penalty)
        competitor_lead = (images @ self.competitors.T).max(1, initial=-1) - cosines
        cosines -= config.competitor_weight * (competitor_lead - config.competitor_margin).clip(min=0)
        return config.match_threshold + config.concept_scale * (cosines - config.concept_threshold)
