"""Converts a trainer's history to an `Exploration`, with curves that are binned for plotting and storage."""

import copy

import numpy as np

from avdemo.tasks.curiosity.result import Exploration, SoundRewardCurve
from avdemo.tasks.curiosity.saved_runs import Curve
from avdemo.tasks.curiosity.trainer import AgentTrainer

CURVE_BIN_COUNT = 20
SOUND_CURVE_COUNT = 3


def summarize_training(trainer: AgentTrainer) -> Exploration:
    total_frames = trainer.total_frames
    end_frames, scores = np.array(trainer.history.episodes).reshape(-1, 2).T
    rollout_frames, sound_counts = np.array(trainer.history.rollouts).T
    bin_end_indices = np.flatnonzero(
        np.diff(_assign_bins(rollout_frames, total_frames), append=CURVE_BIN_COUNT)
    )
    sound_curve = [
        (min(total_frames, int(rollout_frames[index])), int(sound_counts[index])) for index in bin_end_indices
    ]
    return Exploration(
        game=trainer.game,
        reward=trainer.agent.reward,
        seed=trainer.seed,
        frames=total_frames,
        score=float(scores[len(scores) * 4 // 5 :].mean()) if len(scores) else None,
        score_curve=_compute_binned_means(end_frames, scores, np.ones(len(scores)), total_frames),
        sound_curve=[(0, 0), *sound_curve],
        scores=scores.tolist(),
        ends=end_frames.astype(int).tolist(),
        habits=_build_sound_reward_curves(trainer, rollout_frames) if trainer.agent.reward_model else [],
        agent=copy.deepcopy(trainer.agent).cpu(),
        frame_dtype=trainer.frame_dtype,
    )


def _build_sound_reward_curves(trainer: AgentTrainer, rollout_frames: np.ndarray) -> list[SoundRewardCurve]:
    """Return the curves of the most frequent sounds."""
    statistics = np.array([tensor.numpy() for tensor in trainer.history.sound_statistics])
    counts, reward_sums = statistics.transpose(1, 2, 0)  # each (sounds, rollouts)
    tracked_frames = rollout_frames[: counts.shape[1]]
    total_counts = counts.sum(1)
    return [
        SoundRewardCurve(
            trainer.codebook.get_peak_frequency(index),
            int(total_counts[index]),
            _compute_binned_means(tracked_frames, reward_sums[index], counts[index], trainer.total_frames),
        )
        for index in np.argsort(-total_counts, kind="stable")[:SOUND_CURVE_COUNT]
        if total_counts[index]
    ]


def _assign_bins(frame_counts: np.ndarray, total_frames: int) -> np.ndarray:
    return np.minimum((frame_counts - 1) * CURVE_BIN_COUNT // total_frames, CURVE_BIN_COUNT - 1).astype(int)


def _compute_binned_means(
    frame_counts: np.ndarray, value_sums: np.ndarray, sample_counts: np.ndarray, total_frames: int
) -> Curve:
    """Return the mean frame count and value in each non-empty bin."""
    bins = _assign_bins(frame_counts, total_frames)
    totals = (
        np.bincount(bins, weights) for weights in (frame_counts * sample_counts, value_sums, sample_counts)
    )
    return [
        (min(total_frames, round(frame_sum / count)), round(float(value_sum / count), 3))
        for frame_sum, value_sum, count in zip(*totals, strict=True)
        if count
    ]
