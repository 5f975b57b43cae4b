"""The embeddings that sources are detected in: of each keyframe or photo, and of its regions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from avdemo.features.base import Arrays, ChunkSpec, FeatureExtractor, PreparedChunk
from avdemo.features.batching import ImageRequest
from avdemo.features.sparse_video import SparseVideoExtractor, SparseVideoFeatures
from avdemo.media import Clip
from avdemo.models.base import EncoderRole, Encoders, ImageEmbeddings, ImageOutput

PATCH_GRID = (14, 14)
REGION_SIDE_COUNT = 7  # regions along each side of the image


@dataclass(frozen=True)
class VideoSceneFeatures:
    sparse: SparseVideoFeatures  # of K keyframes
    regions: np.ndarray  # (K, REGION_SIDE_COUNT, REGION_SIDE_COUNT, D) float16


@dataclass(frozen=True)
class PhotoSceneFeatures:
    embedding: np.ndarray  # (D,) float16 unit vector
    regions: np.ndarray  # (REGION_SIDE_COUNT, REGION_SIDE_COUNT, D) float16


@dataclass(frozen=True)
class VideoSceneExtractor(FeatureExtractor[VideoSceneFeatures]):
    """The keyframes of `SparseVideoExtractor`, encoded at a higher resolution and with their regions."""

    name = "foley-video-scenes"
    version = 1
    encoder_roles = (EncoderRole.image,)

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        return SparseVideoExtractor().plan_chunks(clip)

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        for sparse_chunk in SparseVideoExtractor().prepare_chunks(clip, chunks, start_index, encoders):
            request = ImageRequest([*sparse_chunk.requests[0].inputs], PATCH_GRID, ImageOutput.patches)
            yield PreparedChunk([request], partial(_build_video_arrays, sparse_chunk))

    def build_features(self, arrays: Arrays) -> VideoSceneFeatures:
        sparse_arrays = {name: array for name, array in arrays.items() if name != "regions"}
        return VideoSceneFeatures(SparseVideoFeatures(**sparse_arrays), arrays["regions"])


@dataclass(frozen=True)
class PhotoSceneExtractor(FeatureExtractor[PhotoSceneFeatures]):
    name = "foley-photo-scene"
    version = 1
    encoder_roles = (EncoderRole.image,)

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        return [ChunkSpec((), np.zeros(0))]  # whatever the photo's duration

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        columns, rows = PATCH_GRID
        size = (columns * encoders.image.patch_size, rows * encoders.image.patch_size)
        request = ImageRequest([next(clip.frames(size=size)).pixels], PATCH_GRID, ImageOutput.patches)
        yield PreparedChunk(
            [request], lambda output: {"embedding": output.pooled[0], "regions": _pool_regions(output)[0]}
        )

    def build_features(self, arrays: Arrays) -> PhotoSceneFeatures:
        return PhotoSceneFeatures(**arrays)


def _build_video_arrays(sparse_chunk: PreparedChunk, output: ImageEmbeddings) -> Arrays:
    # Repeated keyframes are encoded once. Passing row numbers as embeddings gives each keyframe's row.
    arrays = sparse_chunk.build_arrays(output._replace(pooled=np.arange(len(output.pooled))))
    rows = arrays["keyframe_embeddings"]
    return arrays | {"keyframe_embeddings": output.pooled[rows], "regions": _pool_regions(output)[rows]}


def _pool_regions(output: ImageEmbeddings) -> np.ndarray:
    image_count, side, _, width = output.patches.shape
    factor = side // REGION_SIDE_COUNT
    blocks = output.patches.reshape(image_count, REGION_SIDE_COUNT, factor, REGION_SIDE_COUNT, factor, width)
    return blocks.mean((2, 4), np.float32).astype(np.float16)
