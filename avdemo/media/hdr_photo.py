"""Decoding HDR and wide-gamut AVIF, HEIF and PNG images, with the color mapping that video gets.

Pillow ignores H.273 color tags and reduces the signal to 8 bits, which is too coarse for the PQ curve.
"""

import io
import struct
from pathlib import Path

import av
import numpy as np
import pillow_heif
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image

from avdemo.media.container import decode_first_frame, open_container
from avdemo.media.isobmff import read_color_tags
from avdemo.media.tone_mapping import BT709_MATRICES, HDR_TRANSFERS, ColorTags, map_to_bt709

PNG_SIGNATURE_BYTES = 8
STRIP_PIXELS = 1_000_000  # mapped at a time, which bounds the floating-point temporaries


def find_tags_to_map(path: Path, image: Image.Image) -> ColorTags | None:
    """Return the color tags of `image`, opened from `path`, if its colors need mapping to BT.709."""
    if image.format in ("AVIF", "HEIF"):
        tags = read_color_tags(path)
    elif image.format == "PNG":
        tags = _read_png_color_tags(path)
    else:
        return None
    if tags is None:
        return None
    # An ICC profile takes precedence for a wide gamut, but cannot describe an HDR transfer function.
    is_wide_gamut = tags.primaries in BT709_MATRICES and not image.info.get("icc_profile")
    return tags if tags.transfer in HDR_TRANSFERS or is_wide_gamut else None


def decode_mapped_image(
    path: Path, image: Image.Image, tags: ColorTags, size: tuple[int, int]
) -> Image.Image:
    """Decode `image`, opened from `path`, to BT.709 RGB or RGBA of `size`, in its stored orientation."""
    frame = _decode_full_depth(path, image)
    # The scaler rejects transfer and primaries tags that it does not know, and does not need them.
    frame.color_trc = ColorTrc.UNSPECIFIED
    frame.color_primaries = ColorPrimaries.UNSPECIFIED
    signal = frame.reformat(*size, "rgb48le", interpolation="AREA").to_ndarray()
    pixels = np.empty(signal.shape, np.uint8)
    strip_height = max(1, STRIP_PIXELS // size[0])
    for top in range(0, len(signal), strip_height):
        strip = signal[top : top + strip_height]
        mapped_strip = map_to_bt709(strip.reshape(-1, 3).T / np.float32(65535), tags)
        pixels[top : top + strip_height] = np.rint(255 * mapped_strip).T.reshape(strip.shape)
    mapped_image = Image.fromarray(pixels)
    if "A" in image.getbands():
        mapped_image.putalpha(image.getchannel("A").resize(size, Image.Resampling.BOX))
    return mapped_image


def _decode_full_depth(path: Path, image: Image.Image) -> av.VideoFrame:
    """Decode the image at its stored bit depth where a library exposes it, and else through Pillow."""
    if image.format == "HEIF":
        samples = np.asarray(pillow_heif.open_heif(path, convert_hdr_to_8bit=False))
        if samples.dtype == np.uint16 and samples.ndim == 3:
            return av.VideoFrame.from_ndarray(np.ascontiguousarray(samples[..., :3]), "rgb48le")
    elif image.format == "PNG":
        decoder = av.CodecContext.create("png", "r")
        return [*decoder.decode(av.Packet(path.read_bytes())), *decoder.decode(None)][0]
    else:
        with open_container(path) as container:
            for stream in container.streams.video:  # a tiled AVIF has no stream of the full size
                if stream.disposition & av.stream.Disposition.default:
                    first_frame = decode_first_frame(path, stream)
                    if first_frame and (first_frame[1].width, first_frame[1].height) == image.size:
                        return first_frame[1]
    return av.VideoFrame.from_image(image)


def _read_png_color_tags(path: Path) -> ColorTags | None:
    """Return the tags of the cICP chunk, which precedes the image data."""
    with path.open("rb") as file:
        file.seek(PNG_SIGNATURE_BYTES)
        while len(header := file.read(10)) == 10:
            length, chunk_type, primaries, transfer = struct.unpack(">I4s2B", header)
            if chunk_type == b"cICP":
                return ColorTags(primaries, transfer)
            if chunk_type == b"IDAT":
                break
            file.seek(length + 2, io.SEEK_CUR)  # the rest of the data, and the CRC
    return None
