import math
import pickle
import re
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from avdemo.errors import InputError
from avdemo.media import MAX_DURATION, MAX_SIDE, MediaType, fit, load
from tests.media.patterns import (
    compute_level,
    find_beep_time,
    make_flat_image,
    make_numbered_frames,
    read_frame_numbers,
    synthesize_beep,
)
from tests.media_factories import make_audio, make_video, synthesize_tone

FASTSTART = {"container_options": {"movflags": "+faststart"}}


def get_load_error(path, **options):
    with pytest.raises(InputError) as error_info:
        load(path, **options)
    message = str(error_info.value)
    assert message.endswith(".")
    assert not re.search(r"\. |\n", message), "expected one sentence"
    assert "/" not in message, "expected no directory names"
    return message


def test_a_clip_describes_its_file_and_can_be_pickled(video_path):
    clip = load(str(video_path), start=0.4, end=99)
    assert clip.path == video_path
    assert clip.name == "a.mp4"
    assert clip.media_type is MediaType.video
    assert (clip.width, clip.height) == (160, 32)
    assert clip.fps == 25
    assert clip.channels == 1
    assert (clip.start, clip.end) == (0.4, 2)
    assert clip.duration == 1.6
    assert clip.source_duration == 2
    restored_clip = pickle.loads(pickle.dumps(clip))
    assert restored_clip == clip
    assert read_frame_numbers(restored_clip.frames()) == list(range(10, 50))


def test_media_needs_neither_torch_nor_an_ffmpeg_executable(video_path, tmp_path):
    code = (
        "import sys; from avdemo.media import load, write_video; "
        "write_video(sys.argv[2], load(sys.argv[1])); print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, video_path, tmp_path / "out.mp4"]
    modules = subprocess.check_output(command, env={"PATH": ""}, cwd=Path(__file__).parents[2], text=True)
    assert "torch" not in modules.split()


@pytest.mark.parametrize(
    "name", ["講義 №1... it's 50% #2.MP4", "a [1] (b).mp4", "-i", "a%d.png", "concat:x", "pipe:0", "a.m3u8"]
)
def test_a_file_name_is_not_interpreted(video_path, tmp_path, monkeypatch, name):
    shutil.copy(video_path, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    clip = load(name)
    monkeypatch.undo()
    assert clip.name == name
    assert read_frame_numbers(clip.frames(rate=1)) == [0, 25]


@pytest.mark.parametrize(
    ("start", "end"),
    [(math.nan, 1), (0, math.nan), (-1, 1), (1, 0.5), (1, 1), (0, 0), (2, 3), (math.inf, None)],
)
def test_invalid_in_and_out_points_are_rejected(video_path, start, end):
    assert re.search("start|end", get_load_error(video_path, start=start, end=end))


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [("0:01", "0:01.5", (1, 1.5)), ("0.5", "", (0.5, 2)), (np.float32(0.5), np.int64(1), (0.5, 1))],
)
def test_in_and_out_points_accept_text_and_numpy_numbers(video_path, start, end, expected):
    clip = load(video_path, start=start, end=end)
    assert (clip.start, clip.end) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [("start", "soon"), ("start", -1.5), ("start", [1]), ("end", "-0:01"), ("audio", 3), ("path", None)],
)
def test_an_invalid_argument_is_named_with_its_value(video_path, name, value):
    with pytest.raises(InputError, match=rf"^{name} must be .*, got {re.escape(repr(value))}\.$"):
        load(**{"path": video_path, name: value})


@pytest.mark.parametrize(
    "options", [{"rate": 0}, {"rate": math.nan}, {"start": 1, "end": 0}, {"end": math.inf}]
)
def test_invalid_decoding_arguments_are_rejected(video_path, options):
    for method in (load(video_path).frames, load(video_path).sound):
        with pytest.raises(InputError):
            method(**options)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "is empty"),
        (b"Some notes.\n" * 200, "not a video"),
        (b"%PDF-1.4\n1 0 obj\n<< /Type /Catalog >>\nendobj\n%%EOF\n", "not a video"),
        (b"1\n00:00:01,000 --> 00:00:02,000\nHello\n", "not a video"),
        (np.random.default_rng(0).bytes(50000), "not a video"),
    ],
    ids=["empty", "text", "pdf", "subtitles", "noise"],
)
@pytest.mark.parametrize("name", ["a.mp4", "a.mp3", "a.txt"])
def test_non_media_content_is_rejected(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert get_load_error(tmp_path / name).startswith(name)
    assert expected in get_load_error(tmp_path / name)


def test_a_missing_file_or_a_directory_is_rejected(video_path, tmp_path):
    assert "no file called gone.mp4" in get_load_error(tmp_path / "gone.mp4")
    assert "no file called gone.wav" in get_load_error(video_path, audio=tmp_path / "gone.wav")
    assert "is a directory" in get_load_error(tmp_path)


def test_a_file_removed_after_loading_raises_an_input_error(video_path, tmp_path):
    clip = load(shutil.copy(video_path, tmp_path / "a.mp4"))
    clip.path.unlink()
    for read_clip in (clip.sound, lambda: next(clip.frames()), lambda: clip.visual_id):
        with pytest.raises(InputError, match="cannot be read: No such file"):
            read_clip()


def test_an_incomplete_copy_is_rejected(video_path, tmp_path):
    (tmp_path / "a.mp4").write_bytes(video_path.read_bytes()[:5000])
    assert "incomplete" in get_load_error(tmp_path / "a.mp4")


@pytest.mark.parametrize(("name", "options"), [("a.mp4", FASTSTART), ("a.mkv", {})])
def test_a_truncated_file_is_usable_only_before_the_truncation(tmp_path, name, options):
    path = make_video(tmp_path / name, make_numbered_frames(150), sound=synthesize_tone(6), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "is truncated after" in get_load_error(path)
    assert "is truncated after" in get_load_error(path, end=5)
    clip = load(path, end=2)
    assert read_frame_numbers(clip.frames()) == list(range(50))
    assert compute_level(clip.sound()) == pytest.approx(0.5, abs=0.02)
    assert not clip.playable


def test_playlists_and_patterns_open_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_video(tmp_path / "other.ts", make_numbered_frames(25))
    Image.fromarray(make_flat_image(0)).save("a1.png")
    playlists = {
        "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
        "a.mp4": "ffconcat version 1.0\nfile other.ts\n",
        "a%d.png": "Not a picture.",
        "concat:other.ts": "Not a video.",
    }
    for name, text in playlists.items():
        assert "no file" in get_load_error(name)
        Path(name).write_text(text)
        assert "not a video" in get_load_error(name)


def test_no_url_is_opened(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlists = {
            "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
            "a.mpd": f'<MPD profiles="urn:mpeg:dash:profile:full:2011"><BaseURL>{url}</BaseURL></MPD>',
        }
        assert "URLs are not opened" in get_load_error(url)
        for name, text in playlists.items():
            (tmp_path / name).write_text(text)
            assert "not a video" in get_load_error(tmp_path / name)
        assert not select.select([server], [], [], 0)[0]


def test_a_part_of_an_overlong_file_may_be_used(tmp_path):
    clip_path = make_video(tmp_path / "a.mp4", make_numbered_frames(300), fps=1 / 60)
    assert "limit of 4 hours" in get_load_error(clip_path)
    assert load(clip_path, end=MAX_DURATION).duration == MAX_DURATION
    assert read_frame_numbers(load(clip_path, start=17999, end=18000).frames()) == [299]


def test_a_video_over_the_size_limit_is_rejected(tmp_path):
    assert load(make_video(tmp_path / "a.mp4", [make_flat_image(0, MAX_SIDE, 16)])).width == MAX_SIDE
    oversized_path = make_video(tmp_path / "b.mp4", [make_flat_image(0, 16, MAX_SIDE + 2)])
    assert "8192 pixels" in get_load_error(oversized_path)


def test_an_audio_file_without_samples_is_rejected(tmp_path):
    path = make_audio(tmp_path / "a.wav", synthesize_tone(0.01), codec="pcm_s16le")
    path.write_bytes(path.read_bytes()[:-960])
    assert "damaged" in get_load_error(path)


@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(2, 9000))
def test_fit_returns_even_sides_with_the_same_aspect_ratio(width, height, long_side):
    size = fit(width, height, long_side)
    scale = min(1, long_side / max(width, height))
    for new_side, old_side in zip(size, (width, height), strict=True):
        assert new_side % 2 == 0
        assert 2 <= new_side <= max(2, min(old_side, long_side))
        assert abs(new_side - old_side * scale) <= 2


@pytest.fixture(scope="module")
def counter_clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("counter") / "a.mp4"
    return load(
        make_video(
            path, make_numbered_frames(75), 25, synthesize_tone(3), options={"g": "12"}, sound_codec="flac"
        )
    )


@given(st.floats(0.3, 70), st.floats(0, 2.9), st.floats(0.001, 1))
def test_any_time_grid_gets_the_displayed_frames(counter_clip, rate, start, duration):
    end = min(start + duration, 3)
    frames = list(counter_clip.frames(rate, (40, 8), start, end))
    times = np.array([frame.time for frame in frames])
    assert times.tolist() == counter_clip.get_frame_times(rate, start, end).tolist()
    assert start - 1e-5 <= times[0] < start + 1 / rate
    assert end - 1 / rate - 1e-5 <= times[-1] < end
    assert np.allclose(np.diff(times), 1 / rate)
    frame_ages = times - np.array(read_frame_numbers(frames)) / 25
    assert frame_ages.min() > -0.0021
    assert frame_ages.max() < 0.04


@given(st.sampled_from([8000, 16000, 22050, 44100, 48000]), st.floats(0, 3), st.floats(0, 1))
def test_any_audio_span_is_a_slice_of_the_full_track(counter_clip, rate, start, duration):
    expected = counter_clip.sound(rate, 0, 4)[round(start * rate) : round((start + duration) * rate)]
    samples = counter_clip.sound(rate, start, start + duration)
    assert samples.shape == expected.shape
    assert np.allclose(samples, expected, atol=1e-4)


def test_a_missing_audio_track_differs_from_a_silent_track(tmp_path):
    video_only_clip = load(make_video(tmp_path / "mute.mp4", [make_flat_image(0)] * 5))
    silent_clip = load(make_video(tmp_path / "silent.mp4", [make_flat_image(0)] * 5, sound=np.zeros(9600)))
    assert not video_only_clip.has_audio
    assert silent_clip.has_audio
    assert not silent_clip.sound().any()
    with pytest.raises(InputError, match=r"mute\.mp4 has no sound"):
        video_only_clip.sound_blocks()


@pytest.mark.parametrize("seconds", [0.5, 3])
def test_a_video_keeps_its_duration_with_replacement_audio(tmp_path, seconds):
    video = make_video(tmp_path / "a.mp4", [make_flat_image(0)] * 25, sound=synthesize_tone(1))
    audio = make_audio(tmp_path / "b.wav", np.full(round(8000 * seconds), 0.25), 8000)
    clip = load(video, audio=audio)
    assert clip.duration == 1
    assert not clip.playable
    assert clip.visual_id == load(video).visual_id
    assert clip.audio_id == load(audio).audio_id
    assert np.array_equal(clip.sound(8000, 0, 2), 0.25 * (np.arange(16000) < 8000 * min(seconds, 1)))


def test_a_photo_takes_the_duration_of_its_audio(tmp_path):
    Image.fromarray(make_flat_image(90)).save(tmp_path / "a.png")
    video = make_video(tmp_path / "b.mp4", [make_flat_image(0)] * 50, sound=synthesize_beep(2, 1))
    clip = load(tmp_path / "a.png", audio=video, start=0.5)
    assert clip.media_type is MediaType.photo
    assert clip.fps == 0
    assert clip.end == 2
    assert find_beep_time(clip.sound()) == pytest.approx(0.5, abs=0.001)
    frames = list(clip.frames(rate=2))
    assert [frame.time for frame in frames] == [0.5, 1, 1.5]
    assert frames[0].pixels is frames[2].pixels
    with pytest.raises(InputError, match=r"a\.png has no sound"):
        load(video, audio=tmp_path / "a.png")


def test_a_start_after_the_end_of_the_replacement_audio_names_that_cause(tmp_path):
    Image.fromarray(make_flat_image(90)).save(tmp_path / "a.png")
    audio = make_audio(tmp_path / "b.wav", synthesize_tone(2))
    for path in (tmp_path / "a.png", make_video(tmp_path / "a.mp4", [make_flat_image(0)] * 20, fps=5)):
        with pytest.raises(InputError, match=r"b\.wav, ends at 2 s, before the in point \(start=3 s\)"):
            load(path, audio=audio, start=3)
