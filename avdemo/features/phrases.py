"""The ontology's text functions, bound to the encoders and the feature cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from avdemo.features.base import FeatureKey
from avdemo.features.store import FeatureStore
from avdemo.models.base import EncoderRole
from avdemo.ontology.prompt_embeddings import PromptEmbeddings
from avdemo.ontology.text_matching import ClassMatcher


@dataclass(frozen=True)
class PromptEncoder:
    """Embeds visual prompts, precomputed if the ontology has them and else cached, and matches text."""

    store: FeatureStore
    precomputed: PromptEmbeddings

    def embed_prompts(self, prompts: Sequence[str]) -> np.ndarray:
        """Return (N, D) unit vectors."""
        return self.precomputed.embed_prompts(prompts, self._encode_prompts)

    def compute_class_embedding(self, class_name: str) -> np.ndarray:
        """Return the (D,) mean-centred embedding of a sound class's visual prompts."""
        return self.precomputed.compute_class_embedding(class_name, self._encode_prompts)

    def get_class_matcher(self, available_classes: Sequence[str]) -> ClassMatcher:
        """Return the memoized matcher from text to these sound classes."""
        classes = tuple(available_classes)
        encode_texts = self.store.encoders.encode_sentences
        encode_phrases = partial(embed_sentences, self.store)
        return self.store.memoize_value(
            (ClassMatcher, classes, self.precomputed.digest),
            lambda: ClassMatcher(classes, encode_texts, encode_phrases, self.precomputed.config),
        )

    def _encode_prompts(self, prompts: list[str]) -> np.ndarray:
        key = FeatureKey("visual-prompt-embeddings", 1, (EncoderRole.image,), tuple(prompts))
        return self.store.get_or_compute_array(
            key, lambda: self.store.encoders.encode_visual_prompts(prompts)
        )


def embed_sentences(store: FeatureStore, sentences: list[str]) -> np.ndarray:
    """Embed a fixed list of sentences, as one cache entry."""
    texts = sorted(set(sentences), key=lambda text: (len(text), text))  # by length, to minimize padding
    key = FeatureKey("sentence-embeddings", 1, (EncoderRole.sentence,), tuple(texts))
    embeddings = store.get_or_compute_array(key, lambda: store.encoders.encode_sentences(texts))
    row_by_text = {text: row for row, text in enumerate(texts)}
    return embeddings[[row_by_text[sentence] for sentence in sentences]]
