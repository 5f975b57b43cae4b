import wave

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.media import load
from avdemo.media.downmix import mix_blocks
from tests.media.patterns import compute_level, make_flat_image
from tests.media_factories import encode_audio, make_audio, make_video, synthesize_tone

NOISE = np.random.default_rng(0).normal(0, 0.1, (2, 3 * 48000)).astype(np.float32)


def make_single_channel_tone(channel_index, channel_count):
    samples = np.zeros((channel_count, 24000), np.float32)
    samples[channel_index] = synthesize_tone(0.5)
    return samples


def write_wav_without_layout(path, samples):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(samples), 2, 48000, 0, "NONE", ""))
        file.writeframes((samples.T * 32767).astype("<i2").tobytes())
    return path


@pytest.mark.parametrize("stored_count", [1, 2])
@pytest.mark.parametrize("channel_count", [1, 2])
def test_mono_and_stereo_keep_their_level(tmp_path, stored_count, channel_count):
    clip = load(make_audio(tmp_path / "a.wav", np.tile(synthesize_tone(0.5, level=0.01), (stored_count, 1))))
    samples = clip.sound(channels=channel_count)
    assert samples.shape == ((8000,) if channel_count == 1 else (2, 8000))
    assert compute_level(samples) == pytest.approx(0.01, rel=0.01)


def test_uncorrelated_stereo_is_averaged(tmp_path):
    assert np.allclose(load(make_audio(tmp_path / "a.wav", NOISE)).sound(48000), NOISE.mean(0), atol=1e-6)


def test_stereo_keeps_its_channel_order(tmp_path):
    clip = load(
        make_video(tmp_path / "a.webm", [make_flat_image(0)] * 12, sound=make_single_channel_tone(0, 2))
    )
    assert compute_level(clip.sound(channels=2)) == pytest.approx([0.5, 0], abs=0.03)


def test_inverted_stereo_gives_the_same_mono_as_in_phase_stereo(tmp_path):
    clip = load(make_audio(tmp_path / "a.wav", np.outer([1, -1], NOISE[0])))
    assert np.allclose(clip.sound(48000), NOISE[0], atol=1e-6)


@pytest.fixture(scope="module")
def partly_inverted_clip(tmp_path_factory):
    samples = np.tile(NOISE[0], (2, 1))
    samples[1, 53000:110000] *= -1
    return load(make_audio(tmp_path_factory.mktemp("inverted") / "a.wav", samples))


@pytest.mark.parametrize(("start", "end"), [(0, 1), (1.5, 2), (2.5, 3)])
def test_polarity_may_change_within_a_file(partly_inverted_clip, start, end):
    assert partly_inverted_clip.sound(48000, start, end).std() == pytest.approx(0.1, rel=0.05)


@given(st.sampled_from([16000, 44100, 48000]), st.floats(0, 3), st.floats(0, 1))
def test_the_downmix_does_not_depend_on_the_span(partly_inverted_clip, rate, start, duration):
    end = start + duration
    expected = partly_inverted_clip.sound(rate, 0, 4)[round(start * rate) : round(end * rate)]
    assert np.allclose(partly_inverted_clip.sound(rate, start, end), expected, atol=1e-5)


@given(st.lists(st.sampled_from([-1, 0, 1]), min_size=2, max_size=8).filter(any), st.booleans())
def test_no_combination_of_polarities_cancels(polarities, has_layout):
    layout = av.AudioLayout(f"{len(polarities)}c").name if has_layout else f"{len(polarities)} channels"
    block = np.outer(polarities, NOISE[0, :2000]).astype(np.float32)
    (mixed,) = mix_blocks([block], layout, 1)
    assert mixed.std() > 0.05 * NOISE[0].std()


@pytest.mark.parametrize(("layout", "codec"), [("5.1(side)", "ac3"), ("5.1", "aac"), ("7.1", "aac")])
def test_the_center_channel_is_in_the_downmix(tmp_path, layout, codec):
    samples = make_single_channel_tone(2, av.AudioLayout(layout).nb_channels)
    path = make_video(
        tmp_path / "a.mp4", [make_flat_image(0)] * 12, sound=samples, sound_codec=codec, layout=layout
    )
    clip = load(path)
    assert not clip.playable
    assert compute_level(clip.sound()) > 0.1
    assert (compute_level(clip.sound(channels=2)) > 0.1).all()


def test_a_signal_in_the_lfe_channel_alone_is_not_dropped(tmp_path):
    clip = load(make_audio(tmp_path / "a.flac", make_single_channel_tone(3, 6), layout="5.1"))
    assert compute_level(clip.sound()) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("channel_index", "channel_count"), [(2, 3), (1, 4), (3, 6), (3, 8), (8, 9), (15, 16)]
)
def test_a_channel_without_a_layout_keeps_its_level(tmp_path, channel_index, channel_count):
    samples = make_single_channel_tone(channel_index, channel_count)
    clip = load(write_wav_without_layout(tmp_path / "a.wav", samples))
    assert clip.channels == channel_count
    assert compute_level(clip.sound()) == pytest.approx(0.5, abs=0.01)
    assert compute_level(clip.sound(channels=2)) == pytest.approx([0.5, 0.5], abs=0.01)
    assert compute_level(clip.sound(channels=channel_count)) == pytest.approx(
        compute_level(samples), abs=0.01
    )


def test_every_active_channel_without_a_layout_is_mixed(tmp_path):
    samples = np.zeros((6, NOISE.shape[1]), np.float32)
    samples[[0, 3]] = NOISE
    clip = load(write_wav_without_layout(tmp_path / "a.wav", samples))
    assert np.allclose(clip.sound(48000), NOISE.mean(0), atol=1e-4)


def test_ambisonics_is_downmixed_to_its_w_component(tmp_path):
    path = tmp_path / "a.webm"
    with av.open(path, "w") as output:
        stream = output.add_stream("libopus", 48000, {"mapping_family": "255"}, layout="quad")
        output.mux(encode_audio(stream, np.outer([1, -1, 0, 0], synthesize_tone(0.5))) + stream.encode(None))
    data = bytearray(path.read_bytes())
    data[data.index(b"OpusHead") + 18] = 2  # the mapping family for ambisonics, which FFmpeg only reads
    path.write_bytes(data)
    clip = load(path)
    assert compute_level(clip.sound()) == pytest.approx(0.5, abs=0.01)
    assert compute_level(clip.sound(channels=4)) == pytest.approx([0.5, 0.5, 0, 0], abs=0.01)
