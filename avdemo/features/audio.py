"""Embeddings of overlapping audio windows, and band levels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from avdemo.features.base import Arrays, ChunkSpec, FeatureExtractor, PreparedChunk, split_frame_times
from avdemo.features.batching import AudioRequest
from avdemo.features.dense_video import CHUNK_SECONDS
from avdemo.media import Clip
from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES, EncoderRole, Encoders
from avdemo.models.spectrogram import FFT_SIZE, HOP_LENGTH, compute_power_spectrogram, get_mel_filters

WINDOW_HOP_SECONDS = 0.5
LEVEL_BAND_COUNT = 8
LEVEL_RATE = SAMPLE_RATE // HOP_LENGTH  # levels a second
CHUNK_SAMPLES = CHUNK_SECONDS * SAMPLE_RATE


@dataclass(frozen=True)
class AudioFeatures:
    window_times: np.ndarray  # (N,) seconds, WINDOW_HOP_SECONDS apart
    embeddings: np.ndarray  # (N, audio_dim) of the WINDOW_SECONDS around each
    level_times: np.ndarray  # (L,) seconds, at LEVEL_RATE
    levels: np.ndarray  # (L, LEVEL_BAND_COUNT) dBFS


@dataclass(frozen=True)
class AudioExtractor(FeatureExtractor[AudioFeatures]):
    """Its chunks are those of the grid of `DenseVideoExtractor` that overlap the clip."""

    name = "audio"
    version = 1
    encoder_roles = (EncoderRole.audio,)

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        clip.require_audio()
        return [
            ChunkSpec((number, *_get_sample_span(clip, number)), np.array([number * CHUNK_SECONDS]))
            for number in self.list_chunk_numbers(clip)
        ]

    def list_chunk_numbers(self, clip: Clip) -> Sequence[int]:
        return range(int(clip.start // CHUNK_SECONDS), math.ceil(clip.end / CHUNK_SECONDS))

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        buffer_start = chunks[start_index].identity[1]
        blocks = clip.sound_blocks(SAMPLE_RATE, buffer_start / SAMPLE_RATE)
        buffer = np.zeros(0, np.float32)
        for chunk in chunks[start_index:]:
            number, start, stop = chunk.identity
            parts = [buffer[start - buffer_start :]]
            missing_count = stop - start - len(parts[0])
            while missing_count > 0:
                parts.append(next(blocks))
                missing_count -= len(parts[-1])
            buffer = np.concatenate(parts)
            buffer_start = start
            yield self.prepare_chunk(buffer[: stop - start], start, number)

    def prepare_chunk(self, waveform: np.ndarray, offset: int, chunk_number: int) -> PreparedChunk:
        """`waveform` is the chunk's `_get_sample_span`, which starts at sample `offset` of the source."""
        centers = _get_window_centers(*_get_chunk_bounds(waveform, offset, chunk_number))
        padded = _pad_to_window(waveform)

        # Windows are clamped to the clip. Those that then coincide, and all silent ones, are encoded once.
        window_starts = np.clip(centers - WINDOW_SAMPLES // 2, 0, len(padded) - WINDOW_SAMPLES)
        is_silent = np.array([not padded[index : index + WINDOW_SAMPLES].any() for index in window_starts])
        window_starts[is_silent] = window_starts[is_silent.argmax()]
        unique_starts, inverse = np.unique(window_starts, return_inverse=True)
        windows = np.stack([padded[index : index + WINDOW_SAMPLES] for index in unique_starts])

        def build_arrays(embeddings: np.ndarray) -> Arrays:
            return compute_chunk_timeline(waveform, offset, chunk_number) | {
                "embeddings": embeddings[inverse]
            }

        return PreparedChunk([AudioRequest(windows)], build_arrays)

    def build_features(self, arrays: Arrays) -> AudioFeatures:
        return AudioFeatures(**arrays)


class FrameAlignedAudioExtractor(AudioExtractor):
    """Exactly one chunk for each chunk of `DenseVideoExtractor`, which omits a last one without frames."""

    def list_chunk_numbers(self, clip: Clip) -> Sequence[int]:
        return list(split_frame_times(clip, CHUNK_SECONDS))


def compute_band_levels(waveform: np.ndarray) -> np.ndarray:
    """Return (frames, LEVEL_BAND_COUNT) dBFS at LEVEL_RATE. The bands' powers sum to the mean square."""
    filters = get_mel_filters(LEVEL_BAND_COUNT)
    band_weights = filters / filters.sum(0).clamp(min=1e-9)
    power = band_weights @ compute_power_spectrogram(torch.from_numpy(waveform)) / (3 * FFT_SIZE**2 / 16)
    return 10 * power.T.clamp(min=1e-12).log10().numpy()


def compute_chunk_timeline(waveform: np.ndarray, offset: int, chunk_number: int) -> Arrays:
    """Return the fields of `AudioFeatures` that need no encoder, for the arguments of `prepare_chunk`."""
    start, stop = _get_chunk_bounds(waveform, offset, chunk_number)
    level_indices = np.arange(max(math.ceil(start / HOP_LENGTH), 0), math.ceil(stop / HOP_LENGTH))
    if not len(level_indices):
        level_indices = np.array([stop // HOP_LENGTH - 1])
    padded = _pad_to_window(waveform)
    return {
        "window_times": (offset + _get_window_centers(start, stop)) / SAMPLE_RATE,
        "level_times": (offset + level_indices * HOP_LENGTH) / SAMPLE_RATE,
        "levels": compute_band_levels(padded)[level_indices.clip(max=len(padded) // HOP_LENGTH - 1)],
    }


def _get_sample_span(clip: Clip, chunk_number: int) -> tuple[int, int]:
    """Return the start and stop of the samples that a chunk's features depend on."""
    start = max(chunk_number * CHUNK_SAMPLES - WINDOW_SAMPLES, round(clip.start * SAMPLE_RATE))
    stop = min((chunk_number + 1) * CHUNK_SAMPLES + WINDOW_SAMPLES, round(clip.end * SAMPLE_RATE))
    return start, stop


def _get_chunk_bounds(waveform: np.ndarray, offset: int, chunk_number: int) -> tuple[int, int]:
    """Return the chunk's start and stop as indices into `waveform`. The start is negative at an in point."""
    start = chunk_number * CHUNK_SAMPLES - offset
    stop = min(start + CHUNK_SAMPLES, len(waveform))
    return start, max(stop, start + 1, 1)  # a span too short to hold a sample still gets one window


def _get_window_centers(start: int, stop: int) -> np.ndarray:
    window_hop = round(WINDOW_HOP_SECONDS * SAMPLE_RATE)
    centers = np.arange(start, stop, window_hop) + window_hop // 2
    return centers[centers > -window_hop // 2]


def _pad_to_window(waveform: np.ndarray) -> np.ndarray:
    return np.pad(waveform, (0, max(WINDOW_SAMPLES - len(waveform), 0)))
