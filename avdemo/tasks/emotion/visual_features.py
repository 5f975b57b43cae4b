"""Cached features of each segment's scene, and of each of its faces."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np

from avdemo.features.base import THUMBNAIL_SIDE, Arrays, ChunkSpec, FeatureExtractor, PreparedChunk
from avdemo.features.batching import ImageRequest
from avdemo.features.shots import MIN_PIXEL_CHANGE
from avdemo.features.speech_embeddings import get_frame_range
from avdemo.media import Clip, encode_jpeg, fit
from avdemo.media.borders import get_crop_box
from avdemo.media.video_decoder import Video
from avdemo.models.base import EncoderRole, Encoders, ImageEmbeddings, ImageOutput
from avdemo.models.lip_sync import MOUTH_FRAME_RATE
from avdemo.tasks.emotion.face_motion import (
    MOTION_DIM,
    MOTION_FRAME_STEP,
    crop_upright_face,
    describe_motion,
)
from avdemo.tasks.emotion.faces import SegmentFace, crop_face
from avdemo.tasks.emotion.segments import compute_segment_centers

SEGMENTS_PER_CHUNK = 8
MAX_FRAME_SIDE_PIXELS = 1280
FACE_BAND_COUNT = 5  # horizontal bands of a face crop, from brow to chin
FACE_GRID_SIZE = (10, 10)  # patches; the rows are a multiple of FACE_BAND_COUNT
SCENE_GRID_SIZE = (12, 12)
CROPS_PER_INTERVAL = 2  # on average; among more faces, each embedding serves several intervals
MAX_KEYFRAME_INTERVAL = 4  # segments that share one scene embedding
CHANGE_GRID_SIZE = (16, 12)  # columns and rows of cells
MAX_CHANGED_FRACTION = 0.2  # of the cells; above it, a frame's scene is embedded again
MAX_OCCLUDED_FRACTION = 0.5  # of the frame; where faces cover more, there is no scene
OUTLINE_COLOR = (255, 255, 255)

type DecodedFrame = tuple[np.ndarray, Callable[[], np.ndarray]]  # its luma, and a function for its RGB


@dataclass(frozen=True)
class VisualFeatures:
    """Of N segments with M faces in all, in the order of `find_segment_faces`."""

    scenes: np.ndarray  # (N, image_dim) float16
    scene_presence: np.ndarray  # (N,) from 0 to 1
    thumbnails: np.ndarray  # (N,) JPEG bytes, with the faces outlined
    faces: np.ndarray  # (M, (1 + FACE_BAND_COUNT) * image_dim) float16
    motion: np.ndarray  # (M, MOTION_DIM)


@dataclass(frozen=True)
class VisualSampling:
    """Selects the images that are encoded."""

    face_crop_scale: float  # of the box's mean side
    min_interval: int  # segments between two encoded crops of one person, and between two scenes
    close_up_fraction: float | None  # of the frame's shorter side; a larger face leaves no scene


class SegmentLayout:
    """The segments of a video with their faces. A photo has one segment."""

    def __init__(self, edges: np.ndarray, faces: Sequence[SegmentFace]) -> None:
        self.centers = compute_segment_centers(edges)
        self.faces: list[list[SegmentFace]] = [[] for _ in self.centers]
        for face in faces:
            self.faces[face.segment_index].append(face)

    def __repr__(self) -> str:
        """Part of the cache key. Each chunk's identity has its own part of the content."""
        return "SegmentLayout"


@dataclass(frozen=True)
class VisualExtractor(FeatureExtractor[VisualFeatures]):
    """Pass a clip from `crop_borders`. The cache does not depend on the audio, or on who speaks."""

    name = "emotion-visual"
    version = 3
    encoder_roles = (EncoderRole.image,)

    layout: SegmentLayout
    sampling: VisualSampling

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        scene_frames = (self.layout.centers * MOUTH_FRAME_RATE).astype(int)
        if isinstance(clip.picture, Video):
            frames = get_frame_range(clip)
            scene_frames = scene_frames.clip(frames.start, frames.stop - 1)
        identities = [
            (frame, *(face.geometry_digest for face in faces))
            for frame, faces in zip(scene_frames.tolist(), self.layout.faces, strict=True)
        ]
        return [
            ChunkSpec(tuple(identities[start:][:SEGMENTS_PER_CHUNK]), self.layout.centers[start:][:1])
            for start in range(0, len(identities), SEGMENTS_PER_CHUNK)
        ]

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        scene_frames = [identity[0] for chunk in chunks[start_index:] for identity in chunk.identity]
        segment_faces = self.layout.faces[start_index * SEGMENTS_PER_CHUNK :]
        frame_lists = list(map(_list_frame_indices, scene_frames, segment_faces))
        decoded_frames = _decode_frames(clip, [index for indices in frame_lists for index in indices])
        segments = zip(scene_frames, segment_faces, frame_lists, strict=True)
        for chunk in chunks[start_index:]:
            inputs = _ChunkInputs(clip, self.sampling)
            for _ in chunk.identity:
                scene_frame, faces, frame_indices = next(segments)
                inputs.add_segment(scene_frame, faces, zip(frame_indices, decoded_frames, strict=False))
            requests = [
                ImageRequest(inputs.scene_images, SCENE_GRID_SIZE),
                ImageRequest(inputs.face_crops, FACE_GRID_SIZE, ImageOutput.part_tokens),
            ]
            yield PreparedChunk(requests, inputs.build_arrays)

    def build_features(self, arrays: Arrays) -> VisualFeatures:
        return VisualFeatures(**arrays)


@dataclass
class _ChunkInputs:
    """Collects the images that one chunk needs encoded, and the features that need no encoder."""

    clip: Clip
    sampling: VisualSampling
    scene_images: list[np.ndarray] = field(default_factory=list)
    face_crops: list[np.ndarray] = field(default_factory=list)
    _scene_rows: list[int] = field(default_factory=list)  # in `scene_images`; -1 without a scene
    _scene_presence: list[float] = field(default_factory=list)
    _thumbnails: list[bytes] = field(default_factory=list)
    _face_rows: list[int] = field(default_factory=list)  # in `face_crops`
    _motion: list[np.ndarray] = field(default_factory=list)
    _keyframe_thumbnail: np.ndarray | None = None
    _last_crops: dict[int, tuple[int, int]] = field(default_factory=dict)  # by person: its segment and row

    def add_segment(
        self, scene_frame: int, faces: list[SegmentFace], frames: Iterator[tuple[int, DecodedFrame]]
    ) -> None:
        crop_box = get_crop_box(self.clip)
        points = [
            (face.points - (crop_box.left, crop_box.top)) / (crop_box.width, crop_box.height)
            for face in faces
        ]
        images = {}
        motion_crops = defaultdict[int, list[np.ndarray]](list)
        for frame_index, (luma, get_rgb) in frames:
            if frame_index in (scene_frame, *(face.center_frame for face in faces)):
                images[frame_index] = get_rgb()
            for rank, face in enumerate(faces):
                if frame_index in _get_motion_frames(face):
                    face_pixels = points[rank][frame_index - face.first_frame] * luma.shape[::-1]
                    motion_crops[rank].append(crop_upright_face(luma, face_pixels))
        frame_size = np.array(images[scene_frame].shape[1::-1])
        boxes = np.array([rows[len(rows) // 2, :2].clip(0, 1) for rows in points]).reshape(-1, 2, 2)
        for rank, face in enumerate(faces):
            crop = crop_face(
                images[face.center_frame], boxes[rank] * frame_size, self.sampling.face_crop_scale
            )
            self._add_crop(face, crop, len(faces))
            self._motion.append(describe_motion(np.array(motion_crops[rank]), points[rank] * frame_size))
        self._add_scene(images[scene_frame], boxes)

    def build_arrays(self, scenes: ImageEmbeddings, faces: ImageEmbeddings) -> Arrays:
        """A face's features are its pooled embedding, then the mean part token of each horizontal band."""
        image_dim = faces.pooled.shape[1]
        tokens_per_band = FACE_GRID_SIZE[0] * FACE_GRID_SIZE[1] // FACE_BAND_COUNT
        tokens = faces.part_tokens.reshape(-1, FACE_BAND_COUNT, tokens_per_band, image_dim)
        bands = tokens.mean(2, np.float32).reshape(-1, FACE_BAND_COUNT * image_dim)
        return {
            "scenes": np.pad(scenes.pooled, ((0, 1), (0, 0)))[self._scene_rows],
            "scene_presence": np.array(self._scene_presence, np.float32),
            "thumbnails": np.array(self._thumbnails),
            "faces": np.hstack([faces.pooled, bands]).astype(np.float16)[self._face_rows],
            "motion": np.array(self._motion, np.float32).reshape(-1, MOTION_DIM),
        }

    def _add_crop(self, face: SegmentFace, crop: np.ndarray, face_count: int) -> None:
        """Reuse the person's previous crop if it is unchanged or recent. Crowded frames sample less often."""
        if face.person_index in self._last_crops:
            segment_index, row = self._last_crops[face.person_index]
            interval = self.sampling.min_interval * face_count / CROPS_PER_INTERVAL
            is_recent = face.segment_index - segment_index < max(interval, self.sampling.min_interval)
            if is_recent or cv2.norm(crop, self.face_crops[row], cv2.NORM_INF) <= MIN_PIXEL_CHANGE:
                self._face_rows.append(row)
                return
        self._last_crops[face.person_index] = (face.segment_index, len(self.face_crops))
        self._face_rows.append(len(self.face_crops))
        self.face_crops.append(crop)

    def _add_scene(self, image: np.ndarray, boxes: np.ndarray) -> None:
        size = fit(image.shape[1], image.shape[0], THUMBNAIL_SIDE)
        thumbnail = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        self._thumbnails.append(_encode_thumbnail(thumbnail, boxes))
        occluded_fraction = np.ptp(boxes, axis=1).prod(1).sum()
        if occluded_fraction > MAX_OCCLUDED_FRACTION or self._is_close_up(boxes, np.array(size)):
            self._scene_presence.append(0)
            self._scene_rows.append(-1)
            return
        if self._needs_keyframe(thumbnail):
            self._keyframe_thumbnail = thumbnail
            self.scene_images.append(image)
        self._scene_presence.append(1 - occluded_fraction)
        self._scene_rows.append(len(self.scene_images) - 1)

    def _is_close_up(self, boxes: np.ndarray, frame_size: np.ndarray) -> bool:
        fraction = self.sampling.close_up_fraction
        face_sides = np.ptp(boxes * frame_size, axis=1).mean(1)
        return fraction is not None and face_sides.max(initial=0) > fraction * frame_size.min()

    def _needs_keyframe(self, thumbnail: np.ndarray) -> bool:
        if self._keyframe_thumbnail is None:
            return True
        keyframe_age = len(self._scene_rows) - self._scene_rows.index(len(self.scene_images) - 1)
        if keyframe_age < self.sampling.min_interval:
            return False
        difference = cv2.absdiff(thumbnail, self._keyframe_thumbnail).mean(2)
        is_changed = cv2.resize(difference, CHANGE_GRID_SIZE, interpolation=cv2.INTER_AREA) > MIN_PIXEL_CHANGE
        is_expired = self._scene_rows.count(len(self.scene_images) - 1) >= MAX_KEYFRAME_INTERVAL
        return is_changed.mean() > (0 if is_expired else MAX_CHANGED_FRACTION)


def _get_motion_frames(face: SegmentFace) -> range:
    """They are on a fixed grid, so that simultaneous faces share them."""
    start = face.first_frame + -face.first_frame % MOTION_FRAME_STEP
    return range(start, face.first_frame + len(face.points), MOTION_FRAME_STEP)


def _list_frame_indices(scene_frame: int, faces: list[SegmentFace]) -> list[int]:
    face_frames = {index for face in faces for index in (face.center_frame, *_get_motion_frames(face))}
    return sorted({scene_frame, *face_frames})


def _decode_frames(clip: Clip, frame_indices: list[int]) -> Iterator[DecodedFrame]:
    source = clip.require_frames()
    size = fit(clip.width, clip.height, MAX_FRAME_SIDE_PIXELS)
    times = np.array(frame_indices) / MOUTH_FRAME_RATE
    if isinstance(source, Video):
        return source.iter_luma_frames(times, size)
    return (
        (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), partial(np.asarray, image))
        for image in source.pixels(times, size)
    )


def _encode_thumbnail(thumbnail: np.ndarray, boxes: np.ndarray) -> bytes:
    outlined = thumbnail.copy()
    for top_left, bottom_right in (boxes * thumbnail.shape[1::-1]).round().astype(int).tolist():
        cv2.rectangle(outlined, top_left, bottom_right, OUTLINE_COLOR)
    return encode_jpeg(outlined)
