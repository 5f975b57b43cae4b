"""`FeatureStore`: derives cache keys, resumes, prefetches, and batches across chunks and clips."""

import math
from collections import OrderedDict
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import batched, chain, islice
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch

from avdemo.core.concurrency import map_concurrently, prefetch_items
from avdemo.errors import InputError
from avdemo.features.base import Arrays, ChunkSpec, FeatureExtractor, FeatureKey, PreparedChunk
from avdemo.features.batching import run_requests
from avdemo.features.cache_layers import CacheKey, LayeredCache
from avdemo.media import Clip
from avdemo.models.base import EncoderRole, Encoders
from avdemo.models.device import DeviceContext
from avdemo.models.gpu_session import join_gpu_session
from avdemo.progress import Progress, ignore_progress
from avdemo.settings import Settings

# Encoder inputs that are collected before a call. Larger batches gain nothing on a CPU, and delay progress.
CPU_BATCH_SIZE = 1
GPU_BATCH_SIZE = 64
MAX_DECODER_COUNT = 8
MAX_SEGMENT_SECONDS = 16  # that one of several decoders prepares after a seek
NO_KEY = CacheKey("", "")
MAX_MEMOIZED_VALUES = 16  # the largest, a video's keyframes, takes about 25 MB an hour


class _Work(NamedTuple):
    """One item of a batched pass: a prepared chunk with its cache key, or a value that needs no encoder."""

    key: CacheKey
    item: PreparedChunk | Arrays | InputError
    is_byproduct: bool = False  # it is cached, but not yielded


class FeatureStore:
    """The only code that builds cache keys. `Runtime.features` is one."""

    def __init__(self, settings: Settings, encoders: Encoders, devices: DeviceContext) -> None:
        self.encoders = encoders
        self.cache = LayeredCache(settings)
        self.batch_size: int | None = None  # None selects it by device
        self.decoder_count: int | None = None  # likewise
        self._devices = devices
        self._memoized = OrderedDict[Hashable, Any]()
        self._memo_lock = Lock()

    def iter_chunks[F](
        self, extractor: FeatureExtractor[F], clip: Clip, progress: Progress = ignore_progress
    ) -> Iterator[F]:
        """Yield the features of each chunk in order. A run of uncached chunks is decoded in one pass."""
        chunks = extractor.plan_chunks(clip)
        keys = self._build_chunk_keys(extractor, clip, chunks)
        index = 0
        while index < len(chunks):
            arrays = self.cache.get(keys[index])
            results: Iterable[Any] = [arrays]
            if arrays is None:
                stop = next(
                    (other for other in range(index + 1, len(keys)) if self.cache.contains(keys[other])),
                    len(keys),
                )
                results = self._compute_chunks(extractor, clip, chunks, range(index, stop))
            for arrays in results:
                index += 1
                progress(index / len(chunks))
                yield extractor.build_features(arrays)

    def extract_many[F](
        self, extractor: FeatureExtractor[F], clips: Iterable[Clip | InputError]
    ) -> Iterator[F | InputError]:
        """Yield each clip's features, or the error that reading it raised, for a single-chunk extractor.

        An error among `clips` is passed through, so that the outputs stay aligned with the inputs.
        """

        def prepare_clip(clip: Clip | InputError) -> _Work:
            if isinstance(clip, InputError):
                return _Work(NO_KEY, clip)
            try:
                chunks = extractor.plan_chunks(clip)
                (key,) = self._build_chunk_keys(extractor, clip, chunks)
                arrays = self.cache.get(key)
                return _Work(key, arrays or next(extractor.prepare_chunks(clip, chunks, 0, self.encoders)))
            except InputError as error:
                return _Work(NO_KEY, error)

        for result in self._encode_in_batches(map(prepare_clip, clips)):
            yield result if isinstance(result, InputError) else extractor.build_features(result)

    def extract_single[F](self, extractor: FeatureExtractor[F], clip: Clip) -> F:
        """Return the features of a single-chunk extractor."""
        (features,) = self.iter_chunks(extractor, clip)
        return features

    def extract_chunk[F](self, extractor: FeatureExtractor[F], clip: Clip, index: int = 0) -> F:
        """Return the features of one chunk, without computing the others."""
        chunks = extractor.plan_chunks(clip)
        arrays = self.cache.get(self._build_chunk_keys(extractor, clip, chunks)[index])
        if arrays is None:
            (arrays,) = self._compute_chunks(extractor, clip, chunks, range(index, index + 1))
        return extractor.build_features(arrays)

    def has_first_chunk(self, extractor: FeatureExtractor[Any], clip: Clip) -> bool:
        """Whether the clip's first chunk is cached."""
        (key,) = self._build_chunk_keys(extractor, clip, extractor.plan_chunks(clip)[:1])
        return self.cache.contains(key)

    def export_entries(self, extractor: FeatureExtractor[Any], clip: Clip) -> dict[CacheKey, Arrays]:
        """Return the clip's cache entries by key, for `import_entries` on another machine."""
        for _ in self.iter_chunks(extractor, clip):
            pass
        keys = self._build_chunk_keys(extractor, clip, extractor.plan_chunks(clip))
        return {key: arrays for key in keys if (arrays := self.cache.get(key))}

    def import_entries(self, entries: dict[CacheKey, Arrays]) -> None:
        for key, arrays in entries.items():
            self.cache.put(key, arrays)

    def get_or_compute(self, key: FeatureKey, compute: Callable[[], Arrays]) -> Arrays:
        """Return the cached arrays, calling `compute` only if there are none."""
        cache_key = self._build_key(key)
        arrays = self.cache.get(cache_key)
        if arrays is None:
            arrays = compute()
            self.cache.put(cache_key, arrays)
        return arrays

    def get_or_compute_array(self, key: FeatureKey, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """`get_or_compute` for a single array."""
        return self.get_or_compute(key, lambda: {"array": compute()})["array"]

    def memoize_value[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Keep a recently used value in memory, so that a further query reads nothing from disk."""
        with self._memo_lock:
            if key in self._memoized:
                self._memoized.move_to_end(key)
                return self._memoized[key]
        value = compute()
        with self._memo_lock:
            self._memoized[key] = value
            while len(self._memoized) > MAX_MEMOIZED_VALUES:
                self._memoized.popitem(last=False)
        return value

    def _build_key(self, key: FeatureKey) -> CacheKey:
        encoders = [self.encoders.get_encoder(role) for role in key.encoder_roles]
        exact_ids = [f"{encoder.spec} {encoder.precision}" for encoder in encoders]
        portable_ids = [str(encoder.spec) for encoder in encoders]
        return CacheKey(
            *(ascii((key.name, key.version, ids, key.parameters)) for ids in (exact_ids, portable_ids))
        )

    def _build_chunk_keys(
        self, extractor: FeatureExtractor[Any], clip: Clip, chunks: Sequence[ChunkSpec]
    ) -> list[CacheKey]:
        roles = extractor.encoder_roles
        content_ids = [clip.visual_id if role is EncoderRole.image else clip.audio_id for role in roles]
        parameters = (vars(extractor), content_ids)
        prefix = self._build_key(FeatureKey(extractor.name, extractor.version, roles, parameters))
        return [prefix.append_identity(chunk.identity) for chunk in chunks]

    def _compute_chunks(
        self, extractor: FeatureExtractor[Any], clip: Clip, chunks: Sequence[ChunkSpec], indices: range
    ) -> Iterator[Arrays]:
        keys = self._build_chunk_keys(extractor, clip, chunks)
        byproduct_keys = self._build_chunk_keys(extractor.byproduct_extractor or extractor, clip, chunks)

        def iter_work() -> Iterator[_Work]:
            prepared_chunks = self._prepare_chunks(extractor, clip, chunks, indices)
            for index, prepared in zip(indices, prepared_chunks, strict=False):
                if prepared.byproduct and not self.cache.contains(byproduct_keys[index]):
                    yield _Work(byproduct_keys[index], prepared.byproduct, is_byproduct=True)
                yield _Work(keys[index], prepared)

        with join_gpu_session() as gpu_session:
            gpu_session.expect_media(clip.duration)
        return self._encode_in_batches(iter_work())

    def _prepare_chunks(
        self, extractor: FeatureExtractor[Any], clip: Clip, chunks: Sequence[ChunkSpec], indices: range
    ) -> Iterator[PreparedChunk]:
        """Decode in one pass, or on a GPU in parallel segments, of which the first is a single chunk."""
        decoder_count = self.decoder_count or self._select_decoder_count()
        if decoder_count == 1:
            return extractor.prepare_chunks(clip, chunks, indices.start, self.encoders)

        def prepare_segment(segment: Sequence[int]) -> list[PreparedChunk]:
            prepared_chunks = extractor.prepare_chunks(clip, chunks, segment[0], self.encoders)
            return list(islice(prepared_chunks, len(segment)))

        max_length = MAX_SEGMENT_SECONDS * len(chunks) / clip.duration
        segment_length = math.ceil(min(len(indices) / decoder_count, max_length))
        segments = [indices[:1], *batched(indices[1:], segment_length)]
        return chain.from_iterable(map_concurrently(prepare_segment, segments, decoder_count))

    def _select_decoder_count(self) -> int:
        """A decoder and its optical flow occupy two cores. Without a GPU, the encoders need the cores."""
        if self._devices.device.type == "cpu":
            return 1
        return min(max(torch.get_num_threads() // 2, 1), MAX_DECODER_COUNT)

    def _encode_in_batches(self, work_items: Iterator[_Work]) -> Generator[Any, None, None]:
        """Yield each item's arrays in order. The first item is not batched, so that it is shown at once."""
        with closing(prefetch_items(work_items)) as prefetched:
            yield from self._encode_batch(list(islice(prefetched, 1)))
            batch_size = self.batch_size or (
                CPU_BATCH_SIZE if self._devices.device.type == "cpu" else GPU_BATCH_SIZE
            )
            batch: list[_Work] = []
            input_count = 0
            for work in prefetched:
                batch.append(work)
                input_count += max(_count_inputs(work.item), 1)
                if input_count >= batch_size:
                    yield from self._encode_batch(batch)
                    batch = []
                    input_count = 0
            yield from self._encode_batch(batch)

    def _encode_batch(self, batch: Sequence[_Work]) -> list[Arrays | InputError]:
        prepared = [work.item for work in batch if isinstance(work.item, PreparedChunk)]
        requests = [request for chunk in prepared for request in chunk.requests]
        outputs = iter(run_requests(self.encoders, requests))
        results: list[Arrays | InputError] = []
        for key, item, is_byproduct in batch:
            if isinstance(item, PreparedChunk):
                item = item.build_arrays(*islice(outputs, len(item.requests)))
                self.cache.put(key, item)
            if not is_byproduct:
                results.append(item)
        return results


def _count_inputs(item: PreparedChunk | Arrays | InputError) -> int:
    if not isinstance(item, PreparedChunk):
        return 0
    return item.deferred_input_count + sum(len(request.inputs) for request in item.requests)
