"""Channel mixing that does not cancel or drop a signal.

The standard matrix of the channel layout is used wherever it preserves the signal. Gains are adapted per
block of `BLOCK_SECONDS`. The caller aligns blocks to the source's clock, so the result does not depend on
the span that is read.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

import av
import numpy as np

AMBISONIC_LAYOUT = "ambisonic"
BLOCK_SECONDS = 0.5
CROSSFADE_SAMPLES = 256  # between the gains of consecutive blocks
MIN_RETAINED_POWER = 0.5  # relative to a sum of uncorrelated channels; below it, a polarity is inverted
MIN_ACTIVE_POWER = 1e-4  # relative to the loudest channel; -40 dB


def mix_blocks(blocks: Iterable[np.ndarray], layout: str, channel_count: int) -> Iterator[np.ndarray]:
    """Mix float32 blocks (source channels, n) in FFmpeg's `layout` to blocks (`channel_count`, n)."""
    previous_gains = None
    for block in blocks:
        if len(block) == channel_count:
            yield block
            continue
        gains = _compute_gains(block, layout, channel_count)
        mixed_block = gains @ block
        if previous_gains is not None and not np.array_equal(gains, previous_gains):
            crossfade_samples = block[:, :CROSSFADE_SAMPLES]
            fade_out = 1 - np.arange(crossfade_samples.shape[1], dtype=np.float32) / CROSSFADE_SAMPLES
            mixed_block[:, :CROSSFADE_SAMPLES] += fade_out * ((previous_gains - gains) @ crossfade_samples)
        previous_gains = gains
        yield mixed_block


def _compute_gains(block: np.ndarray, layout: str, channel_count: int) -> np.ndarray:
    """Return the gains (`channel_count`, source channels) for one block."""
    source_count = len(block)
    if source_count == 1:
        return np.ones((channel_count, 1), np.float32)
    if layout.startswith(AMBISONIC_LAYOUT):  # W is omnidirectional; the other components are differences
        if channel_count <= 2:
            return np.eye(source_count, dtype=np.float32)[[0] * channel_count]
        return np.eye(channel_count, source_count, dtype=np.float32)
    covariance = block @ block.T
    powers = covariance.diagonal()
    is_active = powers >= MIN_ACTIVE_POWER * powers.max()
    gains = _get_layout_gains(layout, source_count, channel_count)
    if gains is None or not gains[:, is_active].any():  # no layout, or a signal in the LFE channel only
        gains = np.full((channel_count, source_count), 1 / is_active.sum(), np.float32)
    return np.stack([_align_polarities(row, covariance) for row in gains])


def _align_polarities(gains: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Negate the gain of each channel that would cancel the sum of the channels before it."""
    aligned_gains = gains.copy()
    sum_power = 0.0
    for index, gain in enumerate(gains):
        uncorrelated_power = sum_power + gain**2 * covariance[index, index]
        cross_power = 2 * gain * (aligned_gains[:index] @ covariance[:index, index])
        if uncorrelated_power + cross_power < MIN_RETAINED_POWER * uncorrelated_power:
            aligned_gains[index] = -gain
            cross_power = -cross_power
        sum_power = uncorrelated_power + cross_power
    return aligned_gains


@lru_cache(maxsize=64)
def _get_layout_gains(layout: str, source_count: int, channel_count: int) -> np.ndarray | None:
    """Return FFmpeg's matrix, normalized so that it cannot clip, or None if channels have no positions."""
    if layout == f"{source_count} channels":
        if source_count > 2:
            return None
        layout = "stereo"
    with suppress(av.FFmpegError, ValueError):
        # One impulse per channel reads out the resampler's matrix.
        impulses = np.eye(source_count, dtype=np.float32).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(impulses, "flt", layout)
        frame.sample_rate = 48000
        resampler = av.AudioResampler("flt", f"{channel_count}c", options={"rematrix_maxval": "1"})
        return resampler.resample(frame)[0].to_ndarray().reshape(-1, channel_count).T
    return None
