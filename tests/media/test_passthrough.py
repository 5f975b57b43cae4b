import errno
import struct
from contextlib import nullcontext
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from avdemo.media import load, muxing, write_video
from avdemo.media.ambisonics import AmbisonicTrack
from avdemo.media.equirectangular import Panorama
from avdemo.media.passthrough import SUBTITLE_HEADER, Timeline
from avdemo.media.spherical_writer import write_spherical_video
from avdemo.media.writers import write_with_audio_offset
from tests.ambisonic_fixtures import MEADOW
from tests.media.patterns import (
    compute_level,
    compute_mean_difference,
    find_beep_time,
    make_color_bars,
    make_flat_image,
    make_numbered_frames,
    read_frame_numbers,
    read_packets,
    synthesize_beep,
)
from tests.media_factories import add_audio_stream, encode_audio, make_video, synthesize_tone

MILLISECOND = Fraction(1, 1000)
PQ_TAGS = {"colorspace": 9, "color_primaries": 9, "color_trc": 16}


def make_camera_file(path, audio_codec="aac"):
    """Write 3 s of rotated 10-bit 4:2:2 with beeps at 1.2 s and 1.6 s in two tracks, and metadata."""
    video_path = make_video(
        path.with_name("video.mp4"),
        make_numbered_frames(75),
        rotation=180,
        pix_fmt="yuv422p10le",
        options={"g": "20"},
    )
    is_matroska = path.suffix == ".mkv"
    with av.open(video_path) as input_container, av.open(path, "w") as output_container:
        video_stream = output_container.add_stream_from_template(input_container.streams[0], opaque=True)
        video_stream.metadata["timecode"] = "10:00:00:00"
        audio_streams = [
            add_audio_stream(output_container, synthesize_tone(1), codec=audio_codec) for _ in range(2)
        ]
        audio_streams[1].metadata.update(language="fra", title="Commentary")
        subtitle_stream = output_container.add_stream("subrip" if is_matroska else "mov_text")
        subtitle_stream.cctx.subtitle_header = SUBTITLE_HEADER
        subtitle_stream.cctx.time_base = MILLISECOND
        output_container.metadata["title"] = "Take 3"
        output_container.set_chapters(
            [
                {"id": 1, "start": 0, "end": 1500, "time_base": MILLISECOND, "metadata": {"title": "One"}},
                {"id": 2, "start": 1500, "end": 3000, "time_base": MILLISECOND, "metadata": {"title": "Two"}},
            ]
        )
        cue = av.Packet(b"Hello" if is_matroska else struct.pack(">H", 5) + b"Hello")
        cue.stream = subtitle_stream
        cue.time_base = MILLISECOND
        cue.pts = cue.dts = 1400
        cue.duration = 500
        packets = [cue]
        for packet in input_container.demux():
            if packet.size:
                packet.stream = video_stream
                packets.append(packet)
        for stream, time in zip(audio_streams, (1.2, 1.6), strict=True):
            packets += encode_audio(stream, synthesize_beep(3, time)) + stream.encode(None)
        output_container.mux(sorted(packets, key=muxing.get_decode_time))
    return path


def read_cues(path):
    with av.open(path) as container:
        packets = [packet for packet in container.demux(subtitles=0) if packet.size > 2]
        return [(float(packet.pts * packet.time_base), packet.decode()[0].dialogue) for packet in packets]


def read_chapters(path):
    with av.open(path) as container:
        chapters = container.chapters()
    return [
        (float(chapter["start"] * chapter["time_base"]), chapter["metadata"]["title"]) for chapter in chapters
    ]


def read_upright_numbers(path):
    return read_frame_numbers(frame._replace(pixels=frame.pixels[:, ::-1]) for frame in load(path).frames())


@pytest.fixture(
    params=[("a.mp4", "aac"), ("a.mov", "pcm_s24le"), ("a.mkv", "flac")], ids=lambda parameter: parameter[0]
)
def source_path(request, tmp_path):
    name, audio_codec = request.param
    return make_camera_file(tmp_path / name, audio_codec)


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "output.mp4"


def test_replacing_a_track_keeps_every_other_stream_and_the_metadata(source_path, output_path):
    write_video(output_path, load(source_path), sound=iter([np.stack([synthesize_tone(3)] * 2)]))
    clip = load(output_path)
    assert read_packets(output_path, video=0) == read_packets(source_path, video=0)
    assert read_upright_numbers(output_path) == list(range(75))
    assert compute_level(clip.sound()) == pytest.approx(0.5, abs=0.03)
    assert find_beep_time(load(output_path, audio_track=2).sound()) == pytest.approx(1.6, abs=0.003)
    assert clip.audio_tracks[1] == load(source_path).audio_tracks[1]
    assert clip.picture.timecode == "10:00:00:00"
    assert read_cues(output_path) == [(1.4, b"Hello")]
    assert read_chapters(output_path) == [(0, "One"), (1.5, "Two")]
    with av.open(output_path) as container:
        assert container.metadata["title"] == "Take 3"


def test_only_the_selected_track_is_shifted_and_becomes_the_default(source_path, output_path):
    write_with_audio_offset(output_path, load(source_path, audio_track=2), 0.5)
    assert load(output_path).audio_track == 2
    assert find_beep_time(load(output_path).sound()) == pytest.approx(1.1, abs=0.003)
    assert find_beep_time(load(output_path, audio_track=1).sound()) == pytest.approx(1.2, abs=0.003)


@pytest.mark.parametrize("start", [0.8, 1.0, 1.01])
def test_a_trimmed_export_copies_the_video_and_moves_everything_to_the_span(source_path, output_path, start):
    write_with_audio_offset(output_path, load(source_path, start=start, end=start + 1), 0.1)
    first_index = int(start * 25)
    assert set(read_packets(output_path, video=0)) <= set(read_packets(source_path, video=0))
    assert load(output_path).duration == pytest.approx(1, abs=0.04)
    assert read_upright_numbers(output_path)[:25] == list(range(first_index, first_index + 25))
    assert find_beep_time(load(output_path).sound()) == pytest.approx(1.1 - start, abs=0.003)
    assert find_beep_time(load(output_path, audio_track=2).sound()) == pytest.approx(1.6 - start, abs=0.003)
    assert load(output_path).picture.timecode == f"10:00:{first_index // 25:02}:{first_index % 25:02}"
    assert read_cues(output_path) == [(pytest.approx(1.4 - start), b"Hello")]
    assert read_chapters(output_path) == [(0, "One"), (pytest.approx(1.5 - start), "Two")]


def test_concatenation_cuts_the_other_tracks_and_the_subtitles_too(source_path, output_path):
    clip = load(source_path)
    write_video(output_path, [replace(clip, end=0.4), replace(clip, start=1, end=2)])
    assert find_beep_time(load(output_path, audio_track=2).sound()) == pytest.approx(1.0, abs=0.003)
    assert read_cues(output_path) == [(0.8, b"Hello")]


def test_a_preview_has_one_track_and_plays_in_a_browser(source_path, output_path):
    write_video(output_path, load(source_path), fast=True)
    assert load(output_path).playable


def test_an_editing_codec_is_transcoded_with_its_bit_depth_hdr_tags_and_rotation(tmp_path, output_path):
    options = {"codec": "ffv1", "pix_fmt": "yuv422p10le", "settings": PQ_TAGS, "rotation": 90}
    clip = load(
        make_video(tmp_path / "a.mkv", [make_color_bars()] * 3, sound=synthesize_tone(0.12), **options)
    )
    write_with_audio_offset(output_path, clip, 0.01)
    with av.open(output_path) as container:
        frame = next(container.decode(video=0))
    assert frame.format.name == "yuv422p10le"
    assert {name: getattr(frame, name) for name in PQ_TAGS} == PQ_TAGS
    assert frame.rotation == 90
    assert compute_mean_difference(next(load(output_path).frames()).pixels, next(clip.frames()).pixels) < 4


def test_a_shifted_surround_track_keeps_its_channels(tmp_path, output_path):
    gains = np.array([1, 0.8, 0.6, 0.4, 0.2, 0.1], np.float32)
    clip = load(
        make_video(
            tmp_path / "a.mp4", [make_flat_image(90)] * 25, sound=gains[:, None] * synthesize_tone(1, 80)
        )
    )
    write_with_audio_offset(output_path, clip, 0.1)
    assert compute_level(load(output_path).sound(channels=6)) == pytest.approx(gains / 2, abs=0.03)


def test_360_metadata_is_kept_with_a_shifted_track_and_an_overlay(output_path):
    clip = load(MEADOW, end=0.2)
    write_with_audio_offset(output_path, clip, 0.05)
    assert load(output_path).audio_source.channel_map == (0, 1, 2, 3)
    with av.open(output_path) as container:
        assert next(container.decode(video=0)).side_data.get("SPHERICAL")
    write_video(output_path, clip, size=(64, 32), draw=lambda frame: frame.pixels)
    with av.open(output_path) as container:
        assert next(container.decode(video=0)).side_data.get("SPHERICAL")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_not_reported_as_a_damaged_source(output_path, monkeypatch):
    monkeypatch.setattr(muxing, "write_atomically", lambda path: nullcontext(Path("/dev/full")))
    clip = load(MEADOW)
    with pytest.raises(OSError) as error:
        write_spherical_video(
            output_path, Panorama(clip, is_stacked=False), AmbisonicTrack.from_clip(clip).iter_blocks(48000)
        )
    assert error.value.errno == errno.ENOSPC


@pytest.mark.parametrize("suffix", [".png", ".webp"])
def test_video_with_alpha_is_composited_like_a_png(tmp_path, output_path, suffix):
    alpha = np.repeat([0, 64, 128, 255], 8)[:, None].repeat(96, 1)
    rgba = np.dstack([make_color_bars(), alpha]).astype(np.uint8)
    images = [Image.fromarray(rgba), Image.fromarray(rgba[::-1])]
    images[0].save(tmp_path / "still.png")
    path = tmp_path / f"animated{suffix}"
    images[0].save(path, save_all=True, append_images=images[1:], duration=100, lossless=True)
    expected = next(load(tmp_path / "still.png").frames()).pixels
    assert compute_mean_difference(next(load(path).frames()).pixels, expected) < 1
    write_video(output_path, load(path), sound=iter([np.zeros((2, 9600), np.float32)]))
    assert compute_mean_difference(next(load(output_path).frames()).pixels, expected) < 5


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_transparent_webm_is_white(tmp_path, codec):
    with av.open(tmp_path / "a.webm", "w") as container:
        stream = container.add_stream(codec, 25, {"auto-alt-ref": "0"})
        stream.cctx.pix_fmt = "yuva420p"
        stream.cctx.width = stream.cctx.height = 32
        frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 4), np.uint8), "rgba")
        container.mux(stream.encode(frame) + stream.encode(None))
    assert next(load(tmp_path / "a.webm").frames()).pixels.min() > 250


@pytest.fixture(scope="module")
def timeline():
    clip = load(MEADOW)
    clips = [replace(clip, start=2, end=3), replace(clip, start=0.5, end=2.5)]
    return Timeline(clips, [Fraction(1), Fraction(2)])


@given(st.lists(st.tuples(st.floats(-1, 5), st.floats(0, 3)), max_size=6))
def test_mapped_intervals_are_ordered_disjoint_and_within_the_output(timeline, starts_and_durations):
    intervals = [(start, start + duration, None) for start, duration in starts_and_durations]
    mapped_intervals = timeline.map_intervals(intervals)
    edges = [0, *(edge for start, end, _ in mapped_intervals for edge in (start, end)), 3000]
    assert edges == sorted(edges)
