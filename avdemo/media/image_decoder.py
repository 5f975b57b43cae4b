"""Decoding still images with Pillow, to upright and opaque sRGB."""

import io
import math
import struct
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from avdemo.errors import InputError
from avdemo.media.container import create_damaged_file_error
from avdemo.media.files import translate_read_errors
from avdemo.media.hdr_photo import decode_mapped_image, find_tags_to_map
from avdemo.media.limits import MAX_PHOTO_PIXELS

ALLOWED_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "JPEG2000", "PPM")
ANIMATION_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # in the others, further frames are separate images
# By EXIF orientation. Transposing after downscaling is faster than Pillow's `exif_transpose` before it.
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
STRIP_PIXELS = 16_000_000  # converted at a time; converting 200 megapixels at once takes gigabytes
MJPEG_SCAN_BYTES = 1 << 22

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PHOTO_PIXELS  # Pillow's default is below the resolution of phone cameras
# glibc keeps freed blocks of up to 32 MiB in each thread's arena, and returns larger ones to the system.
Image.core.set_block_size(64 * 2**20)


@dataclass(frozen=True)
class Photo:
    """A still image file, its upright size and its EXIF orientation."""

    path: Path
    width: int
    height: int
    orientation: int

    def pixels(self, times: np.ndarray, size: tuple[int, int]) -> Generator[np.ndarray, None, None]:
        """Yield the same uint8 RGB array (H, W, 3) of `size`, (width, height), for each of `times`."""
        pixels = self._decode_pixels(size)
        for _ in times:
            yield pixels

    def _decode_pixels(self, size: tuple[int, int]) -> np.ndarray:
        stored_size = size[::-1] if self.orientation in AXIS_SWAPPING_ORIENTATIONS else size
        with _open_image(self.path) as image:
            if image is None:
                raise create_damaged_file_error(self.path)
            if color_tags := find_tags_to_map(self.path, image):
                resized_image = _flatten_image(decode_mapped_image(self.path, image, color_tags, stored_size))
            else:
                image.draft(None, (2 * max(size), 2 * max(size)))  # JPEG can decode at a reduced size
                resized_image = _convert_to_srgb(
                    _resize_in_strips(image, stored_size), image.info.get("icc_profile")
                )
        if self.orientation in EXIF_TRANSPOSES:
            resized_image = resized_image.transpose(EXIF_TRANSPOSES[self.orientation])
        return np.array(resized_image)


def probe_photo(path: Path) -> Photo | None:
    """Return the still image at `path`, or None if the file is an animation or not an image.

    Raises InputError if the image is damaged or has more than MAX_PHOTO_PIXELS.
    """
    with _open_image(path) as image:
        if image is None or _is_animated(image, path):
            return None
        width, height = image.size
        if width * height > MAX_PHOTO_PIXELS:
            raise Image.DecompressionBombError
        # Truncation is detected only by decoding, which for HEIF and AVIF is too slow to do twice.
        if image.format not in ("HEIF", "AVIF"):
            image.draft(None, (1, 1))
            image.load()
        orientation = 1
        with suppress(SyntaxError, struct.error):  # invalid metadata does not invalidate the image
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if orientation in AXIS_SWAPPING_ORIENTATIONS:
            width, height = height, width
        return Photo(path, width, height, orientation)


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image | None]:
    """Open the image, or give None for another format. Decoding errors in the block become InputError."""
    with translate_read_errors(path):
        file = path.open("rb")
    try:
        with file:
            image = None
            with suppress(UnidentifiedImageError):
                image = Image.open(file, formats=ALLOWED_FORMATS)
            yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"{path.name} is over the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels; use a smaller copy."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, IndexError, av.FFmpegError) as error:
        raise create_damaged_file_error(path) from error


def _is_animated(image: Image.Image, path: Path) -> bool:
    if image.format == "JPEG" and "exif" not in image.info:
        # Raw Motion JPEG is concatenated JPEGs. A photo may have a single extra one, its gain map.
        with path.open("rb") as file:
            return file.read(MJPEG_SCAN_BYTES).count(b"\xff\xd9\xff\xd8\xff") > 1
    return image.format in ANIMATION_FORMATS and getattr(image, "is_animated", False)


def _resize_in_strips(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Flatten and resize the image in horizontal strips, so that no full-size copy is made."""
    width, height = size
    scale = image.height / height
    strip_height = math.ceil(STRIP_PIXELS / image.width / scale)
    margin = math.ceil(3 * max(scale, 1))  # source rows that the bicubic kernel reads outside a strip
    resized_image = Image.new(_flatten_image(image.crop((0, 0, 1, 1))).mode, size)
    for top in range(0, height, strip_height):
        bottom = min(top + strip_height, height)
        source_top = max(0, math.floor(top * scale) - margin)
        source_bottom = min(image.height, math.ceil(bottom * scale) + margin)
        strip = _flatten_image(image.crop((0, source_top, image.width, source_bottom)))
        box = (0, top * scale - source_top, image.width, min(bottom * scale - source_top, strip.height))
        strip = strip.resize((width, bottom - top), Image.Resampling.BICUBIC, box, reducing_gap=3)
        resized_image.paste(strip, (0, top))
    return resized_image


def _flatten_image(image: Image.Image) -> Image.Image:
    """Return the image with 8 bits per channel and composited over white, in mode L, RGB or CMYK."""
    if image.mode.startswith(("I", "F")):  # Pillow would clip high bit depths instead of scaling them
        full_scale = 1 if image.mode == "F" else 65535
        levels = np.rint(np.asarray(image, np.float32) * (255 / full_scale))
        return Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def _convert_to_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    if icc_profile:
        with suppress(ImageCms.PyCMSError):  # viewers also ignore an invalid or mismatched profile
            srgb_profile = ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(image, io.BytesIO(icc_profile), srgb_profile, outputMode="RGB")
                or image
            )
    return image if image.mode == "RGB" else image.convert("RGB")
