import numpy as np
import pytest

from avdemo.features.active_speaker import (
    LAGS,
    compute_log_ratios,
    compute_speaker_posteriors,
    compute_voice_activity,
)
from avdemo.models.lip_sync import LipSyncConfig

FRAME_COUNT = 150


def synthesize_log_ratios():
    """Noise for two people of whom neither speaks."""
    return np.random.default_rng(0).normal(-0.4, 0.5, (FRAME_COUNT, 2, len(LAGS)))


def compute_posteriors(log_ratios):
    return compute_speaker_posteriors(log_ratios, np.ones(FRAME_COUNT), np.zeros(log_ratios.shape[1:]))


@pytest.mark.parametrize("lag", [-4, 0, 5])
def test_a_change_of_speaker_is_found_at_any_small_offset(lag):
    log_ratios = synthesize_log_ratios()
    log_ratios[:75, 0, lag == LAGS] += 1
    log_ratios[75:, 1, lag == LAGS] += 1
    posteriors = compute_posteriors(log_ratios)
    assert posteriors[:65, 0].min() > 0.5
    assert posteriors[85:, 1].min() > 0.5


def test_nobody_speaks_without_synchrony():
    assert compute_posteriors(synthesize_log_ratios()).max() < 0.2


def test_an_invisible_person_does_not_speak():
    log_ratios = synthesize_log_ratios() + 1
    log_ratios[50:100] = -np.inf
    assert not compute_posteriors(log_ratios)[50:100].any()


def test_a_speaker_is_found_in_a_short_shot_between_cutaways():
    log_ratios = np.full((FRAME_COUNT, 1, len(LAGS)), -np.inf)
    log_ratios[60:85, 0] = np.where(LAGS == 0, 0.2, -0.2)
    assert compute_posteriors(log_ratios)[60:85].min() > 0.5


@pytest.mark.parametrize(("variation", "is_speaking"), [(0, False), (1, True)])
def test_matching_embeddings_are_speech_only_if_they_vary(variation, is_speaking):
    """Constant ones are what a closed mouth and music give."""
    embeddings = 1 + variation * np.random.default_rng(0).normal(size=(FRAME_COUNT + 20, 64))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    log_ratios = compute_log_ratios(
        embeddings[10:-10], embeddings, np.ones(len(embeddings)), 10, LipSyncConfig()
    )
    assert (compute_posteriors(log_ratios[:, None]).mean() > 0.5) == is_speaking


def test_voice_activity_bridges_a_stop_consonant_and_not_a_pause():
    levels = np.full(100, -20.0)
    levels[20:24] = -70
    levels[50:80] = -55
    activity = compute_voice_activity(levels)
    assert activity[:50].min() == 1
    assert activity[53:77].max() == 0
