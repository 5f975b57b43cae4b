"""The text that describes a recording: its class, the words of its title, and an adjective."""

import re
import tomllib
import zlib
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from avdemo.ontology.classes import normalize_label
from avdemo.tasks.foley.attributes import Attributes

MAX_TITLE_WORDS = 5
MIN_DESCRIBED_DEVIATION = 1.0  # in standard deviations; a more typical recording gets no adjective
GENERIC_NAME_WORDS = re.compile(
    r"\b(\w{1,2}|zoom|take|track|clip|untitled|new|copy|rec|recording|sounds?|audio|sfx|img)\b"
)
TECHNICAL_WORDS = re.compile(
    r"\b(wav|aiff?|ogg|flac|mono|stereo|loop|default|misc|sample|opensfx|fluid|homedecor|select|ack|amb)\b"
)


class ModifierGroup(NamedTuple):
    effect: Attributes
    words: list[str]


MODIFIER_GROUPS = [
    ModifierGroup(Attributes(**group["effect"]), group["words"])
    for group in tomllib.loads(Path(__file__).with_name("modifiers.toml").read_text("utf-8"))["groups"]
]


def split_file_stem(stem: str) -> str:
    """Return the lower-case words of a name such as "HeavyRain_03"."""
    return normalize_label(re.sub(r"\d+|(?<=[a-z])(?=[A-Z])", " ", stem))


def describe_recording(sound_class: str, title: str, attributes: Attributes | None = None) -> str:
    """Return a noun phrase such as "fast footsteps, wood walking".

    `title` may be a path. `attributes` is relative to the class, and selects the adjective.
    """
    stem = PurePosixPath(title.rpartition(": ")[2]).stem
    words = TECHNICAL_WORDS.sub("", GENERIC_NAME_WORDS.sub("", split_file_stem(stem))).split()
    title_words = [word for word in dict.fromkeys(words) if word not in sound_class.split()]
    details = " ".join(title_words[:MAX_TITLE_WORDS])
    description = f"{sound_class}, {details}" if details else sound_class
    if attributes is None or np.abs(attributes).max() < MIN_DESCRIBED_DEVIATION:
        return description
    effect = np.sign(attributes) * (np.arange(len(attributes)) == np.abs(attributes).argmax())
    adjectives = next(group.words for group in MODIFIER_GROUPS if np.array_equal(group.effect, effect))
    return f"{adjectives[zlib.crc32(description.encode()) % len(adjectives)]} {description}"
