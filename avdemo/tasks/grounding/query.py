"""The search targets of a query for each modality, and their description."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from avdemo.ontology.parsing import Intent, ParsedText
from avdemo.ontology.text_matching import ClassifierMatch, is_auditory
from avdemo.tasks.grounding.moment import Modality
from avdemo.tasks.grounding.transcript_search import extract_reported_phrases

MAX_LISTED_CLASSES = 4
SPEECH_ACTIVITY = re.compile(r"\b(?:talk|speak|speech|voice|narrat|dialog)", re.IGNORECASE)

type SoundMatcher = Callable[[str, bool], ClassifierMatch]  # takes a text and `is_about_audio`


@dataclass(frozen=True)
class SearchTarget:
    """A text to find or to exclude."""

    text: str
    modalities: tuple[Modality, ...]  # those that can search for it; may be empty
    sound_match: ClassifierMatch  # empty unless sound was requested


@dataclass(frozen=True)
class QueryPlan:
    included: SearchTarget | None  # None if the query only excludes
    excluded: tuple[SearchTarget, ...]

    @classmethod
    def from_parsed_text(
        cls, parsed: ParsedText, modalities: tuple[Modality, ...], match_sounds: SoundMatcher
    ) -> "QueryPlan":
        excluded = tuple(
            _plan_exclusion(text, modalities, match_sounds) for text in parsed.get_texts(Intent.EXCLUDE)
        )
        if not parsed.included_text:
            return cls(None, excluded)
        return cls(
            _plan_target(parsed.included_text, modalities, match_sounds, Modality.picture not in modalities),
            excluded,
        )

    def get_searched_modalities(self) -> set[Modality]:
        """Return the modalities that a "not found" may be claimed for."""
        targets = [self.included] if self.included else self.excluded
        return {modality for target in targets for modality in target.modalities}

    def describe(self) -> str:
        """Return how the query was read. It is "" for a query with no exclusion, if sound is not searched."""
        sentences = []
        if self.excluded:
            subject = f"“{self.included.text}”" if self.included else "anything"
            excluded_texts = [target.text for target in self.excluded]
            sentences.append(f"Read as: {subject} without {_quote_texts(excluded_texts)}.")
        targets = [self.included, *self.excluded] if self.included else list(self.excluded)
        classes = [*dict.fromkeys(name for target in targets for name in target.sound_match.classes)]
        if len(classes) > MAX_LISTED_CLASSES:
            classes[MAX_LISTED_CLASSES - 1 :] = [f"{len(classes) - MAX_LISTED_CLASSES + 1} more"]
        if classes:
            sentences.append(f"Listened for: {', '.join(classes)}.")
        unknown_texts = [text for target in targets for text in target.sound_match.unknown_texts]
        if unknown_texts:
            sentences.append(f"Unknown as a sound, so not listened for: {_quote_texts(unknown_texts)}.")
        ignored_texts = [target.text for target in self.excluded if not target.modalities]
        if ignored_texts:
            sentences.append(f"Could not exclude {_quote_texts(ignored_texts)}.")
        return " ".join(sentences)


def _plan_target(
    text: str, modalities: tuple[Modality, ...], match_sounds: SoundMatcher, is_about_audio: bool
) -> SearchTarget:
    sound_match = match_sounds(text, is_about_audio) if Modality.sound in modalities else ClassifierMatch()
    return SearchTarget(
        text,
        tuple(modality for modality in modalities if modality is not Modality.sound or sound_match.classes),
        sound_match,
    )


def _plan_exclusion(text: str, modalities: tuple[Modality, ...], match_sounds: SoundMatcher) -> SearchTarget:
    """Select the modalities that detect the thing itself: the word "dog" is no dog, nor a dog barking."""
    text = re.sub(r"(?i)^(?:nobody|no[ -]one)\b", "a person", text)
    text = re.sub(r"(?i)^any ", "", text)
    if extract_reported_phrases(text) or modalities == (Modality.speech,):
        return SearchTarget(
            text, (Modality.speech,) if Modality.speech in modalities else (), ClassifierMatch()
        )
    modalities = tuple(modality for modality in modalities if modality is not Modality.speech)
    is_sound = is_auditory(text) or bool(SPEECH_ACTIVITY.search(text))
    target = _plan_target(text, modalities, match_sounds, is_sound or Modality.picture not in modalities)
    return (
        SearchTarget(text, (Modality.sound,), target.sound_match)
        if is_sound and target.sound_match.classes
        else target
    )


def _quote_texts(texts: Collection[str]) -> str:
    return " or ".join(f"“{text}”" for text in texts)
