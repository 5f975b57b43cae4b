"""A whole clip as a few embeddings. The cost does not depend on its length, so many can be compared."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from avdemo.features.audio_activity import SILENCE_THRESHOLD_DBFS
from avdemo.features.base import THUMBNAIL_SIDE, Arrays, ChunkSpec, FeatureExtractor, PreparedChunk
from avdemo.features.batching import AudioRequest, ImageRequest
from avdemo.media import Clip, MediaType, encode_jpeg, fit
from avdemo.media.borders import crop_borders
from avdemo.models.base import (
    SAMPLE_RATE,
    WINDOW_SAMPLES,
    WINDOW_SECONDS,
    EncoderRole,
    Encoders,
    ImageEmbeddings,
)

MAX_FRAME_COUNT = 3
MAX_WINDOW_COUNT = 5
SECONDS_PER_FRAME = 3.0
PATCHES_PER_SIDE = 14
POWER_WEIGHT_EXPONENT = 0.3  # a window's weight is its mean square to this power


class ClipEmbedding(NamedTuple):
    frames: np.ndarray  # (F, image_dim) unit vectors; F is 0 without video
    audio: np.ndarray  # (1, audio_dim), or (0, audio_dim) without audio and for silence
    thumbnail: bytes  # JPEG; empty without video


@dataclass(frozen=True)
class ClipEmbeddingExtractor(FeatureExtractor[ClipEmbedding]):
    name = "clip-embedding"
    version = 1
    encoder_roles = (EncoderRole.image, EncoderRole.audio)

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        return [ChunkSpec((f"{clip.start:.4f}", f"{clip.end:.4f}"), np.array([clip.start, clip.end]))]

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        content = crop_borders(clip)
        images = _sample_frames(content, PATCHES_PER_SIDE * encoders.image.patch_size)
        thumbnail = b""
        if images:
            size = fit(content.width, content.height, THUMBNAIL_SIDE)
            thumbnail = encode_jpeg(cv2.resize(images[len(images) // 2], size, interpolation=cv2.INTER_AREA))
        windows = select_audible_windows(_sample_windows(clip))

        def build_arrays(image_output: ImageEmbeddings, audio_embeddings: np.ndarray) -> Arrays:
            return {
                "frames": image_output.pooled,
                "audio": pool_window_embeddings(windows, audio_embeddings),
                "thumbnail": np.frombuffer(thumbnail, np.uint8),
            }

        requests = (ImageRequest(images, (PATCHES_PER_SIDE, PATCHES_PER_SIDE)), AudioRequest(windows))
        yield PreparedChunk(requests, build_arrays)

    def build_features(self, arrays: Arrays) -> ClipEmbedding:
        return ClipEmbedding(arrays["frames"], arrays["audio"], arrays["thumbnail"].tobytes())


def select_audible_windows(windows: np.ndarray) -> np.ndarray:
    """Return the rows of (N, WINDOW_SAMPLES) audio that are not silent."""
    return windows[windows.var(1) > 10 ** (SILENCE_THRESHOLD_DBFS / 10)]


def pool_window_embeddings(windows: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Return the (1, D) loudness-weighted mean of the windows' embeddings, or (0, D) if there are none."""
    if not len(windows):
        return embeddings
    return np.average(embeddings, 0, windows.var(1) ** POWER_WEIGHT_EXPONENT)[None].astype(np.float16)


def _sample_frames(clip: Clip, side: int) -> list[np.ndarray]:
    if not clip.has_frames:
        return []
    count = 1
    if clip.media_type is MediaType.video:
        count = min(max(round(clip.duration / SECONDS_PER_FRAME), 1), MAX_FRAME_COUNT)
    times = clip.start + (np.arange(count) + 0.5) / count * clip.duration
    return [next(clip.frames(size=(side, side), start=time)).pixels for time in times]


def _sample_windows(clip: Clip) -> np.ndarray:
    count = 0
    if clip.has_audio:
        count = min(MAX_WINDOW_COUNT, math.ceil(clip.duration / WINDOW_SECONDS - 0.1) or 1)
    windows = np.zeros((count, WINDOW_SAMPLES), np.float32)
    starts = np.linspace(clip.start, max(clip.start, clip.end - WINDOW_SECONDS), count)
    for window, start in zip(windows, starts, strict=True):
        waveform = clip.sound(SAMPLE_RATE, start, min(start + WINDOW_SECONDS, clip.end))[:WINDOW_SAMPLES]
        window[: len(waveform)] = waveform
    return windows
