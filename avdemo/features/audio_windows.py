"""`AudioFeatures` for the context length of a model: pooled from blocks, or encoded for each window."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from avdemo.errors import InputError
from avdemo.features.audio import (
    CHUNK_SAMPLES,
    WINDOW_HOP_SECONDS,
    AudioExtractor,
    AudioFeatures,
    FrameAlignedAudioExtractor,
    compute_chunk_timeline,
)
from avdemo.features.base import Arrays, PreparedChunk, concatenate_features
from avdemo.features.batching import AudioBlockRequest
from avdemo.features.store import FeatureStore
from avdemo.media import Clip
from avdemo.models.base import SAMPLE_RATE, WINDOW_SECONDS, BlockAudioEncoder, require_block_encoder
from avdemo.progress import Progress, ignore_progress

BLOCK_SECONDS = WINDOW_HOP_SECONDS
BLOCK_SAMPLES = round(BLOCK_SECONDS * SAMPLE_RATE)
CONTEXT_SECONDS_CHOICES = (0.5, 1.0, 2.0, 4.0)  # whole blocks, and divisors of CHUNK_SECONDS


@dataclass(frozen=True)
class AudioBlocks(AudioFeatures):
    """Its `embeddings` are those of B blocks instead of the N windows."""

    block_starts: np.ndarray  # (B,) seconds, BLOCK_SECONDS apart


@dataclass(frozen=True)
class AudioBlockExtractor(AudioExtractor):
    """Encodes consecutive contexts on a fixed grid of the source's clock, so each sample is encoded once."""

    context_seconds: float

    name = "audio-blocks"
    version = 1

    def __post_init__(self) -> None:
        if self.context_seconds not in CONTEXT_SECONDS_CHOICES:
            raise InputError(
                f"context_seconds must be one of {CONTEXT_SECONDS_CHOICES}, got {self.context_seconds}."
            )

    def prepare_chunk(self, waveform: np.ndarray, offset: int, chunk_number: int) -> PreparedChunk:
        context_samples = round(self.context_seconds * SAMPLE_RATE)
        chunk_start = chunk_number * CHUNK_SAMPLES - offset
        starts = np.arange(chunk_start, chunk_start + CHUNK_SAMPLES, context_samples)
        # Only contexts that overlap the clip are encoded, but at least one.
        starts = starts[min(np.sum(starts <= -context_samples), len(starts) - 1) :]
        starts = starts[: max(np.sum(starts < len(waveform)), 1)]
        padded = np.pad(waveform, CHUNK_SAMPLES)
        contexts = np.stack([padded[start : start + context_samples] for start in starts + CHUNK_SAMPLES])
        repeat_count = 1 if contexts.any() else len(contexts)  # silent contexts are equal, so one is encoded
        block_offsets = np.arange(0, context_samples, BLOCK_SAMPLES)

        def build_arrays(blocks: np.ndarray) -> Arrays:
            return compute_chunk_timeline(waveform, offset, chunk_number) | {
                "embeddings": np.tile(np.concatenate(blocks), (repeat_count, 1)),
                "block_starts": (offset + starts[:, None] + block_offsets).ravel() / SAMPLE_RATE,
            }

        return PreparedChunk([AudioBlockRequest(contexts[::repeat_count], len(block_offsets))], build_arrays)

    def build_features(self, arrays: Arrays) -> AudioBlocks:
        return AudioBlocks(**arrays)


class FrameAlignedAudioBlockExtractor(AudioBlockExtractor, FrameAlignedAudioExtractor):
    """Exactly one chunk for each chunk of `DenseVideoExtractor`."""


def iter_audio_features(
    store: FeatureStore,
    clip: Clip,
    context_seconds: float | None,
    progress: Progress = ignore_progress,
    *,
    is_frame_aligned: bool = False,
) -> Iterator[AudioFeatures]:
    """Yield the features of each chunk, for the `context_seconds` of a sound model's config.

    With `is_frame_aligned`, there is exactly one chunk for each chunk of `DenseVideoExtractor`.
    """
    chunks = store.iter_chunks(_create_extractor(context_seconds, is_frame_aligned), clip, progress)
    if context_seconds is None:
        yield from chunks
        return
    encoder = require_block_encoder(store.encoders.audio)
    previous = None
    for current, following in pairwise(chain(chunks, [None])):
        assert current is not None
        yield _pool_windows(current, filter(None, [previous, current, following]), clip, encoder)
        previous = current


def extract_audio_chunk(
    store: FeatureStore, clip: Clip, context_seconds: float | None, index: int
) -> AudioFeatures:
    """Return the features of the frame-aligned chunk `index`, encoding at most its neighbours as well."""
    extractor = _create_extractor(context_seconds, is_frame_aligned=True)
    chunk = store.extract_chunk(extractor, clip, index)
    if context_seconds is None:
        return chunk
    indices = range(len(extractor.list_chunk_numbers(clip)))[max(index - 1, 0) : index + 2]
    neighbors = [
        chunk if other == index else store.extract_chunk(extractor, clip, other) for other in indices
    ]
    return _pool_windows(chunk, neighbors, clip, require_block_encoder(store.encoders.audio))


def compute_block_weights(
    block_starts: np.ndarray, window_starts: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Return the (N, B) overlap of each window with each block. Rows sum to 1."""
    distance = np.abs(
        block_starts + BLOCK_SECONDS / 2 - np.asarray(window_starts)[:, None] - WINDOW_SECONDS / 2
    )
    overlap = ((WINDOW_SECONDS + BLOCK_SECONDS) / 2 - distance).clip(0, BLOCK_SECONDS)
    return overlap / overlap.sum(1, keepdims=True)


def _create_extractor(context_seconds: float | None, is_frame_aligned: bool) -> AudioExtractor:
    if context_seconds is None:
        return FrameAlignedAudioExtractor() if is_frame_aligned else AudioExtractor()
    extractor_class = FrameAlignedAudioBlockExtractor if is_frame_aligned else AudioBlockExtractor
    return extractor_class(float(context_seconds))


def _pool_windows(
    chunk: AudioFeatures, neighbors: Iterable[AudioFeatures], clip: Clip, encoder: BlockAudioEncoder
) -> AudioFeatures:
    """Pool the windows of `chunk` from the blocks of `neighbors`, which include it."""
    blocks = concatenate_features(list(neighbors))
    assert isinstance(blocks, AudioBlocks)
    # Windows are clamped to the clip, and to the blocks that there are.
    end = min(clip.end, blocks.block_starts[-1] + BLOCK_SECONDS)
    window_starts = np.minimum(chunk.window_times - WINDOW_SECONDS / 2, end - WINDOW_SECONDS).clip(clip.start)
    weights = compute_block_weights(blocks.block_starts, window_starts)
    embeddings = encoder.pool_blocks(blocks.embeddings, weights)
    return AudioFeatures(chunk.window_times, embeddings, chunk.level_times, chunk.levels)
