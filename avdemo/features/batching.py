"""Requests to the encoders, and their execution in as few calls as possible."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import cv2
import numpy as np

from avdemo.models.base import Encoders, ImageEmbeddings, ImageOutput, require_block_encoder


@dataclass(frozen=True)
class ImageRequest:
    """Embed upright uint8 RGB images of any size. The output is an `ImageEmbeddings`."""

    inputs: Sequence[np.ndarray]
    grid_size: tuple[int, int]  # (columns, rows) of patches, to which each image is resized
    output: ImageOutput = ImageOutput.pooled

    @property
    def batch_key(self) -> Hashable:
        return ("image", self.grid_size, self.output)

    def encode_inputs(self, encoders: Encoders, images: Sequence[np.ndarray]) -> ImageEmbeddings:
        encoder = encoders.image
        columns, rows = self.grid_size
        if not len(images):
            tokens = np.empty((0, rows, columns, encoder.spec.embedding_dim), np.float16)
            return ImageEmbeddings(tokens[:, 0, 0], tokens, tokens[..., 0], tokens)
        size = (columns * encoder.patch_size, rows * encoder.patch_size)
        resized = np.stack([cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images])
        return encoder.encode_images(resized, self.output)

    def select_rows(self, embeddings: ImageEmbeddings, rows: slice) -> ImageEmbeddings:
        return ImageEmbeddings(*(field[rows] for field in embeddings))


@dataclass(frozen=True)
class AudioRequest:
    """Embed (N, samples) float32 audio at SAMPLE_RATE. The output is (N, audio_dim) float16."""

    inputs: np.ndarray

    @property
    def batch_key(self) -> Hashable:
        return ("audio", self.inputs.shape[1])

    def encode_inputs(self, encoders: Encoders, waveforms: Sequence[np.ndarray]) -> np.ndarray:
        if not len(waveforms):
            return np.empty((0, encoders.audio.spec.embedding_dim), np.float16)
        return encoders.audio.encode_windows(np.stack(waveforms))

    def select_rows(self, embeddings: np.ndarray, rows: slice) -> np.ndarray:
        return embeddings[rows]


@dataclass(frozen=True)
class AudioBlockRequest(AudioRequest):
    """Embed equal parts of N >= 1 waveforms. The output is (N, block_count, audio_dim) float16."""

    block_count: int

    @property
    def batch_key(self) -> Hashable:
        return (super().batch_key, self.block_count)

    def encode_inputs(self, encoders: Encoders, waveforms: Sequence[np.ndarray]) -> np.ndarray:
        return require_block_encoder(encoders.audio).encode_blocks(np.stack(waveforms), self.block_count)


EncoderRequest = ImageRequest | AudioRequest


def run_requests(encoders: Encoders, requests: Sequence[EncoderRequest]) -> list[Any]:
    """Return each request's output. Requests with the same `batch_key` share one encoder call."""
    indices_by_key = defaultdict[Hashable, list[int]](list)
    for index, request in enumerate(requests):
        indices_by_key[request.batch_key].append(index)
    outputs: list[Any] = [None] * len(requests)
    for indices in indices_by_key.values():
        group: list[Any] = [requests[index] for index in indices]
        embeddings = group[0].encode_inputs(encoders, [item for request in group for item in request.inputs])
        offsets = accumulate((len(request.inputs) for request in group), initial=0)
        for index, (start, stop) in zip(indices, pairwise(offsets), strict=True):
            outputs[index] = group[0].select_rows(embeddings, slice(start, stop))
    return outputs


def encode_images(
    encoders: Encoders,
    images: Sequence[np.ndarray],
    grid_size: tuple[int, int],
    output: ImageOutput = ImageOutput.pooled,
) -> ImageEmbeddings:
    """Run one `ImageRequest` now, for images that depend on an earlier encoder output."""
    return ImageRequest(images, grid_size, output).encode_inputs(encoders, images)
