"""The division of a transcript into utterances, and their embeddings."""

import re
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from avdemo.features.base import Arrays, FeatureKey
from avdemo.features.store import FeatureStore
from avdemo.features.transcript import Word
from avdemo.models.base import EncoderRole, SentenceEncoder

SENTENCE_END_PATTERN = re.compile(r"[.!?\u3002\uff01\uff1f]\W*$")
MAX_PAUSE_SECONDS = 1.0  # within an utterance
MAX_UTTERANCE_WORDS = 30
TEXTS_PER_CACHE_ENTRY = 256
POOLING_COUNT = 2  # the mean and the maximum over tokens


class Utterance(NamedTuple):
    start: float  # seconds on the source's clock
    end: float
    text: str


class TextFeatures(NamedTuple):
    embeddings: np.ndarray  # (N, POOLING_COUNT * sentence_dim) float16
    tokens_per_word: np.ndarray  # (N,) high for a language that the encoder's vocabulary does not cover


def split_utterances(words: Sequence[Word]) -> list[Utterance]:
    """An utterance ends with its sentence, at a pause, or after MAX_UTTERANCE_WORDS."""
    groups: list[list[Word]] = []
    for word in words:
        if (
            not groups
            or len(groups[-1]) == MAX_UTTERANCE_WORDS
            or word.start - groups[-1][-1].end > MAX_PAUSE_SECONDS
            or SENTENCE_END_PATTERN.search(groups[-1][-1].text)
        ):
            groups.append([])
        groups[-1].append(word)
    return [
        Utterance(group[0].start, group[-1].end, " ".join(word.text.strip() for word in group))
        for group in groups
    ]


def normalize_text(text: str) -> str:
    """Remove case and punctuation, whose conventions differ between recognizers and text corpora."""
    return " ".join(re.findall(r"\w+", re.sub(r" (?=n't)| ?['\u2019]", "", text.casefold())))


def embed_texts(store: FeatureStore, texts: Sequence[str]) -> TextFeatures:
    """Return the features of one or more texts."""
    normalized_texts = list(map(normalize_text, texts))
    # By length, to minimize padding.
    distinct_texts = sorted(set(normalized_texts), key=lambda text: (len(text), text))
    batches = [_load_batch(store, batch) for batch in batched(distinct_texts, TEXTS_PER_CACHE_ENTRY)]
    row_by_text = {text: row for row, text in enumerate(distinct_texts)}
    rows = [row_by_text[text] for text in normalized_texts]
    return TextFeatures(
        *(np.concatenate([batch[name] for batch in batches])[rows] for name in TextFeatures._fields)
    )


def _load_batch(store: FeatureStore, texts: tuple[str, ...]) -> Arrays:
    key = FeatureKey("emotion-texts", 1, (EncoderRole.sentence,), texts)
    return store.get_or_compute(key, lambda: _embed_batch(store.encoders.sentence, texts))


def _embed_batch(encoder: SentenceEncoder, texts: tuple[str, ...]) -> Arrays:
    (special_tokens,) = encoder.encode_tokens([""])
    token_arrays = encoder.encode_tokens(texts)
    embeddings = [np.concatenate([tokens.mean(0), tokens.max(0)]) for tokens in token_arrays]
    token_counts = np.array(list(map(len, token_arrays))) - len(special_tokens)
    word_counts = np.array([sum(word.isascii() for word in text.split()) for text in texts])
    return TextFeatures(np.array(embeddings, np.float16), token_counts / word_counts.clip(0.1))._asdict()
