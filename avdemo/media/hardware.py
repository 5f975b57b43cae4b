"""The hardware video decoder and H.264 encoder of `Settings.video_device`, where they can be opened."""

import logging
from fractions import Fraction
from functools import cache
from typing import Any

import av
from av.codec.hwaccel import HWAccel

from avdemo.settings import Settings

ENCODER_NAMES = {"cuda": "h264_nvenc", "videotoolbox": "h264_videotoolbox"}
BITS_PER_PIXEL = 0.2  # the encoders have no common quality scale

logger = logging.getLogger(__name__)


def get_hardware_decoder() -> HWAccel | None:
    """PyAV decodes a stream that the device does not support in software."""
    device = Settings.from_environment().video_device
    return HWAccel(device) if device and _can_decode(device) else None


def get_hardware_encoder(size: tuple[int, int]) -> str | None:
    """Return the name of the encoder for yuv420p frames of this (width, height), or None for software."""
    name = ENCODER_NAMES.get(Settings.from_environment().video_device or "")
    return name if name and _can_encode(name, size) else None


@cache
def _can_decode(device: str) -> bool:
    try:
        HWAccel(device, allow_software_fallback=False).create(av.Codec("h264", "r"))
    except (av.FFmpegError, ValueError, NotImplementedError) as error:
        logger.warning("Decoding in software, since the video device %s cannot be opened: %s", device, error)
        return False
    return True


@cache
def _can_encode(name: str, size: tuple[int, int]) -> bool:
    try:
        context: Any = av.CodecContext.create(name, "w")
        context.width, context.height = size
        context.pix_fmt = "yuv420p"
        context.time_base = Fraction(1, 25)
        context.open()
    except (av.FFmpegError, ValueError) as error:
        logger.warning("Encoding in software, since %s cannot be opened: %s", name, error)
        return False
    return True
