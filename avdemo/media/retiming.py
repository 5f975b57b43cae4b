"""A clip's audio with a time-varying offset removed, in constant memory."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from avdemo.media.audio_decoder import iter_silence
from avdemo.media.clip import Clip
from avdemo.media.passthrough import FADE_SECONDS, apply_fades

SPLINE_ORDER = 5  # at 48 kHz, the interpolation error is below -50 dB up to 12 kHz
SPLINE_CONTEXT_SAMPLES = 32  # over which the spline's prefilter decays
BLOCK_SAMPLES = 48000


class OffsetSegment(NamedTuple):
    """A span of the video over which the offset changes linearly. An offset is positive if the audio is late.

    Attributes:
        start: Seconds in the source file.
        end: Seconds in the source file.
        start_offset: The offset at `start`, in seconds.
        end_offset: The offset at `end`, in seconds.
    """

    start: float
    end: float
    start_offset: float
    end_offset: float


def iter_retimed_audio(
    clip: Clip, segments: Sequence[OffsetSegment], rate: int, channel_count: int
) -> Iterator[np.ndarray]:
    """Yield blocks (channel_count, n) of the audio that belongs to each of the consecutive `segments`.

    Where the offset jumps down, the source lacks that much audio, so silence is inserted instead of a repeat.
    """
    read_position = -math.inf  # in source samples
    for index, segment in enumerate(segments):
        start = round(segment.start * rate)
        sample_count = round(segment.end * rate) - start
        speed = 1 + (segment.end_offset - segment.start_offset) / (segment.end - segment.start)
        position = start + round(segment.start_offset * rate)
        gap_count = round(min(max((read_position - position) / speed, 0), sample_count))
        yield from iter_silence(channel_count, gap_count)
        audio_count = sample_count - gap_count
        yield from apply_fades(
            _iter_resampled_blocks(
                clip, position + gap_count * speed, speed, audio_count, rate, channel_count
            ),
            fade_in_start=0 if index else -math.inf,
            fade_out_end=audio_count if index < len(segments) - 1 else math.inf,
            fade_length=round(FADE_SECONDS * rate),
        )
        read_position = position + sample_count * speed


def _iter_resampled_blocks(
    clip: Clip, position: float, speed: float, sample_count: int, rate: int, channel_count: int
) -> Iterator[np.ndarray]:
    """Yield the source's values at `position` + `speed` * n, for each n below `sample_count`."""
    if speed == 1:
        start = round(position)
        yield from clip.sound_blocks(rate, start / rate, (start + sample_count) / rate, channel_count)
        return
    buffer_start = math.floor(position) - SPLINE_CONTEXT_SAMPLES
    source_end = math.ceil(position + speed * sample_count) + SPLINE_CONTEXT_SAMPLES
    blocks = clip.sound_blocks(rate, buffer_start / rate, source_end / rate, channel_count)
    buffer = np.zeros((channel_count, 0), np.float32)
    for start in range(0, sample_count, BLOCK_SAMPLES):
        positions = (
            position - buffer_start + speed * np.arange(start, min(start + BLOCK_SAMPLES, sample_count))
        )
        parts = [buffer]
        while sum(part.shape[1] for part in parts) < math.floor(positions[-1]) + SPLINE_CONTEXT_SAMPLES:
            parts.append(np.atleast_2d(next(blocks)))
        buffer = np.concatenate(parts, 1)
        yield np.stack([map_coordinates(channel, [positions], order=SPLINE_ORDER) for channel in buffer])
        consumed_count = max(math.floor(positions[-1]) - SPLINE_CONTEXT_SAMPLES, 0)
        buffer = buffer[:, consumed_count:]
        buffer_start += consumed_count
