"""Trials with a known offset, for the evaluators."""

from collections.abc import Iterable

import numpy as np

from avdemo.features.face_tracks import FaceChunk
from avdemo.features.speech_embeddings import embed_waveform, get_frame_range
from avdemo.media import Clip
from avdemo.models.base import SAMPLE_RATE
from avdemo.models.lip_sync import SAMPLES_PER_FRAME, LipSyncModel
from avdemo.tasks.matching.lip_scores import LipScores, score_lips

OFFSET_SIGNS = 1, -1, 1, -1  # one trial for each, for every clip
MIN_OFFSET_SECONDS = 0.3
MAX_OFFSET_SECONDS = 1.9
MAX_OFFSET_FRACTION = 0.25  # of the clip, so that the audio of half of its frames remains


def sample_offset(duration: float, sign: int, rng: np.random.Generator) -> float:
    max_offset = np.clip(MAX_OFFSET_FRACTION * duration, MIN_OFFSET_SECONDS, MAX_OFFSET_SECONDS)
    return sign * rng.uniform(MIN_OFFSET_SECONDS, max_offset)


def delay_waveform(waveform: np.ndarray, offset: float, sample_count: int) -> np.ndarray:
    """Return the first `sample_count` samples of `waveform` once it is late by `offset` seconds."""
    shift = round(offset * SAMPLE_RATE)
    return np.pad(waveform, (max(shift, 0), sample_count))[max(-shift, 0) :][:sample_count]


def score_waveform(
    clip: Clip, face_chunks: Iterable[FaceChunk], waveform: np.ndarray, offset: float, model: LipSyncModel
) -> LipScores:
    """Score the faces of a clip that starts at 0 against `waveform`, late by `offset` seconds."""
    samples = delay_waveform(waveform, offset, len(get_frame_range(clip)) * SAMPLES_PER_FRAME)
    return score_lips(clip, face_chunks, embed_waveform(model, samples), model.config)
