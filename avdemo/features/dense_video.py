"""Optical flow for every frame, and patch embeddings for keyframes."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np

from avdemo.core.concurrency import limit_native_threads
from avdemo.features.base import (
    Arrays,
    ChunkSpec,
    FeatureExtractor,
    PreparedChunk,
    get_analysis_rate,
    plan_frame_chunks,
    split_frame_times,
)
from avdemo.features.batching import ImageRequest
from avdemo.features.optical_flow import FrameMotion, MotionEstimator, compute_grid_size
from avdemo.features.shots import MIN_PIXEL_CHANGE
from avdemo.media import Clip, Frame
from avdemo.models.base import EncoderRole, Encoders, ImageEmbeddings, ImageOutput

CHUNK_SECONDS = 4
PATCH_COUNT = 14 * 14  # of a keyframe; as many as the image encoder was trained on
KEYFRAME_SECONDS = 1.0  # between keyframes, while any cell changes by MIN_PIXEL_CHANGE
FAST_KEYFRAME_SECONDS = 0.5  # and while the mean change exceeds FAST_MEAN_CHANGE
FAST_MEAN_CHANGE = 25  # grey levels since the last keyframe
MIN_SHOT_SECONDS = 0.2  # faster cuts are a strobe


@dataclass(frozen=True)
class VideoFeatures:
    """T frames on an H x W grid, and the K keyframes among them on an h x w patch grid.

    A chunk's first frame and every cut are keyframes.
    """

    times: np.ndarray  # (T,) seconds
    color: np.ndarray  # this and the next four are the fields of `FrameMotion`, stacked over T
    flow: np.ndarray
    camera: np.ndarray
    residual: np.ndarray
    is_cut: np.ndarray
    is_keyframe: np.ndarray  # (T,)
    keyframe_embeddings: np.ndarray  # (K, D)
    patches: np.ndarray  # (K, h, w, D)
    border_saliency: np.ndarray  # (K, h, w)


@dataclass(frozen=True)
class DenseVideoExtractor(FeatureExtractor[VideoFeatures]):
    name = "dense-video"
    version = 1
    encoder_roles = (EncoderRole.image,)

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        return plan_frame_chunks(list(split_frame_times(clip, CHUNK_SECONDS).values()))

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        patch_grid = compute_patch_grid(clip.width, clip.height)
        size = (patch_grid[0] * encoders.image.patch_size, patch_grid[1] * encoders.image.patch_size)
        # Two preceding frames give the first frame its flow, and let it be detected as a cut.
        lead_in_times = chunks[start_index - 1].times[-2:] if start_index else ()
        frames = clip.frames(get_analysis_rate(clip), size, [*lead_in_times, *chunks[start_index].times][0])
        estimator = MotionEstimator(compute_grid_size(clip.width, clip.height))
        for frame in islice(frames, len(lead_in_times)):
            estimator.estimate_motion(frame.pixels)
        for chunk in chunks[start_index:]:
            yield _prepare_chunk(chunk.times, frames, estimator, patch_grid)

    def build_features(self, arrays: Arrays) -> VideoFeatures:
        return VideoFeatures(**arrays)


def compute_patch_grid(width: int, height: int) -> tuple[int, int]:
    """Return the (columns, rows) of patches for a whole frame.

    The image encoder was trained on images resized to a square, while outlines are best at the true aspect
    ratio. This grid lies between the two.
    """
    rows = min(max(round(PATCH_COUNT**0.5 * (height / width) ** 0.3), 8), 24)
    return PATCH_COUNT // rows, rows


def _prepare_chunk(
    times: np.ndarray, frames: Iterator[Frame], estimator: MotionEstimator, patch_grid: tuple[int, int]
) -> PreparedChunk:
    images = []
    futures = []
    with limit_native_threads(), ThreadPoolExecutor(1) as executor:  # flow runs in parallel with decoding
        for frame in islice(frames, len(times)):
            images.append(frame.pixels)
            futures.append(executor.submit(estimator.estimate_motion, frame.pixels))
    motion = FrameMotion(*map(np.stack, zip(*(future.result() for future in futures), strict=True)))
    is_cut = np.asarray(motion.is_cut)
    is_keyframe = _select_keyframes(times, motion.color, is_cut)

    def build_arrays(embeddings: ImageEmbeddings) -> Arrays:
        return {
            "times": times,
            "color": motion.color,
            "flow": motion.flow.astype(np.float16),
            "camera": motion.camera,
            "residual": motion.residual.astype(np.float16),
            "is_cut": is_cut & is_keyframe,
            "is_keyframe": is_keyframe,
            "keyframe_embeddings": embeddings.pooled,
            "patches": embeddings.patches,
            "border_saliency": embeddings.border_saliency,
        }

    keyframes = [images[index] for index in np.flatnonzero(is_keyframe)]
    return PreparedChunk([ImageRequest(keyframes, patch_grid, ImageOutput.patches)], build_arrays)


def _select_keyframes(times: np.ndarray, color: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    is_keyframe = np.zeros(len(times), bool)
    is_keyframe[0] = True
    last_keyframe = 0
    last_cut_time = -math.inf
    for index in range(1, len(times)):
        elapsed = times[index] - times[last_keyframe] + 0.02
        change = cv2.absdiff(color[index], color[last_keyframe])
        if is_cut[index] and times[index] - last_cut_time >= MIN_SHOT_SECONDS:
            is_keyframe[index] = True
            last_cut_time = times[index]
        elif elapsed >= FAST_KEYFRAME_SECONDS:
            is_due = elapsed >= KEYFRAME_SECONDS and change.max() > MIN_PIXEL_CHANGE
            is_keyframe[index] = is_due or change.mean() > FAST_MEAN_CHANGE
        if is_keyframe[index]:
            last_keyframe = index
    return is_keyframe
