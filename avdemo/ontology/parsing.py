"""Parse an English prompt or query into clauses: what it includes, adds, excludes and replaces.

The parser splits the text at cues ("without", "instead of", a comma) and assigns an intent to the text
between them. It knows no sound classes and needs no model.
"""

import re
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import pairwise

from avdemo.ontology import grammar
from avdemo.ontology.grammar import Cue

# The text without its surrounding spaces and punctuation, other than quotation marks.
_TRIMMED_TEXT = re.compile(r"""[\w"'“‘].*(?<=[\w"'”’])|\w""")  # noqa: RUF001


class Intent(Enum):
    INCLUDE = auto()  # "a dog"
    ADD = auto()  # "with birds": in addition to what is detected
    KEEP = auto()  # "no animals except the dog"
    EXCLUDE = auto()  # "no dog"
    SUBSTITUTE = auto()  # the cat of "a cat instead of a dog"
    UNSUPPORTED = auto()  # "less music"


@dataclass(frozen=True)
class Clause:
    text: str  # a substring of the input, without its cue
    intent: Intent
    substitutes: tuple[str, ...] = ()  # for an exclusion, the texts of the clauses that replace it


@dataclass(frozen=True)
class ParsedText:
    clauses: tuple[Clause, ...]
    included_text: str  # the input without its exclusions; "" if the rest is generic, such as "a scene"
    is_exclusive: bool = False  # "only rain": everything else is excluded

    @classmethod
    def from_literal(cls, text: str) -> "ParsedText":
        """Return the parse in which no word of `text` is a cue."""
        return cls((Clause(text, Intent.INCLUDE),), text)

    def get_texts(self, intent: Intent) -> list[str]:
        return [clause.text for clause in self.clauses if clause.intent is intent]


@dataclass
class _Segment:
    """The text between two cues."""

    start: int
    end: int
    masked_text: str  # lower case, with literal spans masked
    cues: list[Cue] = field(default_factory=list)  # those since the previous segment
    intent: Intent = Intent.INCLUDE
    substitutes: list["_Segment"] = field(default_factory=list)

    def has_cue(self, *cues: Cue) -> bool:
        return any(cue in self.cues for cue in cues)

    @property
    def is_list_item(self) -> bool:
        return {*self.cues} <= {Cue.COMMA, Cue.AND, Cue.OR}


def parse_prompt(text: str) -> ParsedText:
    """Parse an instruction about a soundtrack, in which verbs such as "remove" and "add" are commands."""
    return _parse_text(text, is_instruction=True)


def parse_query(text: str) -> ParsedText:
    """Parse a description of what to find, in which "cut the cake" is an action and not a command."""
    return _parse_text(text, is_instruction=False)


def split_alternatives(text: str) -> list[str]:
    """Split "a dog or a horse" and "dogs, cats or horses", but not "a black or white dog"."""
    parts = re.split(r",? or |, ", re.sub(r"(?i)^either ", "", text), flags=re.IGNORECASE)
    is_parallel = all(map(grammar.ARTICLE.match, parts)) or not any(" " in part for part in parts)
    is_list = " or " in grammar.mask_literals(text, is_instruction=False)
    return parts if is_list and is_parallel and all(parts) else [text]


def _parse_text(text: str, is_instruction: bool) -> ParsedText:
    segments = _split_segments(grammar.mask_literals(text, is_instruction), is_instruction)
    for index in range(len(segments)):
        segments[index].intent = _choose_intent(segments, index, is_instruction)
    _apply_postfix_cues(segments, is_instruction)
    _link_substitutes(segments)
    segments = _end_exclusion_scopes(segments, is_instruction)
    is_exclusive = any(
        segment.has_cue(Cue.ONLY, Cue.ONLY_SUFFIX) and segment.intent is not Intent.EXCLUDE
        for segment in segments
    )
    specific_segments = [
        segment
        for segment in segments
        if segment.intent is Intent.EXCLUDE or not grammar.is_generic(segment.masked_text)
    ]
    clauses = tuple(_build_clause(text, segment) for segment in specific_segments if segment.masked_text)
    has_exclusion = any(clause.intent is Intent.EXCLUDE for clause in clauses)
    included_text = _join_included(text, specific_segments) if has_exclusion else text
    return ParsedText(clauses, included_text, is_exclusive)


def _build_clause(text: str, segment: _Segment) -> Clause:
    substitutes = tuple(text[substitute.start : substitute.end] for substitute in segment.substitutes)
    return Clause(text[segment.start : segment.end], segment.intent, substitutes)


def _split_segments(masked_text: str, is_instruction: bool) -> list[_Segment]:
    """Return the non-empty segments. A negated predicate ("is not visible") gives an empty one."""
    segments: list[_Segment] = []
    cues: list[Cue] = []
    position = 0
    final_cue = (Cue.STOP, len(masked_text), len(masked_text))
    for cue, start, end in [*grammar.find_cues(masked_text, is_instruction), final_cue]:
        if words := _TRIMMED_TEXT.search(masked_text[position:start]):
            segments.append(_Segment(position + words.start(), position + words.end(), words[0], cues))
            cues = []
        cues.append(cue)
        if cue in (Cue.ABSENT, Cue.TOO, Cue.INSTEAD, Cue.ONLY_SUFFIX):
            segments.append(_Segment(end, end, "", cues))
            cues = []
        position = end
    return segments


def _choose_intent(segments: list[_Segment], index: int, is_instruction: bool) -> Intent:
    segment = segments[index]
    previous = segments[index - 1] if index else None
    follows_exclusion = previous is not None and previous.intent is Intent.EXCLUDE
    negation_count = sum(cue in grammar.NEGATIONS for cue in segment.cues)
    if segment.has_cue(Cue.LEVEL):
        return Intent.UNSUPPORTED
    if negation_count:
        # "Don't remove the dog" is a double negation; "no, no dogs" is not.
        is_double_negation = any(pair in grammar.DOUBLE_NEGATIONS for pair in pairwise(segment.cues))
        return Intent.KEEP if is_double_negation else Intent.EXCLUDE
    if segment.has_cue(Cue.INSTEAD_OF, Cue.REPLACE):
        return Intent.EXCLUDE
    if segment.has_cue(Cue.KEEP, Cue.ONLY):
        return Intent.KEEP
    if segment.has_cue(Cue.EXCEPT):
        return Intent.KEEP if follows_exclusion else Intent.EXCLUDE
    if segment.has_cue(Cue.BUT) and previous and not segment.has_cue(Cue.ADD, Cue.WITH):
        is_universal = grammar.UNIVERSAL.match(previous.masked_text)
        if follows_exclusion:
            return Intent.KEEP if is_universal else Intent.INCLUDE
        return Intent.EXCLUDE if is_universal else Intent.INCLUDE
    if follows_exclusion and segment.cues == [Cue.WITH] and not is_instruction:
        return Intent.EXCLUDE  # "without a man with a hat"
    if previous and segment.is_list_item and previous.intent in (Intent.EXCLUDE, Intent.UNSUPPORTED):
        if _continues_exclusion(segments, index):
            return previous.intent
    elif previous and segment.is_list_item and previous.intent is not Intent.INCLUDE:
        return previous.intent
    is_leading_and = previous is None and segment.has_cue(Cue.AND)
    if segment.has_cue(Cue.ADD, Cue.WITH) or is_leading_and or grammar.BACKGROUND.search(segment.masked_text):
        return Intent.ADD
    return Intent.INCLUDE


def _continues_exclusion(segments: list[_Segment], index: int) -> bool:
    """Whether a list item is in the scope of the preceding negation: "no music, dogs or horses"."""
    segment = segments[index]
    head_indices = [position for position, item in enumerate(segments) if not item.is_list_item]
    end_index = next((position for position in head_indices if position > index), len(segments))
    first_index = max((position for position in head_indices if position < index), default=0)
    head = segments[first_index]
    is_followed_directly = end_index == index + 1 < len(segments)
    if is_followed_directly and segments[end_index].cues in ([Cue.INSTEAD_OF], [Cue.INSTEAD], [Cue.TOO]):
        return False
    if any(item.has_cue(Cue.OR) for item in segments[index:end_index]):
        return True
    if segment.has_cue(Cue.COMMA) and head.has_cue(Cue.INSTEAD_OF):
        return False  # "instead of a dog, a cat"
    if grammar.INDEFINITE.match(segment.masked_text):
        return segment.cues == [Cue.AND] and bool(grammar.INDEFINITE.match(head.masked_text))
    if grammar.BACKGROUND_SUFFIX.search(segment.masked_text) and segment.has_cue(Cue.COMMA):
        return False
    if segment.cues != [Cue.COMMA]:
        return True
    if first_index and segments[first_index - 1].intent is Intent.EXCLUDE:
        return False  # "no music, no dogs, birds": each exclusion has its own negation
    # After a bare comma, a described sound or the weather is a request: "no music, heavy rain".
    is_single_noun = " " not in segment.masked_text.removeprefix("the ")
    return (is_single_noun or end_index > index + 1) and not grammar.WEATHER.search(segment.masked_text)


def _apply_postfix_cues(segments: list[_Segment], is_instruction: bool) -> None:
    """Apply the cues that follow their subject: "music off", "birds too", "the dog should not bark"."""
    for index, segment in enumerate(segments[1:], 1):
        subjects = _get_list_ending_at(segments, index - 1)
        if segment.cues == [Cue.ABSENT] or (is_instruction and segment.cues == [Cue.VERB_NOT]):
            for subject in subjects:
                subject.intent = Intent.EXCLUDE
            segment.masked_text = ""
        elif segment.cues[-1:] == [Cue.TOO] and subjects[-1].intent is Intent.INCLUDE:
            for subject in subjects:
                subject.intent = Intent.ADD
        elif segment.cues == [Cue.ONLY_SUFFIX] and subjects[-1].intent is Intent.INCLUDE:
            for subject in subjects:
                subject.intent = Intent.KEEP


def _get_list_ending_at(segments: list[_Segment], index: int) -> list[_Segment]:
    """Return the segments of equal intent that "and" or "or" joins, up to and including `index`."""
    first_index = index
    while first_index and segments[first_index].cues in ([Cue.AND], [Cue.OR]):
        if segments[first_index - 1].intent is not segments[index].intent:
            break
        first_index -= 1
    return segments[first_index : index + 1]


def _link_substitutes(segments: list[_Segment]) -> None:
    """Pair the exclusions and substitutes of "X instead of Y", "replace Y with X" and "no Y, X instead"."""
    for index, segment in enumerate(segments):
        is_postfix = index > 0 and segment.cues == [Cue.INSTEAD_OF]
        if is_postfix or (index > 0 and segment.cues == [Cue.COMMA, Cue.INSTEAD_OF]):
            substitutes = _get_list_ending_at(segments, index - 1)
            replaced_segments = _get_list_starting_at(segments, index)
        elif segment.has_cue(Cue.INSTEAD_OF, Cue.REPLACE):
            replaced_segments = _get_list_starting_at(segments, index)
            substitutes = _get_list_starting_at(segments, index + len(replaced_segments))
        elif index > 1 and segment.cues == [Cue.INSTEAD]:
            substitutes = _get_list_ending_at(segments, index - 1)
            replaced_segments = _get_list_ending_at(segments, max(index - 1 - len(substitutes), 0))
        else:
            continue
        if (
            replaced_segments[0].intent is Intent.EXCLUDE
            and substitutes
            and substitutes[0].intent is not Intent.EXCLUDE
        ):
            for substitute in substitutes:
                substitute.intent = Intent.SUBSTITUTE
            for replaced_segment in replaced_segments:
                replaced_segment.substitutes = substitutes


def _get_list_starting_at(segments: list[_Segment], index: int) -> list[_Segment]:
    items = segments[index : index + 1]
    for segment in segments[index + 1 :]:
        if segment.cues not in ([Cue.AND], [Cue.OR]) or segment.intent is not items[0].intent:
            break
        items.append(segment)
    return items


def _end_exclusion_scopes(segments: list[_Segment], is_instruction: bool) -> list[_Segment]:
    """End an exclusion where the main clause resumes: "a man without a hat walks a dog"."""
    scoped_segments: list[_Segment] = []
    has_subject = False
    for segment in segments:
        scoped_segments.append(segment)
        length = None
        if segment.intent is not Intent.EXCLUDE:
            has_subject = not grammar.is_generic(segment.masked_text)
        elif segment.has_cue(Cue.NON) and " " in segment.masked_text:
            length = segment.masked_text.index(" ")  # "non-human animals"
        elif segment.has_cue(Cue.STOP, Cue.COMMA, Cue.BUT, Cue.VERB_NOT):
            has_subject = False
        elif has_subject and not is_instruction:
            length = grammar.measure_noun_phrase(segment.masked_text)
        if length:
            remainder = segment.masked_text[length + 1 :]
            scoped_segments.append(_Segment(segment.start + length + 1, segment.end, remainder))
            segment.end = segment.start + length
            segment.masked_text = segment.masked_text[:length]
    return scoped_segments


def _join_included(text: str, segments: list[_Segment]) -> str:
    """Join the segments that are not excluded, with the original text between adjacent ones."""
    spans: list[_Segment] = []
    is_adjacent = False
    for segment in segments:
        is_included = segment.intent is not Intent.EXCLUDE and bool(segment.masked_text)
        if is_included and is_adjacent:
            spans[-1] = replace(spans[-1], end=segment.end)
        elif is_included:
            spans.append(segment)
        is_adjacent = is_included
    return " ".join(text[span.start : span.end] for span in spans)
