from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image

from avdemo.media import MediaType, load, write_video
from avdemo.media.video_decoder import CropBox
from tests.media.patterns import (
    compute_bar_error,
    compute_mean_difference,
    make_color_bars,
    make_corner_markers,
    make_flat_image,
    make_numbered_frames,
    read_first_frame,
    read_frame_numbers,
)
from tests.media_factories import BT709, make_video


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_every_orientation_is_decoded_upright(tmp_path, rotation, hflip, suffix):
    clip = load(
        make_video(tmp_path / f"a{suffix}", [make_corner_markers()] * 2, rotation=rotation, hflip=hflip)
    )
    expected = np.rot90(make_corner_markers(), rotation // 90)[:, :: -1 if hflip else 1]
    assert (clip.height, clip.width) == expected.shape[:2]
    assert read_first_frame(clip).flags.c_contiguous
    assert compute_mean_difference(read_first_frame(clip), expected) < 3
    downscaled_frame = read_first_frame(clip, size=(clip.width // 2, clip.height // 2))
    assert compute_mean_difference(downscaled_frame, expected[::2, ::2]) < 4
    assert clip.playable == (suffix == ".mov" and not hflip)

    write_video(tmp_path / "out.mp4", clip)
    with av.open(tmp_path / "out.mp4") as container:
        frame = next(container.decode(video=0))
    assert frame.rotation == 0
    assert compute_mean_difference(frame.to_ndarray(format="rgb24"), expected) < 4


@pytest.mark.parametrize(("rotation", "size"), [(0, (128, 48)), (90, (48, 128))])
def test_anamorphic_pixels_are_stretched(tmp_path, rotation, size):
    path = make_video(
        tmp_path / "a.mp4", [make_corner_markers(96, 48)], rotation=rotation, options={"aspect": "4/3"}
    )
    clip = load(path)
    assert (clip.width, clip.height) == size
    expected = np.rot90(make_corner_markers(128, 48), rotation // 90)
    assert compute_mean_difference(read_first_frame(clip), expected) < 4
    write_video(tmp_path / "out.mp4", clip)
    output_clip = load(tmp_path / "out.mp4")
    assert (output_clip.width, output_clip.height) == size


@pytest.mark.parametrize("size", [None, (48, 16)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("709.mp4", {}),
        ("601.mp4", {"settings": {"colorspace": 6}}),
        ("2020.mp4", {"settings": {"colorspace": 9}}),
        ("untagged.mp4", {"settings": {}}),
        ("reserved.mp4", {"settings": BT709 | {"color_trc": 3, "color_primaries": 3}}),
        ("full.mp4", {"settings": BT709 | {"color_range": 2}}),
        ("full.webm", {"settings": BT709 | {"color_range": 2}, "codec": "libvpx-vp9"}),
        ("high10.mp4", {"pix_fmt": "yuv420p10le"}),
        ("444.mp4", {"pix_fmt": "yuv444p"}),
        ("mp4v.mp4", {"codec": "mpeg4"}),
        ("prores.mov", {"codec": "prores", "pix_fmt": "yuv422p10le"}),
        ("mjpeg.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p", "settings": {"color_range": 2}}),
        ("rgb.mov", {"codec": "qtrle", "pix_fmt": "rgb24", "settings": {}}),
    ],
)
def test_colors_are_preserved_by_decoding_and_encoding(tmp_path, name, options, size):
    clip = load(make_video(tmp_path / name, [make_color_bars()] * 2, **options))
    assert compute_bar_error(read_first_frame(clip, size=size)) <= 4
    write_video(tmp_path / "out.mp4", clip, size=size)
    assert compute_bar_error(read_first_frame(load(tmp_path / "out.mp4"))) <= 9


@pytest.mark.parametrize(("left", "top"), [(17, 8), (16, 7)])
@pytest.mark.parametrize(
    ("codec", "pix_fmt"),
    [
        ("ffv1", "yuv420p"),
        ("ffv1", "yuv420p10le"),
        ("ffv1", "yuv422p10le"),
        ("ffv1", "yuv444p12le"),
        ("rawvideo", "nv12"),
        ("rawvideo", "yuyv422"),
        ("rawvideo", "uyvy422"),
    ],
)
def test_a_crop_at_an_odd_offset_preserves_colors(tmp_path, codec, pix_fmt, left, top):
    frame = np.pad(make_color_bars(), ((top, 16 - top), (left, 32 - left), (0, 0)))
    clip = load(make_video(tmp_path / "a.nut", [frame] * 2, codec=codec, pix_fmt=pix_fmt, settings={}))
    crop_box = CropBox(left / 128, top / 48, (left + 96) / 128, (top + 32) / 48)
    video = replace(clip.require_frames(), width=96, height=32, crop_box=crop_box)
    assert compute_bar_error(next(video.pixels(np.zeros(1), (96, 32)))) <= 4


def test_untagged_hd_is_decoded_as_bt709(tmp_path):
    wide_frame = np.repeat(make_color_bars(), 14, axis=1)
    with av.open(tmp_path / "a.mp4", "w") as output:
        stream = output.add_stream("libx264", 25, width=wide_frame.shape[1], height=32)
        planes = av.VideoFrame.from_ndarray(wide_frame).to_ndarray(format="yuv420p", dst_colorspace="ITU709")
        output.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")) + stream.encode(None))
    assert compute_bar_error(read_first_frame(load(tmp_path / "a.mp4"))) <= 4


def test_downscaling_averages_fine_detail(tmp_path):
    stripes = make_flat_image(0, 128, 64)
    stripes[:, ::2] = 255
    pixels = read_first_frame(load(make_video(tmp_path / "a.mp4", [stripes])), size=(15, 7))
    assert pixels.shape == (7, 15, 3)
    assert np.abs(pixels - 127.5).max() < 20


@pytest.mark.parametrize("size", [(161, 97), (162, 98), (166, 20)])
def test_unaligned_sizes_are_converted_to_their_edges(tmp_path, size):
    clip = load(make_video(tmp_path / "a.webm", [make_flat_image(150, *size)], codec="libvpx-vp9"))
    assert np.abs(read_first_frame(clip) - make_flat_image(150, *size).astype(int)).max() <= 3


def test_interlaced_video_shows_no_combing(tmp_path):
    fields = make_flat_image(40, 64, 64)
    fields[1::2] = 220
    path = make_video(tmp_path / "a.ts", [fields] * 5, options={"flags": "+ildct+ilme"})
    pixels = read_first_frame(load(path))
    assert pixels.shape == (64, 64, 3)
    assert pixels.std() < 5


def test_a_change_of_resolution_keeps_the_size_and_the_aspect_ratio(tmp_path):
    segments = [
        make_video(
            tmp_path / "part.ts",
            [make_flat_image(200, *size)] * 10,
            times=1 + 0.4 * index + np.arange(10) / 25,
        ).read_bytes()
        for index, size in enumerate([(64, 32), (128, 64), (32, 32)])
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(segments))
    frames = [frame.pixels for frame in load(tmp_path / "a.ts").frames()]
    pillarboxed_frame = make_flat_image(0, 64, 32)
    pillarboxed_frame[:, 16:48] = 200
    assert len(frames) == 30
    assert compute_mean_difference(frames[15], make_flat_image(200, 64, 32)) < 3
    assert compute_mean_difference(frames[25], pillarboxed_frame) < 3


@pytest.mark.parametrize(
    ("container_format", "options"),
    [
        ("mjpeg", {"codec": "mjpeg", "pix_fmt": "yuvj420p", "settings": {"color_range": 2}}),
        ("mpeg2video", {"codec": "mpeg2video"}),
        ("h264", {}),
    ],
)
def test_an_elementary_stream_is_a_video_regardless_of_suffix(tmp_path, container_format, options):
    clip = load(
        make_video(tmp_path / "a.jpg", make_numbered_frames(20), container_format=container_format, **options)
    )
    assert clip.media_type is MediaType.video
    assert read_frame_numbers(clip.frames()) == list(range(20))
    assert read_frame_numbers(clip.frames(start=0.6)) == list(range(15, 20))


def write_animation(path, frames, **options):
    images = [Image.fromarray(frame) for frame in frames]
    images[0].save(path, save_all=True, append_images=images[1:], **options)
    return path


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp", ".avif"])
def test_an_animation_is_a_video_with_its_frame_durations(tmp_path, suffix):
    clip = load(
        write_animation(tmp_path / f"a{suffix}", make_numbered_frames(5), duration=[100, 100, 300, 100, 200])
    )
    assert clip.media_type is MediaType.video
    assert clip.fps == 10
    assert clip.duration == pytest.approx(0.8)
    assert read_frame_numbers(clip.frames()) == [0, 1, 2, 2, 2, 3, 4, 4]
    assert read_frame_numbers(clip.frames(start=0.5)) == [3, 4, 4]


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp", ".avif"])
def test_an_animation_with_alpha_is_composited_over_white(tmp_path, suffix):
    frames = [np.full((32, 64, 4), (50 * index, 0, 0, 255), np.uint8) for index in range(3)]
    for frame in frames:
        frame[:, :32, 3] = 0
    clip = load(write_animation(tmp_path / f"a{suffix}", frames, duration=100))
    colors = [frame.pixels[16, [8, 56]] for frame in clip.frames()]
    assert np.allclose(colors, [[(255, 255, 255), (50 * index, 0, 0)] for index in range(3)], atol=5)


@pytest.mark.parametrize("suffix", [".webp", ".avif"])
def test_a_wide_animation_keeps_its_colors(tmp_path, suffix):
    frames = [np.repeat(make_color_bars(), 14, axis=1), make_flat_image(0, 14 * 96, 32)]
    clip = load(write_animation(tmp_path / f"a{suffix}", frames, duration=100, quality=95))
    assert compute_bar_error(next(clip.frames()).pixels) <= 4
