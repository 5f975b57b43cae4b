"""One recording of a library: its credit, its samples and their analysis."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

import numpy as np

from avdemo.errors import InputError
from avdemo.media import load
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.tasks.foley.descriptions import describe_recording
from avdemo.tasks.foley.loudness import (
    POWER_FRAME_RATE,
    POWER_FRAME_SAMPLES,
    compute_frame_power,
    detect_onsets,
    measure_loudness,
)

MAX_RECORDING_SECONDS = 60.0  # the remainder is not decoded
MAX_CACHED_RECORDINGS = 48
SILENCE_POWER = 1e-10
TRIM_POWER_RATIO = 1e-4  # the ends are trimmed below this fraction of the peak power
MAX_HIT_SECONDS = 2.0
MAX_HIT_ATTACK_SECONDS = 0.15
MIN_BED_SECONDS = 3.0
MAX_CALL_SECONDS = 12.0
MIN_BED_POWER_RATIO = 0.1  # 15th to 85th percentile of the power in quarter-second windows


class Form(StrEnum):
    """How a recording may be edited: the `form` of recordings.json."""

    bed = "bed"  # may be cut anywhere
    call = "call"  # is played whole
    hit = "hit"  # one impact
    music = "music"  # one passage


@dataclass(frozen=True)
class Recording:
    """An audio file of a library, with its credit. A field that the library does not state is "".

    Attributes:
        path: The file.
        form: "bed", "call", "hit" or "music". If None, it is inferred from the audio.
        author: Who recorded it.
        licence: The licence's name, such as "CC BY 4.0".
        source: The collection that it comes from.
        url: Its original location.
    """

    path: Path
    form: Form | None = None
    author: str = ""
    licence: str = ""
    source: str = ""
    url: str = ""

    def describe_sound(self, sound_class: str) -> str:
        """Return the class and the words of a file name: the original one in `source`, or else its own."""
        return describe_recording(sound_class, self.source if ": " in self.source else self.path.name)

    @property
    def is_share_alike(self) -> bool:
        return bool(re.search("-SA|GPL", self.licence))

    @property
    def licence_url(self) -> str:
        """The licence's URL, which a Creative Commons or GPL credit must include."""
        if match := re.fullmatch(r"CC (BY[A-Z-]*) (\d\.\d)", self.licence):
            return f"https://creativecommons.org/licenses/{match[1].lower()}/{match[2]}/"
        if match := re.fullmatch(r"GPL-(\d\.\d)\+?", self.licence):
            return f"https://www.gnu.org/licenses/gpl-{match[1]}.html"
        return ""


@dataclass(frozen=True, eq=False)
class DecodedRecording:
    recording: Recording
    samples: np.ndarray  # mono, 48 kHz, without silence at either end
    form: Form
    lufs: float
    peak: float
    onsets: np.ndarray  # seconds

    @property
    def duration(self) -> float:
        return len(self.samples) / OUTPUT_SAMPLE_RATE


def decode_recording(recording: Recording) -> DecodedRecording:
    """Raise InputError if the file is undecodable or silent."""
    return _decode_file(recording, recording.path.stat().st_mtime_ns)


@lru_cache(MAX_CACHED_RECORDINGS)
def _decode_file(recording: Recording, modified_ns: int) -> DecodedRecording:
    """`modified_ns` is part of the cache key only."""
    samples = load(recording.path, end=MAX_RECORDING_SECONDS).sound(OUTPUT_SAMPLE_RATE)
    samples = samples - samples.mean()
    power = compute_frame_power(samples)
    if not power.max(initial=0) > SILENCE_POWER:
        raise InputError(f"{recording.path.name} is silent; choose a recording with sound in it.")
    audible_frames = np.flatnonzero(power > TRIM_POWER_RATIO * power.max())
    start_frame = audible_frames[0]
    stop_frame = audible_frames[-1] + 1
    samples = samples[start_frame * POWER_FRAME_SAMPLES : stop_frame * POWER_FRAME_SAMPLES]
    form = recording.form or _infer_form(power[start_frame:stop_frame])
    peak = float(np.abs(samples).max())
    return DecodedRecording(recording, samples, form, measure_loudness(samples), peak, detect_onsets(samples))


def _infer_form(power: np.ndarray) -> Form:
    seconds = len(power) / POWER_FRAME_RATE
    if seconds <= MAX_HIT_SECONDS and power.argmax() <= MAX_HIT_ATTACK_SECONDS * POWER_FRAME_RATE:
        return Form.hit
    low_power, high_power = np.percentile(
        np.convolve(power, np.ones(POWER_FRAME_RATE // 4), "valid"), [15, 85]
    )
    is_stationary = seconds >= MIN_BED_SECONDS and low_power > MIN_BED_POWER_RATIO * high_power
    return Form.bed if is_stationary or seconds > MAX_CALL_SECONDS else Form.call
