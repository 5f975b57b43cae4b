"""A video's shots, between the cuts, fades and dissolves that the shot detector finds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np

from avdemo.core.signal import find_runs
from avdemo.features.base import concatenate_features
from avdemo.features.sparse_video import FrameSignals, SparseVideoExtractor
from avdemo.features.store import FeatureStore
from avdemo.media import Clip
from avdemo.media.borders import crop_borders
from avdemo.models.shot_model import FrameClass, ShotDetector, compute_transition_features

BLOCK_FRAMES = 4096  # that are classified at once
MAX_BLACK_LEVEL = 24  # of the brightest cell of a black frame's color layout
MAX_BLACK_RANGE = 2  # grey levels between its cells
MAX_FADE_GAP_SECONDS = 0.4  # between two parts of one fade, or between a fade and its black frames
MAX_FADE_BLACK_SECONDS = 10.0  # a longer black span is a shot


class Transition(StrEnum):
    """How a shot begins. A fade passes through black or white."""

    cut = auto()
    fade = auto()
    dissolve = auto()


@dataclass(frozen=True)
class Shot:
    """An uninterrupted run of frames from one camera.

    Attributes:
        start: Seconds on the source's clock: its first frame, or the middle of a fade or dissolve.
        end: The next shot's `start`, or the out point.
        transition: "cut", "fade" or "dissolve" from the previous shot. None for the first shot.
        transition_span: The start and end of that transition. For a cut, both are `start`.
    """

    start: float
    end: float
    transition: Transition | None
    transition_span: tuple[float, float]


class _FrameRun(NamedTuple):
    start: int
    stop: int  # equal to `start` for a cut
    transition: Transition


def load_shots(store: FeatureStore, clip: Clip, detector: ShotDetector) -> list[Shot]:
    """Return a video's shots, from the cached pass that `load_keyframes` makes. They are memoized."""
    clip = crop_borders(clip)

    def compute_shots() -> list[Shot]:
        chunks = [
            FrameSignals(chunk.times, chunk.color_layout, chunk.frame_differences, chunk.motion)
            for chunk in store.iter_chunks(SparseVideoExtractor(), clip)
        ]
        return detect_shots(concatenate_features(chunks), detector, clip.start, clip.end)

    key = (Shot, clip.visual_id, clip.start, clip.end, detector.digest)
    return list(store.memoize_value(key, compute_shots))


def detect_shots(signals: FrameSignals, detector: ShotDetector, start: float, end: float) -> list[Shot]:
    """Return shots that tile `start` to `end`. A fade at either end of the clip separates no shots."""
    times = signals.times
    shots = [Shot(start, end, None, (start, start))]
    if len(times) < 2:
        return shots
    rate = 1 / (times[1] - times[0])
    probabilities = np.concatenate(list(_iter_probabilities(signals, detector, rate)))
    is_black = _find_black_frames(signals.color_layout)
    frame_edges = np.append(times, end)
    for run in _merge_fades(_decode_runs(probabilities, detector), is_black, rate):
        is_at_clip_edge = run.start == 0 or run.stop == len(times)
        if run.transition is Transition.fade and is_at_clip_edge:
            continue
        black_indices = run.start + np.flatnonzero(is_black[run.start : run.stop])
        index = black_indices[len(black_indices) // 2] if len(black_indices) else (run.start + run.stop) // 2
        if index > 0:
            time = float(times[index])
            span = (float(frame_edges[run.start]), float(frame_edges[run.stop]))
            shots[-1:] = [replace(shots[-1], end=time), Shot(time, end, run.transition, span)]
    return shots


def _iter_probabilities(signals: FrameSignals, detector: ShotDetector, rate: float) -> Iterator[np.ndarray]:
    for start in range(0, len(signals.times), BLOCK_FRAMES):
        first = max(start - detector.context_frames, 0)
        block = slice(first, start + BLOCK_FRAMES + detector.context_frames)
        features = compute_transition_features(
            signals.color_layout[block], signals.frame_differences[block], signals.motion[block], rate
        )
        yield detector.predict_probabilities(features)[start - first :][:BLOCK_FRAMES]


def _decode_runs(probabilities: np.ndarray, detector: ShotDetector) -> list[_FrameRun]:
    """A run of frames that are probably in a transition has the class with the most probability."""
    low_threshold, high_threshold = detector.config.gradual_thresholds
    gradual_probabilities = probabilities[:, FrameClass.dissolve] + probabilities[:, FrameClass.fade]
    is_cut = probabilities[:, FrameClass.cut] > detector.config.cut_threshold
    runs = []
    for frames in find_runs(gradual_probabilities > low_threshold):
        if gradual_probabilities[frames].max() > high_threshold:
            totals = probabilities[frames].sum(0)
            is_fade = totals[FrameClass.fade] > totals[FrameClass.dissolve]
            runs.append(
                _FrameRun(frames.start, frames.stop, Transition.fade if is_fade else Transition.dissolve)
            )
            is_cut[max(frames.start - 1, 0) : frames.stop + 1] = False
    for frames in find_runs(is_cut):  # a blended frame gives two in a row
        index = frames.start + int(probabilities[frames, FrameClass.cut].argmax())
        runs.append(_FrameRun(index, index, Transition.cut))
    return sorted(runs)


def _find_black_frames(color_layout: np.ndarray) -> np.ndarray:
    return (color_layout.max(1) <= MAX_BLACK_LEVEL) & (np.ptp(color_layout, axis=1) <= MAX_BLACK_RANGE)


def _merge_fades(runs: list[_FrameRun], is_black: np.ndarray, rate: float) -> list[_FrameRun]:
    """Join each fade with the black frames next to it, and with the transition on their other side."""
    gap = round(MAX_FADE_GAP_SECONDS * rate)
    is_fade = np.zeros(len(is_black), bool)
    for run in runs:
        if run.transition is Transition.fade:
            is_fade[run.start : run.stop] = True
    is_candidate = is_fade.copy()
    for frames in find_runs(is_black):
        is_candidate[frames] = frames.stop - frames.start <= MAX_FADE_BLACK_SECONDS * rate
    for frames in find_runs(~is_candidate):
        is_candidate[frames] = frames.stop - frames.start <= gap
    fades = [
        _FrameRun(frames.start, frames.stop, Transition.fade)
        for frames in find_runs(is_candidate)
        if is_fade[frames].any()
    ]
    is_covered = np.zeros(len(is_black) + 1, bool)
    for fade in fades:
        is_covered[fade.start : fade.stop + 1] = True
    return sorted(fades + [run for run in runs if not is_covered[run.start : run.stop + 1].any()])
