"""Composed videos of real talkers in which the speaker is known, and their scoring for any task."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.features.active_speaker import compute_voice_activity
from avdemo.features.speech_embeddings import compute_frame_levels
from avdemo.media import Clip, Frame, fit, load, write_video
from avdemo.models.base import SAMPLE_RATE as ANALYSIS_SAMPLE_RATE
from avdemo.models.lip_sync import MOUTH_FRAME_RATE
from avdemo.training.manifest import ManifestRow

TRIAL_SECONDS = 6
SWITCH_SECONDS = 3
SHOT_COUNT = 4
SHOT_SECONDS = 1.2
SAMPLE_RATE = 48000
TILE_SIZE = (400, 300)
SPEECH_RMS = 0.05
MAX_TRIAL_COUNT = 24
SPEAKERS_PER_TRIAL = 3
FRAME_COUNT = TRIAL_SECONDS * MOUTH_FRAME_RATE
SWITCH_FRAME = SWITCH_SECONDS * MOUTH_FRAME_RATE
MARK_THRESHOLD = 0.5
MAX_SWITCH_ERROR_SECONDS = 0.5
MIN_VOICED_FRACTION = 0.5  # of a second; below it, the second is a pause and is not scored
ONLY_SPEAKER = "only the speaker, by second"
TIMELY_SWITCH = "switch within 0.5 s"
VOICE_OVER = "voice-over, by second"

type Outcomes = dict[str, list[bool]]


class TrialClips(NamedTuple):
    dialogue: Clip
    voice_over: Clip  # the same frames with the narrator's audio
    is_left_first: bool


@dataclass(frozen=True)
class SpeakerTrial:
    """Clips of three different speakers. The third is only heard."""

    left: Clip
    right: Clip
    narrator: Clip
    left_again: Clip  # another clip of the same speaker where there is one, and likewise `right_again`
    right_again: Clip

    def write_dialogue(self, path: Path, is_left_first: bool) -> Clip:
        """Both people talk side by side throughout, and the audio switches at SWITCH_SECONDS."""
        tiles = zip(_iter_tiles(self.left), _iter_tiles(self.right), strict=True)
        first, second = map(_read_speech, (self.left, self.right)[:: 1 if is_left_first else -1])
        switch_index = SWITCH_SECONDS * SAMPLE_RATE
        samples = np.concatenate([first[:switch_index], second[switch_index:]])

        def draw_frame(frame: Frame) -> np.ndarray:
            return np.hstack(next(tiles))

        write_video(
            path,
            self.left,
            size=(2 * TILE_SIZE[0], TILE_SIZE[1]),
            rate=Fraction(MOUTH_FRAME_RATE),
            draw=draw_frame,
            sound=iter([np.stack([samples, samples])]),
            fast=True,
        )
        return load(path, end=TRIAL_SECONDS)

    def write_shots(self, path: Path) -> Clip:
        """SHOT_COUNT shots with their own audio, which alternate between the two people."""
        shots = [replace(clip, end=SHOT_SECONDS) for clip in (self.left, self.right)]
        shots += [
            replace(clip, start=clip.end - SHOT_SECONDS) for clip in (self.left_again, self.right_again)
        ]
        write_video(path, shots, size=TILE_SIZE, rate=Fraction(MOUTH_FRAME_RATE), fast=True)
        return load(path)


def plan_trials(rows: list[ManifestRow]) -> list[SpeakerTrial]:
    """Combine the rows' videos that last TRIAL_SECONDS, with the speakers as evenly used as possible."""
    clips_by_speaker = defaultdict[str, list[Clip]](list)
    for row in rows:
        clip = load(row.get_path(), end=TRIAL_SECONDS)
        if clip.fps and clip.has_audio and clip.duration >= TRIAL_SECONDS:
            clips_by_speaker[row.speaker].append(clip)
    groups = list(clips_by_speaker.values())
    if len(groups) < SPEAKERS_PER_TRIAL:
        raise InputError(
            f'Evaluation needs videos of {TRIAL_SECONDS} s from {SPEAKERS_PER_TRIAL} values of "speaker", '
            f"and the split has {len(groups)}; add rows to its manifest."
        )

    def get_clip(speaker_index: int, clip_index: int) -> Clip:
        group = groups[speaker_index % len(groups)]
        return group[clip_index % len(group)]

    trials = []
    for round_index, clips in enumerate(zip_longest(*groups)):
        step = 1 + round_index % (len(groups) - 2)
        trials += [
            SpeakerTrial(
                left=clip,
                right=get_clip(index + step, round_index + 1),
                narrator=get_clip(index + step + 1, round_index),
                left_again=get_clip(index, round_index + 1),
                right_again=get_clip(index + step, round_index + 2),
            )
            for index, clip in enumerate(clips)
            if clip
        ]
    return trials[:MAX_TRIAL_COUNT]


def iter_trial_clips(trials: list[SpeakerTrial]) -> Iterator[TrialClips]:
    """Yield each trial's side-by-side video, whose file exists until the next one is requested."""
    for index, trial in enumerate(tqdm(trials, "Talkers", disable=None)):
        with TemporaryDirectory() as directory:
            is_left_first = index % 2 == 0
            dialogue = trial.write_dialogue(Path(directory) / "dialogue.mp4", is_left_first)
            voice_over = load(dialogue.path, audio=trial.narrator.path, end=TRIAL_SECONDS)
            yield TrialClips(dialogue, voice_over, is_left_first)


def score_trial(clips: TrialClips, mark_sides: Callable[[Clip], np.ndarray]) -> Outcomes:
    """`mark_sides` returns (2, FRAME_COUNT) values from 0 to 1, for the left and the right half."""
    marks = mark_sides(clips.dialogue)
    first, second = marks if clips.is_left_first else marks[::-1]
    is_before_switch = np.arange(FRAME_COUNT) < SWITCH_FRAME
    is_speaker_marked = _average_seconds(np.where(is_before_switch, first, second)) > MARK_THRESHOLD
    is_other_marked = _average_seconds(np.where(is_before_switch, second, first)) > MARK_THRESHOLD
    is_anyone_marked = _average_seconds(mark_sides(clips.voice_over).max(0)) > MARK_THRESHOLD
    return {
        ONLY_SPEAKER: (is_speaker_marked & ~is_other_marked)[_find_voiced_seconds(clips.dialogue)].tolist(),
        TIMELY_SWITCH: [_compute_switch_error(first, second) <= MAX_SWITCH_ERROR_SECONDS],
        VOICE_OVER: is_anyone_marked[_find_voiced_seconds(clips.voice_over)].tolist(),
    }


def _compute_switch_error(first: np.ndarray, second: np.ndarray) -> float:
    """Return the seconds from SWITCH_FRAME to the step that fits the marks best, or inf if none does.

    Within a pause the step's position is arbitrary, so the nearest one counts.
    """
    votes = np.cumsum([0, *((first > MARK_THRESHOLD).astype(int) - (second > MARK_THRESHOLD))])
    if votes.max() <= max(0, votes[-1]):
        return np.inf
    return float(np.abs(np.flatnonzero(votes == votes.max()) - SWITCH_FRAME).min() / MOUTH_FRAME_RATE)


def _average_seconds(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, MOUTH_FRAME_RATE).mean(1)


def _find_voiced_seconds(clip: Clip) -> np.ndarray:
    levels = compute_frame_levels(clip.sound(ANALYSIS_SAMPLE_RATE))
    return _average_seconds(compute_voice_activity(levels)) > MIN_VOICED_FRACTION


def _iter_tiles(clip: Clip) -> Iterator[np.ndarray]:
    """Yield the frames, letterboxed to TILE_SIZE."""
    scale = min(TILE_SIZE[0] / clip.width, TILE_SIZE[1] / clip.height)
    width, height = fit(round(clip.width * scale), round(clip.height * scale), max(TILE_SIZE))
    for frame in clip.frames(MOUTH_FRAME_RATE, (width, height)):
        yield cv2.copyMakeBorder(
            frame.pixels, 0, TILE_SIZE[1] - height, 0, TILE_SIZE[0] - width, cv2.BORDER_CONSTANT
        )


def _read_speech(clip: Clip) -> np.ndarray:
    samples = clip.sound(SAMPLE_RATE)
    return (samples * (SPEECH_RMS / max(float(samples.std()), 1e-6))).clip(-1, 1)
