"""Follows faces through consecutive frames: detection on keyframes, and optical flow between them.

Flow moves a face rigidly, and each keyframe corrects a part of its drift, spread over the frames since the
previous keyframe. So landmarks are smooth in time and do not follow the lips.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
import scipy

from avdemo.features.shots import CUT_MIN_DIFFERENCE, CUT_MIN_RATIO
from avdemo.media import Clip, fit
from avdemo.media.video_decoder import Video
from avdemo.models.face_detector import MAX_FACE_OVERLAP, FaceLandmarkDetector
from avdemo.models.face_geometry import (
    compute_crop_transform,
    compute_face_centers,
    compute_face_sizes,
    suppress_overlaps,
    warp_crop,
)
from avdemo.models.lip_sync import MOUTH_FRAME_RATE

MAX_FRAME_PIXELS = 1920  # the longer side
KEYFRAME_INTERVAL = 5  # frames between refinements of the tracked faces
SEARCH_INTERVAL = 20  # frames between searches of the whole frame for new faces
FAST_SEARCH_INTERVAL = 10  # and while the mean change since the last search exceeds FAST_SEARCH_CHANGE
FAST_SEARCH_CHANGE = 5  # grey levels
MAX_MISSED_FRAMES = 20  # for which flow alone continues a track
MAX_TRACKED_FACES = 12
MIN_FACE_PIXELS = 14
MAX_MATCH_DISTANCE = 0.6  # in face sizes, with the logarithm of the size ratio as a third coordinate
DRIFT_GAIN = 0.35  # the fraction of a small difference from the detection that a keyframe corrects
FULL_CORRECTION_DISTANCE = 0.25  # in face sizes
FLOW_CROP_PIXELS = 64
FLOW_SIDE_IN_FACE_SIZES = 2.0
FLOW_POINTS = np.array([(x, y) for x in (24, 32, 40) for y in (22, 27, 32)], np.float32)  # brow to nose
THUMBNAIL_SIZE = (32, 18)


class TrackingFrame(NamedTuple):
    index: int  # type: ignore[assignment]  # its time is index / MOUTH_FRAME_RATE
    luma: np.ndarray
    get_rgb: Callable[[], np.ndarray]
    thumbnail: np.ndarray  # luma at THUMBNAIL_SIZE
    is_cut: bool  # it starts a shot


@dataclass(eq=False)
class Tracklet:
    """One face in consecutive frames of one shot."""

    first_index: int
    faces: list[np.ndarray]  # (7, 2) pixels for each frame
    detected_count: int = 1  # of frames, up to the last one in which the face was detected
    scores: list[float] = field(default_factory=list)  # of its detections
    appearances: list[np.ndarray] = field(default_factory=list)
    crops: list[np.ndarray] = field(default_factory=list)  # for each frame, from `crop_face`


def iter_tracking_frames(clip: Clip, frame_indices: range) -> Iterator[TrackingFrame]:
    """Decode a video's frames at the times `frame_indices` / MOUTH_FRAME_RATE."""
    video = clip.require_frames()
    assert isinstance(video, Video)
    size = fit(clip.width, clip.height, MAX_FRAME_PIXELS)
    frames = video.iter_luma_frames(np.array(frame_indices) / MOUTH_FRAME_RATE, size)
    step = max(1, max(size) // 256)
    previous_thumbnail = None
    differences = [0.0]
    for index, (luma, get_rgb) in zip(frame_indices, frames, strict=True):
        thumbnail = cv2.resize(luma[::step, ::step], THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        difference = 0.0 if previous_thumbnail is None else cv2.absdiff(thumbnail, previous_thumbnail).mean()
        is_cut = bool(difference > max(CUT_MIN_DIFFERENCE, CUT_MIN_RATIO * max(differences)))
        yield TrackingFrame(index, luma, get_rgb, thumbnail, is_cut)
        previous_thumbnail = thumbnail
        differences = [*differences[-3:], difference]  # several, since a low frame rate repeats frames


def track_faces(
    frames: Iterable[TrackingFrame],
    detector: FaceLandmarkDetector,
    crop_face: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> list[Tracklet]:
    """Return the tracklets of consecutive `frames`. `crop_face` takes a frame's luma and (5, 2) landmarks."""
    tracker = _FaceTracker(detector, crop_face)
    for frame in frames:
        tracker.add_frame(frame)
    tracker.end_shot()
    for tracklet in tracker.tracklets:
        del tracklet.faces[tracklet.detected_count :]
        del tracklet.crops[tracklet.detected_count :]
    return tracker.tracklets


def compute_face_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) distances between faces, in the units of MAX_MATCH_DISTANCE."""
    first_sizes = compute_face_sizes(first)[:, None].clip(min=1e-6)
    second_sizes = compute_face_sizes(second).clip(min=1e-6)
    distances = np.linalg.norm(compute_face_centers(first)[:, None] - compute_face_centers(second), axis=-1)
    return np.hypot(distances / np.maximum(first_sizes, second_sizes), np.log(first_sizes / second_sizes))


class _FaceTracker:
    def __init__(
        self, detector: FaceLandmarkDetector, crop_face: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> None:
        self.detector = detector
        self.crop_face = crop_face
        self.tracklets: list[Tracklet] = []
        self.active: list[Tracklet] = []
        self.previous_frame: TrackingFrame | None = None
        self.pending_frames: list[TrackingFrame] = []  # since the last keyframe
        self.searched_thumbnail: np.ndarray | None = None  # of the shot's last search

    def add_frame(self, frame: TrackingFrame) -> None:
        if frame.is_cut:
            self.end_shot()
        if self.previous_frame is not None:
            for tracklet in self.active:
                face = tracklet.faces[-1]
                tracklet.faces.append(face + _estimate_shift(self.previous_frame.luma, frame.luma, face))
        needs_search = self._needs_search(frame)
        if needs_search:
            self.searched_thumbnail = frame.thumbnail
        self.previous_frame = frame
        self.pending_frames.append(frame)
        if needs_search or frame.index % KEYFRAME_INTERVAL == 0:
            self._process_keyframe(needs_search)

    def end_shot(self) -> None:
        if self.pending_frames:
            self._process_keyframe(needs_search=False)
        self.active = []
        self.previous_frame = None
        self.searched_thumbnail = None

    def _needs_search(self, frame: TrackingFrame) -> bool:
        if self.searched_thumbnail is None or frame.index % SEARCH_INTERVAL == 0:
            return True
        is_due = frame.index % FAST_SEARCH_INTERVAL == 0
        return is_due and bool(
            cv2.absdiff(frame.thumbnail, self.searched_thumbnail).mean() > FAST_SEARCH_CHANGE
        )

    def _process_keyframe(self, needs_search: bool) -> None:
        frames = self.pending_frames
        self.pending_frames = []
        if not (needs_search or self.active):
            return
        image = frames[-1].get_rgb()
        faces, scores = self._detect_faces(image, needs_search)
        detected = self._match_detections(faces, scores, len(frames))
        if needs_search:
            self._start_tracklets(faces, scores, frames[-1].index, detected)
            self._embed_appearance(image, list(detected.values()))
        for tracklet in self.active:
            new_faces = tracklet.faces[len(tracklet.crops) :]
            for frame, face in zip(frames[-len(new_faces) :], new_faces, strict=True):
                tracklet.crops.append(self.crop_face(frame.luma, face[2:]))
        self.active = [
            tracklet
            for tracklet in self.active
            if len(tracklet.faces) - tracklet.detected_count < MAX_MISSED_FRAMES
        ]

    def _detect_faces(self, image: np.ndarray, needs_search: bool) -> tuple[np.ndarray, np.ndarray]:
        tracked_boxes = np.array([tracklet.faces[-1][:2] for tracklet in self.active]).reshape(-1, 2, 2)
        faces, scores = self.detector.refine_faces(image, tracked_boxes)
        is_confirmed = scores >= self.detector.config.tracking_threshold
        faces = faces[is_confirmed]
        scores = scores[is_confirmed]
        if needs_search:
            found = self.detector.detect_faces(image, excluded_faces=faces)
            faces = np.concatenate([faces, found.faces])
            scores = np.concatenate([scores, found.scores])
        indices = suppress_overlaps(faces, scores, MAX_FACE_OVERLAP)
        return faces[indices], scores[indices]

    def _match_detections(
        self, faces: np.ndarray, scores: np.ndarray, frame_count: int
    ) -> dict[int, Tracklet]:
        """Correct the last `frame_count` frames of each tracklet. Return the tracklets by detection index."""
        if not self.active:
            return {}
        distances = compute_face_distances(np.array([tracklet.faces[-1] for tracklet in self.active]), faces)
        detected = {}
        for row, column in zip(
            *scipy.optimize.linear_sum_assignment(distances.clip(max=MAX_MATCH_DISTANCE)), strict=True
        ):
            if distances[row, column] >= MAX_MATCH_DISTANCE:
                continue
            tracklet = detected[int(column)] = self.active[row]
            gain = max(DRIFT_GAIN, min(distances[row, column] / FULL_CORRECTION_DISTANCE, 1))
            correction = gain * (faces[column] - tracklet.faces[-1])
            for age in range(frame_count):
                tracklet.faces[-1 - age] = tracklet.faces[-1 - age] + correction * (1 - age / frame_count)
            tracklet.detected_count = len(tracklet.faces)
            tracklet.scores.append(float(scores[column]))
        return detected

    def _start_tracklets(
        self, faces: np.ndarray, scores: np.ndarray, frame_index: int, detected: dict[int, Tracklet]
    ) -> None:
        """Start one for each confident detection that is not in `detected`, largest first, and add it."""
        sizes = compute_face_sizes(faces)
        is_eligible = (scores >= self.detector.config.detection_threshold) & (sizes >= MIN_FACE_PIXELS)
        for index in np.argsort(-sizes).tolist():
            if is_eligible[index] and index not in detected and len(self.active) < MAX_TRACKED_FACES:
                detected[index] = Tracklet(frame_index, [faces[index]], scores=[float(scores[index])])
                self.active.append(detected[index])
                self.tracklets.append(detected[index])

    def _embed_appearance(self, image: np.ndarray, tracklets: list[Tracklet]) -> None:
        if tracklets:
            faces = np.array([tracklet.faces[-1] for tracklet in tracklets])
            for tracklet, embedding in zip(
                tracklets, self.detector.embed_appearance(image, faces), strict=True
            ):
                tracklet.appearances.append(embedding)


def _estimate_shift(previous_luma: np.ndarray, luma: np.ndarray, face: np.ndarray) -> np.ndarray:
    """Return the median (x, y) flow of the upper face in pixels, or zeros where it has no texture."""
    side = FLOW_SIDE_IN_FACE_SIZES * float(compute_face_sizes(face))
    transform = compute_crop_transform(compute_face_centers(face), side, FLOW_CROP_PIXELS)
    previous_crop, crop = (warp_crop(image, transform, FLOW_CROP_PIXELS) for image in (previous_luma, luma))
    points, status, _ = cv2.calcOpticalFlowPyrLK(
        previous_crop, crop, FLOW_POINTS, FLOW_POINTS.copy(), winSize=(11, 11), maxLevel=2
    )
    shifts = (points - FLOW_POINTS)[status.ravel() == 1]
    if not len(shifts):
        return np.zeros(2)
    shifts.sort(0)  # np.median's overhead is a fifth of this function's time
    return (shifts[(len(shifts) - 1) // 2] + shifts[len(shifts) // 2]) / 2 * side / FLOW_CROP_PIXELS
