"""The English patterns of the text parser: cues, and the literal spans in which a cue has no effect."""

import re
from collections.abc import Iterator
from enum import Enum, auto


class Cue(Enum):
    """A word or a punctuation mark that structures the text."""

    ABSENT = auto()  # follows what it negates: "music off"
    ADD = auto()
    AND = auto()
    BUT = auto()
    COMMA = auto()
    EXCEPT = auto()
    INSTEAD = auto()
    INSTEAD_OF = auto()
    KEEP = auto()
    LEVEL = auto()  # a change of volume or amount
    NON = auto()  # negates one word
    NOT = auto()
    ONLY = auto()
    ONLY_SUFFIX = auto()  # "dogs only"
    OR = auto()
    REMOVE = auto()
    REPLACE = auto()
    STOP = auto()
    TOO = auto()
    VERB_NOT = auto()  # a negated verb: "does not"
    WITH = auto()
    WITHOUT = auto()


NEGATIONS = frozenset({Cue.NON, Cue.NOT, Cue.VERB_NOT, Cue.WITHOUT, Cue.REMOVE})
DOUBLE_NEGATIONS = frozenset(
    (first, second) for first in (Cue.NOT, Cue.VERB_NOT) for second in (Cue.REMOVE, Cue.WITHOUT, Cue.REPLACE)
)

_AUXILIARY = r"(?:do|does|did|is|are|was|were|has|have|should|must|can|could|will|would|need)"
_NEGATED_AUXILIARY = rf"(?:{_AUXILIARY}(?: not| never| no longer|n'?t)|can'?t|cannot|won'?t)"
_RELATIVE = r"(?:(?:that|which|who) )?"
_CLAUSE_END = r"(?= ?(?:$|[,;.!]|(?:and|but|please)\b))"
_CONTAIN = (
    r"(?:add|use|put|play|include|want|need|like|have|has|contain|show|feature|involve|hear|see|be)"
    r"(?:s|ing)?(?: to (?:hear|see|have))?"
)
_SOUND = r"(?:sounds?|noises?|audio)"

# Where several patterns match at one position, the first wins.
_SHARED_CUES = [
    (
        Cue.ONLY,
        rf"(?:nothing|no(?: other)? {_SOUND})(?: else)?,? (?:but|except(?: for)?|other than|apart from)",
    ),
    (Cue.INSTEAD_OF, r"instead of|rather than|in place of|as opposed to"),
    (Cue.INSTEAD, rf"instead{_CLAUSE_END}"),
    (
        Cue.ABSENT,
        rf"(?:{_NEGATED_AUXILIARY}(?: be)?|not) (?:visible|present|there|seen|shown|heard|audible|appear"
        rf"|wanted|needed|allowed|included|in (?:view|sight|(?:the )?(?:shot|frame|picture))|on screen)"
        rf"{_CLAUSE_END}|excluded$"
        rf"|(?<=\w)-free(?:{_CLAUSE_END}|(?= (?:track|soundtrack|audio|sound|version|scene|shot|clip|part)))"
        rf"|(?:is|are) (?:absent|missing|gone|out of (?:view|sight|frame)){_CLAUSE_END}",
    ),
    (Cue.EXCEPT, r"(?:except|excepting)(?: for)?|(?:apart|aside) from|other than|with the exception of"),
    (Cue.WITHOUT, r"with ?out|w/o|sans|minus|excluding|lacking|(?:free|devoid) of|(?<![^ ,])-(?=[a-z])"),
    (Cue.NOT, rf"{_RELATIVE}(?:{_NEGATED_AUXILIARY}|never|not) {_CONTAIN}|there(?:'s| is| are) no"),
    (Cue.NOT, rf"there {_NEGATED_AUXILIARY}(?: be)?|{_RELATIVE}(?:has|have|contains?|shows?) no"),
    (Cue.VERB_NOT, rf"{_RELATIVE}{_NEGATED_AUXILIARY}"),
    (Cue.NOT, r"no (?:more|longer)|none of|no(?![ -]one\b)|not|never|neither|(?=nobody\b|no[ -]one\b)"),
    (Cue.NOT, r"nothing(?: (?:with|like|involving|from))?(?= (?!else|more|happens|is|at)\w)"),
    (Cue.NON, r"non"),
    (Cue.OR, r"and/or|or|nor|/"),
    (Cue.AND, r"as well as|and|&"),
    (Cue.BUT, r"but"),
    (Cue.WITH, r"(?:along |together )?with|w/"),
    (Cue.COMMA, r","),
    (Cue.STOP, r"[;!?()]|\.(?!\d)|(?<= )[-\u2013\u2014](?= )|then|while"),
]
_QUERY_CUES = [
    (Cue.REMOVE, r"(?:^|(?<=[,;.] )|(?<=but ))(?:exclude|ignore|omit|leave out|filter out)"),
    (Cue.EXCEPT, r"(?<=thing )besides"),
    *_SHARED_CUES,
]
_INSTRUCTION_CUES = [
    (Cue.LEVEL, r"less|fewer|quieter|louder|softer|lower|reduce|turn (?:down|up)|(?:not )?too (?:much|many)"),
    (
        Cue.REMOVE,
        r"remove|removing|delete|drop(?= the| all)|mute"
        r"|silence(?= (?!and|but|except|with|please|apart|other)\w)"
        r"|exclude|omit|skip|avoid|ignore|lose|ditch|kill|stop|cancel|disable|eliminate|suppress|erase"
        r"|hate|do away with|enough(?: of| with)?(?= the)|hold(?= the)|cut(?= the| all)|zero"
        r"|get rid of|(?:leave|take|cut|filter) out|take away|(?:turn|switch) off",
    ),
    (
        Cue.ABSENT,
        r"(?:(?:should|must|to) (?:be|stay) |is |are |stays? )?"
        r"(?:(?<!ing )(?<!goes )(?<!lifts )(?<!takes )(?<!turns )(?<!ies )off|removed|muted|silent|silenced"
        r"|(?<=[\w:] )(?:no|none))" + _CLAUSE_END,
    ),
    (Cue.REMOVE, rf"(?:leave|take|cut|keep)(?= [\w ]+ (?:out|away){_CLAUSE_END})"),
    (
        Cue.REPLACE,
        r"replace|swap(?: out)?|change|switch|turn(?= [\w ]+ into )"
        r"|make(?= the \w+ (?:an?|into|sound like) )",
    ),
    (Cue.ONLY_SUFFIX, rf"only{_CLAUSE_END}"),
    (Cue.ONLY, r"(?:only|just|solely)(?! add\b)"),
    (Cue.KEEP, r"keep|leave|retain"),
    (Cue.TOO, rf"(?:too|as well|on top|in addition){_CLAUSE_END}"),
    (Cue.ADD, r"add(?:ing)?|also|plus|include|including|more|extra|(?:mix|throw|layer) in|\+"),
    (Cue.EXCEPT, r"besides"),
    *_SHARED_CUES,
]
# What separates the two parts of a replacement; in "make the dog a cat" it is only a space.
_REPLACEMENT_SEPARATOR = re.compile(r" (?:for|by|to|into|sound like)\b| (?=an? )")
# "Dogless" is read as "dog off", which has the same length.
_PRIVATIVE_SUFFIX = re.compile(r"(?<=\w{3})(?<!end)(?<!relent)(?<!rest)(?<!cease)less(?=$|[,.;!])")

_QUOTATION = r"""["“„«「].+?["”“»」]|(?<!\w)'.+?'(?!\w)"""
_IDIOM = (
    r"\b(?:no[ -]\w+(?: \w+)? (?:signs?|zones?|notices?|symbols?)|do not \w+ signs?"
    r"|no-(?!one\b)\w+(?=\s\w)(?<!music)|no\.? ?\d+|non[ -]?stop|never[ -]ending|not (?:only|just)"
    r"|(?:can'?t|cannot|won'?t|\w+n't|not|never) stops?(?= \w+ing)"
    r"|without (?:stopping|warning|a (?:break|pause|doubt)|further ado)|no (?:matter|doubt)"
    r"|(?:whether|more|or) or (?:not|less)|or not|last but not least|forget-me-nots?|hands-free"
    r"|black and white|rock (?:and|&) roll|drum (?:and|&) bass|stop signs?|bus stops?)\b"
)
_REPORTED_SPEECH = (
    r"\b(?:say(?:s|ing)?|said|reads?|(?:shout|yell|whisper|ask|answer|tell)(?:s|ed|ing)?|repl(?:y|ies|ied)"
    r"|the (?:words?|phrase))\b(?! (?:without|but not|with no|instead)\b).+"
)
# A sentence in the first or second person is an utterance, unless it states what to find.
_UTTERANCE = (
    r"^(?!.*\b(?:want|need|like|looking for)\b(?! to (?!see|hear|find)| (?:it|that|this|you)\b|\W*$))"
    r"(?:(?:oh|well|no|yes|sorry|but|and|so|why)\W+)*"
    r"(?:i|you|we|it'?s|that'?s|(?:it|that|this) (?:is|was))\b.*"
    r"|^(?:oh,? no|why not|no,? (?:thanks|thank you|way|problem|worries)"
    r"|never mind|not (?:yet|really|at all))\W*$"
    rf"|^(?:please )?(?:do not|don'?t) (?!{_CONTAIN}\b(?<!be)).*"
)
_INSTRUCTION_LITERALS = re.compile(_IDIOM)
_QUERY_LITERALS = re.compile("|".join([_UTTERANCE, _QUOTATION, _REPORTED_SPEECH, _IDIOM]))

ARTICLE = re.compile(r"(?:an?|the) ", re.IGNORECASE)
INDEFINITE = re.compile(r"(?:an?|some|one|two|three|several|lots of) ")
UNIVERSAL = re.compile(r"(?:(?:find|show|me|i|want) )*(?:(?:any|every)(?:thing|where|one|body)?|all)\b")
BACKGROUND_SUFFIX = re.compile(r"\bin the (?:background|distance)\b")
BACKGROUND = re.compile(r"\b(?:background|in the distance|distant|off[ -]?screen|far away)\b")
WEATHER = re.compile(r"\b(?:rain|wind|thunder|storm|waves)\b")

_GENERIC = re.compile(
    r"(?:(?:an?|the|any|all|every|each|some|of|i|i'd|me|we|you|can|could|would|please|thanks|find|show|give|make"
    r"|want|like|it|this|that|those|where|when|in|which|there|is|are|be|should|else|other|same|scenes?|shots?"
    r"|moments?|parts?|clips?|videos?|frames?|times?|footage|something|(?:any|every)(?:thing|where)|sounds?"
    r"|audio|track|rest|as|absolutely|definitely|rather|prefer|yes|ok|okay|pls|let's|lets|do|get|just|version|soundtrack)\b\W*)*"
)
_DETERMINER = re.compile(r"an?|the|any|his|her|their|its")
_PHRASE_BOUNDARY = re.compile(r"is|are|was|were|in|on|at|near|by|under|behind|beside|inside|who|that|which")


def mask_literals(text: str, is_instruction: bool) -> str:
    """Return lower-case text of the same length, in which the words of each literal span are masked."""
    lowercase_text = "".join(character.lower()[0] for character in text)  # lower() of "İ" has two characters
    lowercase_text = re.sub("[\u2018\u2019]", "'", re.sub(r"\s", " ", lowercase_text))
    if is_instruction:
        lowercase_text = _PRIVATIVE_SUFFIX.sub(" off", lowercase_text)
    literals = _INSTRUCTION_LITERALS if is_instruction else _QUERY_LITERALS
    return literals.sub(lambda match: "x" * len(match[0]), lowercase_text)


def find_cues(masked_text: str, is_instruction: bool) -> Iterator[tuple[Cue, int, int]]:
    """Yield each cue in the output of `mask_literals` with its start and end index."""
    cues, pattern = _INSTRUCTION_SCANNER if is_instruction else _QUERY_SCANNER
    position = 0
    is_replacing = False
    for match in pattern.finditer(masked_text):
        separator = is_replacing and _REPLACEMENT_SEPARATOR.search(masked_text, position + 1, match.start())
        if separator:
            yield Cue.WITH, *separator.span()
            is_replacing = False
        if match.lastindex is None:
            return
        cue = cues[match.lastindex - 1]
        yield cue, *match.span()
        position = match.end()
        is_replacing = cue is Cue.REPLACE or (is_replacing and cue in (Cue.AND, Cue.OR))


def is_generic(text: str) -> bool:
    """Whether lower-case `text` names nothing specific: "show me any scene"."""
    return _GENERIC.fullmatch(text) is not None


def measure_noun_phrase(text: str) -> int | None:
    """Return the length of the noun phrase that starts `text`, or None if that is all of it."""
    words = text.split(" ")
    head_index = 1 if _DETERMINER.fullmatch(words[0]) else 0
    is_singular = words[0] in ("a", "an")
    for index in range(head_index + 1, len(words)):
        next_word = words[index + 1] if index + 1 < len(words) else ""
        has_object = _DETERMINER.fullmatch(next_word) and words[index] != "of"
        is_third_person = re.search("[^su]s$", words[index]) and (is_singular or next_word)
        is_verb = words[index].endswith("ing") or has_object or is_third_person
        if is_verb or (_PHRASE_BOUNDARY.fullmatch(words[index]) and next_word):
            return len(" ".join(words[:index]))
    return None


def _compile_scanner(table: list[tuple[Cue, str]]) -> tuple[list[Cue], re.Pattern[str]]:
    """Return the cue of each group, and a pattern that matches whole-word cues and the end of the text."""
    boundary = r"(?:(?<![\w'])|(?![\w']))"
    groups = "|".join(f"({pattern})" for _, pattern in table)
    return [cue for cue, _ in table], re.compile(f"{boundary}(?:{groups}){boundary}|$")


_QUERY_SCANNER = _compile_scanner(_QUERY_CUES)
_INSTRUCTION_SCANNER = _compile_scanner(_INSTRUCTION_CUES)
