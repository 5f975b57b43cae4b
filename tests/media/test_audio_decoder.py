import av
import numpy as np
import pytest

from avdemo.errors import InputError
from avdemo.media import MediaType, load
from tests.media.patterns import compute_level, find_beep_time, make_flat_image, synthesize_beep
from tests.media_factories import add_audio_stream, encode_audio, make_audio, make_video, synthesize_tone


@pytest.mark.parametrize(
    ("suffix", "rate"),
    [(".wav", 8000), (".aiff", 96000), (".flac", 44100), (".mp3", 44100), (".m4a", 48000), (".opus", 48000)],
)
def test_audio_files_keep_their_duration_timing_and_level(tmp_path, suffix, rate):
    clip = load(make_audio(tmp_path / f"a{suffix}", synthesize_beep(2, 1.5, rate), rate))
    assert clip.media_type is MediaType.sound
    assert (clip.width, clip.height) == (0, 0)
    assert clip.fps == 0
    assert not clip.has_frames
    assert clip.duration == pytest.approx(2, abs=0.002)
    samples = clip.sound()
    assert samples.dtype == np.float32
    assert samples.shape == (round(clip.end * 16000),)
    assert np.array_equal(np.concatenate(list(clip.sound_blocks())), samples)
    assert find_beep_time(samples) == pytest.approx(1.5, abs=0.001)
    assert find_beep_time(clip.sound(start=1.25)) == pytest.approx(0.25, abs=0.001)
    assert compute_level(clip.sound(start=1.5, end=1.7)) == pytest.approx(0.5, abs=0.04)
    with pytest.raises(InputError, match="has no picture"):
        clip.frames()


@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f64le", "pcm_mulaw"])
def test_every_sample_format_has_the_same_scale(tmp_path, codec):
    samples = load(make_audio(tmp_path / "a.wav", synthesize_tone(0.1), codec=codec)).sound(48000)
    assert np.allclose(samples, synthesize_tone(0.1), atol=0.02)


def test_a_webcam_clip_is_not_mirrored(tmp_path):
    pixels = make_flat_image(0)
    pixels[:, :16] = 255
    clip = load(make_video(tmp_path / "a.webm", [pixels] * 12, sound=np.outer([1, 0], synthesize_tone(0.5))))
    assert next(clip.frames()).pixels[:, :16].mean() > 240
    assert compute_level(clip.sound(channels=2)) == pytest.approx([0.5, 0], abs=0.03)


def test_layout_and_rate_may_change_mid_stream(tmp_path):
    segments = [(synthesize_tone(1), 48000), (np.tile(synthesize_beep(1, 0.5, 32000), (2, 1)), 32000)]
    segment_bytes = [
        make_audio(tmp_path / "part.ts", *segment, codec="mp2").read_bytes() for segment in segments
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(segment_bytes))
    clip = load(tmp_path / "a.ts")
    assert compute_level(clip.sound(end=1)) == pytest.approx(0.5, abs=0.03)
    assert 1.2 + find_beep_time(clip.sound(start=1.2)) == pytest.approx(1.55, abs=0.06)


def test_a_gap_in_the_timestamps_is_silence(tmp_path):
    with av.open(tmp_path / "a.mka", "w") as output:
        stream = add_audio_stream(output, synthesize_tone(1), codec="pcm_s16le")
        output.mux(
            encode_audio(stream, synthesize_tone(0.5)) + encode_audio(stream, synthesize_tone(0.5), start=2)
        )
    clip = load(tmp_path / "a.mka")
    assert clip.duration == 2.5
    assert not clip.sound()[8100:31900].any()
    assert find_beep_time(clip.sound(start=1.5)) == pytest.approx(0.5, abs=0.001)


def test_samples_outside_the_source_are_zero(tmp_path):
    samples = load(make_audio(tmp_path / "a.wav", np.full(8000, 0.5), 8000)).sound(8000, -1, 2)
    assert np.array_equal(samples, np.repeat([0, 0.5, 0], 8000))


def test_nan_and_infinity_do_not_propagate(tmp_path):
    samples = synthesize_tone(0.5)
    samples[[100, 200, 300]] = np.nan, np.inf, 3e38
    assert np.abs(load(make_audio(tmp_path / "a.wav", samples)).sound()).max() < 1
