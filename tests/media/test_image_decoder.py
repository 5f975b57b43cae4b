import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from avdemo.errors import InputError
from avdemo.media import MediaType, image_decoder, load
from tests.media.patterns import (
    compute_bar_error,
    compute_mean_difference,
    make_color_bars,
    make_corner_markers,
    make_flat_image,
)

# The transform from the upright image to the stored one, by EXIF orientation.
STORAGE_TRANSFORMS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def decode_pixels(path, **options):
    (frame,) = load(path).frames(**options)
    assert frame.time == 0
    assert frame.pixels.dtype == np.uint8
    assert frame.pixels.flags.c_contiguous
    return frame.pixels


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP"])
def test_the_image_format_is_detected_from_the_content(tmp_path, image_format):
    Image.fromarray(make_color_bars()).save(
        tmp_path / "a.mp4", image_format, quality=None if image_format == "TIFF" else 95
    )
    clip = load(tmp_path / "a.mp4")
    assert clip.media_type is MediaType.photo
    assert (clip.width, clip.height) == (96, 32)
    assert clip.duration == 0
    assert clip.fps == 0
    assert not clip.has_audio
    assert compute_bar_error(decode_pixels(clip.path)) <= 5
    assert decode_pixels(clip.path, size=(25, 9)).shape == (9, 25, 3)


@pytest.mark.parametrize(
    ("suffix", "orientation"),
    [(".jpg", orientation) for orientation in STORAGE_TRANSFORMS]
    + [(suffix, 6) for suffix in (".png", ".webp", ".tiff", ".heic", ".avif")],
)
def test_exif_orientation_is_applied_once(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(STORAGE_TRANSFORMS[orientation](make_corner_markers())).save(
        tmp_path / f"a{suffix}", exif=exif.tobytes()
    )
    clip = load(tmp_path / f"a{suffix}")
    assert (clip.width, clip.height) == (64, 32)
    assert compute_mean_difference(decode_pixels(clip.path), make_corner_markers()) < 4


def test_a_tiled_heic_is_read_whole(tmp_path):
    Image.fromarray(make_corner_markers(192, 128)).save(tmp_path / "a.heic", tile_size=64)
    assert compute_mean_difference(decode_pixels(tmp_path / "a.heic"), make_corner_markers(192, 128)) < 3


def test_an_mpo_with_extra_images_is_a_photo(tmp_path):
    extra_images = [Image.fromarray(make_flat_image(0))] * 3
    Image.fromarray(make_color_bars()).save(
        tmp_path / "a.jpg", "MPO", save_all=True, append_images=extra_images, quality=95
    )
    assert compute_bar_error(decode_pixels(tmp_path / "a.jpg")) <= 5


@pytest.mark.parametrize(
    ("name", "mode", "stored_value", "options", "expected"),
    [
        ("alpha.png", "RGBA", (255, 0, 0, 128), {}, (255, 127, 127)),
        ("grey_alpha.png", "LA", (0, 0), {}, (255, 255, 255)),
        ("palette.png", "P", (10, 200, 30), {}, (10, 200, 30)),
        ("clear_palette.png", "P", (10, 200, 30), {"transparency": 0}, (255, 255, 255)),
        ("deep.png", "I;16", 16448, {}, (64, 64, 64)),
        ("float.tiff", "F", 0.25, {}, (64, 64, 64)),
        ("bits.png", "1", 1, {}, (255, 255, 255)),
        ("cmyk.jpg", "CMYK", (255, 0, 0, 0), {}, (0, 255, 255)),
        ("bad_exif.png", "RGB", (10, 200, 30), {"exif": b"nonsense"}, (10, 200, 30)),
        ("bad_profile.png", "RGB", (10, 200, 30), {"icc_profile": b"nonsense"}, (10, 200, 30)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, name, mode, stored_value, options, expected):
    Image.new(mode, (16, 16), stored_value).save(tmp_path / name, **options)
    assert decode_pixels(tmp_path / name)[8, 8].tolist() == pytest.approx(expected, abs=2)


def build_display_p3_profile():
    """Return Pillow's sRGB profile with the primaries of Display P3."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.292, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, xyz in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize("suffix", [".jpg", ".heic"])
def test_display_p3_is_converted_to_srgb(tmp_path, suffix):
    Image.new("RGB", (64, 64), (200, 100, 80)).save(
        tmp_path / f"a{suffix}", icc_profile=build_display_p3_profile(), quality=95
    )
    assert decode_pixels(tmp_path / f"a{suffix}")[8, 8].tolist() == pytest.approx((215, 93, 73), abs=3)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".heic", ".avif"])
def test_a_truncated_photo_is_rejected(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"damaged|cannot be decoded"):
        decode_pixels(path)


def test_a_200_megapixel_photo_opens(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "a.jpg")
    assert compute_mean_difference(decode_pixels(tmp_path / "a.jpg", size=(64, 48)), make_flat_image(90)) < 2


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [15000, 60000])
def test_a_photo_over_the_limit_is_rejected_from_its_header(tmp_path, side):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    struct.pack_into(">2I", data, 16, side, side)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InputError, match="210 megapixels"):
        load(tmp_path / "a.png")


@pytest.mark.parametrize("mode", ["1", "P", "RGBA"])
@pytest.mark.parametrize("size", [(50, 61), (200, 300), (310, 420)])
def test_a_large_photo_is_converted_in_strips_without_seams(tmp_path, monkeypatch, mode, size):
    noise = np.random.default_rng(0).integers(0, 255, (300, 200, 4), np.uint8)
    Image.fromarray(noise).convert(mode).save(tmp_path / "a.png")
    expected = decode_pixels(tmp_path / "a.png", size=size)
    converted_heights = []
    flatten_image = image_decoder._flatten_image

    def record_height(image):
        converted_heights.append(image.height)
        return flatten_image(image)

    monkeypatch.setattr(image_decoder, "STRIP_PIXELS", 200 * 30)
    monkeypatch.setattr(image_decoder, "_flatten_image", record_height)
    assert np.abs(decode_pixels(tmp_path / "a.png", size=size) - expected.astype(int)).max() <= 1
    assert max(converted_heights) < 100
