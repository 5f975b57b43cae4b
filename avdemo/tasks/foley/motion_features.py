"""The motion in each frame of a video, from optical flow. It does not depend on the sound class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import cv2
import numpy as np

from avdemo.core.concurrency import limit_native_threads, prefetch_items
from avdemo.features.base import (
    Arrays,
    ChunkSpec,
    FeatureExtractor,
    PreparedChunk,
    get_analysis_rate,
    plan_frame_chunks,
    split_frame_times,
)
from avdemo.features.optical_flow import (
    FLOW_SCALE,
    FrameMotion,
    MotionEstimator,
    compute_grid_size,
    subtract_camera_flow,
)
from avdemo.media import Clip
from avdemo.models.base import EncoderRole, Encoders
from avdemo.tasks.foley.scene_features import REGION_SIDE_COUNT

CHUNK_SECONDS = 20


@dataclass(frozen=True)
class MotionFeatures:
    """T frames. Speeds are in frame widths a second. Only `camera_speed` includes the camera's motion."""

    times: np.ndarray  # (T,)
    region_speeds: np.ndarray  # (T, REGION_SIDE_COUNT, REGION_SIDE_COUNT) float16
    direction_speeds: np.ndarray  # (T, 4) root mean squares over the frame: down, up, right and left
    camera_speed: np.ndarray  # (T,)
    residual: np.ndarray  # (T,) grey levels that the flow does not explain, as at a fast or thin object
    brightness_change: np.ndarray  # (T,) grey levels a second; 0 at a cut

    def select_span(self, start: float, end: float) -> "MotionFeatures":
        frames = slice(*self.times.searchsorted([start, end]))
        return MotionFeatures(**{name: array[frames] for name, array in vars(self).items()})


@dataclass(frozen=True)
class MotionExtractor(FeatureExtractor[MotionFeatures]):
    name = "foley-motion"
    version = 1
    encoder_roles = (EncoderRole.image,)  # it runs no encoder, but the role selects the frames' content ID

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        return plan_frame_chunks(list(split_frame_times(clip, CHUNK_SECONDS).values()))

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        frame_rate = get_analysis_rate(clip)
        columns, rows = compute_grid_size(clip.width, clip.height)
        # Two preceding frames give the first frame its flow, and let it be detected as a cut.
        lead_in_times = chunks[start_index - 1].times[-2:] if start_index else ()
        first_time = [*lead_in_times, *chunks[start_index].times][0]
        frames = clip.frames(frame_rate, (columns * FLOW_SCALE, rows * FLOW_SCALE), first_time)
        estimator = MotionEstimator((columns, rows))
        previous_brightness = 0.0
        for frame in islice(frames, len(lead_in_times)):
            previous_brightness = estimator.estimate_motion(frame.pixels).color.mean()
        for chunk in chunks[start_index:]:
            measurements = []
            with limit_native_threads():
                for frame in prefetch_items(islice(frames, len(chunk.times))):
                    motion = estimator.estimate_motion(frame.pixels)
                    measurements.append(_measure_frame(motion, previous_brightness, frame_rate))
                    previous_brightness = motion.color.mean()
            arrays = {
                name: np.array([measurement[name] for measurement in measurements])
                for name in measurements[0]
            }
            yield PreparedChunk([], partial(dict, arrays, times=chunk.times))

    def build_features(self, arrays: Arrays) -> MotionFeatures:
        return MotionFeatures(**arrays)


def _measure_frame(motion: FrameMotion, previous_brightness: float, frame_rate: float) -> dict[str, Any]:
    """Return one frame's values of the fields of `MotionFeatures`."""
    scale = frame_rate / motion.flow.shape[1]
    velocity = subtract_camera_flow(motion.flow, motion.camera) * scale
    right, down = velocity.transpose(2, 0, 1)
    region_speeds = cv2.resize(np.hypot(right, down), (REGION_SIDE_COUNT,) * 2, interpolation=cv2.INTER_AREA)
    components = np.stack([down, -down, right, -right]).clip(0)
    brightness_step = 0.0 if motion.is_cut else motion.color.mean() - previous_brightness
    return {
        "region_speeds": region_speeds.astype(np.float16),
        "direction_speeds": np.sqrt(np.square(components).mean((1, 2))),
        "camera_speed": np.linalg.norm(motion.flow * scale - velocity, axis=-1).mean(),
        "residual": np.sqrt(np.square(motion.residual).mean()),
        "brightness_change": np.float32(brightness_step * frame_rate),
    }
