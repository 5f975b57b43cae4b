"""`Cue`: one sound on the timeline, which the user can edit."""

import reprlib
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, Self

from avdemo.core.choices import SEED_COUNT
from avdemo.core.task_options import MAX_TEXT_LENGTH
from avdemo.core.text import normalize_text
from avdemo.core.timecode import parse_time
from avdemo.core.validation import validate_argument
from avdemo.errors import InputError

MAX_GAIN = 8.0  # 18 dB
MAX_TIME_SECONDS = 1e6
MIN_CUE_SECONDS = 0.001
_TIME_FIELDS = "start", "end", "visual_start"
_RANGES = {
    **dict.fromkeys(_TIME_FIELDS, (0, MAX_TIME_SECONDS)),
    "gain": (0, MAX_GAIN),
    "pan": (-1, 1),
    "seed": (0, SEED_COUNT - 1),
    "score": (0, 1),
}


@dataclass(frozen=True)
class Cue:
    """One sound of a `Soundtrack`. It is immutable: edit it with `dataclasses.replace`.

    Its audio depends on no other cue. An invalid value raises InputError.

    Attributes:
        label: Its sound class, such as "dog".
        start: Seconds on the video's clock, or from the first photo.
        end: Seconds on the same clock.
        gain: A linear factor from 0 to 8 on the class's standard loudness.
        pan: Its mean position, from -1 (left) to 1 (right).
        seed: Selects the variation.
        description: Words that refine the class, such as "a puppy whimpering".
        muted: It stays in the list, and is not played.
        visual_start: The time from which it follows the frames: their impacts, motion and appearance.
            It equals `start` unless the cue was moved. With None, the cue follows nothing.
        score: The probability that its source was visible when it was detected, from 0 to 1.
        prompted: Whether the prompt requested it.
    """

    label: str
    start: float
    end: float
    gain: float = 1.0
    pan: float = 0.0
    seed: int = 0
    description: str = ""
    muted: bool = False
    visual_start: float | None = None
    score: float = 0.0
    prompted: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            value = _parse_field(field.name, getattr(self, field.name), field.type)
            object.__setattr__(self, field.name, value)
        if not self.label:
            raise InputError("label must name a sound class, got ''.")
        if self.duration < MIN_CUE_SECONDS:
            raise InputError(f"end must be after start ({self.start:g} s), got {self.end:g} s.")

    @classmethod
    def from_entry(cls, entry: Any) -> Self:
        """Return the cue of a JSON object in cues.json. A null stands for the field's default."""
        if not isinstance(entry, Mapping):
            raise InputError(f"A cue must be an object with label, start and end, got {reprlib.repr(entry)}.")
        names = [field.name for field in fields(cls)]
        if unknown_names := [name for name in entry if name not in names]:
            raise InputError(f"{reprlib.repr(unknown_names[0])} is not a field; use {', '.join(names)}.")
        values = {name: value for name, value in entry.items() if value is not None}
        for field in fields(cls):
            if field.default is MISSING and field.name not in values:
                raise InputError(f"{field.name} is missing.")
        return cls(**values)

    @property
    def duration(self) -> float:
        """Seconds, rounded to a microsecond, so that moving the cue does not change it."""
        return round(self.end - self.start, 6)

    def offset_seed(self, offset: int) -> Self:
        """Return another variation of the cue."""
        return replace(self, seed=(self.seed + offset) % SEED_COUNT)


def _parse_field(name: str, value: Any, annotation: Any) -> Any:
    if name in _TIME_FIELDS and isinstance(value, str) and ":" in value:
        try:
            value = parse_time(value)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    if isinstance(value, bool) and name in _RANGES:
        raise InputError(f"{name} must be a number, got {value}.")
    value = validate_argument(name, value, annotation)
    if isinstance(value, str):
        return normalize_text(value, name, MAX_TEXT_LENGTH)
    if name in _RANGES and value is not None:
        minimum, maximum = _RANGES[name]
        if not minimum <= value <= maximum:
            raise InputError(f"{name} must be from {minimum:,.0f} to {maximum:,.0f}, got {value}.")
    return value
