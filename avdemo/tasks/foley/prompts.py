"""Which sound classes a prompt requests, adds, excludes and replaces."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from avdemo.features.phrases import PromptEncoder
from avdemo.ontology.classes import SOUND_CLASSES, Role
from avdemo.ontology.parsing import Clause, Intent, parse_prompt
from avdemo.ontology.terms import Term, split_words, stem_text
from avdemo.ontology.text_matching import ClassMatcher

AMBIENCE_CLASSES = tuple(name for name, entry in SOUND_CLASSES.items() if entry.role is Role.ambience)
# These are matched against the whole text of an exclusion, as lower-case words.
ALL_SOUNDS_PATTERN = re.compile(
    r"(?:\b(?:any|all|the|of|other|else|at|(?:any|every)thing|sounds?|noises?|audio)\b ?)+"
)
ALL_AMBIENCE_PATTERN = re.compile(
    r"(?:(?:any|all|the) )*(?:ambi[ae]n(?:ce|t)|background|atmos(?:phere)?|room tone)"
    r"(?: (?:noise|sound|audio)s?)?"
)
SILENCE_PATTERN = re.compile(
    r"(?:(?:make|keep|it|be|total|complete) )*(?:silence|silent|mute|muted|nothing)(?: please)?"
)
NOTHING_ELSE_PATTERN = re.compile(r"nothing (?:else|more)")
DESCRIPTION_PREFIXES = {
    Intent.INCLUDE: "",
    Intent.ADD: "add ",
    Intent.KEEP: "keep ",
    Intent.EXCLUDE: "no ",
}

type Request = tuple[str, ...]  # the classes that satisfy one term; the first is the default
type Substitution = tuple[frozenset[str], Request]  # the replaced classes, and their substitute


@dataclass
class ParsedPrompt:
    requests: list[Request] = field(default_factory=list)  # replace the detected sources
    additions: list[Request] = field(default_factory=list)  # play in addition to them
    retentions: list[Request] = field(default_factory=list)  # are kept wherever they are detected
    substitutions: list[Substitution] = field(default_factory=list)
    excluded_classes: set[str] = field(default_factory=set)
    is_exclusive: bool = False  # no class but those named is synthesized
    unknown_requests: list[str] = field(default_factory=list)  # requested, but matching no class
    unlisted_classes: list[str] = field(default_factory=list)  # which the engine renders from their text
    ignored_descriptions: list[str] = field(default_factory=list)  # of each clause that had no effect
    descriptions: list[str] = field(default_factory=list)  # of each clause that had one
    texts_by_class: dict[str, str] = field(default_factory=dict)  # that say more than the class's name

    def describe(self) -> str:
        """Return how the prompt was read, or "" for an empty one."""
        descriptions = [*self.descriptions]
        if self.is_exclusive:
            descriptions.append("nothing else" if self.get_named_classes() else "silence")
        sentences = [f"Read as: {'; '.join(dict.fromkeys(descriptions))}."] if descriptions else []
        if self.ignored_descriptions:
            sentences.append(f"Not understood: {', '.join(self.ignored_descriptions)}.")
        return " ".join(sentences)

    def get_named_classes(self) -> set[str]:
        substitutes = [substitute for _, substitute in self.substitutions]
        return set[str]().union(*self.requests, *self.additions, *self.retentions, *substitutes)


@dataclass(frozen=True)
class _Matcher:
    classes: ClassMatcher
    accepts_description: Callable[[str], bool]  # whether the engine renders text that names no class


def interpret_prompt(
    prompt: str,
    supported_classes: Collection[str],
    prompt_encoder: PromptEncoder,
    accepts_description: Callable[[str], bool] = lambda text: False,
) -> ParsedPrompt:
    """Parse a prompt. It may name the ontology's classes and any custom ones in `supported_classes`.

    Other text is requested as a class of its own if `accepts_description` returns True for it.
    """
    if SILENCE_PATTERN.fullmatch(_normalize_text(prompt)):
        return ParsedPrompt(is_exclusive=True)
    parsed_text = parse_prompt(prompt)
    class_matcher = prompt_encoder.get_class_matcher(
        [name for name in supported_classes if name not in SOUND_CLASSES]
    )
    matcher = _Matcher(class_matcher, accepts_description)
    parsed_prompt = ParsedPrompt()
    for clause in parsed_text.clauses:
        if clause.intent is Intent.UNSUPPORTED:
            parsed_prompt.ignored_descriptions.append(f"a change in the level of “{clause.text}”")
        elif clause.intent is Intent.EXCLUDE:
            _apply_exclusion(parsed_prompt, clause, matcher)
        elif NOTHING_ELSE_PATTERN.fullmatch(_normalize_text(clause.text)):
            parsed_prompt.is_exclusive = True
        elif clause.intent is not Intent.SUBSTITUTE:
            _apply_request(parsed_prompt, clause, matcher)
    if parsed_text.is_exclusive and parsed_prompt.get_named_classes():
        parsed_prompt.is_exclusive = True
    if prompt and not parsed_prompt.describe():
        parsed_prompt.ignored_descriptions.append(f"“{prompt}”")
    return parsed_prompt


def _apply_request(parsed_prompt: ParsedPrompt, clause: Clause, matcher: _Matcher) -> None:
    if ALL_AMBIENCE_PATTERN.fullmatch(_normalize_text(clause.text)) and clause.intent is Intent.KEEP:
        parsed_prompt.retentions.append(AMBIENCE_CLASSES)
        parsed_prompt.descriptions.append("keep ambience")
        return
    requests_by_intent = {
        Intent.INCLUDE: parsed_prompt.requests,
        Intent.ADD: parsed_prompt.additions,
        Intent.KEEP: parsed_prompt.retentions,
    }
    for term in _match_request(parsed_prompt, clause.text, matcher):
        request = _get_request(term, clause.intent)
        requests_by_intent[clause.intent].append(request)
        # A later, more specific clause wins ("no music but drums"); a broader one does not.
        if not (term.is_group and parsed_prompt.excluded_classes < {*request}):
            parsed_prompt.excluded_classes -= {*request}
        parsed_prompt.descriptions.append(
            DESCRIPTION_PREFIXES[clause.intent] + _describe_classes(request, term)
        )


def _apply_exclusion(parsed_prompt: ParsedPrompt, clause: Clause, matcher: _Matcher) -> None:
    text = _normalize_text(clause.text)
    excluded_classes: set[str] = set()
    names = []
    if ALL_SOUNDS_PATTERN.fullmatch(text):
        parsed_prompt.is_exclusive = True
    elif ALL_AMBIENCE_PATTERN.fullmatch(text):
        excluded_classes = {*AMBIENCE_CLASSES} - parsed_prompt.get_named_classes()
        names.append("ambience")
    else:
        affirmative_text = re.sub(r"^(?:nobody|no one)", "people", text)
        terms = matcher.classes.match_sound_classes(affirmative_text)
        excluded_classes = excluded_classes.union(*(term.sound_classes for term in terms))
        names = [_describe_classes(term.sound_classes, term) for term in terms]
        if not terms:
            parsed_prompt.ignored_descriptions.append(f"the exclusion of “{clause.text}”")
    if "other" in text.split():
        excluded_classes -= parsed_prompt.get_named_classes()
    parsed_prompt.excluded_classes |= excluded_classes
    terms = [
        term
        for substitute in clause.substitutes
        for term in _match_request(parsed_prompt, substitute, matcher)
    ]
    for term in terms:
        request = _get_request(term, Intent.SUBSTITUTE)
        parsed_prompt.substitutions.append((frozenset(excluded_classes), request))
        parsed_prompt.excluded_classes.discard(request[0])
        description = _describe_classes(request, term)
        parsed_prompt.descriptions.append(
            f"{description} instead of {', '.join(names)}" if names else description
        )
    if not terms:
        parsed_prompt.descriptions += [DESCRIPTION_PREFIXES[Intent.EXCLUDE] + name for name in names]


def _match_request(parsed_prompt: ParsedPrompt, text: str, matcher: _Matcher) -> list[Term]:
    """Match `text`, and record it in `parsed_prompt` if it names no class, or describes one."""
    if re.fullmatch(r"in the (?:background|distance)", _normalize_text(text)):
        return []
    terms = matcher.classes.match_sound_classes(text)
    if not terms and matcher.accepts_description(text):
        parsed_prompt.texts_by_class[text] = text
        parsed_prompt.unlisted_classes.append(text)
        return [Term((text,))]
    if not terms:
        parsed_prompt.unknown_requests.append(text)
        parsed_prompt.ignored_descriptions.append(f"“{text}”")
    elif len(terms) == 1 and stem_text(text) != stem_text(terms[0].sound_classes[0]):
        parsed_prompt.texts_by_class[terms[0].sound_classes[0]] = text
    return terms


def _get_request(term: Term, intent: Intent) -> Request:
    is_broad = intent is Intent.KEEP or (term.is_group and not term.is_label)
    return term.sound_classes if is_broad else term.sound_classes[:1]


def _describe_classes(classes: Request, term: Term) -> str:
    return term.name if term.is_group and len(classes) > 1 else ", ".join(classes)


def _normalize_text(text: str) -> str:
    return " ".join(split_words(text))
