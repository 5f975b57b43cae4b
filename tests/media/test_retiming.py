import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import avdemo
from avdemo.media.retiming import OffsetSegment, iter_retimed_audio

RATE = 48000
SECONDS = 4


def compute_chirp(times):
    return 0.5 * np.sin(2 * np.pi * (200 + 1400 * times) * times) * ((times >= 0) & (times < SECONDS))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("retiming") / "chirp.wav"
    avdemo.media.write_sound(path, compute_chirp(np.arange(SECONDS * RATE) / RATE), RATE)
    return avdemo.load(path)


def retime_audio(clip, *segments):
    return np.concatenate(list(iter_retimed_audio(clip, segments, RATE, 1)), 1)[0]


@settings(max_examples=8)
@given(st.integers(-4, 4), st.floats(-0.05, 0.05))
def test_drifting_audio_is_resampled_exactly(clip, offset_tenths, drift):
    offset = offset_tenths / 10
    times = np.arange(round(2.5 * RATE)) / RATE
    samples = retime_audio(clip, OffsetSegment(0.5, 3, offset, offset + 2.5 * drift))
    assert np.abs(samples - compute_chirp(0.5 + offset + (1 + drift) * times)).max() < 2e-3


@pytest.mark.parametrize(("jump", "gap_seconds"), [(0.5, 0), (-0.5, 0.5), (-3, 2)])
def test_jump_skips_extra_audio_and_silences_missing_audio(clip, jump, gap_seconds):
    samples = retime_audio(clip, OffsetSegment(0, 2, 0, 0), OffsetSegment(2, 4, jump, jump))
    times = np.arange(SECONDS * RATE) / RATE
    expected = compute_chirp(times + jump * (times >= 2)) * ((times < 2) | (times >= 2 + gap_seconds))
    is_faded = np.abs(times[:, None] - [2, 2 + gap_seconds]).min(1) < 0.01
    assert np.abs(samples - expected)[~is_faded].max() < 2e-3


def test_audio_beyond_the_source_is_silent(clip):
    samples = retime_audio(clip, OffsetSegment(0, 4, 5, 5.1))
    assert len(samples) == SECONDS * RATE
    assert not samples.any()
