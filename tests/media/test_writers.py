import tracemalloc
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from avdemo.errors import InputError
from avdemo.media import load, write_picture, write_video
from tests.media.patterns import (
    compute_bar_error,
    compute_level,
    compute_mean_difference,
    find_beep_time,
    find_flash_time,
    make_color_bars,
    make_corner_markers,
    make_flash_and_beep_video,
    make_flat_image,
    make_numbered_frames,
    read_frame_number,
    read_frame_numbers,
)
from tests.media_factories import BT709, make_audio, make_video, synthesize_tone


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "out" / "50% count #2.mp4"


@pytest.mark.parametrize("is_preview", [False, True])
@pytest.mark.parametrize(("channel_count", "expected_count"), [(1, 1), (2, 2), (6, 2)])
def test_output_is_8_bit_h264_with_aac(tmp_path, output_path, channel_count, expected_count, is_preview):
    rate = Fraction(30000, 1001)
    frames = [make_flat_image(90, 161, 97)] * 12
    waveform = np.tile(synthesize_tone(0.4, rate=44100), (channel_count, 1))
    options = {"codec": "ffv1", "pix_fmt": "yuv444p10le", "sound_codec": "flac"}
    source_path = make_video(tmp_path / "a.mkv", frames, rate, waveform, 44100, **options)
    write_video(output_path, load(source_path), fast=is_preview)
    with av.open(output_path) as container:
        video, audio = container.streams
        assert video.name == "h264"
        assert video.cctx.pix_fmt == "yuv420p"
        assert (video.cctx.width, video.cctx.height) == (160, 96)
        assert {name: getattr(video.cctx, name) for name in BT709} == BT709
        assert video.average_rate == rate
        assert video.frames == 12
        assert audio.name == "aac"
        assert audio.cctx.rate == 48000
        assert audio.cctx.channels == expected_count
    assert output_path.read_bytes().index(b"moov") < output_path.read_bytes().index(b"mdat")
    assert load(output_path).playable
    assert compute_level(load(output_path).sound()) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("start", [0.4, 0.413, 0.83])
def test_output_begins_at_the_in_point(tmp_path, output_path, start):
    write_video(output_path, load(make_flash_and_beep_video(tmp_path / "a.mp4"), start=start, end=start + 1))
    clip = load(output_path)
    assert clip.duration == pytest.approx(1, abs=0.001)
    assert find_beep_time(clip.sound()) == pytest.approx(1 - start, abs=0.002)
    assert -0.002 <= find_flash_time(clip) - (1 - start) < 0.04


def test_draw_receives_each_frame_with_its_source_time(tmp_path, output_path):
    received_frames = []
    fractions = []

    def record_frame(frame):
        received_frames.append((round(frame.time, 6), read_frame_number(frame.pixels), frame.pixels.shape))
        return make_color_bars()[::-1]

    clip = load(make_video(tmp_path / "a.mp4", make_numbered_frames(20), fps=10), start=1, end=1.4)
    write_video(output_path, clip, size=(96, 32), draw=record_frame, progress=fractions.append)
    assert received_frames == [(index / 10, index, (32, 96, 3)) for index in range(10, 14)]
    assert fractions == [0.25, 0.5, 0.75, 1]
    assert not load(output_path).has_audio
    assert compute_bar_error(next(load(output_path).frames()).pixels) <= 5


def test_a_photo_with_audio_becomes_a_video(tmp_path, output_path):
    write_picture(tmp_path / "a.png", make_color_bars())
    write_video(
        output_path, load(tmp_path / "a.png", audio=make_audio(tmp_path / "a.wav", synthesize_tone(0.6)))
    )
    clip = load(output_path)
    assert clip.fps == 25
    assert clip.duration == 0.6
    assert clip.has_audio
    assert compute_bar_error(list(clip.frames())[-1].pixels) <= 5


@pytest.mark.parametrize("fps", [12, Fraction(60000, 1001)])
def test_replacement_audio_has_the_duration_of_the_video(tmp_path, output_path, fps):
    source = make_video(tmp_path / "a.mp4", make_numbered_frames(24), fps)
    write_video(output_path, load(source, audio=make_audio(tmp_path / "a.wav", synthesize_tone(1))))
    with av.open(output_path) as container:
        durations = [float(stream.duration * stream.time_base) for stream in container.streams]
    assert durations == pytest.approx([24 / fps] * 2, abs=0.002)
    assert read_frame_numbers(load(output_path).frames()) == list(range(24))


def test_a_preview_has_a_keyframe_every_second(tmp_path, output_path):
    write_video(
        output_path,
        load(make_video(tmp_path / "a.mp4", make_numbered_frames(60), options={"g": "1"})),
        fast=True,
    )
    with av.open(output_path) as container:
        assert [frame.time for frame in container.decode() if frame.key_frame] == [0, 1, 2]


def test_cancelling_leaves_the_old_file_and_nothing_else(tmp_path, output_path):
    def cancel_halfway(fraction):
        if fraction > 0.5:
            raise TimeoutError

    output_path.parent.mkdir()
    output_path.write_text("previous export")
    with pytest.raises(TimeoutError):
        write_video(output_path, load(make_flash_and_beep_video(tmp_path / "a.mp4")), progress=cancel_halfway)
    assert list(output_path.parent.iterdir()) == [output_path]
    assert output_path.read_text() == "previous export"


def test_a_long_clip_is_streamed(tmp_path, output_path):
    video = make_video(tmp_path / "a.mp4", [make_flat_image(90, 160, 96)] * 60, fps=1)
    clip = load(video, audio=make_audio(tmp_path / "a.wav", np.zeros(60 * 48000)))
    tracemalloc.start()
    try:
        write_video(output_path, clip, draw=lambda frame: frame.pixels.copy(), fast=True)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2e6  # the frames total 2.8 MB and the samples 11.5 MB


def test_clips_are_concatenated_in_order_at_the_highest_rate(tmp_path, output_path):
    low_rate_clip = load(make_video(tmp_path / "a.mp4", make_numbered_frames(20), fps=10))
    high_rate_clip = load(make_video(tmp_path / "b.mp4", make_numbered_frames(20, first=100), fps=20))
    spans = [
        replace(low_rate_clip, start=1, end=1.2),
        replace(high_rate_clip, start=0.5, end=0.65),
        replace(low_rate_clip, end=0),
    ]
    fractions = []
    write_video(output_path, spans, progress=fractions.append)
    assert load(output_path).fps == 20
    assert not load(output_path).has_audio
    assert read_frame_numbers(load(output_path).frames()) == [10, 10, 11, 11, 110, 111, 112, 0]
    assert fractions == [count / 8 for count in range(1, 9)]


@pytest.mark.parametrize(("rates", "expected_rate"), [((30, 240), 60), ((120, 240), 120), ((240,), 240)])
def test_slow_motion_does_not_set_the_rate_of_a_concatenation(tmp_path, output_path, rates, expected_rate):
    write_video(
        output_path,
        [load(make_video(tmp_path / f"{fps}.mp4", make_numbered_frames(fps // 10), fps)) for fps in rates],
    )
    assert load(output_path).fps == expected_rate


@pytest.mark.parametrize("draw", [None, lambda frame: frame.pixels[:64, :128]])
def test_concatenation_letterboxes_other_aspect_ratios(tmp_path, output_path, draw):
    write_picture(tmp_path / "strip.png", make_flat_image(200, 256, 32))
    clips = [
        load(make_video(tmp_path / "wide.mp4", [make_corner_markers(128, 64)])),
        load(make_video(tmp_path / "small.mp4", [make_corner_markers()])),
        load(
            make_video(
                tmp_path / "upright.mp4", [make_corner_markers(), make_flat_image(200, 64, 32)], rotation=90
            )
        ),
        load(tmp_path / "strip.png", audio=make_audio(tmp_path / "a.wav", synthesize_tone(0.04))),
    ]
    write_video(output_path, clips, draw=draw)
    expected = [make_corner_markers(128, 64)] * 2 + [make_flat_image(0, 128, 64) for _ in range(3)]
    expected[2][:, 48:80] = np.rot90(make_corner_markers())
    expected[3][:, 48:80] = 200
    expected[4][24:40] = 200
    for frame, pixels in zip(load(output_path).frames(), expected, strict=True):
        assert compute_mean_difference(frame.pixels, pixels) < 3


def test_concatenation_mixes_silence_mono_and_stereo(tmp_path, output_path):
    waveforms = [None, synthesize_tone(0.4), None, np.stack([synthesize_tone(0.4), 0 * synthesize_tone(0.4)])]
    paths = [
        make_video(tmp_path / f"{index}.mp4", [make_flat_image(90)] * 10, sound=waveform)
        for index, waveform in enumerate(waveforms)
    ]
    write_video(output_path, [load(path, end=0.4) for path in paths])
    levels = compute_level(load(output_path).sound(channels=2).reshape(2, 4, -1))
    assert levels == pytest.approx(np.array([[0, 0.5, 0, 0.5], [0, 0.5, 0, 0]]), abs=0.03)


def test_audio_stays_in_sync_over_many_spans(tmp_path, output_path):
    rate = Fraction(30000, 1001)  # a frame is not a whole number of samples
    clip = load(make_flash_and_beep_video(tmp_path / "a.mp4", rate, options={"g": "1"}))
    write_video(
        output_path, [replace(clip, end=0.02)] * 150 + [replace(clip, start=27 / 29.97, end=1.3)], fast=True
    )
    assert find_flash_time(load(output_path)) == pytest.approx(153 / rate)
    audio_delay = find_beep_time(load(output_path).sound(48000), 48000) - find_beep_time(
        clip.sound(48000), 48000
    )
    assert audio_delay == pytest.approx((150 - 27) / rate, abs=0.0002)


def test_cuts_have_no_clicks_or_gaps(tmp_path, output_path):
    tone = np.roll(synthesize_tone(0.5, 50), -240)  # at its peak at both ends
    clip = load(
        make_video(tmp_path / "a.mov", [make_flat_image(90)] * 12, sound=tone, sound_codec="pcm_s16le")
    )
    write_video(output_path, [replace(clip, end=0.13), replace(clip, start=0.11), replace(clip, end=0.2)])
    samples = load(output_path).sound(48000)
    assert np.abs(np.diff(samples[2400:-2400])).max() < 0.03
    assert compute_level(samples[round(0.12 * 48000) : round(0.16 * 48000)]) == pytest.approx(0.5, abs=0.03)


def test_concatenation_rejects_an_empty_list_and_audio_files(tmp_path, output_path):
    with pytest.raises(InputError, match="at least one clip"):
        write_video(output_path, [])
    clips = [
        load(make_flash_and_beep_video(tmp_path / "a.mp4")),
        load(make_audio(tmp_path / "a.wav", synthesize_tone(1))),
    ]
    with pytest.raises(InputError, match=r"a\.wav has no picture"):
        write_video(output_path, clips)


@pytest.mark.parametrize(("name", "expected_format"), [("a.JPG", "JPEG"), ("a.png", "PNG")])
def test_the_suffix_selects_the_image_format(tmp_path, name, expected_format):
    write_picture(tmp_path / name, make_color_bars())
    with Image.open(tmp_path / name) as image:
        assert image.format == expected_format
        assert compute_bar_error(np.asarray(image)) <= 3
    with pytest.raises(InputError, match=r"\.jpg or \.png"):
        write_picture(tmp_path / "a.doc", make_color_bars())
