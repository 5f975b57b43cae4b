import errno
import io
from types import SimpleNamespace

import av
import numpy as np
import pytest

from avdemo.errors import DamagedFileError, InputError
from avdemo.media import load, write_video
from avdemo.media.container import iter_packets, open_container
from tests.media.patterns import (
    find_beep_time,
    find_flash_time,
    make_flash_and_beep_video,
    make_flat_image,
    make_numbered_frames,
    read_frame_numbers,
    synthesize_beep,
)
from tests.media_factories import make_audio, make_video, synthesize_tone

OPEN_GOP_OPTIONS = {"x264-params": "open-gop=1:keyint=12:min-keyint=12:scenecut=0:b-adapt=0"}
LIVE_OPTIONS = {"container_options": {"live": "1"}}
FRAGMENTED_OPTIONS = {"container_options": {"movflags": "frag_keyframe+empty_moov+delay_moov"}}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.mp4", {}),
        ("audio_first.mov", {"is_audio_first": True, "rate": 44100}),
        ("late_audio.mp4", {"audio_delay": 0.5}),
        ("late_audio.mkv", {"audio_delay": 0.5}),
        ("late_audio.ts", {"audio_delay": 0.5, "offset": 1.4}),
        ("late_video.mp4", {"video_delay": 0.4}),
        ("late_video.webm", {"video_delay": 0.4}),
        ("hours.ts", {"offset": 30000}),
        ("offset.mkv", {"offset": 100}),
        ("offset.mp4", {"offset": 100}),
        ("live.webm", LIVE_OPTIONS),
        ("fragmented.mp4", FRAGMENTED_OPTIONS),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.mpg", {}),
        ("a.flv", {}),
    ],
)
def test_video_and_audio_stay_in_sync(tmp_path, name, options):
    source = load(make_flash_and_beep_video(tmp_path / name, **options))
    write_video(tmp_path / "out.mp4", source)
    for clip in (source, load(tmp_path / "out.mp4")):
        beep_onset = find_beep_time(clip.sound())
        assert clip.duration == pytest.approx(2, abs=0.09)
        assert beep_onset == pytest.approx(1, abs=0.025)  # some containers count the encoder's priming
        assert -0.003 <= find_flash_time(clip) - beep_onset < 0.04
        assert 0.8 + find_beep_time(clip.sound(start=0.8)) == pytest.approx(beep_onset, abs=0.002)


def test_an_edit_list_trims_negative_timestamps(tmp_path):
    clip = load(make_flash_and_beep_video(tmp_path / "a.mp4", offset=-0.4))
    assert clip.duration == pytest.approx(1.6, abs=0.002)
    assert find_flash_time(clip) == pytest.approx(0.6, abs=0.002)
    assert find_beep_time(clip.sound()) == pytest.approx(0.6, abs=0.002)


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_variable_rate_frames_are_positioned_by_timestamp(tmp_path, suffix):
    times = [index / 30 for index in range(120) if index >= 60 or index % 6 == 0]
    frames = [make_flat_image(255 if 3 <= time < 3.2 else 0) for time in times]
    source = load(make_video(tmp_path / f"a{suffix}", frames, 30, synthesize_beep(4, 3), times=times))
    write_video(tmp_path / "out.mp4", source)
    for clip in (source, load(tmp_path / "out.mp4")):
        assert clip.fps == 30
        assert find_flash_time(clip) == pytest.approx(3, abs=0.003)
        assert find_beep_time(clip.sound()) == pytest.approx(3, abs=0.003)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("open.mp4", {"options": OPEN_GOP_OPTIONS}),
        ("open.mkv", {"options": OPEN_GOP_OPTIONS}),
        ("open.ts", {"options": OPEN_GOP_OPTIONS}),
        ("open.avi", {"options": OPEN_GOP_OPTIONS}),
        ("one_keyframe.ts", {"options": {"sc_threshold": "0"}}),
        ("hevc.ts", {"codec": "libx265", "options": {"g": "12"}}),
        ("hevc.mp4", {"codec": "libx265", "options": {"g": "12"}}),
        ("b_frames.mpg", {"options": {"bf": "2"}}),
        ("b_frames.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("no_cues.webm", {"options": {"g": "12"}, **LIVE_OPTIONS}),
        ("fragmented.mp4", {"options": {"g": "12"}, **FRAGMENTED_OPTIONS}),
    ],
)
def test_seeking_gives_the_frames_of_reading_from_the_start(tmp_path, name, options):
    clip = load(make_video(tmp_path / name, make_numbered_frames(75), **options))
    all_frames = list(clip.frames())
    assert read_frame_numbers(all_frames) == list(range(75))
    for index in (1, 11, 23, 24, 35, 46, 59, 72, 74):
        for actual, expected in zip(
            clip.frames(start=index / 25), all_frames[index : index + 3], strict=False
        ):
            assert actual.time == expected.time
            assert np.array_equal(actual.pixels, expected.pixels)


def test_a_late_start_does_not_decode_earlier_packets(tmp_path):
    path = make_video(tmp_path / "a.mp4", make_numbered_frames(500), options={"g": "25"})
    zero_video_packets(path, 25, 400)
    assert read_frame_numbers(load(path, start=19).frames(rate=5)) == [475, 480, 485, 490, 495]


def test_the_first_and_last_frames_repeat_while_only_audio_plays(tmp_path):
    times = 0.4 + np.arange(3) / 5
    clip = load(
        make_video(tmp_path / "a.mp4", make_numbered_frames(3, first=1), 5, synthesize_tone(1.4), times=times)
    )
    assert read_frame_numbers(clip.frames()) == [1, 1, 1, 2, 3, 3, 3]
    assert read_frame_numbers(clip.frames(start=1.2)) == [3]


def test_concatenated_recordings_play_in_sequence(tmp_path):
    (tmp_path / "a.ts").write_bytes(
        2 * make_flash_and_beep_video(tmp_path / "part.ts", offset=1.4).read_bytes()
    )
    assert load(tmp_path / "a.ts").duration == pytest.approx(4.1, abs=0.1)
    second_part = load(tmp_path / "a.ts", start=2.5)
    assert 2.5 + find_beep_time(second_part.sound()) == pytest.approx(3.1, abs=0.1)
    assert -0.003 <= find_flash_time(second_part) - 2.5 - find_beep_time(second_part.sound()) < 0.04


def zero_video_packets(path, start_index, end_index):
    """Zero the video packets with indices [`start_index`, `end_index`)."""
    with av.open(path) as container:
        spans = [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
    data = bytearray(path.read_bytes())
    for offset, size in spans[start_index:end_index]:
        data[offset : offset + size] = bytes(size)
    path.write_bytes(data)


@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "No space left on device"), av.error.OSError(errno.ENOSPC, "No space")]
)
def test_an_output_error_is_not_attributed_to_an_open_input(video_path, error):
    with pytest.raises(OSError, match="No space"), open_container(video_path):
        raise error


def test_a_read_error_is_attributed_to_its_own_file(video_path, tmp_path, monkeypatch):
    class UnreliableFile(io.FileIO):
        is_failing = False

        def read(self, size=-1):
            if self.is_failing:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    path = make_audio(tmp_path / "b.wav", synthesize_tone(10))
    monkeypatch.setattr("avdemo.media.container.io", SimpleNamespace(FileIO=UnreliableFile))
    with (
        pytest.raises(DamagedFileError, match=r"^b\.wav"),
        open_container(path) as container,
        open_container(video_path),
    ):
        UnreliableFile.is_failing = True
        list(iter_packets(container))


def test_a_few_damaged_packets_are_skipped(tmp_path):
    path = make_video(tmp_path / "a.mp4", make_numbered_frames(60), options={"g": "10"})
    zero_video_packets(path, 22, 25)
    frame_numbers = read_frame_numbers(load(path).frames())
    assert frame_numbers[:18] + frame_numbers[35:] == [*range(18), *range(35, 60)]


def test_a_long_run_of_damaged_packets_raises_an_input_error(tmp_path):
    path = make_video(tmp_path / "a.mp4", make_numbered_frames(100), fps=5)
    zero_video_packets(path, 20, 100)
    with pytest.raises(InputError, match="damaged"):
        list(load(path).frames())
