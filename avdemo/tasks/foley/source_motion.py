"""A source's horizontal position, activity, impacts and appearance over time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from avdemo.ontology.classes import SOUND_CLASSES, Role, get_role
from avdemo.tasks.foley.impacts import NO_IMPACTS, detect_impacts
from avdemo.tasks.foley.motion_features import MotionFeatures
from avdemo.tasks.foley.scene_analysis import (
    ACTIVE_SPEED,
    EDGE_TOLERANCE_SECONDS,
    STATIC_SPEED,
    SceneAnalysis,
)
from avdemo.tasks.foley.source_detection import MIN_VISIBLE_PROBABILITY, Detection

UNIFORM_POSITION_WEIGHT = 0.1  # lets motion move the pan to regions that the keyframe did not favour
PAN_SMOOTHING_SECONDS = 0.25
ACTIVITY_SMOOTHING_SECONDS = 0.3
VEHICLE_SMOOTHING_SECONDS = 0.8  # an engine's speed changes slowly
PHOTO_PAN_RAMP_SECONDS = 0.05
MIN_IMPACT_TAIL_SECONDS = 0.05  # from an impact to the end of its cue
GAIT_CLASSES = frozenset({"footsteps"})
VEHICLE_CLASSES = frozenset({"car", "engine", "race car", "truck", "bus", "tractor", "motorcycle", "boat"})


@dataclass(frozen=True)
class SourceMotion:
    """Times are seconds from the start of the tracked span. The default is a static source out of view."""

    times: np.ndarray = field(default_factory=lambda: np.zeros(1))  # (T,)
    # (T,) from -1 at the full frame's left edge to 1 at its right edge
    pan: np.ndarray = field(default_factory=lambda: np.zeros(1))
    # (T,) from 0 to 1, relative to its maximum; 1 throughout for a static source
    activity: np.ndarray = field(default_factory=lambda: np.ones(1))
    impact_times: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (N,)
    impact_strengths: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (N,) from 0 to 1
    frame_times: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (K,); K is 0 if it is not in view
    frame_embeddings: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # (K, D)


class SourceTracker:
    """It reads only `scenes`, so tracking an edited cue decodes nothing."""

    def __init__(self, scenes: SceneAnalysis, detections: Sequence[Detection]) -> None:
        self.scenes = scenes
        self.timeline = scenes.timeline
        self._detections = detections

    def track_source(self, sound_class: str, start: float, end: float) -> SourceMotion:
        """Return the motion of a class between two times. A source that is not in view is centred."""
        scenes = self.scenes
        segments = scenes.find_segments(start, end)
        is_visible = sound_class in scenes.classes and self._is_visible(sound_class, start, end)
        motion = SourceMotion()
        if sound_class in scenes.classes and get_role(sound_class) is not Role.ambience:
            positions = scenes.compute_positions(scenes.classes.index(sound_class), segments)
            if scenes.motion is None:
                motion = self._track_in_photos(positions, segments, start)
            elif len((span := scenes.motion.select_span(start, end)).times) > 1:
                motion = self._track_in_video(sound_class, positions, segments, span, (start, end))
        if not is_visible:
            return replace(motion, pan=np.zeros_like(motion.pan))
        frame_times = np.r_[0, scenes.edges[segments][1:] - start]
        return replace(motion, frame_times=frame_times, frame_embeddings=scenes.scores.embeddings[segments])

    def _is_visible(self, sound_class: str, start: float, end: float) -> bool:
        return any(
            detection.probabilities.get(sound_class, 0) >= MIN_VISIBLE_PROBABILITY
            for detection in self._detections
            if detection.start < end - EDGE_TOLERANCE_SECONDS
            and start + EDGE_TOLERANCE_SECONDS < detection.end
        )

    def _track_in_photos(self, positions: np.ndarray, segments: slice, start: float) -> SourceMotion:
        edges = self.scenes.edges[segments.start : segments.stop + 1] - start
        pans = [
            self._compute_pan(weights, index)
            for index, weights in enumerate(positions.sum(1), segments.start)
        ]
        times = np.column_stack([edges[:-1], edges[1:] - PHOTO_PAN_RAMP_SECONDS]).ravel()
        return SourceMotion(times, np.repeat(pans, 2), activity=np.ones(len(times)))

    def _track_in_video(
        self,
        sound_class: str,
        positions: np.ndarray,
        segments: slice,
        features: MotionFeatures,
        span: tuple[float, float],
    ) -> SourceMotion:
        start, end = span
        frame_rate = 1 / (features.times[1] - features.times[0])
        edges = self.scenes.edges[segments.start : segments.stop + 1]
        frame_positions = positions[edges[1:-1].searchsorted(features.times, "right")]
        speeds = features.region_speeds.astype(np.float32)
        smoothed_speeds = gaussian_filter1d(speeds, PAN_SMOOTHING_SECONDS * frame_rate, axis=0)
        weights = (frame_positions + UNIFORM_POSITION_WEIGHT / positions[0].size) * (
            smoothed_speeds + 2 * STATIC_SPEED
        ) ** 2
        pan = gaussian_filter1d(
            self._compute_pan(weights.sum(1), segments.start), PAN_SMOOTHING_SECONDS * frame_rate
        )
        source_speed = (speeds * frame_positions).sum((1, 2))
        smoothing_seconds = ACTIVITY_SMOOTHING_SECONDS
        if sound_class in VEHICLE_CLASSES:  # the camera may be in it, or follow it
            source_speed = source_speed + features.camera_speed
            smoothing_seconds = VEHICLE_SMOOTHING_SECONDS
        activity = _compute_activity(gaussian_filter1d(source_speed, smoothing_seconds * frame_rate))
        impacts = NO_IMPACTS
        if get_role(sound_class) is Role.struck:
            impacts = detect_impacts(features, SOUND_CLASSES[sound_class].timing, sound_class in GAIT_CLASSES)
        is_audible = impacts.times < end - MIN_IMPACT_TAIL_SECONDS
        return SourceMotion(
            features.times - start,
            pan,
            activity,
            impacts.times[is_audible] - start,
            impacts.strengths[is_audible],
        )

    def _compute_pan(self, weights: np.ndarray, segment_index: int) -> np.ndarray:
        """Return the centroid of (..., columns) weights, from -1 to 1 across the full frame."""
        box = self.scenes.crop_boxes[segment_index]
        column_count = weights.shape[-1]
        column_centers = box.left + box.width * (np.arange(column_count) + 0.5) / column_count
        return weights @ (2 * column_centers - 1) / weights.sum(-1)


def _compute_activity(speed: np.ndarray) -> np.ndarray:
    """Normalize the speed. The slower the source, the closer the result is to 1, since its flow is noise."""
    peak_speed = np.percentile(speed, 95)
    min_activity = np.interp(peak_speed, [STATIC_SPEED, ACTIVE_SPEED], [1, 0])
    return min_activity + (1 - min_activity) * (speed / max(peak_speed, STATIC_SPEED)).clip(0, 1)
