"""Converts one source file to its output format."""

import json
import re
import shutil
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from avdemo import load
from avdemo.media import Clip, fit, write_picture, write_video
from tools.datasets.errors import SourceError
from tools.datasets.specification import Conversion

AUDIO_CODECS = {".opus": "libopus", ".m4a": "aac"}
AUDIO_BIT_RATE = 48_000
MIDDLE_GREY = 0.18  # the linear value to which tone mapping scales the median
GAMMA = 2.2


def convert_file(source_path: Path, output_path: Path, conversion: Conversion) -> None:
    """Write `output_path` in the format of its suffix."""
    match conversion.method:
        case "copy":
            shutil.copyfile(source_path, output_path)
        case "audio":
            _encode_audio(_load_excerpt(source_path, conversion), output_path, conversion)
        case "video":
            clip = _load_excerpt(source_path, conversion)
            frame_rate = Fraction(min(clip.fps, conversion.max_frame_rate or clip.fps)).limit_denominator(
                1001
            )
            write_video(output_path, clip, size=_compute_size(clip, conversion), rate=frame_rate)
        case "image":
            clip = load(source_path)
            write_picture(output_path, next(clip.frames(size=_compute_size(clip, conversion))).pixels)
        case "tone_map":
            write_picture(output_path, _tone_map_image(source_path))
        case "filter_queries":
            lines = source_path.read_bytes().splitlines(keepends=True)
            excluded = conversion.excluded_videos
            output_path.write_bytes(
                b"".join(line for line in lines if json.loads(line)["vid"] not in excluded)
            )
        case "texts":
            matches = re.finditer(conversion.text_pattern, source_path.read_text("utf-8", errors="replace"))
            rows = [
                {"text": match["text"], **conversion.fields_by_key[match["key"]]}
                for match in matches
                if match["key"] in conversion.fields_by_key
            ]
            output_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows), "utf-8")


def _load_excerpt(path: Path, conversion: Conversion) -> Clip:
    clip = load(path, start=conversion.start)
    if conversion.duration is None or clip.duration <= conversion.duration:
        return clip
    return load(path, start=conversion.start, end=conversion.start + conversion.duration)


def _compute_size(clip: Clip, conversion: Conversion) -> tuple[int, int]:
    scale = conversion.short_side / min(clip.width, clip.height) if conversion.short_side else 1.0
    width, height = (2 * round(side * scale / 2) for side in (clip.width, clip.height))
    return fit(width, height, conversion.max_long_side or max(width, height))


def _encode_audio(clip: Clip, path: Path, conversion: Conversion) -> None:
    sample_rate = conversion.sample_rate
    samples = clip.sound(sample_rate)
    if conversion.peak is not None and samples.any():
        samples = samples * (conversion.peak / np.abs(samples).max())
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate = sample_rate
    frame.pts = 0
    with av.open(str(path), "w") as container:
        stream = container.add_stream(AUDIO_CODECS[path.suffix], rate=sample_rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.cctx.bit_rate = AUDIO_BIT_RATE
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _tone_map_image(path: Path) -> np.ndarray:
    """Return a Radiance HDR file as uint8 RGB (H, W, 3), with Reinhard's global operator."""
    radiance = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    if radiance is None:
        raise SourceError(f"{path.name} is not a Radiance HDR image.")
    exposed = radiance[..., ::-1] * (MIDDLE_GREY / np.median(radiance))
    return np.round(255 * (exposed / (1 + exposed)) ** (1 / GAMMA)).astype(np.uint8)
