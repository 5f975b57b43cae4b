"""The faces of each segment, from the shared face tracks, and the crop of a face."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from avdemo.features.active_speaker import SpeakerSegment, SpeakerTracker
from avdemo.features.face_tracking import MAX_FRAME_PIXELS
from avdemo.features.speech_embeddings import get_frame_range
from avdemo.media import Clip, MediaType, fit
from avdemo.media.borders import crop_borders, uncrop_points
from avdemo.models.face_detector import FaceDetections, FaceLandmarkDetector
from avdemo.models.face_geometry import build_square_boxes, compute_face_centers, compute_face_sizes
from avdemo.models.lip_sync import MOUTH_FRAME_RATE, LipSyncModel
from avdemo.progress import Progress
from avdemo.runtime import Runtime

MAX_FACE_COUNT = 6  # in one segment; the largest are kept
MIN_FACE_PIXELS = 20  # side below which no expression is visible
MIN_VISIBLE_FRACTION = 0.3  # of a segment
LISTENER_PRIORITY = 0.1  # of a silent face, relative to a speaking one of its size
CLOSE_UP_FRACTIONS = np.array([0.7, 0.85, 1.0])  # of a photo's shorter side
MAX_FACE_CROP_PIXELS = 128  # a photo up to this size is probably a face crop, and needs less evidence
CROP_PIXELS = 160


@dataclass(frozen=True, eq=False)
class SegmentFace:
    """One person's face in consecutive frames of one segment."""

    segment_index: int
    person_index: int  # as in `track_speakers`
    first_frame: int  # frame k is at k / MOUTH_FRAME_RATE on the source's clock; 0 in a photo
    points: np.ndarray  # (K, 7, 2) as in `face_geometry`, in fractions of the uncropped frame
    pixel_size: float  # the side of its box in the source
    speaking: float  # the fraction of the segment's voice that is this person's

    @property
    def center_frame(self) -> int:
        return self.first_frame + len(self.points) // 2

    @property
    def box(self) -> np.ndarray:
        """Left, top, right and bottom in `center_frame`, within the frame."""
        return self.points[len(self.points) // 2, :2].ravel().clip(0, 1)

    @property
    def priority(self) -> float:
        """Its weight among simultaneous faces, in the prediction for the whole clip."""
        return self.pixel_size**2 * (LISTENER_PRIORITY + self.speaking)

    @cached_property
    def geometry_digest(self) -> str:
        """Identifies all that visual features depend on, which excludes `speaking`."""
        identity = f"{self.person_index} {self.first_frame}".encode()
        return hashlib.blake2s(identity + self.points.tobytes(), digest_size=8).hexdigest()


def find_segment_faces(
    runtime: Runtime, clip: Clip, edges: np.ndarray, progress: Progress
) -> list[SegmentFace]:
    """Return the faces by segment, and then largest first. A photo's are all in segment 0."""
    detector = runtime.load_model(FaceLandmarkDetector)
    if clip.media_type is not MediaType.video:
        return _select_faces(_detect_photo_faces(detector, clip))
    tracker = SpeakerTracker(runtime.features, clip, detector, runtime.load_model(LipSyncModel))
    frames = get_frame_range(clip)
    inner_bounds = np.ceil(edges[1:-1] * MOUTH_FRAME_RATE).astype(int).tolist()
    faces = []
    for index, (start, stop) in enumerate(
        zip([frames.start, *inner_bounds], [*inner_bounds, frames.stop], strict=True)
    ):
        tracks = tracker.read_segments(start, stop)
        faces += _select_faces(list(_cut_tracks(clip, tracks, index, range(start, stop))))
        progress((stop - frames.start) / len(frames))
    return faces


def crop_face(image: np.ndarray, box: np.ndarray, scale: float) -> np.ndarray:
    """Return a square of `scale` times the mean side of `box`, with replicate padding.

    `box` has (2, 2) corners in pixels, and the square has the same centre.
    """
    side = max(1, round(scale * np.ptp(box, axis=0).mean()))
    crop = cv2.getRectSubPix(image, (side, side), (box.mean(0) - 0.5).tolist())
    interpolation = cv2.INTER_CUBIC if side < CROP_PIXELS else cv2.INTER_AREA
    return cv2.resize(crop, (CROP_PIXELS, CROP_PIXELS), interpolation=interpolation)


def _select_faces(faces: list[SegmentFace]) -> list[SegmentFace]:
    faces = [face for face in faces if face.pixel_size >= MIN_FACE_PIXELS]
    return sorted(faces, key=lambda face: -face.pixel_size)[:MAX_FACE_COUNT]


def _measure_face(clip: Clip, points: np.ndarray) -> float:
    return float(compute_face_sizes(points * (clip.width, clip.height)).mean())


def _detect_photo_faces(detector: FaceLandmarkDetector, clip: Clip) -> list[SegmentFace]:
    """People are numbered from left to right. Audio is attributed only to a photo's single face."""
    cropped_clip = crop_borders(clip)
    size = fit(cropped_clip.width, cropped_clip.height, MAX_FRAME_PIXELS)
    image = next(cropped_clip.require_frames().pixels(np.zeros(1), size))
    faces, scores = detector.detect_faces(image)
    threshold = detector.config.detection_threshold
    if scores.max(initial=0) < threshold:
        faces, scores = _detect_close_up(detector, image)
        if max(size) <= MAX_FACE_CROP_PIXELS:
            threshold = detector.config.tracking_threshold
    faces = uncrop_points(faces[scores >= threshold] / size, cropped_clip)
    faces = faces[compute_face_centers(faces)[:, 0].argsort(), None].astype(np.float32)
    return [
        SegmentFace(0, index, 0, points, _measure_face(clip, points), float(len(faces) == 1))
        for index, points in enumerate(faces)
    ]


def _detect_close_up(detector: FaceLandmarkDetector, image: np.ndarray) -> FaceDetections:
    """Score a face that fills the image, which the detector's proposal stage often misses."""
    size = np.array(image.shape[1::-1])
    centers = np.tile(size / 2, (len(CLOSE_UP_FRACTIONS), 1))
    faces, _ = detector.refine_faces(image, build_square_boxes(centers, size.min() * CLOSE_UP_FRACTIONS))
    faces, scores = detector.refine_faces(image, faces)
    return FaceDetections(faces[[scores.argmax()]], scores[[scores.argmax()]])


def _cut_tracks(
    clip: Clip, tracks: list[SpeakerSegment], segment_index: int, frames: range
) -> Iterator[SegmentFace]:
    """Yield each person's longest run within `frames`."""
    for person_index in sorted({track.person_index for track in tracks}):
        runs = []
        speaking_frames = 0.0
        for track in tracks:
            if track.person_index == person_index:
                first_index = track.face.first_index
                rows = slice(max(frames.start - first_index, 0), frames.stop - first_index)
                runs.append((first_index + rows.start, track.face.faces[rows]))
                speaking_frames += track.posterior[rows].sum().item()
        first_frame, points = max(runs, key=lambda run: len(run[1]))
        if len(points) >= MIN_VISIBLE_FRACTION * len(frames):
            speaking = speaking_frames / len(frames)
            size = _measure_face(clip, points)
            yield SegmentFace(segment_index, person_index, first_frame, points, size, speaking)
