"""Declaration and validation of a task's options. Imports no NumPy or torch."""

import math
import re
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, Literal, dataclass_transform, get_args

from avdemo.core.choices import SEED_COUNT
from avdemo.core.timecode import parse_time
from avdemo.core.validation import validate_argument
from avdemo.errors import InputError

if TYPE_CHECKING:
    from avdemo.media import Clip

MAX_TEXT_LENGTH = 200  # characters in a query or prompt


@dataclass(frozen=True, kw_only=True)
class OptionMetadata:
    """What the command line, the endpoints and validation need beyond an option's type and default."""

    help: str
    flags: tuple[str, ...] = ()  # only if they differ from the default of `OptionSpec.flags`
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    is_list: bool = False  # a comma-separated list of `choices`
    is_time: bool = False  # seconds, which may be written as "1:30.5"
    minimum: float = -math.inf
    maximum: float = math.inf
    max_length: int | None = None
    local_only: bool = False  # never on an endpoint, for example because it names a path on the server
    endpoint_default: Any = None  # if it differs from the field's default
    server_limit: Literal["duration", "frames"] | None = None


@dataclass(frozen=True)
class OptionSpec:
    """One field of an options class."""

    name: str
    annotation: Any
    default: Any  # MISSING if the option is required
    metadata: OptionMetadata

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    @property
    def value_type(self) -> type:
        """The first type of the annotation other than None."""
        member_types = get_args(self.annotation) or [self.annotation]
        return next(member_type for member_type in member_types if member_type is not NoneType)

    @property
    def is_weights_source(self) -> bool:
        """Whether the value is a path or the name of a Hub repository."""
        return {Path, str} <= set(get_args(self.annotation))

    @property
    def flags(self) -> tuple[str, ...]:
        """The command-line flags: --name, or --no-name for a switch that defaults to True."""
        prefix = "--no-" if self.default is True else "--"
        return self.metadata.flags or (prefix + self.name.replace("_", "-"),)

    def parse_value(self, value: Any) -> Any:
        """Return `value` converted to the option's type, or raise InputError with its name and value."""
        if self.metadata.is_time and isinstance(value, str):
            value = self._parse_time(value)
        if value is None and not self.is_required:
            return self.default
        value = validate_argument(self.name, value, self.annotation)
        if isinstance(value, str):
            return self._parse_text(value)
        if isinstance(value, int | float):
            self._check_range(value)
        return value

    def _parse_time(self, text: str) -> float | None:
        try:
            return parse_time(text)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def _parse_text(self, text: str) -> str:
        max_length = self.metadata.max_length
        length = len(" ".join(text.split()))
        if max_length is not None and length > max_length:
            raise InputError(f"{self.name} must have at most {max_length} characters, got {length:,}.")
        is_omitted = not text and self.default is None  # an endpoint sends None as an empty string
        if is_omitted or not self.metadata.choices:
            return text
        names = re.findall(r"[^,\s]+", text.lower()) if self.metadata.is_list else [text.lower()]
        if not set(names) <= set(self.metadata.choices):
            quantity = "a comma-separated list" if self.metadata.is_list else "one"
            choices = ", ".join(self.metadata.choices)
            raise InputError(f"{self.name} must be {quantity} of {choices}, got {text[:50]!r}.")
        return ",".join(names)

    def _check_range(self, number: float) -> None:
        minimum = self.metadata.minimum
        maximum = self.metadata.maximum
        if abs(number) == math.inf:
            raise InputError(f"{self.name} must be a finite number, got {number}.")
        if not minimum <= number <= maximum:
            bounds = f"at least {minimum}" if maximum == math.inf else f"between {minimum} and {maximum}"
            raise InputError(f"{self.name} must be {bounds}, got {number}.")


def declare_option(default: Any = MISSING, **metadata: Any) -> Any:
    """Return a dataclass field for an options class; the keywords are those of OptionMetadata."""
    return field(default=default, metadata={"option": OptionMetadata(**metadata)})


def declare_seed(help: str = "the random seed") -> Any:
    return declare_option(0, help=help, minimum=0, maximum=SEED_COUNT - 1)


def declare_weights(help: str = "custom weights: a file, a directory or a Hub repository") -> Any:
    return declare_option(None, help=help, metavar="PATH", local_only=True)


def declare_projection() -> Any:
    return declare_weights("a custom sound classifier: a file, a directory or a Hub repository")


def declare_lip_sync() -> Any:
    return declare_weights("a custom lip-sync model: a file, a directory or a Hub repository")


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """Each subclass is a frozen dataclass. Constructing one converts and validates every value."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for option in self.list_options():
            object.__setattr__(self, option.name, option.parse_value(getattr(self, option.name)))
        self.check_values()

    @classmethod
    def list_options(cls) -> list[OptionSpec]:
        return [
            OptionSpec(option.name, option.type, option.default, option.metadata["option"])
            for option in fields(cls)
        ]

    def check_values(self) -> None:
        """Override to raise InputError for values that the metadata cannot rule out."""

    def check_clip(self, clip: "Clip") -> None:
        """Override to raise InputError, without running a model, if the task cannot use `clip`."""

    def to_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments for the function that takes these options."""
        return {name: value for name, value in vars(self).items() if value is not None}


class SpanOptions(TaskOptions):
    """The options of `load` for a task that uses no audio."""

    start: float | None = declare_option(
        None, help="the in point, as seconds or m:ss", metavar="TIME", is_time=True
    )
    end: float | None = declare_option(None, help="the out point", metavar="TIME", is_time=True)

    def check_values(self) -> None:
        start = self.start or 0
        if self.end is not None and self.end <= start:
            raise InputError(f"end must be after start ({start:g} s), got {self.end:g} s.")


class TrackOptions(SpanOptions):
    """The options of `load` for a task that uses each file's own audio."""

    audio_track: int | None = declare_option(
        None, help="the audio track to use, counted from 1", metavar="N", minimum=1
    )


class ClipOptions(TrackOptions):
    """All the options of `load`."""

    audio: Path | None = declare_option(None, help="use this file's audio instead", metavar="FILE")


class TrainingOptions(TaskOptions):
    """The options of `avdemo train`. Each TrainerSpec names those that its function takes."""

    steps: int | None = declare_option(
        None, help="the maximum number of steps; by default that of the shipped weights", minimum=1
    )
    from_scratch: bool = declare_option(
        False, help="start from scratch instead of from the shipped weights", flags=("--afresh",)
    )
    ablations: bool = declare_option(False, help="also train the paper's ablations, for evaluate")
    seed: int = declare_seed()
    projection: Path | str | None = declare_projection()


class EvaluationOptions(TaskOptions):
    """The options of `avdemo evaluate`. Each EvaluatorSpec names those that its function takes."""

    split: str = declare_option("test", help="the data split", choices=("val", "test"))
    weights: Path | str | None = declare_weights()
    projection: Path | str | None = declare_projection()
    lip_sync: Path | str | None = declare_lip_sync()
    sections: str | None = declare_option(
        None, help="the keys of the report's sections to compute, separated by commas", metavar="KEYS"
    )
