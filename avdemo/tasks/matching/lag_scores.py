"""The score of each audio-visual lag in one window, from the sync model."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import convolve1d
from torch import Tensor

from avdemo.core.signal import smoothstep
from avdemo.features.audio import AudioFeatures
from avdemo.features.sync_signals import STEP_RATE, compute_level_signals, compute_step_times
from avdemo.tasks.matching.lag_bias import estimate_residual_bias
from avdemo.tasks.matching.model import CorrespondenceModel
from avdemo.tasks.matching.speed_correlation import SpeedCorrelation
from avdemo.tasks.matching.sync_model import LAGS, MAX_LAG_STEPS, average_member_scores, select_motion_regions
from avdemo.tasks.matching.transitions import compute_pair_weights
from avdemo.tasks.matching.windows import AnalysisWindow

# These were chosen on training and validation clips.
SCORE_SCALE = 0.75  # the heads are overconfident on unseen clips
SPEED_SCORE_SCALE = 0.5
PEAK_RADIUS_STEPS = 4  # lags this far apart count as one answer
MIN_OVERLAP_STEPS = STEP_RATE  # at the lag with the most overlap, or the window is not scored
MIN_RELATIVE_OVERLAP = 0.5  # a lag with less overlap, relative to the largest, gets the lowest score
EDGE_TAPER_SECONDS = 0.08, 0.28  # distances from a signal's end between which its weight rises from 0 to 1
EVENT_TAPER_SECONDS = 0.2, 0.36  # the same, from the center of an ablated event
EVENT_STRIDE_STEPS = 3  # between the candidate centers
DIGITAL_SILENCE_DBFS = -90.0
AUDIO_START_MARGIN_SECONDS = 0.05  # covers a codec's fade-in
AUDIO_END_MARGIN_SECONDS = 0.08  # also covers the length of a step


class LagScores(NamedTuple):
    """Logits for each of `LAGS`."""

    raw: Tensor  # of the sync model alone; `match_calibration` is fitted on these
    combined: Tensor  # with the speed correlation, and without lags of little overlap
    ablated: Tensor  # `combined` without the event that most supports the best lag, scaled by overlap


UNINFORMATIVE_SCORES = LagScores(*torch.zeros(3, len(LAGS)))


def compute_lag_scores(
    window: AnalysisWindow, model: CorrespondenceModel, source_logits: Tensor
) -> LagScores:
    """Score each lag, given the (h, w) logits of each patch being the sound source.

    The start and end of the video and of the audio are steps in the signals, which the heads would match
    with real events. Each signal is therefore held constant beyond its ends, and tapered towards them.
    """
    video_times, audio_times = compute_shared_times(window)
    signal_times = _find_signal_times(window.audio)
    if len(video_times) < MIN_OVERLAP_STEPS or not len(signal_times):
        return UNINFORMATIVE_SCORES
    audio_start, audio_end = signal_times[[0, -1]]
    sample_times = audio_times + model.config.lag_bias_seconds
    audio_weights = _taper_edges(sample_times, audio_start, audio_end)
    pair_weights = compute_pair_weights(window.transitions, video_times, LAGS)
    pair_weights = pair_weights * _taper_edges(video_times, video_times[0], video_times[-1])
    overlap = (pair_weights * np.interp(video_times + LAGS[:, None], audio_times, audio_weights, 0, 0)).sum(1)
    if overlap.max() < MIN_OVERLAP_STEPS:
        return UNINFORMATIVE_SCORES

    # The first frame of a clip has no optical flow.
    regions = select_motion_regions(window.video, video_times.clip(window.video.times[1]), source_logits)
    sample_times = sample_times.clip(
        audio_start + AUDIO_START_MARGIN_SECONDS, audio_end - AUDIO_END_MARGIN_SECONDS
    )
    inputs = (
        regions,
        compute_level_signals(window.audio, sample_times),
        torch.from_numpy(audio_weights).float(),
    )
    signals = model.sync_model.encode_signals(*inputs)
    correlation = SpeedCorrelation.from_signals(*inputs)
    left_padding = MAX_LAG_STEPS - round((video_times[0] - audio_times[0]) * STEP_RATE)
    right_padding = MAX_LAG_STEPS - round((audio_times[-1] - video_times[-1]) * STEP_RATE)

    def score_lags(
        weights: np.ndarray, first_index: int = 0, last_index: int = len(LAGS) - 1
    ) -> tuple[Tensor, Tensor]:
        """Return the sync model's scores, and their sum with the speed correlation's."""
        padding = left_padding - first_index, right_padding - (len(LAGS) - 1 - last_index)
        weight_tensor = torch.from_numpy(weights).float()
        member_scores = model.sync_model.score_signals(signals, padding, weight_tensor)
        scores = SCORE_SCALE * average_member_scores(member_scores)
        return scores, scores + SPEED_SCORE_SCALE * correlation.score_positions(padding, weight_tensor)

    raw_scores, combined_scores = score_lags(pair_weights)
    combined_scores = exclude_low_overlap(combined_scores, overlap)
    peak_index = find_peak_index(combined_scores.softmax(0).numpy())
    event_masks = smoothstep(
        np.abs(video_times - video_times[::EVENT_STRIDE_STEPS, None]), *EVENT_TAPER_SECONDS
    )
    _, peak_scores = score_lags(pair_weights[peak_index] * event_masks, peak_index, peak_index)
    _, ablated_scores = score_lags(pair_weights * event_masks[int(peak_scores.argmin())])
    ablated_scores = scale_by_overlap(exclude_low_overlap(ablated_scores, overlap), overlap)
    bias = estimate_residual_bias(window, regions, video_times, pair_weights[peak_index], LAGS[peak_index])
    return LagScores(raw_scores, _remove_bias(combined_scores, bias), _remove_bias(ablated_scores, bias))


def exclude_low_overlap(scores: Tensor, overlap: np.ndarray) -> Tensor:
    """Give the lowest score to lags with little `overlap`, the number of steps that pair motion with audio.

    The heads normalize by signal energy, so chance peaks are as high at a small overlap as at a large one.
    """
    return scores.where(torch.from_numpy(overlap >= MIN_RELATIVE_OVERLAP * overlap.max()), scores.min())


def scale_by_overlap(scores: Tensor, overlap: np.ndarray) -> Tensor:
    """Scale each score's height above the lowest by its relative `overlap`.

    This pulls the peak toward 0, so it serves to doubt an estimate and not to make one.
    """
    return (scores - scores.min()) * torch.from_numpy(overlap / overlap.max()).float()


def sum_neighbors(probabilities: np.ndarray) -> np.ndarray:
    """Return the total probability within `PEAK_RADIUS_STEPS` of each lag."""
    return convolve1d(probabilities, np.ones(2 * PEAK_RADIUS_STEPS + 1), mode="constant")


def find_peak_index(probabilities: np.ndarray) -> int:
    return int((sum_neighbors(probabilities) + probabilities).argmax())


def compute_shared_times(window: AnalysisWindow) -> tuple[np.ndarray, np.ndarray]:
    """Return the times of the video steps that have audio, and of the audio steps within range of those."""
    first_step, last_step = np.rint(window.audio.level_times[[0, -1]] * STEP_RATE)
    video_steps = np.rint(compute_step_times(window.video) * STEP_RATE)
    video_steps = video_steps[(first_step <= video_steps) & (video_steps <= last_step)]
    if not len(video_steps):
        return video_steps, video_steps
    audio_steps = np.arange(
        max(first_step, video_steps[0] - MAX_LAG_STEPS), min(last_step, video_steps[-1] + MAX_LAG_STEPS) + 1
    )
    return video_steps / STEP_RATE, audio_steps / STEP_RATE


def _find_signal_times(audio: AudioFeatures) -> np.ndarray:
    """Return the level times that are not digital silence, such as the padding of a delayed track."""
    return audio.level_times[audio.levels.max(1) > DIGITAL_SILENCE_DBFS]


def _taper_edges(times: np.ndarray, start: float, end: float) -> np.ndarray:
    return smoothstep(np.minimum(times - start, end - times), *EDGE_TAPER_SECONDS)


def _remove_bias(scores: Tensor, bias: float) -> Tensor:
    return torch.from_numpy(np.interp(LAGS + bias, LAGS, scores.numpy())).float()
