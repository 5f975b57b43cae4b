import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.tasks.foley.loudness import detect_onsets, measure_loudness
from tests.media_factories import synthesize_tone

SAMPLE_RATE = 48000


def test_reference_tone_has_the_loudness_of_bs_1770():
    assert measure_loudness(synthesize_tone(2, 997, level=10 ** (-23 / 20))) == pytest.approx(-23, abs=0.1)


def test_loudness_gate_ignores_silence():
    samples = np.pad(synthesize_tone(2, 997, level=0.1), (0, 9 * SAMPLE_RATE))
    assert measure_loudness(samples) == pytest.approx(-20, abs=0.5)


@given(st.lists(st.floats(0.3, 0.9), min_size=1, max_size=5))
def test_onsets_are_detected_at_each_noise_burst(intervals):
    expected_times = np.cumsum(intervals)
    rng = np.random.default_rng(0)
    samples = rng.normal(0, 0.001, round((expected_times[-1] + 0.5) * SAMPLE_RATE))
    for time in expected_times:
        burst = rng.normal(0, 0.25, 4800) * np.exp(-np.arange(4800) / 700)
        samples[round(time * SAMPLE_RATE) :][: len(burst)] += burst
    assert detect_onsets(samples) == pytest.approx(expected_times, abs=0.012)
