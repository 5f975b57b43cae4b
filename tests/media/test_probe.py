from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from avdemo.errors import InputError
from avdemo.media import MediaType, load
from tests.media.patterns import (
    make_flat_image,
    make_numbered_frames,
    read_frame_numbers,
)
from tests.media_factories import (
    add_audio_stream,
    encode_audio,
    make_audio,
    make_video,
    synthesize_tone,
)

NTSC_RATE = Fraction(30000, 1001)


def replace_codec_tags(path, *tags):
    data = path.read_bytes()
    for tag in tags:
        data = data.replace(tag, b"zzzz")
    path.write_bytes(data)
    return path


def test_an_unsupported_video_codec_is_not_reported_as_damaged(tmp_path):
    path = replace_codec_tags(make_video(tmp_path / "a.mov", [make_flat_image(0)] * 3), b"avc1", b"avcC")
    with pytest.raises(InputError, match=r"video codec of a\.mov is not supported"):
        load(path)


def test_an_unsupported_audio_codec_is_not_reported_as_damaged(tmp_path):
    path = replace_codec_tags(make_audio(tmp_path / "a.mov", synthesize_tone(0.2), codec="alac"), b"alac")
    with pytest.raises(InputError, match=r"audio codec of a\.mov is not supported"):
        load(path)


def test_undecodable_audio_is_not_reported_as_missing(tmp_path):
    path = make_video(
        tmp_path / "a.mov", [make_flat_image(0)] * 3, sound=synthesize_tone(0.2), sound_codec="alac"
    )
    with pytest.raises(InputError, match=r"audio of a\.mov cannot be decoded"):
        load(replace_codec_tags(path, b"alac")).sound()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_webcam_with_jitter_has_its_nominal_rate(tmp_path, suffix):
    times = np.arange(90) / 30 + np.random.default_rng(0).uniform(0, 0.008, 90)
    path = make_video(
        tmp_path / f"a{suffix}", make_numbered_frames(90), 1000, times=times, options={"bf": "0"}
    )
    assert load(path).fps == pytest.approx(30, abs=0.3)


def test_occasional_long_frames_do_not_change_the_rate(tmp_path):
    times = np.arange(40) / float(NTSC_RATE) + 0.0137 * (np.arange(40) // 10)
    clip = load(make_video(tmp_path / "a.mp4", make_numbered_frames(40), NTSC_RATE, times=times))
    assert clip.fps == float(NTSC_RATE)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize("fps", [12, NTSC_RATE, 30, 2 * NTSC_RATE, 240])
def test_each_frame_is_yielded_once_at_the_nominal_rate(tmp_path, fps, suffix):
    clip = load(make_video(tmp_path / f"a{suffix}", make_numbered_frames(48), fps))
    assert clip.fps == float(fps)
    assert clip.duration == pytest.approx(48 / fps, abs=0.002)
    assert read_frame_numbers(clip.frames()) == list(range(48))


@pytest.mark.parametrize("suffix", [".mp3", ".mp4", ".flac"])
def test_cover_art_is_not_a_video_stream(tmp_path, suffix):
    Image.fromarray(make_flat_image(90)).save(tmp_path / "cover.jpg")
    with av.open(tmp_path / f"a{suffix}", "w") as output:
        stream = add_audio_stream(output, synthesize_tone(1))
        cover = output.add_stream("mjpeg", width=64, height=48, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        packet = av.Packet((tmp_path / "cover.jpg").read_bytes())
        packet.stream = cover
        packet.pts = packet.dts = 0
        output.mux([packet, *encode_audio(stream, synthesize_tone(1)), *stream.encode(None)])
    with av.open(tmp_path / f"a{suffix}") as container:
        assert container.streams.video
    clip = load(tmp_path / f"a{suffix}")
    assert clip.media_type is MediaType.sound
    assert clip.duration == pytest.approx(1, abs=0.002)


def test_metadata_in_a_legacy_encoding_is_tolerated(tmp_path):
    path = make_video(tmp_path / "a.mkv", [make_flat_image(90)] * 3)
    content = path.read_bytes()
    path.write_bytes(content.replace(b"Lavf", b"Caf\xe9"))
    assert b"Lavf" in content
    assert len(list(load(path).frames())) == 3


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("a.mp4", {"sound": synthesize_tone(0.4)}, True),
        ("mute.mov", {}, True),
        ("a.mkv", {}, False),
        ("mp4v.mp4", {"codec": "mpeg4"}, False),
        ("hevc.mp4", {"codec": "libx265"}, False),
        ("high10.mp4", {"pix_fmt": "yuv420p10le"}, False),
        ("hlg.mp4", {"settings": {"color_trc": 18}}, False),
        ("ac3.mp4", {"sound": synthesize_tone(0.4), "sound_codec": "ac3"}, False),
        ("late.mp4", {"sound": synthesize_tone(0.2), "audio_start": 0.2}, False),
        ("fragments.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov+delay_moov"}}, False),
    ],
)
def test_only_browser_compatible_files_are_playable(tmp_path, name, options, expected):
    assert load(make_video(tmp_path / name, make_numbered_frames(10), **options)).playable is expected
