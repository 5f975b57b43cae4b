"""Matching of a phrase with a transcript's words, whatever its case, accents, numerals or spelling."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import accumulate, groupby
from typing import NamedTuple, Self

from avdemo.models.whisper_asr import UNSPACED_SCRIPTS, get_number_normalizer

ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")  # other scripts' marks are letters
ASCII_REPLACEMENTS = str.maketrans("øłđ\u0131\u2018\u2019\u02bc", "oldi'''")
MIN_SPELLING_SIMILARITY = 0.82  # "centre" and "center" have 0.83; "horse" and "house" have 0.8
MIN_RESPELLED_LENGTH = 5  # characters; one letter changes a shorter word into another


class Token(NamedTuple):
    """A numeral may stand for several words."""

    text: str
    first_word_index: int
    last_word_index: int


@dataclass(frozen=True)
class TokenSequence:
    """Tokens without spaces between them, since Whisper may write "ice cream", "ice-cream" or "icecream"."""

    characters: str
    token_by_start: dict[int, Token]  # by offset in `characters`
    token_by_end: dict[int, Token]

    @classmethod
    def from_tokens(cls, tokens: Sequence[Token]) -> Self:
        ends = list(accumulate(len(token.text) for token in tokens))
        return cls(
            characters="".join(token.text for token in tokens),
            token_by_start=dict(zip([0, *ends], tokens, strict=False)),
            token_by_end=dict(zip(ends, tokens, strict=True)),
        )

    def iter_word_slices(self, pattern: str) -> Iterator[slice]:
        """Yield the words of each match of the regular expression that starts and ends with a token."""
        for match in re.finditer(f"(?=({pattern}))", self.characters):
            first = self.token_by_start.get(match.start(1))
            last = self.token_by_end.get(match.end(1))
            if pattern and first and last:
                yield slice(first.first_word_index, last.last_word_index + 1)


@dataclass(frozen=True)
class PhraseMatcher:
    literal: TokenSequence
    numeric: TokenSequence  # with English number words as digits
    vocabulary: frozenset[str]

    @classmethod
    def from_words(cls, words: Sequence[str]) -> Self:
        tokens = _tokenize_words(words)
        return cls(
            literal=TokenSequence.from_tokens(tokens),
            numeric=TokenSequence.from_tokens(_convert_number_words(tokens)),
            vocabulary=frozenset(token.text for token in tokens),
        )

    def iter_exact_matches(self, phrase: str) -> Iterator[slice]:
        """Yield the words of each occurrence, in which "21" equals "twenty-one". Slices may repeat."""
        tokens = _tokenize_words([phrase])
        yield from self.literal.iter_word_slices("".join(token.text for token in tokens))
        numeric_tokens = _convert_number_words(tokens)
        yield from self.numeric.iter_word_slices("".join(token.text for token in numeric_tokens))

    def iter_respelled_matches(self, phrase: str) -> Iterator[slice]:
        """Yield the occurrences that are found if each word that the transcript lacks is respelled."""
        texts = [token.text for token in _convert_number_words(_tokenize_words([phrase]))]
        patterns = [f"(?:{'|'.join(self._list_spellings(text))})" for text in texts]
        return self.numeric.iter_word_slices("".join(patterns))

    def _list_spellings(self, text: str) -> list[str]:
        """Return `text` and its other spellings in the transcript."""
        if text in self.vocabulary or len(text) < MIN_RESPELLED_LENGTH or not text.isalpha():
            return [text]
        # A longer difference or a prefix often changes the meaning, as in "possible" and "impossible".
        similar = [word for word in self.vocabulary if word[0] == text[0] and abs(len(word) - len(text)) <= 1]
        return [text, *get_close_matches(text, similar, cutoff=MIN_SPELLING_SIMILARITY)]


def tokenize_text(text: str) -> list[str]:
    """Return the runs of letters, without case or accents. In unspaced scripts, each character is a token."""
    text = ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    text = unicodedata.normalize("NFC", text).translate(ASCII_REPLACEMENTS)
    text = text.replace("n't", "nt")  # so that "can" does not match "can't"
    text = text.replace("%", " percent ")
    text = "".join(character if unicodedata.category(character)[0] in "LMN" else " " for character in text)
    return re.sub(f"[{UNSPACED_SCRIPTS}가-힣]", r" \g<0> ", text).split()


def _tokenize_words(words: Sequence[str]) -> list[Token]:
    return [Token(text, index, index) for index, word in enumerate(words) for text in tokenize_text(word)]


def _convert_number_words(tokens: Sequence[Token]) -> list[Token]:
    """Replace each run of English number words with digits, as in "two hundred and five"."""
    normalizer = get_number_normalizer()
    modifiers = {*normalizer.specials, *normalizer.prefixes, *normalizer.suffixers, "o", "oh"}
    modifiers |= {*normalizer.preceding_prefixers, *normalizer.following_prefixers}
    number_words = normalizer.words - modifiers

    def is_in_number(index: int) -> bool:
        text = tokens[index].text
        if text == "and":
            return 0 < index < len(tokens) - 1 and (
                tokens[index - 1].text in normalizer.multipliers and tokens[index + 1].text in number_words
            )
        return text in number_words or bool(re.fullmatch("[1-9][0-9]{0,2}", text))  # as in "5 million"

    converted = []
    for is_number, indices in groupby(range(len(tokens)), is_in_number):
        run = [tokens[index] for index in indices]
        if is_number and any(token.text in number_words for token in run):
            numerals = normalizer.process_words([token.text for token in run])
            run = [Token(text, run[0].first_word_index, run[-1].last_word_index) for text in numerals]
        converted += run
    return converted
