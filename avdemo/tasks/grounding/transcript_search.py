"""Search of a transcript for the query's exact words, or for a line that paraphrases it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from avdemo.features.store import FeatureStore
from avdemo.features.transcript import Word, join_words
from avdemo.models.base import Encoders
from avdemo.ontology.prompt_embeddings import PromptEmbeddingsConfig
from avdemo.tasks.grounding.moment import MIN_MOMENT_SCORE, Modality, Moment, SearchResult, rank_moments
from avdemo.tasks.grounding.phrase_matching import PhraseMatcher, tokenize_text

EXACT_MATCH_SCORE = 0.95
RESPELLED_MATCH_SCORE = 0.88
PARAPHRASE_SCORES = (0.0, MIN_MOMENT_SCORE, 0.85)  # at the config's `paraphrase_cosines`
MIN_PARAPHRASE_WORDS = 3  # in a line; MiniLM embeds "No." close to "yes"
PASSAGE_WORDS = 6  # a part of a line, in which the rest of the line does not dilute a paraphrase
PASSAGE_STRIDE = 3
MAX_LINE_CHARACTERS = 84  # a subtitle of two rows
MAX_LINE_SECONDS = 7.0
LINE_PAUSE_SECONDS = 1.0  # a pause that ends a line
PHRASE_PAUSE_SECONDS = 2.5  # a pause that an exact match cannot span
SALIENCY_STEP_SECONDS = 0.25

SENTENCE_END = re.compile(r"(?<!\b(?:Mr|Ms|Dr|St))(?<!\bMrs)[.!?…。\uff01\uff1f\u061f।]\W*$")
QUOTATION = re.compile(r"""["“„«「](.+?)["”“»」]|(?<!\w)['\u2018](.+?)['\u2019](?!\w)""")
REPORTED_SPEECH = re.compile(
    r"\b(?:say(?:s|ing)?|said|(?:mention|shout|yell|whisper|ask)(?:s|ed|ing)?(?: of| about)?"
    r"|discuss(?:es|ed|ing)?|(?:talk|speak)(?:s|ed|ing)? (?:about|of)|the (?:words?|phrase))\b"
    r"(?: that\b(?!['\u2019])| the (?:words?|phrase)\b)?\W+(.+)",
    re.IGNORECASE,
)


class SubtitleLine(NamedTuple):
    start: float
    end: float
    text: str


@dataclass(frozen=True)
class TranscriptIndex:
    words: Sequence[Word]
    matcher: PhraseMatcher
    lines: list[SubtitleLine]  # those that may match as paraphrases
    passage_embeddings: np.ndarray  # (passages, sentence_dim) of each line, and then of its parts
    first_passages: np.ndarray  # (lines,) indices

    @classmethod
    def from_words(cls, words: Sequence[Word], encoders: Encoders) -> Self:
        lines = [
            line
            for line in group_into_lines(words)
            if _is_latin_script(line.text) and len(line.text.split()) >= MIN_PARAPHRASE_WORDS
        ]
        passages_by_line = [_list_passages(line.text) for line in lines]
        passages = [passage for line_passages in passages_by_line for passage in line_passages]
        return cls(
            words=words,
            matcher=PhraseMatcher.from_words([word.text for word in words]),
            lines=lines,
            passage_embeddings=encoders.encode_sentences(passages) if lines else np.zeros(0),
            first_passages=np.cumsum([0, *map(len, passages_by_line)])[:-1],
        )

    def iter_exact_matches(self, phrase: str) -> Iterator[Moment]:
        return self._iter_moments(self.matcher.iter_exact_matches(phrase), EXACT_MATCH_SCORE)

    def iter_respelled_matches(self, phrase: str) -> Iterator[Moment]:
        return self._iter_moments(self.matcher.iter_respelled_matches(phrase), RESPELLED_MATCH_SCORE)

    def find_paraphrases(
        self, phrase: str, encoders: Encoders, config: PromptEmbeddingsConfig
    ) -> list[Moment]:
        """Return every line with a score above zero, by descending score."""
        if not (self.lines and _is_latin_script(phrase)):
            return []
        passage_cosines = self.passage_embeddings @ encoders.encode_sentences([phrase])[0]
        cosines = np.maximum.reduceat(passage_cosines, self.first_passages)
        scores = np.interp(cosines, config.paraphrase_cosines, PARAPHRASE_SCORES)
        return rank_moments(
            Moment(line.start, line.end, score, Modality.speech, line.text)
            for line, score in zip(self.lines, scores.tolist(), strict=True)
            if score
        )

    def _iter_moments(self, word_slices: Iterable[slice], score: float) -> Iterator[Moment]:
        for word_slice in word_slices:
            words = self.words[word_slice]
            if all(word.start - previous.end < PHRASE_PAUSE_SECONDS for previous, word in pairwise(words)):
                text = join_words([word.text for word in words])
                yield Moment(words[0].start, words[-1].end, score, Modality.speech, text)


def search_transcript(
    store: FeatureStore, words: Sequence[Word], query: str, config: PromptEmbeddingsConfig
) -> SearchResult:
    """Find the exact matches of the query, then its other spellings, then the lines that paraphrase it."""
    if not words:
        return SearchResult.create_empty()
    index = _get_transcript_index(store, words)
    query = " ".join(query.split())
    phrases = extract_reported_phrases(query)
    # The whole query comes first, since "I said no" may itself be what is said.
    candidates = [moment for phrase in (query, *phrases) for moment in index.iter_exact_matches(phrase)]
    candidates += [moment for phrase in (query, *phrases) for moment in index.iter_respelled_matches(phrase)]
    candidates += index.find_paraphrases(" ".join(phrases) or query, store.encoders, config)
    step = SALIENCY_STEP_SECONDS
    times = np.arange(words[0].start // step - 1, words[-1].end // step + 3) * step
    saliency = np.zeros(len(times))
    moments = []
    is_word_matched = np.zeros(len(words), bool)
    word_starts = np.array([word.start for word in words])
    for moment in candidates:
        word_range = slice(*word_starts.searchsorted([moment.start, moment.end]))
        if is_word_matched[word_range].any():
            continue
        step_range = slice(round((moment.start - times[0]) / step), round((moment.end - times[0]) / step) + 1)
        saliency[step_range] = saliency[step_range].clip(min=moment.score)
        if moment.score >= MIN_MOMENT_SCORE:
            moments.append(moment)
            is_word_matched[word_range] = True
    return SearchResult(moments, times, saliency)


def has_exact_match(store: FeatureStore, words: Sequence[Word], text: str) -> bool:
    """Whether the transcript contains the words of `text` in sequence."""
    return bool(words) and any(_get_transcript_index(store, words).iter_exact_matches(text))


def group_into_lines(words: Sequence[Word]) -> list[SubtitleLine]:
    """A line ends with a sentence, at a pause, or at its maximum length."""
    lines: list[SubtitleLine] = []
    for word in words:
        if lines:
            line = lines[-1]
            extended_text = join_words([line.text, word.text])
            fits = len(extended_text) <= MAX_LINE_CHARACTERS and word.end - line.start <= MAX_LINE_SECONDS
            if fits and word.start - line.end < LINE_PAUSE_SECONDS and not SENTENCE_END.search(line.text):
                lines[-1] = SubtitleLine(line.start, word.end, extended_text)
                continue
        lines.append(SubtitleLine(*word))
    return lines


def extract_reported_phrases(query: str) -> list[str]:
    """Return the query's quotations, or else what follows a reporting verb such as "says"."""
    quotations = [double_quoted or single_quoted for double_quoted, single_quoted in QUOTATION.findall(query)]
    return quotations or REPORTED_SPEECH.findall(query)


def _get_transcript_index(store: FeatureStore, words: Sequence[Word]) -> TranscriptIndex:
    words = tuple(words)
    return store.memoize_value(
        (TranscriptIndex, words), lambda: TranscriptIndex.from_words(words, store.encoders)
    )


def _list_passages(text: str) -> list[str]:
    """Return `text`, and its overlapping runs of PASSAGE_WORDS words if it is much longer than one."""
    words = text.split()
    last_start = len(words) - PASSAGE_WORDS
    starts = [*range(0, last_start, PASSAGE_STRIDE), last_start] if last_start >= PASSAGE_STRIDE else []
    return [text, *(" ".join(words[start : start + PASSAGE_WORDS]) for start in starts)]


def _is_latin_script(text: str) -> bool:
    """MiniLM was trained on English, and embeds all texts in another script alike."""
    characters = "".join(tokenize_text(text))
    return characters.isascii() and any(map(str.isalpha, characters))
