import av
import numpy as np
import pytest

from avdemo import InputError, load
from avdemo.media.ambisonics import AmbisonicTrack
from tests.ambisonic_fixtures import MEADOW
from tests.media.patterns import (
    AMBIX_GAINS,
    AMBIX_TONE,
    measure_ambisonic_gains,
)
from tests.media_factories import add_audio_stream, encode_audio, make_audio
from tests.scenes import MEDIA_SAMPLE_RATE


@pytest.mark.parametrize(
    ("name", "layout"),
    [("a.wav", "quad"), ("a.wav", "4c"), ("a.m4a", "4.0"), ("a.flac", "quad"), ("a.opus", "quad")],
)
def test_four_channels_keep_their_order_in_any_layout(tmp_path, name, layout):
    track = AmbisonicTrack.from_clip(load(make_audio(tmp_path / name, AMBIX_TONE, layout=layout)))
    assert measure_ambisonic_gains(track) == pytest.approx(AMBIX_GAINS, abs=0.06)


def test_fuma_is_converted_to_ambix(tmp_path):
    w, y, z, x = AMBIX_TONE
    clip = load(make_audio(tmp_path / "a.wav", np.stack([w / 2**0.5, x, y, z])))
    assert np.allclose(
        AmbisonicTrack.from_clip(clip, "FuMa").read_samples(MEDIA_SAMPLE_RATE), AMBIX_TONE, atol=1e-5
    )


def test_ambisonics_packed_as_surround_is_converted_to_ambix(tmp_path):
    w, y, z, x = AMBIX_TONE
    silence = np.zeros_like(w)
    clip = load(make_audio(tmp_path / "a.m4a", np.stack([x, y, w, silence, z, silence]), layout="5.1"))
    assert measure_ambisonic_gains(AmbisonicTrack.from_clip(clip)) == pytest.approx(AMBIX_GAINS, abs=0.03)


def test_the_ambisonic_track_is_selected_over_a_default_stereo_track(tmp_path):
    path = tmp_path / "a.mka"
    waveforms = [AMBIX_TONE[:2], AMBIX_TONE]
    with av.open(path, "w") as output:
        streams = [add_audio_stream(output, waveform, codec="pcm_s16le") for waveform in waveforms]
        for stream, waveform in zip(streams, waveforms, strict=True):
            output.mux(encode_audio(stream, waveform))
    clip = load(path)
    assert clip.channels == 2
    assert measure_ambisonic_gains(AmbisonicTrack.from_clip(clip)) == pytest.approx(AMBIX_GAINS, abs=0.01)


@pytest.mark.parametrize(
    ("channel_count", "cause"), [(1, "mono"), (2, "stereo"), (6, "5.1 surround"), (8, "8 channels")]
)
def test_other_layouts_are_rejected_with_the_requirement(tmp_path, channel_count, cause):
    clip = load(make_audio(tmp_path / "a.wav", np.tile(AMBIX_TONE[0], (channel_count, 1))))
    with pytest.raises(InputError, match=f"{cause}.*first-order ambisonics"):
        AmbisonicTrack.from_clip(clip).read_samples(MEDIA_SAMPLE_RATE)


def test_the_mono_downmix_of_ambisonics_is_the_w_channel():
    clip = load(MEADOW, end=1)
    assert np.allclose(clip.sound(), clip.sound(channels=4)[0], atol=1e-5)
