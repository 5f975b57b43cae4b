"""Layers of audio on a timeline, and their stereo mix. It is computed in blocks, in constant memory."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.tasks.foley.recordings import Recording

BLOCK_SAMPLES = 10 * OUTPUT_SAMPLE_RATE
MAX_AMPLITUDE = 0.84  # -1.5 dBFS: headroom for inter-sample peaks and AAC encoding
LIMITER_RADIUS_SAMPLES = OUTPUT_SAMPLE_RATE // 100
MIN_FADE_SECONDS = 0.002


class AudioSegment(NamedTuple):
    start_index: int  # in the track
    samples: np.ndarray  # (2, n) at OUTPUT_SAMPLE_RATE


@dataclass(frozen=True)
class GainCurve:
    """Gain, pan and pitch automation, which is interpolated linearly."""

    times: np.ndarray  # (T,) seconds from the start of its layer
    gain: np.ndarray  # (T,) linear
    pan: np.ndarray  # (T,) from -1 (left) to 1 (right)
    playback_rate: np.ndarray | None = None  # (T,) at most 1, so that an excerpt never ends early

    def compute_channel_gains(self, times: np.ndarray, start: float, end: float) -> np.ndarray:
        """Return (2, n) constant-power gains at `times`, all of which lie between `start` and `end`."""
        points = slice(max(self.times.searchsorted(start) - 1, 0), self.times.searchsorted(end) + 1)
        angles = (self.pan[points] + 1) * np.pi / 4
        channel_gains = 2**0.5 * self.gain[points] * np.stack([np.cos(angles), np.sin(angles)])
        return np.stack(
            [np.interp(times, self.times[points], gains) for gains in channel_gains], dtype=np.float32
        )


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Mono audio with its position in a layer. Its fades are equal-power."""

    samples: np.ndarray
    sample_rate: int  # for playback; a rate other than the recording's shifts the pitch
    start: float  # seconds from the start of the layer
    end: float  # longer audio is truncated here
    gain: float
    fade_in_seconds: float = 0.0
    fade_out_seconds: float = 0.0
    recording: Recording | None = None  # that it is cut from

    def render_samples(self, curve: GainCurve) -> np.ndarray:
        """Return (2, n) samples at OUTPUT_SAMPLE_RATE."""
        start_index = convert_to_index(self.start)
        max_sample_count = convert_to_index(self.end) - start_index
        waveform = scipy.signal.resample_poly(self.samples, OUTPUT_SAMPLE_RATE, self.sample_rate)[
            :max_sample_count
        ]
        times = (start_index + np.arange(len(waveform))) / OUTPUT_SAMPLE_RATE
        if curve.playback_rate is not None and len(waveform):
            positions = np.interp(times, curve.times, curve.playback_rate).cumsum()
            waveform = np.interp(positions, np.arange(len(waveform)), waveform).astype(np.float32)
        waveform = waveform * np.float32(self.gain)
        _apply_fade_in(waveform, self.fade_in_seconds)
        _apply_fade_in(waveform[::-1], self.fade_out_seconds)
        return waveform * curve.compute_channel_gains(times, self.start, self.end)


class Layer(NamedTuple):
    """The audio of one cue."""

    excerpts: Sequence[Excerpt]
    start: float  # seconds from the start of the track
    curve: GainCurve


def convert_to_index(seconds: float) -> int:
    return round(seconds * OUTPUT_SAMPLE_RATE)


def mix_layers(
    layers: Iterable[Layer], stop_index: int, background: Iterable[AudioSegment] = (), first_index: int = 0
) -> Iterator[np.ndarray]:
    """Yield the samples from `first_index` to `stop_index` in (2, n) blocks, limited to MAX_AMPLITUDE.

    `background` is added to the layers, and must be sorted by `start_index`.
    """
    margin = 2 * LIMITER_RADIUS_SAMPLES  # context for the limiter, so that block edges do not affect it
    layer_segments = _render_segments(layers, first_index - margin, stop_index + margin)
    segments = heapq.merge(layer_segments, background, key=lambda segment: segment.start_index)
    next_segment = next(segments, None)
    active_segments: list[AudioSegment] = []
    for block_start in range(first_index, stop_index, BLOCK_SAMPLES):
        start = block_start - margin
        stop = min(block_start + BLOCK_SAMPLES, stop_index) + margin
        while next_segment and next_segment.start_index < stop:
            active_segments.append(next_segment)
            next_segment = next(segments, None)
        active_segments = [
            segment for segment in active_segments if segment.start_index + segment.samples.shape[1] > start
        ]
        block = np.zeros((2, stop - start), np.float32)
        for start_index, samples in active_segments:
            overlap = samples[:, max(start - start_index, 0) : stop - start_index]
            offset = max(start_index - start, 0)
            block[:, offset : offset + overlap.shape[1]] += overlap
        yield _apply_limiter(block)[:, margin:-margin]


def _render_segments(layers: Iterable[Layer], first_index: int, stop_index: int) -> Iterator[AudioSegment]:
    """Yield the excerpts that overlap the range of samples, in order of their start."""
    entries = []
    for excerpts, start, curve in layers:
        offset = convert_to_index(start)
        for excerpt in excerpts:
            start_index = offset + convert_to_index(excerpt.start)
            if start_index < stop_index and offset + convert_to_index(excerpt.end) > first_index:
                entries.append((start_index, excerpt, curve))
    for start_index, excerpt, curve in sorted(entries, key=lambda entry: entry[0]):
        yield AudioSegment(start_index, excerpt.render_samples(curve))


def _apply_fade_in(waveform: np.ndarray, seconds: float) -> None:
    """Modify `waveform` in place."""
    sample_count = min(round(max(seconds, MIN_FADE_SECONDS) * OUTPUT_SAMPLE_RATE), len(waveform))
    waveform[:sample_count] *= np.sin(np.arange(sample_count) / max(sample_count, 1) * np.pi / 2)


def _apply_limiter(block: np.ndarray) -> np.ndarray:
    """A look-ahead limiter: the gain ramps down before each peak and up after it, so nothing clips."""
    peaks = np.abs(block).max(0)
    if peaks.max() <= MAX_AMPLITUDE:
        return block
    window_size = 2 * LIMITER_RADIUS_SAMPLES + 1
    max_gains = minimum_filter1d(MAX_AMPLITUDE / peaks.clip(MAX_AMPLITUDE), window_size)
    return block * uniform_filter1d(max_gains, window_size)
