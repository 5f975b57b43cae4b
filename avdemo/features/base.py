"""The interface of feature extractors, and the planning of chunks on the source's clock."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np

from avdemo.features.batching import EncoderRequest
from avdemo.media import Clip
from avdemo.media.clip import PHOTO_RATE
from avdemo.models.base import EncoderRole, Encoders

MIN_ANALYSIS_FPS = 5
MAX_ANALYSIS_FPS = 31
THUMBNAIL_SIDE = 192

Arrays = dict[str, np.ndarray]


class ChunkSpec(NamedTuple):
    """The unit of caching."""

    identity: tuple[Any, ...]  # plain values that determine the chunk, given the extractor and the media
    times: np.ndarray  # seconds, for the extractor's own use


class PreparedChunk(NamedTuple):
    """A chunk whose decoding is done, and which waits for the encoders."""

    requests: Sequence[EncoderRequest]
    build_arrays: Callable[..., Arrays]  # takes one positional output for each request
    byproduct: "PreparedChunk | None" = None  # the same chunk of the `byproduct_extractor`
    deferred_input_count: int = 0  # that `build_arrays` encodes itself; they count towards the batch size


class FeatureExtractor[F](ABC):
    """Turns a clip into features of type F, one chunk at a time. A subclass is a frozen dataclass.

    `FeatureStore` derives each chunk's cache key from `name`, `version`, the dataclass's fields, the encoders
    of `encoder_roles` with their precision, the content that those encoders read, and the chunk's identity.
    """

    name: ClassVar[str]
    version: ClassVar[int]  # increment it when the features or their field names change
    encoder_roles: ClassVar[tuple[EncoderRole, ...]]

    @property
    def byproduct_extractor(self) -> "FeatureExtractor[Any] | None":
        """An extractor with the same chunks, whose cache entries this one fills from the same decoding."""
        return None

    @abstractmethod
    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        """Return the clip's chunks in order, without decoding."""

    @abstractmethod
    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        """Decode `chunks[start_index:]` in one pass. It runs in a prefetch thread, so it runs no encoder."""

    @abstractmethod
    def build_features(self, arrays: Arrays) -> F:
        """Convert one chunk's cached arrays."""


@dataclass(frozen=True)
class FeatureKey:
    """Identifies cached arrays that no extractor makes. The store adds the encoders of `encoder_roles`."""

    name: str
    version: int
    encoder_roles: tuple[EncoderRole, ...]
    parameters: tuple[Any, ...]  # every other input as plain values, content hashes included


def get_analysis_rate(clip: Clip) -> float:
    """Return the clip's frame rate, divided or multiplied by an integer into the range that is analysed."""
    fps = clip.fps or PHOTO_RATE
    return fps * math.ceil(MIN_ANALYSIS_FPS / fps) / math.ceil(fps / MAX_ANALYSIS_FPS)


def split_frame_times(clip: Clip, chunk_seconds: int) -> dict[int, np.ndarray]:
    """Return the times of the analysed frames by chunk number.

    Chunks lie on a fixed grid of the source's clock, so moving an in or out point recomputes only the ends.
    """
    times = clip.get_frame_times(get_analysis_rate(clip))
    numbers, start_indices = np.unique(times // chunk_seconds, return_index=True)
    return dict(zip(numbers.astype(int).tolist(), np.split(times, start_indices[1:]), strict=True))


def plan_frame_chunks(chunk_times: Sequence[np.ndarray]) -> list[ChunkSpec]:
    """Return chunks of consecutive frames, for an extractor that also reads the frames before a chunk."""
    return [
        ChunkSpec((f"{times[0]:.4f}", len(times), index > 0), times)
        for index, times in enumerate(chunk_times)
    ]


def concatenate_features[F](chunks: Sequence[F]) -> F:
    """Join consecutive chunks of a dataclass whose fields are arrays."""
    first: Any = chunks[0]
    names = [field.name for field in fields(first)]
    return type(first)(**{name: np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in names})
