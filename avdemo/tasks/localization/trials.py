"""Evaluation videos with a known answer, composed of real clips side by side.

Their files are named by content and kept in the given directory, so a rerun finds their features cached.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from avdemo.core.filesystem import get_cache_path
from avdemo.media import Clip, fit, load, write_sound, write_video
from avdemo.models.base import SAMPLE_RATE
from avdemo.tasks.localization.result import Localization
from avdemo.training.negatives import sample_negatives
from avdemo.training.report import Baseline

TRIAL_VERSION = 1  # part of the files' cache keys
FRAME_HEIGHT = 256
MAX_PAIR_SECONDS = 6.0
PAIRS_PER_CLIP = 1  # on each side
SHIFT_SECONDS = 1.3
MAX_SHIFT_TRIALS = 24  # which bounds the time spent on encoding them
PART_RMS = 0.03  # of each part of a mixture; low enough that impacts are rarely clipped
CHANCE = Baseline(name="chance", value=0.5)

type LocalizeFunctions = dict[str, Callable[[Clip], Localization]]
"""`localize` with its options bound, by method."""


@dataclass(frozen=True)
class Trial:
    """One video with the mono audio of its left part, of its right part, and of both at equal RMS level."""

    left: Clip
    right: Clip
    both: Clip
    split: float  # where the parts meet, as a fraction of the width


def iter_pair_trials(clips: list[Clip], labels: list[str], directory: Path) -> Iterator[Trial]:
    """Yield each clip beside others whose label differs."""
    for clip, negative_indices in zip(clips, sample_negatives(labels, PAIRS_PER_CLIP), strict=True):
        for index in negative_indices:
            end = min(MAX_PAIR_SECONDS, clip.end, clips[index].end)
            yield _build_trial(replace(clip, end=end), replace(clips[index], end=end), directory)


def iter_shift_trials(clips: list[Clip], directory: Path) -> Iterator[Trial]:
    """Yield each clip beside a time-shifted copy, so that only motion separates the two."""
    for clip in clips:
        yield _build_trial(
            replace(clip, end=clip.end - SHIFT_SECONDS), replace(clip, start=SHIFT_SECONDS), directory
        )


def compute_part_size(clip: Clip) -> tuple[int, int]:
    """Return the clip's width and height in pixels, as one part of a composed video."""
    width = fit(round(FRAME_HEIGHT * clip.width / clip.height), FRAME_HEIGHT, 4 * FRAME_HEIGHT)[0]
    return width, FRAME_HEIGHT


def _build_trial(left: Clip, right: Clip, directory: Path) -> Trial:
    clips = (left, right)
    widths = [compute_part_size(clip)[0] for clip in clips]
    video_path = _get_path(clips, directory, ".mp4")
    if not _refresh_file(video_path):
        streams = [
            _iter_padded_frames(clip, left.fps, width) for clip, width in zip(clips, widths, strict=True)
        ]
        write_video(
            video_path,
            left,
            size=(sum(widths), FRAME_HEIGHT),
            draw=lambda _: np.hstack([next(stream) for stream in streams]),
        )
    return Trial(
        left=load(video_path, audio=_write_mixture([left], directory)),
        right=load(video_path, audio=_write_mixture([right], directory)),
        both=load(video_path, audio=_write_mixture(clips, directory)),
        split=widths[0] / sum(widths),
    )


def _write_mixture(clips: Sequence[Clip], directory: Path) -> Path:
    """Return the path of the clips' mono mixture. A single clip keeps its level."""
    path = _get_path(clips, directory, ".wav")
    if not _refresh_file(path):
        waveforms = [clip.sound(SAMPLE_RATE) for clip in clips]
        if len(waveforms) > 1:
            waveforms = [PART_RMS * waveform / max(waveform.std(), 1e-6) for waveform in waveforms]
        length = min(map(len, waveforms))
        write_sound(path, np.sum([waveform[:length] for waveform in waveforms], 0), SAMPLE_RATE)
    return path


def _refresh_file(path: Path) -> bool:
    """Return whether `path` exists, and mark it as recently used, so that the cache does not evict it."""
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    return True


def _get_path(clips: Sequence[Clip], directory: Path, suffix: str) -> Path:
    spans = [(clip.visual_id, clip.audio_id, clip.start, clip.end) for clip in clips]
    return get_cache_path(directory, ascii(("localization-trial", TRIAL_VERSION, spans)), suffix)


def _iter_padded_frames(clip: Clip, rate: float, width: int) -> Iterator[np.ndarray]:
    for frame in clip.frames(rate, (width, FRAME_HEIGHT)):
        yield frame.pixels
    while True:  # rounding may leave one side a frame short
        yield frame.pixels
