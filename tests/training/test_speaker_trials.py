import numpy as np
import pytest

import avdemo
from avdemo.training import speaker_trials
from avdemo.training.speaker_trials import FRAME_COUNT, SWITCH_FRAME, TRIAL_SECONDS, TrialClips, score_trial
from tests.media_factories import make_audio

SAMPLE_RATE = 16000


@pytest.mark.parametrize(
    ("switch_frame", "expected_seconds", "is_timely"),
    [(SWITCH_FRAME + 5, 5, True), (SWITCH_FRAME + 20, 4, False), (FRAME_COUNT, 2, False)],
)
def test_scoring_counts_voiced_seconds_and_a_late_switch(tmp_path, switch_frame, expected_seconds, is_timely):
    samples = np.random.default_rng(0).normal(0, 0.1, TRIAL_SECONDS * SAMPLE_RATE).astype(np.float32)
    samples[:SAMPLE_RATE] = 0
    clip = avdemo.load(make_audio(tmp_path / "noise.wav", samples, SAMPLE_RATE))
    is_left_marked = np.arange(FRAME_COUNT) < switch_frame
    marks = np.array([is_left_marked, ~is_left_marked], float)
    outcomes = score_trial(TrialClips(clip, clip, is_left_first=True), lambda clip: marks)
    assert sum(outcomes[speaker_trials.ONLY_SPEAKER]) == expected_seconds
    assert outcomes[speaker_trials.TIMELY_SWITCH] == [is_timely]
    assert outcomes[speaker_trials.VOICE_OVER] == [True] * 5
