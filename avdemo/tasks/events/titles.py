"""Chapter titles: the visual prompt that fits best, or the most representative phrase of the speech."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from avdemo.features.keyframes import KeyframeSequence
from avdemo.features.transcript import Word, join_words

CONTRAST_WEIGHT = 0.5  # of what the whole video has in common, which is subtracted to tell chapters apart
MAX_PHRASE_CHARACTERS = 60
MIN_PHRASE_CHARACTERS = 12  # a shorter phrase is an interjection
MAX_PHRASE_COUNT = 60  # of a chapter that are embedded
PHRASE_PAUSE_SECONDS = 0.8
PHRASE_ENDINGS = tuple(".,;:!?\u3001\u3002\uff01\uff0c\uff1f\u060c\u061f\u0964")
# They describe the recording, not its content.
EXCLUDED_PROMPTS = frozenset({"a blurry picture", "a texture", "a screenshot", "a selfie", "a plain colour"})
EXCLUDED_PREFIX = "a stick "  # Foley's prompts for the material of an impact


def select_visual_titles(
    keyframes: KeyframeSequence, edges: Sequence[float], prompts: Mapping[str, np.ndarray], min_cosine: float
) -> list[str]:
    """Return a title for each span between `edges`, or "" if no prompt's mean cosine reaches `min_cosine`."""
    texts = [
        text for text in prompts if text not in EXCLUDED_PROMPTS and not text.startswith(EXCLUDED_PREFIX)
    ]
    if not texts:
        return [""] * (len(edges) - 1)
    prompt_embeddings = np.stack([prompts[text] for text in texts])
    chapter_embeddings = [
        np.average(keyframes.embeddings, 0, np.diff(keyframes.edges.clip(start, end)))
        for start, end in pairwise(edges)
    ]
    cosines = np.stack(chapter_embeddings) @ prompt_embeddings.T
    # Only a prompt that fits the whole video is penalized: one that fits nothing else gains no advantage.
    shared_cosines = (cosines.mean(0) - min_cosine).clip(min=0)
    scores = np.where(cosines >= min_cosine, cosines - CONTRAST_WEIGHT * shared_cosines, -np.inf)
    return [_capitalize_title(texts[row.argmax()]) if np.isfinite(row.max()) else "" for row in scores]


def select_spoken_titles(
    words: Sequence[Word], edges: Sequence[float], encode_sentences: Callable[[list[str]], np.ndarray]
) -> list[str]:
    """Return for each span between `edges` the phrase nearest to the mean of its others, or "" if none."""
    chapter_phrases: list[list[str]] = [[] for _ in edges[1:]]
    for time, text in _iter_phrases(words):
        if len(text.encode()) >= MIN_PHRASE_CHARACTERS:  # in bytes, since an ideograph says more
            chapter_phrases[np.searchsorted(edges[1:-1], time, "right")].append(text)
    titles = []
    for phrases in chapter_phrases:
        candidates = sorted(dict.fromkeys(phrases), key=len, reverse=True)[:MAX_PHRASE_COUNT]
        if len(candidates) > 2:
            embeddings = encode_sentences(candidates)
            lengths = np.array([len(text) for text in candidates])
            similarities = embeddings @ embeddings.T
            np.fill_diagonal(similarities, 0)
            # Short phrases are mostly fillers, which resemble each other.
            candidates = [candidates[int((similarities @ lengths * np.sqrt(lengths)).argmax())]]
        titles.append(_capitalize_title(candidates[0]) if candidates else "")
    return titles


def _iter_phrases(words: Sequence[Word]) -> Iterator[tuple[float, str]]:
    """Yield the middle time and the text of each run of words up to punctuation or a pause."""
    phrase: list[Word] = []
    for word, next_word in zip(words, [*words[1:], None], strict=False):
        phrase.append(word)
        is_pause = next_word is None or next_word.start - word.end > PHRASE_PAUSE_SECONDS
        if is_pause or word.text.endswith(PHRASE_ENDINGS):
            text = join_words(item.text for item in phrase).rstrip("".join(PHRASE_ENDINGS))
            yield (phrase[0].start + word.end) / 2, _shorten_phrase(text)
            phrase = []


def _shorten_phrase(text: str) -> str:
    if len(text) <= MAX_PHRASE_CHARACTERS:
        return text
    return text[: MAX_PHRASE_CHARACTERS - 1].rsplit(" ", 1)[0] + "…"


def _capitalize_title(text: str) -> str:
    return text[:1].upper() + text[1:]
