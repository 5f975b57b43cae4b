"""Random mixtures of labelled recordings, with a multi-label target for each of their windows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES, WINDOW_SECONDS
from avdemo.models.sound_model import SPEECH_CLASS
from avdemo.ontology.sources import BACKGROUND_MUSIC, INSTRUMENT_CLASSES, list_unlabelled_classes
from avdemo.training.augmentation import (
    apply_acoustics,
    apply_limiter,
    change_speed,
    convert_to_gain,
    sample_noise,
    sample_window,
)
from avdemo.training.sound_dataset import SoundRecording

# A mixture is two scenes of one window each, so that some windows span two contexts of the encoder.
SCENE_COUNT = 2
MIXTURE_SECONDS = SCENE_COUNT * WINDOW_SECONDS
WINDOW_START_CHOICES = ((0.0, 0.25), (0.75, 1.25), (1.75, 2.0))  # seconds, for each window of a mixture
EXCERPT_SAMPLES = WINDOW_SAMPLES * 6 // 5  # still a whole window at the highest speed
FRAME_RATE = 8  # of the powers that decide whether a source is audible
IGNORED = -1  # a target that is neither present nor absent
BAND_CLASS = "band"
MIN_BAND_SIZE = 3  # instruments
PLAYER_CLASSES = INSTRUMENT_CLASSES | {"singing"}

NOISE_ONLY_PROBABILITY = 0.03
ENSEMBLE_PROBABILITY = 0.45  # that an instrument is joined by others
INTERFERER_COUNT_PROBABILITIES = (0.5, 0.38, 0.12)
INTERFERER_CLASS_PROBABILITIES = {SPEECH_CLASS: 0.3, BACKGROUND_MUSIC: 0.25}  # otherwise any class
INTERFERER_LEVEL_RANGE_DB = (-15, 5)
ENSEMBLE_LEVEL_RANGE_DB = (-7, 2)
NOISE_LEVEL_RANGE_DB = (-50, -10)
# A source is present in a window above the second value of both ranges, and absent below the first of either.
ACTIVITY_RANGE_DB = (-35, -18)  # relative to the source's own peak
MASKING_RANGE_DB = (-25, -9)  # relative to the other sources


class Mixture(NamedTuple):
    waveform: np.ndarray  # float32, MIXTURE_SECONDS long
    window_starts: np.ndarray  # (W,) seconds
    targets: np.ndarray  # (W, K) int8: 1, 0 or IGNORED


class _Source(NamedTuple):
    class_name: str
    waveform: np.ndarray  # (WINDOW_SAMPLES,)
    level_db: float  # of the loudest frame of its recording


class _Activity(NamedTuple):
    """The frames of a mixture in which a source is clearly audible, and in which it may be."""

    class_name: str
    present_frames: np.ndarray
    possible_frames: np.ndarray


class MixtureSampler:
    """Mixes events with speech, music, other events and noise, and instruments with each other."""

    def __init__(
        self,
        recordings: Sequence[SoundRecording],
        waveforms: Sequence[np.ndarray],
        class_names: Sequence[str],
    ) -> None:
        self.recordings = recordings
        self.waveforms = waveforms
        self.class_names = class_names
        self._recording_classes = np.array([recording.class_name for recording in recordings])
        self._groups = np.array([recording.group for recording in recordings])
        self._is_player = np.isin(self._recording_classes, list(PLAYER_CLASSES))
        # A class is sampled in proportion to the square root of its total weight.
        class_weights = defaultdict[str, float](float)
        for recording in recordings:
            class_weights[recording.class_name] += recording.weight
        self._weights = np.array([item.weight / class_weights[item.class_name] ** 0.5 for item in recordings])

    def sample_mixture(self, rng: np.random.Generator) -> Mixture:
        scenes = [
            [] if rng.random() < NOISE_ONLY_PROBABILITY else self._sample_sources(rng)
            for _ in range(SCENE_COUNT)
        ]
        waveform = np.concatenate([_render_scene(sources, rng) for sources in scenes])
        activities = [
            item for index, sources in enumerate(scenes) for item in _find_activities(sources, index)
        ]
        window_starts = np.array([rng.choice(choices) for choices in WINDOW_START_CHOICES])
        targets = np.stack([self._build_target(activities, start) for start in window_starts])
        return Mixture(waveform.astype(np.float32), window_starts, targets)

    def _sample_sources(self, rng: np.random.Generator) -> list[_Source]:
        index = self._sample_index(True, rng)
        if self._is_player[index] and rng.random() < ENSEMBLE_PROBABILITY:
            sources = self._sample_ensemble(index, rng)
            interferer_count = int(rng.random() < 0.25)
        else:
            sources = [self._sample_source(index, 0, rng)]
            interferer_count = rng.choice(
                len(INTERFERER_COUNT_PROBABILITIES), p=INTERFERER_COUNT_PROBABILITIES
            )
        for _ in range(interferer_count):
            class_index = np.searchsorted(np.cumsum([*INTERFERER_CLASS_PROBABILITIES.values()]), rng.random())
            class_name = [*INTERFERER_CLASS_PROBABILITIES, None][class_index]
            is_candidate = self._recording_classes == class_name
            index = self._sample_index(is_candidate if is_candidate.any() else True, rng)
            sources.append(self._sample_source(index, rng.uniform(*INTERFERER_LEVEL_RANGE_DB), rng))
        return sources

    def _sample_ensemble(self, first_index: int, rng: np.random.Generator) -> list[_Source]:
        """Mix the stems of one piece in time if the recording is one, and otherwise any instruments."""
        group = self._groups[first_index]
        is_stem = self._is_player & (self._groups == group) & bool(group)
        has_stems = len(set(self._recording_classes[is_stem])) > 1
        is_candidate = is_stem if has_stems else self._is_player
        indices = {first_index, *(self._sample_index(is_candidate, rng) for _ in range(rng.integers(1, 5)))}
        position = rng.random() if has_stems else None
        return [
            self._sample_source(index, rng.uniform(*ENSEMBLE_LEVEL_RANGE_DB), rng, position)
            for index in sorted(indices)
        ]

    def _sample_index(self, is_candidate: np.ndarray | bool, rng: np.random.Generator) -> int:
        cumulative = np.cumsum(self._weights * is_candidate)
        return int(cumulative.searchsorted(rng.random() * cumulative[-1], side="right"))

    def _sample_source(
        self, index: int, level_db: float, rng: np.random.Generator, position: float | None = None
    ) -> _Source:
        """Take the window at the fraction `position` of the recording, or by default a loud one."""
        recording = self.waveforms[index].astype(np.float32)
        powers = _compute_frame_powers(recording) + 1e-12
        if position is not None:
            start = round(position * max(len(recording) - WINDOW_SAMPLES, 0))
            excerpt = recording[start : start + WINDOW_SAMPLES]
        else:
            center = rng.choice(len(powers), p=powers**0.5 / (powers**0.5).sum()) * SAMPLE_RATE // FRAME_RATE
            start = max(min(center - rng.integers(WINDOW_SAMPLES), len(recording) - EXCERPT_SAMPLES), 0)
            excerpt = recording[start : start + EXCERPT_SAMPLES]
            if rng.random() < 0.7:
                excerpt = change_speed(excerpt, rng)
        # Looping keeps the length of a short recording from revealing its class.
        if SAMPLE_RATE * 0.8 < len(excerpt) < WINDOW_SAMPLES and rng.random() < 0.7:
            excerpt = np.resize(excerpt, WINDOW_SAMPLES)
        gain = float(convert_to_gain(level_db) / np.sqrt(powers.max()))
        return _Source(self.recordings[index].class_name, gain * sample_window(excerpt, rng), level_db)

    def _build_target(self, activities: Sequence[_Activity], window_start: float) -> np.ndarray:
        frames = round(window_start * FRAME_RATE) + np.arange(WINDOW_SECONDS * FRAME_RATE)
        present = {item.class_name for item in activities if np.isin(item.present_frames, frames).any()}
        possible = {item.class_name for item in activities if np.isin(item.possible_frames, frames).any()}
        ignored = possible.union(*map(list_unlabelled_classes, possible))
        if len(possible & PLAYER_CLASSES) > 1:
            ignored |= {BAND_CLASS, "orchestra"}
        if len(present & PLAYER_CLASSES) >= MIN_BAND_SIZE:
            present.add(BAND_CLASS)
        return np.array(
            [name in present or IGNORED * (name in ignored) for name in self.class_names], np.int8
        )


def _render_scene(sources: Sequence[_Source], rng: np.random.Generator) -> np.ndarray:
    waveform = sum((source.waveform for source in sources), np.zeros(WINDOW_SAMPLES, np.float32))
    if rng.random() < 0.75:
        waveform = apply_acoustics(waveform, rng)
    if rng.random() < 0.8:
        level = convert_to_gain(rng.uniform(*NOISE_LEVEL_RANGE_DB)) * (waveform.std() + 1e-6)
        waveform = waveform + level * sample_noise(WINDOW_SAMPLES, rng)
    return apply_limiter(waveform, rng) if rng.random() < 0.2 and waveform.any() else waveform


def _find_activities(sources: Sequence[_Source], scene_index: int) -> Iterator[_Activity]:
    powers = [_compute_frame_powers(source.waveform) + 1e-12 for source in sources]
    first_frame = round(scene_index * WINDOW_SECONDS * FRAME_RATE)
    for source, power in zip(sources, powers, strict=True):
        activity_db = 10 * np.log10(power) - source.level_db
        masking_db = 10 * np.log10(power / (sum(powers) - power + 1e-12))
        possible_frames, present_frames = (
            first_frame + np.flatnonzero((activity_db > min_activity) & (masking_db > min_masking))
            for min_activity, min_masking in zip(ACTIVITY_RANGE_DB, MASKING_RANGE_DB, strict=True)
        )
        yield _Activity(source.class_name, present_frames, possible_frames)


def _compute_frame_powers(waveform: np.ndarray) -> np.ndarray:
    frame_samples = SAMPLE_RATE // FRAME_RATE
    frames = np.pad(waveform, (0, -len(waveform) % frame_samples)).reshape(-1, frame_samples)
    return np.square(frames, dtype=np.float32).mean(1).astype(np.float64)
