"""Match a user's text to classes: by the ontology's terms, or else by sentence embeddings."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from avdemo.ontology.classes import (
    CLASS_GROUPS,
    CLASSIFIER_CLASSES,
    SILENT_PROMPTS,
    SOUND_CLASSES,
    VOCABULARY,
    get_visual_prompts,
)
from avdemo.ontology.prompt_embeddings import PromptEmbeddingsConfig, TextEncoder
from avdemo.ontology.terms import Stems, Term, build_term_index, find_terms, split_words, stem_word

MAX_PART_COUNT = 4  # a longer list is a narrative
HUMAN_GROUP = "human sounds"

PART_SEPARATOR = re.compile(r"[,;&]|\b(?:and|or|then|while)\b", re.IGNORECASE)
STOP_WORDS = frozenset(VOCABULARY["stop_words"])
NEGATING_WORDS = frozenset(VOCABULARY["negating_words"])
AUDITORY_STEMS = frozenset(map(stem_word, VOCABULARY["listening_words"]))
SOUND_STEMS = frozenset(map(stem_word, VOCABULARY["sound_words"]))
SOUND_EVENT_STEMS = SOUND_STEMS | frozenset(map(stem_word, VOCABULARY["sound_event_words"]))


@dataclass(frozen=True)
class ClassifierMatch:
    classes: tuple[str, ...] = ()  # in the classifier's order
    unknown_texts: tuple[str, ...] = ()  # the parts of the text that name no class of the classifier


@dataclass(frozen=True)
class _PhraseIndex:
    """P phrases, and the W distinct words in them."""

    classes: list[frozenset[str]]  # of each phrase; empty if the classifier does not know its sound
    stems: list[set[str]]  # of each phrase
    embeddings: np.ndarray  # (P, D)
    word_stems: list[str]
    word_embeddings: np.ndarray  # (W, D)


@dataclass(frozen=True)
class ClassMatcher:
    """Matches text to sound classes, for synthesis, and to classifier classes, for search.

    `available_classes` are those of the library or the weights in use, including any custom ones.
    `encode_phrases` gets only fixed lists, so it may be a cached version of `encode_texts`.
    """

    available_classes: tuple[str, ...]
    encode_texts: TextEncoder
    encode_phrases: TextEncoder
    config: PromptEmbeddingsConfig

    def match_sound_classes(self, text: str) -> list[Term]:
        """Return a term for each sound that `text` names. Its first sound class fits best."""
        terms: list[Term] = []
        for stems, term in find_terms(text, self._sound_terms):
            # "A train roars" names no lion, and "a canary sings" no singer.
            is_source = term.is_label and "singing" not in term.sound_classes
            is_predicate = bool(terms) and {*stems} <= SOUND_EVENT_STEMS and not is_source
            if term.sound_classes and not is_predicate:
                terms.append(self._rank_sound_classes(term, text))
        if terms:
            # "People talking" names only speech.
            return [term for term in terms if term.name != HUMAN_GROUP] or terms
        text = " ".join(word for word in split_words(text) if stem_word(word) not in AUDITORY_STEMS)
        if not text:
            return []
        class_names, embeddings = self._sound_class_index
        similarities = embeddings @ self.encode_texts([text])[0]
        name = class_names[similarities.argmax()]
        return (
            [Term((name,))] if name and similarities.max() >= self.config.min_sound_class_similarity else []
        )

    def match_classifier_classes(self, text: str, is_about_audio: bool = False) -> ClassifierMatch:
        """Return the sounds that `text` asks for.

        "The dog jumps" is as similar to "dog" as "a hound yaps" is. So unless `is_about_audio` is set, the
        text must either name nothing but sounds, or contain a word that shows that it is about hearing.
        """
        if NEGATING_WORDS.intersection(split_words(text)):
            return ClassifierMatch(unknown_texts=(text,))
        parts = [part.strip() for part in PART_SEPARATOR.split(text) if _get_content_words(part)]
        stems = _get_stems(text)
        has_auditory_word = bool(stems & AUDITORY_STEMS)
        is_narrative = len(parts) > MAX_PART_COUNT
        matches = [
            (frozenset() if is_narrative else self._match_whole_text(part, has_auditory_word))
            or self._match_terms(part, is_about_audio or has_auditory_word)
            for part in parts
        ]
        if not (all(matches) or is_about_audio or has_auditory_word or stems & SOUND_EVENT_STEMS):
            return ClassifierMatch(unknown_texts=(text,))  # "a dog and a ball"
        classes = tuple(name for name in self.available_classes if any(name in match for match in matches))
        unknown_texts = tuple(part for part, match in zip(parts, matches, strict=True) if not match)
        return ClassifierMatch(classes, unknown_texts if classes else (text,))

    def _rank_sound_classes(self, term: Term, text: str) -> Term:
        """Narrow a classifier class's phrase to its most similar sound class: "geese" are not ducks."""
        if term.is_label or term.is_group or len(term.sound_classes) == 1:
            return term
        query, *names = self.encode_texts([text, *term.sound_classes])
        order = np.argsort(-np.stack(names) @ query)
        return Term(tuple(term.sound_classes[index] for index in order), term.classifier_classes)

    def _match_terms(self, text: str, is_about_audio: bool) -> frozenset[str]:
        """Return the classes of the terms in a longer description: "a baby is crying in a cot"."""
        terms = list(find_terms(text, self._classifier_terms))
        event_terms = [(stems, term) for stems, term in terms if SOUND_EVENT_STEMS.intersection(stems)]
        if event_terms:
            # `_match_whole_text` has scored a sound word in its context, and rejected "rough bark on a tree".
            terms = [(stems, term) for stems, term in event_terms if not {*stems} <= SOUND_STEMS]
        elif _get_stems(text) & SOUND_EVENT_STEMS:
            terms = terms[:1]  # the subject of "the bell in the tower rings"
        elif not is_about_audio:
            terms = []
        names = {name for _, term in terms for name in term.classifier_classes}
        return frozenset(names.intersection(self.available_classes))

    def _match_whole_text(self, text: str, has_auditory_word: bool) -> frozenset[str]:
        """Return the classes of the phrase that means the same as `text`."""
        index = self._phrase_index
        words = _get_content_words(text)
        stems = {*map(stem_word, words)}
        embedding, *word_embeddings = self.encode_texts([" ".join(words), *words])
        similarities = index.embeddings @ embedding
        threshold = (
            self.config.min_similarity_with_listening_word
            if has_auditory_word
            else self.config.min_similarity
        )
        sound_stems = SOUND_STEMS & stems
        if sound_stems:
            threshold = self.config.min_similarity_with_sound_word
            similarities *= [bool(sound_stems & phrase) for phrase in index.stems]
            similarities -= [self.config.extra_word_penalty * (not phrase <= stems) for phrase in index.stems]
        similarities += [phrase == stems for phrase in index.stems]  # an exact match outranks any cosine
        best_index = int(similarities.argmax())
        classes = index.classes[best_index]
        if similarities[best_index] < threshold:
            return frozenset()
        if sound_stems or has_auditory_word:
            return classes
        related_phrases = (
            phrase for names, phrase in zip(index.classes, index.stems, strict=True) if classes <= names
        )
        class_stems = set[str]().union(*related_phrases)
        class_words = index.word_embeddings[[stem in class_stems for stem in index.word_stems]]
        is_explained = all(
            stem_word(word) in class_stems
            or (class_words @ vector).max() >= self.config.min_synonym_similarity
            for word, vector in zip(words, word_embeddings, strict=True)
        )
        return classes if is_explained else frozenset()

    def _get_custom_classes(self, known_classes: Collection[str]) -> list[str]:
        return [name for name in self.available_classes if name not in known_classes]

    @cached_property
    def _sound_terms(self) -> dict[Stems, Term]:
        return build_term_index(self._get_custom_classes(SOUND_CLASSES))

    @cached_property
    def _classifier_terms(self) -> dict[Stems, Term]:
        return build_term_index(self._get_custom_classes(CLASSIFIER_CLASSES))

    @cached_property
    def _sound_class_index(self) -> tuple[list[str], np.ndarray]:
        """Each visual prompt's and label's class ("" for a silent object), and its embedding."""
        phrases = dict.fromkeys(SILENT_PROMPTS, "")
        for name in *SOUND_CLASSES, *self._get_custom_classes(SOUND_CLASSES):
            labels = SOUND_CLASSES[name].labels if name in SOUND_CLASSES else ()
            phrases |= dict.fromkeys((*get_visual_prompts(name), *labels), name)
        return [*phrases.values()], self.encode_phrases([*phrases])

    @cached_property
    def _phrase_index(self) -> _PhraseIndex:
        entries = [(entry.phrases, (name,)) for name, entry in CLASSIFIER_CLASSES.items()]
        groups = [(group.phrases, group.classifier_classes) for group in CLASS_GROUPS]
        custom_stems = {name: _get_stems(name) for name in self._get_custom_classes(CLASSIFIER_CLASSES)}
        phrases = {}
        for texts, names in [*entries, *groups, (VOCABULARY["unknown_phrases"], ())]:
            for text in filter(_get_content_words, texts):
                # With a classifier that has learned "phone", "phone ringing" is no longer unknown.
                custom_names = {name for name, stems in custom_stems.items() if stems <= _get_stems(text)}
                available_names = custom_names.union(names).intersection(self.available_classes)
                phrases[" ".join(_get_content_words(text))] = frozenset(available_names)
        phrases |= {" ".join(_get_content_words(name)): frozenset([name]) for name in custom_stems}
        words = sorted({word for phrase in phrases for word in phrase.split()})
        embeddings = self.encode_phrases([*phrases, *words])
        return _PhraseIndex(
            classes=[*phrases.values()],
            stems=[*map(_get_stems, phrases)],
            embeddings=embeddings[: len(phrases)],
            word_stems=[*map(stem_word, words)],
            word_embeddings=embeddings[len(phrases) :],
        )


def is_auditory(text: str) -> bool:
    """Whether a word of `text` shows that it describes a sound and not an object in view."""
    return bool(_get_stems(text) & (AUDITORY_STEMS | SOUND_EVENT_STEMS))


def _get_stems(text: str) -> set[str]:
    return {*map(stem_word, split_words(text))}


def _get_content_words(text: str) -> list[str]:
    return [
        word for word in split_words(text) if word not in STOP_WORDS and stem_word(word) not in AUDITORY_STEMS
    ]
