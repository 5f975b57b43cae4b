"""A fast pass over a video of any length: differences for every frame, and embeddings for a few keyframes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import cv2
import numpy as np

from avdemo.errors import InputError
from avdemo.features.base import (
    THUMBNAIL_SIDE,
    Arrays,
    ChunkSpec,
    FeatureExtractor,
    PreparedChunk,
    get_analysis_rate,
    plan_frame_chunks,
    split_frame_times,
)
from avdemo.features.batching import ImageRequest
from avdemo.features.shots import deduplicate_frames, detect_cuts
from avdemo.media import Clip, encode_jpeg, fit
from avdemo.media.video_decoder import Size, Video
from avdemo.models.base import EncoderRole, Encoders

CHUNK_SECONDS = 20
SUBSAMPLED_SIZE = (96, 64)  # nearest-neighbour pixels of each frame, which are averaged to LOW_RES_SIZE
LOW_RES_SIZE = (24, 16)
COLOR_LAYOUT_SIZE = (8, 4)
MOTION_LAG_SECONDS = 0.25
CANDIDATE_SECONDS = 0.5  # between the frames that keyframes are chosen from
KEYFRAME_SECONDS = 2.5
KEYFRAME_GRID = (10, 10)  # patches; below this, SigLIP's recall collapses
CROP_GRID = (14, 14)
CROP_SIDE = 224  # pixels
CROP_MOTION_RADIUS_SECONDS = 1.5  # a crop is centred on the motion within this time of its frame


@dataclass(frozen=True)
class FrameSignals:
    """The measurements of each of T frames, which need no encoder."""

    times: np.ndarray  # (T,)
    color_layout: np.ndarray  # (T, 96) uint8
    frame_differences: np.ndarray  # (T,) mean grey levels of change since the previous frame
    motion: np.ndarray  # (T,) and since MOTION_LAG_SECONDS earlier


@dataclass(frozen=True)
class SparseVideoFeatures(FrameSignals):
    """T frames and K keyframes."""

    keyframe_times: np.ndarray  # (K,)
    keyframe_embeddings: np.ndarray  # (K, D) float16 unit vectors
    thumbnails: np.ndarray  # (K,) JPEG bytes


@dataclass(frozen=True)
class MotionCropFeatures:
    """C square crops around the most motion."""

    times: np.ndarray  # (C,)
    embeddings: np.ndarray  # (C, D) float16 unit vectors


class _DecodedChunk(NamedTuple):
    times: np.ndarray  # (T,)
    low_res_frames: np.ndarray  # (T, 16, 24, 3)
    previous_frames: np.ndarray  # the low-resolution frame before each
    motion_maps: np.ndarray  # (T, 16, 24) change since MOTION_LAG_SECONDS earlier
    candidates: dict[int, np.ndarray]  # larger images, by frame index


@dataclass(frozen=True)
class SparseVideoExtractor(FeatureExtractor[SparseVideoFeatures]):
    name = "sparse-video"
    version = 1
    encoder_roles = (EncoderRole.image,)

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        _require_video(clip)
        return plan_frame_chunks(list(split_frame_times(clip, CHUNK_SECONDS).values()))

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        return map(_prepare_keyframes, _decode_chunks(clip, chunks, start_index))

    def build_features(self, arrays: Arrays) -> SparseVideoFeatures:
        return SparseVideoFeatures(**arrays)


@dataclass(frozen=True)
class MotionCropExtractor(FeatureExtractor[MotionCropFeatures]):
    stride: int  # in units of CANDIDATE_SECONDS

    name = "motion-crops"
    version = 1
    encoder_roles = (EncoderRole.image,)

    @property
    def byproduct_extractor(self) -> SparseVideoExtractor:
        return SparseVideoExtractor()

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        return self.byproduct_extractor.plan_chunks(clip)

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        return map(self._prepare_crops, _decode_chunks(clip, chunks, start_index))

    def build_features(self, arrays: Arrays) -> MotionCropFeatures:
        return MotionCropFeatures(**arrays)

    def _prepare_crops(self, chunk: _DecodedChunk) -> PreparedChunk:
        indices = [*chunk.candidates][self.stride // 2 :: self.stride] or [*chunk.candidates]
        distinct, inverse = deduplicate_frames(chunk.low_res_frames[indices])
        return PreparedChunk(
            [ImageRequest([_crop_to_motion(chunk, indices[index]) for index in distinct], CROP_GRID)],
            lambda output: {"times": chunk.times[indices], "embeddings": output.pooled[inverse]},
            byproduct=_prepare_keyframes(chunk),
        )


def iter_frame_signals(clip: Clip) -> Iterator[FrameSignals]:
    """Yield the signals of each chunk of `SparseVideoExtractor`, without the encoder and the cache."""
    return map(_measure_chunk, _decode_chunks(clip, SparseVideoExtractor().plan_chunks(clip), 0))


def compute_frame_signals(frames: Iterable[np.ndarray], rate: float) -> FrameSignals:
    """Return the signals of RGB `frames` that are in memory, at `rate` frames a second."""
    low_res_frames = [_downscale_image(frame, LOW_RES_SIZE) for frame in frames]
    lag = _get_motion_lag(rate)
    times = np.arange(len(low_res_frames)) / rate
    return _measure_chunk(_build_chunk(times, np.stack(low_res_frames[:1] * lag + low_res_frames), lag, {}))


def _measure_chunk(chunk: _DecodedChunk) -> FrameSignals:
    differences = np.abs(chunk.low_res_frames.astype(np.int16) - chunk.previous_frames)
    color_layouts = [_downscale_image(frame, COLOR_LAYOUT_SIZE).ravel() for frame in chunk.low_res_frames]
    return FrameSignals(
        times=chunk.times,
        color_layout=np.stack(color_layouts),
        frame_differences=differences.mean((1, 2, 3), np.float32),
        motion=chunk.motion_maps.mean((1, 2)),
    )


def _prepare_keyframes(chunk: _DecodedChunk) -> PreparedChunk:
    signals = _measure_chunk(chunk)
    is_cut = detect_cuts(chunk.times, signals.frame_differences)
    indices = _select_keyframes(chunk.times, np.array([*chunk.candidates]), is_cut)
    keyframes = [chunk.candidates[index] for index in indices]
    distinct, inverse = deduplicate_frames(chunk.low_res_frames[indices])
    height, width = keyframes[0].shape[:2]
    thumbnail_size = fit(width, height, THUMBNAIL_SIDE)
    arrays = vars(signals) | {
        "keyframe_times": chunk.times[indices],
        "thumbnails": np.array([encode_jpeg(_downscale_image(image, thumbnail_size)) for image in keyframes]),
    }
    return PreparedChunk(
        [ImageRequest([keyframes[index] for index in distinct], KEYFRAME_GRID)],
        lambda output: arrays | {"keyframe_embeddings": output.pooled[inverse]},
    )


def _require_video(clip: Clip) -> Video:
    video = clip.require_frames()
    if not isinstance(video, Video):
        raise InputError(f"{clip.name} is a photo, so nothing in it changes; choose a video.")
    return video


def _decode_chunks(clip: Clip, chunks: Sequence[ChunkSpec], start_index: int) -> Iterator[_DecodedChunk]:
    rate = get_analysis_rate(clip)
    lag = _get_motion_lag(rate)
    candidate_stride = round(CANDIDATE_SECONDS * rate)
    lead_in_times = chunks[start_index - 1].times[-lag:] if start_index else np.empty(0)
    aspect_ratio = max(clip.width, clip.height) / min(clip.width, clip.height)
    size = fit(clip.width, clip.height, round(CROP_SIDE * min(aspect_ratio, 4)))
    all_times = np.concatenate([lead_in_times, *(chunk.times for chunk in chunks[start_index:])])
    frames = _require_video(clip).iter_low_res_frames(all_times, SUBSAMPLED_SIZE, size)
    history = [_downscale_image(pixels, LOW_RES_SIZE) for pixels, _ in islice(frames, len(lead_in_times))]
    for chunk in chunks[start_index:]:
        frame_count = len(chunk.times)
        low_res_frames = []
        candidates = {}
        for index, (pixels, get_image) in enumerate(islice(frames, frame_count)):
            low_res_frames.append(_downscale_image(pixels, LOW_RES_SIZE))
            if index % candidate_stride == min(candidate_stride, frame_count) // 2:
                candidates[index] = get_image()
        history += low_res_frames[:1] * (lag - len(history))
        stacked = np.stack(history + low_res_frames)
        yield _build_chunk(chunk.times, stacked, lag, candidates)
        history = list(stacked[-lag:])


def _get_motion_lag(rate: float) -> int:
    return max(1, round(MOTION_LAG_SECONDS * rate))


def _build_chunk(
    times: np.ndarray, frames: np.ndarray, lag: int, candidates: dict[int, np.ndarray]
) -> _DecodedChunk:
    """`frames` starts with the `lag` low-resolution frames before `times`."""
    motion_maps = np.abs(frames[lag:].astype(np.int16) - frames[:-lag]).mean(3, np.float32)
    return _DecodedChunk(times, frames[lag:], frames[lag - 1 : -1], motion_maps, candidates)


def _select_keyframes(times: np.ndarray, candidate_indices: np.ndarray, is_cut: np.ndarray) -> list[int]:
    """Spread keyframes evenly over each shot, with at least one in any shot that lasts CANDIDATE_SECONDS."""
    keyframe_indices = []
    for start, stop in pairwise([0, *np.flatnonzero(is_cut), len(times)]):
        in_shot = candidate_indices[(start <= candidate_indices) & (candidate_indices < stop)]
        if len(in_shot):
            count = max(1, round((times[stop - 1] - times[start]) / KEYFRAME_SECONDS))
            keyframe_indices += [int(part[len(part) // 2]) for part in np.array_split(in_shot, count)]
    return keyframe_indices


def _crop_to_motion(chunk: _DecodedChunk, frame_index: int) -> np.ndarray:
    """Return the largest square around the motion. An undistorted action is easier to recognize."""
    image = chunk.candidates[frame_index]
    is_near = abs(chunk.times - chunk.times[frame_index]) <= CROP_MOTION_RADIUS_SECONDS
    weights = chunk.motion_maps[is_near].mean(0)
    weights = np.maximum(weights - np.median(weights) - 0.5, 0) + 1e-4
    side = min(image.shape[:2])
    slices = []
    for length, profile in zip(image.shape, (weights.sum(1), weights.sum(0)), strict=False):
        center = np.average((np.arange(len(profile)) + 0.5) / len(profile), weights=profile) * length
        start = int(np.clip(center - side / 2, 0, length - side))
        slices.append(slice(start, start + side))
    return image[tuple(slices)]


def _downscale_image(image: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
