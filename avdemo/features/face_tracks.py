"""The cached face feature: each chunk's tracklets, with their landmarks, appearance and lip embeddings."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np

from avdemo.core.concurrency import limit_native_threads
from avdemo.errors import InputError
from avdemo.features.base import Arrays, ChunkSpec, FeatureExtractor, PreparedChunk
from avdemo.features.face_tracking import (
    KEYFRAME_INTERVAL,
    TrackingFrame,
    Tracklet,
    iter_tracking_frames,
    track_faces,
)
from avdemo.features.mouth_crops import crop_mouth
from avdemo.features.speech_embeddings import get_frame_range
from avdemo.media import Clip, MediaType
from avdemo.media.borders import uncrop_points
from avdemo.models.base import Encoders
from avdemo.models.face_detector import APPEARANCE_DIM, FaceLandmarkDetector
from avdemo.models.face_geometry import FACE_POINT_COUNT
from avdemo.models.lip_sync import CONTEXT_FRAMES, MOUTH_FRAME_RATE, LipSyncModel

CHUNK_FRAMES = 4 * MOUTH_FRAME_RATE
MARGIN_FRAMES = max(KEYFRAME_INTERVAL, CONTEXT_FRAMES)  # tracked on each side of a chunk, and then dropped
MIN_TRACKLET_FRAMES = KEYFRAME_INTERVAL + 1  # a face that was detected only once is probably false
CONFIRMATION_QUANTILE = 0.75


@dataclass(frozen=True, eq=False)
class FaceSegment:
    """One face in T consecutive frames of one shot and one chunk."""

    first_index: int  # frame k is at k / MOUTH_FRAME_RATE on the source's clock
    faces: np.ndarray  # (T, 7, 2) as in `face_geometry`, in fractions of the uncropped frame
    lip_embeddings: np.ndarray  # float16 (T, embedding_dim)
    appearance: np.ndarray  # (APPEARANCE_DIM,) a unit vector

    @property
    def frame_range(self) -> range:
        return range(self.first_index, self.first_index + len(self.faces))

    @property
    def boxes(self) -> np.ndarray:
        """(T, 4) left, top, right and bottom, within the frame."""
        return self.faces[:, :2].reshape(-1, 4).clip(0, 1)


@dataclass(frozen=True, eq=False)
class FaceChunk:
    frame_range: range
    segments: list[FaceSegment]  # by first frame, and then from left to right
    cut_indices: np.ndarray  # the frames that start a shot


@dataclass(frozen=True)
class FaceTrackExtractor(FeatureExtractor[FaceChunk]):
    """Tracking restarts for each chunk, so a chunk does not depend on where decoding started.

    Pass a clip from `crop_borders`. `PersonLinker` joins the segments into people.
    """

    detector: FaceLandmarkDetector
    lip_model: LipSyncModel

    name = "face-tracks"
    version = 2
    encoder_roles = ()

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        require_video(clip)
        frames = get_frame_range(clip)
        source_frame_count = round(clip.source_duration * MOUTH_FRAME_RATE)
        chunks = []
        for grid_start in range(frames.start - frames.start % CHUNK_FRAMES, frames.stop, CHUNK_FRAMES):
            start = max(grid_start, frames.start)
            stop = min(grid_start + CHUNK_FRAMES, frames.stop)
            margin_start = max(start - MARGIN_FRAMES, 0)
            margin_stop = max(min(stop + MARGIN_FRAMES, source_frame_count), stop)
            identity = (start, stop, margin_start, margin_stop, clip.visual_id, self.lip_model.digest)
            chunks.append(ChunkSpec(identity, np.array([start / MOUTH_FRAME_RATE])))
        return chunks

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        decoded_frames = iter_tracking_frames(
            clip, range(chunks[start_index].identity[2], chunks[-1].identity[3])
        )
        recent_frames = deque[TrackingFrame](maxlen=2 * MARGIN_FRAMES)
        cut_indices: list[int] = []

        def iter_recorded_frames() -> Iterator[TrackingFrame]:
            for frame in decoded_frames:
                recent_frames.append(frame)
                if frame.is_cut:
                    cut_indices.append(frame.index)
                yield frame

        new_frames = iter_recorded_frames()
        for chunk in chunks[start_index:]:
            start, stop, margin_start, margin_stop = chunk.identity[:4]
            reused_frames = [frame for frame in recent_frames if frame.index >= margin_start]
            frames = islice(chain(reused_frames, new_frames), margin_stop - margin_start)
            with limit_native_threads():
                tracklets = track_faces(frames, self.detector, crop_mouth)
            min_length = min(MIN_TRACKLET_FRAMES, margin_stop - margin_start)
            tracklets = [
                tracklet
                for tracklet in tracklets
                if len(tracklet.faces) >= min_length and self._is_confirmed(tracklet)
            ]
            frame_size = np.array(recent_frames[-1].luma.shape[::-1])
            cuts = np.array([index for index in cut_indices if start <= index < stop], int)
            yield PreparedChunk(
                [], partial(self._build_arrays, clip, range(start, stop), tracklets, frame_size, cuts)
            )

    def build_features(self, arrays: Arrays) -> FaceChunk:
        edges = np.cumsum([0, *arrays["lengths"]])
        segments = [
            FaceSegment(
                int(index), arrays["faces"][start:stop], arrays["lip_embeddings"][start:stop], appearance
            )
            for index, start, stop, appearance in zip(
                arrays["first_indices"], edges[:-1], edges[1:], arrays["appearances"], strict=True
            )
        ]
        segments.sort(key=lambda segment: (segment.first_index, segment.faces[0, 0, 0]))
        return FaceChunk(range(*arrays["frame_range"].tolist()), segments, arrays["cut_indices"])

    def _is_confirmed(self, tracklet: Tracklet) -> bool:
        config = self.detector.config
        upper_score = np.quantile(tracklet.scores, CONFIRMATION_QUANTILE)
        return bool(
            upper_score >= config.confirmation_threshold and max(tracklet.scores) >= config.peak_threshold
        )

    def _build_arrays(
        self,
        clip: Clip,
        frame_range: range,
        tracklets: list[Tracklet],
        frame_size: np.ndarray,
        cuts: np.ndarray,
    ) -> Arrays:
        first_indices = []
        faces = [np.empty((0, FACE_POINT_COUNT, 2))]
        lip_embeddings = [np.empty((0, self.lip_model.config.embedding_dim))]
        appearances = []
        for tracklet in tracklets:
            rows = slice(
                *(max(index - tracklet.first_index, 0) for index in (frame_range.start, frame_range.stop))
            )
            if tracklet.faces[rows]:
                first_indices.append(tracklet.first_index + rows.start)
                faces.append(np.array(tracklet.faces[rows]))
                lip_embeddings.append(self.lip_model.embed_mouths(np.array(tracklet.crops))[rows])
                appearance = np.mean(tracklet.appearances, 0)
                appearances.append(appearance / np.linalg.norm(appearance))
        return {
            "frame_range": np.array([frame_range.start, frame_range.stop]),
            "cut_indices": cuts,
            "first_indices": np.array(first_indices, int),
            "lengths": np.array([len(rows) for rows in faces[1:]], int),
            "faces": uncrop_points(np.concatenate(faces) / frame_size, clip).astype(np.float32),
            "lip_embeddings": np.concatenate(lip_embeddings).astype(np.float16),
            "appearances": np.array(appearances, np.float32).reshape(-1, APPEARANCE_DIM),
        }


def require_video(clip: Clip) -> None:
    clip.require_frames()
    if clip.media_type is not MediaType.video:
        raise InputError(f"{clip.name} is a photo, and face tracks need motion; choose a video.")
