"""Decoding an audio track to float32 samples, positioned by their timestamps."""

import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from typing import NamedTuple

import av
import numpy as np

from avdemo.media import downmix
from avdemo.media.container import TimedFrame, Track, decode_track

PREROLL_SECONDS = 0.5  # decoded ahead of a seek target, for the decoder and the resampler to converge
MAX_JITTER_SECONDS = 0.03  # a larger difference between timestamps and the sample count is a gap
SILENCE_BLOCK_SAMPLES = 1 << 15
MAX_AMPLITUDE = 64.0  # float samples may exceed 1, but only corrupt ones exceed this


class _Run(NamedTuple):
    """Consecutive frames of one format, without a gap."""

    start: float
    sample_rate: int
    layout: str
    channel_count: int


def iter_audio_blocks(
    track: Track, rate: int, channel_count: int, start_index: int, end_index: int
) -> Generator[np.ndarray, None, None]:
    """Yield the samples with indices [`start_index`, `end_index`) on the source's clock, at `rate` Hz.

    Blocks are float32 (`channel_count`, n), and zero where the track has no samples.
    """
    # A downmix block depends on all of its own samples and on the gains of the block before it.
    first_block_index = math.floor(start_index / rate / downmix.BLOCK_SECONDS) - 1
    position = start_index
    seek_time = first_block_index * downmix.BLOCK_SECONDS - PREROLL_SECONDS
    with closing(decode_track(track, seek_time)) as frames:
        for block_start, block in _convert_frames(frames, track, rate, channel_count):
            yield from iter_silence(channel_count, min(block_start, end_index) - position)
            position = max(position, min(block_start, end_index))
            if position < end_index:
                requested_samples = block[:, position - block_start : end_index - block_start]
                if requested_samples.size:
                    yield requested_samples
                position += requested_samples.shape[1]
            if position >= end_index:
                return
    yield from iter_silence(channel_count, end_index - position)


def iter_silence(channel_count: int, sample_count: int) -> Iterator[np.ndarray]:
    """Yield `sample_count` zeros, or none if it is negative, in float32 blocks (`channel_count`, n)."""
    for offset in range(0, sample_count, SILENCE_BLOCK_SAMPLES):
        yield np.zeros((channel_count, min(SILENCE_BLOCK_SAMPLES, sample_count - offset)), np.float32)


def create_audio_frame(samples: np.ndarray, layout: str, rate: int) -> av.AudioFrame:
    """Build a PyAV frame from float32 `samples` (channels, n) in FFmpeg's `layout`, at `rate` Hz."""
    frame = av.AudioFrame.from_ndarray(samples.T.reshape(1, -1).copy(), "flt", layout)
    frame.sample_rate = rate
    return frame


def convert_to_samples(frame: av.AudioFrame) -> np.ndarray:
    """Convert a frame of any sample format to float32 (channels, n), with full scale at 1."""
    samples = frame.to_ndarray()
    if not frame.format.is_planar:
        samples = samples.reshape(-1, frame.layout.nb_channels).T
    if samples.dtype.kind == "f":
        return np.where(np.abs(samples) < MAX_AMPLITUDE, samples, 0).astype(np.float32, copy=False)
    scaled_samples = samples.astype(np.float32) / 2 ** (frame.format.bits - 1)
    return scaled_samples - 1 if samples.dtype.kind == "u" else scaled_samples


def _convert_frames(
    frames: Iterable[TimedFrame], track: Track, rate: int, channel_count: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield mixed and resampled blocks (`channel_count`, n), each with the index of its first sample."""
    for run, labeled_frames in groupby(_label_runs(frames), key=lambda item: item[0]):
        source_index = round(run.start * run.sample_rate)
        block_length = math.ceil(downmix.BLOCK_SECONDS * run.sample_rate)
        source_blocks = (convert_to_samples(frame) for _, frame in labeled_frames)
        source_blocks = _align_blocks(source_blocks, source_index, block_length)
        if len(track.channel_map) == run.channel_count:
            source_blocks = (block[list(track.channel_map)] for block in source_blocks)
        layout = downmix.AMBISONIC_LAYOUT if track.is_ambisonic else run.layout
        mixed_blocks = downmix.mix_blocks(source_blocks, layout, channel_count)
        # Start on a sample time common to both rates, so that samples do not depend on the seek position.
        common_rate = math.gcd(run.sample_rate, rate)
        common_index, padding = divmod(source_index, run.sample_rate // common_rate)
        index = common_index * (rate // common_rate)
        padded_blocks = chain(iter_silence(channel_count, padding), mixed_blocks)
        for block in _resample_blocks(padded_blocks, run.sample_rate, rate, channel_count):
            yield index, block
            index += block.shape[1]


def _label_runs(frames: Iterable[TimedFrame]) -> Iterator[tuple[_Run, av.AudioFrame]]:
    """Pair each frame with the run that it belongs to."""
    run = _Run(0.0, 0, "", 0)
    expected_time = 0.0
    for time, frame in frames:
        frame_format = frame.sample_rate, frame.layout.name, frame.layout.nb_channels
        if frame_format != run[1:] or abs(time - expected_time) > MAX_JITTER_SECONDS:
            run = _Run(time, *frame_format)
            expected_time = time
        expected_time += frame.samples / frame.sample_rate
        yield run, frame


def _align_blocks(
    blocks: Iterable[np.ndarray], first_index: int, block_length: int
) -> Generator[np.ndarray, None, None]:
    """Regroup samples that start at `first_index` into blocks that end at multiples of `block_length`."""
    pending_blocks: list[np.ndarray] = []
    missing_count = block_length - first_index % block_length
    for block in blocks:
        while block.shape[1] >= missing_count:
            yield np.concatenate([*pending_blocks, block[:, :missing_count]], axis=1)
            block = block[:, missing_count:]
            pending_blocks = []
            missing_count = block_length
        if block.size:
            pending_blocks.append(block)
            missing_count -= block.shape[1]
    if pending_blocks:
        yield np.concatenate(pending_blocks, axis=1)


def _resample_blocks(
    blocks: Iterable[np.ndarray], source_rate: int, rate: int, channel_count: int
) -> Iterator[np.ndarray]:
    resampler = av.AudioResampler(rate=rate, threads=1)
    frames = (create_audio_frame(block, f"{channel_count} channels", source_rate) for block in blocks)
    for frame in chain(frames, [None]):  # None flushes the resampler
        for resampled_frame in resampler.resample(frame):
            if resampled_frame is not None:
                yield convert_to_samples(resampled_frame)
