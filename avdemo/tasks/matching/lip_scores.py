"""The evidence of lip movement for each lag, in rows of one second."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import logsumexp

from avdemo.features.face_tracks import FaceChunk
from avdemo.features.speech_embeddings import SpeechEmbeddings, get_frame_range
from avdemo.media import Clip
from avdemo.models.lip_sync import MOUTH_FRAME_RATE, LipSyncConfig
from avdemo.tasks.matching.sync_model import MAX_LAG_STEPS

MAX_LAG_SECONDS = 10
MAX_LAG_FRACTION = 0.5  # of the clip, so that a lag pairs at least half of the frames with audio
ROW_FRAMES = MOUTH_FRAME_RATE
MIN_PAIR_COUNT = 25  # of frames and lags, below which a face's variance cannot be estimated
MAX_ROW_LOG_RATIO = 6.0  # one second cannot settle the lag


class LipScores(NamedTuple):
    """A log ratio is that of "a visible face speaks this audio at this lag" against "none does"."""

    times: np.ndarray  # (T,) the centers of the rows
    lags: np.ndarray  # (L,) seconds, positive if the audio is late
    log_ratios: np.ndarray  # float32 (T, L); 0 without a face or audio


def list_lags(clip: Clip) -> np.ndarray:
    """Return the candidate lags in seconds. They include the event model's, on the same grid."""
    max_seconds = min(MAX_LAG_FRACTION * clip.duration, MAX_LAG_SECONDS)
    radius = max(math.floor(max_seconds * MOUTH_FRAME_RATE), MAX_LAG_STEPS)
    return np.arange(-radius, radius + 1) / MOUTH_FRAME_RATE


def score_lips(
    clip: Clip, face_chunks: Iterable[FaceChunk], speech: SpeechEmbeddings, config: LipSyncConfig
) -> LipScores:
    """Rows are whole seconds of the source's clock, so that none spans two chunks."""
    lags = list_lags(clip)
    frames = get_frame_range(clip)
    row_numbers = np.arange(frames.start // ROW_FRAMES, (frames.stop - 1) // ROW_FRAMES + 1)
    radius = len(lags) // 2
    is_audible = np.pad(speech.is_audible, radius)
    embeddings = np.pad(speech.embeddings, ((radius, radius), (0, 0)))
    log_ratios = np.zeros((len(row_numbers), len(lags)), np.float32)
    for chunk in face_chunks:
        for row_number in np.unique(np.array(chunk.frame_range) // ROW_FRAMES):
            face_log_ratios = []
            for segment in chunk.segments:
                start = max(segment.frame_range.start, row_number * ROW_FRAMES)
                stop = min(segment.frame_range.stop, (row_number + 1) * ROW_FRAMES)
                if start < stop:
                    mouths = segment.lip_embeddings[start - segment.first_index : stop - segment.first_index]
                    window = slice(start - frames.start, stop - frames.start + 2 * radius)
                    face_log_ratios.append(score_face(mouths, embeddings[window], is_audible[window], config))
            if face_log_ratios:
                log_mean = logsumexp(face_log_ratios, 0) - np.log(len(face_log_ratios))
                log_ratios[row_number - row_numbers[0]] = log_mean
    if log_ratios.any():  # a stale frame makes the audio seem early
        sampled_lags = lags - compute_frame_delay(clip)
        for row in log_ratios:
            row[:] = np.interp(sampled_lags, lags, row)
    return LipScores(row_numbers + 0.5, lags, log_ratios)


def score_face(
    mouths: np.ndarray, speech: np.ndarray, is_audible: np.ndarray, config: LipSyncConfig
) -> np.ndarray:
    """Return a log ratio for each position of the (n, D) `mouths` within the longer (m, D) `speech`.

    Nearly all positions are wrong, so their scores give the null distribution, which is taken as Gaussian.
    Subtracting half its variance makes the ratio average 1. A still mouth, or a position with little
    overlap, thus gets about 0, and a talking mouth gets a negative value for audio that is not its own.
    """
    is_paired = sliding_window_view(is_audible, len(mouths))
    pair_counts = is_paired.sum(1)
    if pair_counts.sum() < MIN_PAIR_COUNT:
        return np.zeros(len(pair_counts))
    cosines = speech.astype(np.float32) @ mouths.astype(np.float32).T
    cosines -= cosines[is_audible].mean(0)
    paired_cosines = sliding_window_view(cosines, len(mouths), axis=0).diagonal(axis1=1, axis2=2)
    scores = config.frame_log_ratio_scale * (paired_cosines * is_paired).sum(1)
    variances = pair_counts * np.square(scores).sum() / pair_counts.sum()
    return np.minimum(scores - variances / 2, MAX_ROW_LOG_RATIO)


def allow_for_silence(log_ratios: np.ndarray, speaking_probability: float) -> np.ndarray:
    """Return the log ratios if a visible face speaks in each row only with this probability."""
    return np.log1p(speaking_probability * np.expm1(log_ratios))


def compute_frame_delay(clip: Clip) -> float:
    """Return the mean age in seconds of the frame that is displayed when a mouth is cropped."""
    times = np.array(get_frame_range(clip)) / MOUTH_FRAME_RATE
    return float(np.mean(times - np.floor(times * clip.fps + 1e-3) / clip.fps))
