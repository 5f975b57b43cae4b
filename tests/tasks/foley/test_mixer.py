import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.tasks.foley import mixer
from avdemo.tasks.foley.mixer import MAX_AMPLITUDE, AudioSegment, Excerpt, GainCurve, Layer, mix_layers
from tests.media_factories import synthesize_tone

SAMPLE_RATE = 48000


def create_curve(pan):
    return GainCurve(times=np.zeros(1), gain=np.ones(1), pan=np.full(1, pan))


def create_tone_layer(start, duration, gain, pan):
    return Layer(
        [Excerpt(synthesize_tone(0.5, 100), SAMPLE_RATE, 0, duration, gain)], start, create_curve(pan)
    )


def render_mix(layers, sample_count, background=()):
    return np.concatenate([*mix_layers(layers, sample_count, background)], axis=1)


LAYER_LISTS = st.lists(
    st.builds(create_tone_layer, st.floats(0, 1), st.floats(0, 0.5), st.floats(0.1, 6), st.floats(-1, 1)),
    max_size=6,
)
SAMPLE_COUNTS = st.integers(1, SAMPLE_RATE)


@given(LAYER_LISTS, SAMPLE_COUNTS)
def test_mix_has_the_requested_length_without_clipping_or_clicks(layers, sample_count):
    stereo = render_mix(layers, sample_count)
    assert stereo.shape == (2, sample_count)
    assert stereo.dtype == np.float32
    assert np.abs(stereo).max() <= MAX_AMPLITUDE + 1e-4
    assert np.abs(np.diff(stereo)).max(initial=0) < 0.06


@given(LAYER_LISTS, SAMPLE_COUNTS)
def test_mix_is_independent_of_the_block_size(layers, sample_count):
    expected = render_mix(layers, sample_count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mixer, "BLOCK_SAMPLES", 7001)
        np.testing.assert_allclose(render_mix(layers, sample_count), expected, atol=1e-4)


@given(LAYER_LISTS, SAMPLE_COUNTS)
def test_mix_of_a_range_equals_that_range_of_the_whole_mix(layers, first_index):
    expected = render_mix(layers, SAMPLE_RATE + 1)[:, first_index:]
    blocks = mix_layers(layers, SAMPLE_RATE + 1, first_index=first_index)
    np.testing.assert_allclose(np.concatenate([*blocks], axis=1), expected, atol=1e-4)


def test_layer_keeps_its_span_pan_and_pitch():
    excerpt = Excerpt(synthesize_tone(2, rate=16000), 16000, start=0.25, end=1, gain=1)
    left, right = render_mix([Layer([excerpt], 0.25, create_curve(-1))], 2 * SAMPLE_RATE)
    assert np.flatnonzero(left)[[0, -1]] / SAMPLE_RATE == pytest.approx([0.5, 1.25], abs=0.001)
    assert np.abs(right).max() < 1e-6
    assert np.abs(np.fft.rfft(left)).argmax() / 2 == 440


def test_background_audio_is_unchanged():
    stereo = np.stack([synthesize_tone(1, 300), synthesize_tone(1, 500)])
    background = [AudioSegment(0, stereo[:, :1000]), AudioSegment(1000, stereo[:, 1000:])]
    assert np.array_equal(render_mix([], SAMPLE_RATE, background), stereo)
