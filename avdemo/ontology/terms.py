"""The ontology's terms, and a longest-match search for them in text."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import snowballstemmer

from avdemo.ontology.classes import (
    CLASS_GROUPS,
    CLASSIFIER_CLASSES,
    SOUND_CLASSES,
    VOCABULARY,
    find_classes_by_label,
    get_child_classes,
)

# Skipped within a term, so that "the birds are singing" contains "birds singing".
FUNCTION_WORDS = frozenset({"a", "an", "the", "is", "are", "was", "were", "starts", "keeps", "to"})
UNSTEMMED_WORDS = frozenset(VOCABULARY["unstemmed_words"])

type Stems = tuple[str, ...]


@dataclass(frozen=True)
class Term:
    """What a label or a phrase denotes, at both levels of the ontology. Either level may be empty."""

    sound_classes: tuple[str, ...] = ()  # those that have it as a label come first
    classifier_classes: frozenset[str] = frozenset()
    is_label: bool = False
    name: str = ""  # of a group; otherwise empty

    @property
    def is_group(self) -> bool:
        return bool(self.name)


def split_words(text: str) -> list[str]:
    """Return the lower-case words of `text`, without possessive endings."""
    return re.findall(r"[^\W_]+(?:'t)?", re.sub(r"'s\b", "", text.casefold().replace("\u2019", "'")))


@lru_cache(maxsize=8192)
def stem_word(word: str) -> str:
    """Return the Snowball stem, which is the same for "cry", "cries" and "crying"."""
    if word in UNSTEMMED_WORDS:
        return word
    return snowballstemmer.stemmer("english").stemWord(word)  # a stemmer instance is not thread-safe


def stem_text(text: str) -> Stems:
    """Return the stems of `text`, without function words."""
    return tuple(stem_word(word) for word in split_words(text) if word not in FUNCTION_WORDS)


def find_terms(text: str, index: Mapping[Stems, Term]) -> Iterator[tuple[Stems, Term]]:
    """Yield the terms in `text` from left to right. The longest wins: "sea lions" are not lions."""
    stems = stem_text(text)
    start = 0
    while start < len(stems):
        prefixes = (stems[start:end] for end in range(len(stems), start, -1))
        key = next((prefix for prefix in prefixes if prefix in index), ())
        if key:
            yield key, index[key]
        start += max(len(key), 1)


def find_labeled_classes(text: str) -> list[list[str]]:
    """For each data set label in `text`, such as a file name, return the sound classes that have it."""
    return [list(term.sound_classes) for _, term in find_terms(text, build_label_index())]


@lru_cache(maxsize=1)
def build_label_index() -> dict[Stems, Term]:
    """Index the labels of the sound classes."""
    index: dict[Stems, Term] = {}
    for sound_class in SOUND_CLASSES.values():
        for label in sound_class.labels:
            key = stem_text(label)
            names = (*index.get(key, Term()).sound_classes, *find_classes_by_label(label))
            index[key] = Term(tuple(dict.fromkeys(names)), is_label=True)
    return index


def build_term_index(custom_classes: Collection[str] = ()) -> dict[Stems, Term]:
    """Index all labels and phrases. `custom_classes` are classes of a user's library or weights."""
    index = {stem_text(phrase): Term() for phrase in VOCABULARY["unknown_phrases"]}
    for name, classifier_class in CLASSIFIER_CLASSES.items():
        children = get_child_classes(name)
        for phrase in classifier_class.phrases:
            # "Goat bleating" denotes only the goat among the children of "sheep or goat".
            labeled_children = [
                child for names in find_labeled_classes(phrase) for child in names if child in children
            ]
            index[stem_text(phrase)] = Term(
                tuple(dict.fromkeys(labeled_children or children)), frozenset([name])
            )
    for key, label in build_label_index().items():
        parents = frozenset(filter(None, (SOUND_CLASSES[name].parent for name in label.sound_classes)))
        if key in index:
            parents = index[key].classifier_classes
        index[key] = replace(label, classifier_classes=parents)
    for group in CLASS_GROUPS:
        for key in map(stem_text, group.phrases):
            label = build_label_index().get(key, Term())
            members = tuple(dict.fromkeys((*label.sound_classes, *group.sound_classes)))
            index[key] = Term(members, frozenset(group.classifier_classes), label.is_label, group.phrases[0])
    for name in custom_classes:
        index[stem_text(name)] = Term((name,), frozenset([name]), is_label=True)
    return index
