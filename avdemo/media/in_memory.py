"""Images and arrays as lossless temporary files, since a `Clip` decodes from a file."""

import uuid
from fractions import Fraction
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from PIL import Image, ImageOps

from avdemo.errors import InputError
from avdemo.media.audio_decoder import create_audio_frame
from avdemo.media.muxing import MAX_CHANNEL_COUNT

FPS_RANGE = (1, 240)
SAMPLE_RATE_RANGE = (1000, 768_000)
MAX_RATE_DENOMINATOR = 1001


def store_visual_input(value: Image.Image | np.ndarray, fps: float | None) -> Path:
    """Return a file with an image, an (H, W, 3) array or, given `fps`, a (T, H, W, 3) array."""
    if isinstance(value, Image.Image):
        return _store_image(value)
    if value.dtype != np.uint8 or value.ndim not in (3, 4) or value.shape[-1] != 3 or not value.size:
        raise InputError(
            f"path must be uint8 RGB with shape (H, W, 3) or (T, H, W, 3), or audio with a sample_rate, "
            f"got {value.dtype} with shape {value.shape}."
        )
    return _store_image(Image.fromarray(value)) if value.ndim == 3 else _store_video(value, fps)


def store_audio_input(samples: np.ndarray, sample_rate: int | None) -> Path:
    """Return a file with (n,) samples, or with 2-D ones whose shorter axis is the channels."""
    if sample_rate is None or not SAMPLE_RATE_RANGE[0] <= sample_rate <= SAMPLE_RATE_RANGE[1]:
        raise InputError(f"An audio array needs a sample_rate in hertz, such as 16000, got {sample_rate}.")
    channels = np.atleast_2d(samples)
    channels = channels.T if len(channels) > channels.shape[-1] else channels
    is_supported_type = samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)
    if not (is_supported_type and samples.size and channels.ndim == 2 and len(channels) <= MAX_CHANNEL_COUNT):
        raise InputError(
            f"An audio array must be float, int16 or int32 with up to {MAX_CHANNEL_COUNT} channels, "
            f"got {samples.dtype} with shape {samples.shape}."
        )
    full_scale = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max + 1
    layout = av.AudioLayout(f"{len(channels)}c").name
    path = _create_path("audio.wav")
    with av.open(str(path), "w") as output:
        stream = output.add_stream("pcm_f32le", sample_rate, layout=layout)
        output.mux(
            stream.encode(create_audio_frame(channels.astype(np.float32) / full_scale, layout, sample_rate))
        )
        output.mux(stream.encode(None))
    return path


def _store_image(image: Image.Image) -> Path:
    path = _create_path("image.tiff")  # TIFF stores every mode, with its color profile
    upright = ImageOps.exif_transpose(image)
    (upright.convert("RGBA") if upright.has_transparency_data else upright).save(path)
    return path


def _store_video(frames: np.ndarray, fps: float | None) -> Path:
    if fps is None or not FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
        raise InputError(f"An array of frames needs an fps from {FPS_RANGE[0]} to {FPS_RANGE[1]}, got {fps}.")
    path = _create_path("video.mov")
    with av.open(str(path), "w") as output:
        stream = output.add_stream("qtrle", Fraction(fps).limit_denominator(MAX_RATE_DENOMINATOR))
        stream.cctx.height, stream.cctx.width = frames.shape[1:3]
        stream.cctx.pix_fmt = "rgb24"
        for pixels in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
        output.mux(stream.encode(None))
    return path


def _create_path(name: str) -> Path:
    directory = Path(_get_process_directory().name, uuid.uuid4().hex)
    directory.mkdir()
    return directory / name


@cache
def _get_process_directory() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="avdemo-")
