"""A timeline as segments, each with the evidence for every sound class and for silence."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from avdemo.errors import InputError
from avdemo.features.base import THUMBNAIL_SIDE, concatenate_features
from avdemo.features.keyframes import KeyframeSequence
from avdemo.media import Clip, encode_jpeg, fit
from avdemo.media.borders import CropBox, crop_borders, get_crop_box
from avdemo.ontology.classes import ROOM_TONE, SOUND_CLASSES
from avdemo.ontology.prompt_embeddings import PromptEmbeddingsConfig
from avdemo.progress import Progress, check_cancelled, ignore_progress, scale_progress
from avdemo.runtime import Runtime
from avdemo.tasks.foley.detector_model import (
    IDLE_PROMPTS,
    NO_SCENE_PROMPTS,
    OBJECT_PROMPTS,
    ROOM_PROMPTS,
    SourceDetector,
    SourceDetectorConfig,
    get_detection_prompts,
)
from avdemo.tasks.foley.motion_features import MotionExtractor, MotionFeatures
from avdemo.tasks.foley.scene_features import PhotoSceneExtractor, PhotoSceneFeatures, VideoSceneExtractor
from avdemo.tasks.foley.timeline import VisualTimeline

STATIC_SPEED = 0.004  # frame widths a second
ACTIVE_SPEED = 0.05
MOTION_RADIUS_SECONDS = 0.5  # about a keyframe, within which motion weights its regions
EDGE_TOLERANCE_SECONDS = 0.002  # cues' times are rounded to milliseconds


@dataclass(frozen=True)
class SegmentScores:
    """The evidence in K segments for C classes."""

    embeddings: np.ndarray  # (K, D) float32 unit vectors
    class_logits: np.ndarray  # (K, C)
    object_logits: np.ndarray  # (K,) of a person or thing that makes no sound
    room_logits: np.ndarray  # (K,) of a setting without ambience
    no_scene_logits: np.ndarray  # (K,) of text, a chart or a blank frame
    best_prompt_logits: np.ndarray  # (K,)
    region_cosines: np.ndarray  # (K, rows, columns, C) float16, with the mean-centred class embeddings


class SceneScorer:
    def __init__(self, classes: Sequence[str], is_video: bool, runtime: Runtime) -> None:
        self.detector = SourceDetector.from_runtime(runtime)
        prompt_encoder = runtime.load_prompt_encoder()
        object_prompts = OBJECT_PROMPTS + IDLE_PROMPTS if is_video else OBJECT_PROMPTS
        groups = [*map(get_detection_prompts, classes), object_prompts, ROOM_PROMPTS, NO_SCENE_PROMPTS]
        self._group_starts = np.cumsum([0, *map(len, groups[:-1])])
        prompts = [prompt for group in groups for prompt in group]
        self._prompt_embeddings = self.detector.embed_prompts(prompts, prompt_encoder)
        self._cosine_biases = self.detector.compute_cosine_biases(self._prompt_embeddings)
        self._class_embeddings = runtime.features.memoize_value(
            (SceneScorer, tuple(classes), prompt_encoder.precomputed.digest),
            lambda: np.stack([prompt_encoder.compute_class_embedding(name) for name in classes]),
        )
        self._encoder = runtime.encoders.image

    def score_segments(
        self, embeddings: np.ndarray, regions: np.ndarray, region_speeds: np.ndarray | None = None
    ) -> SegmentScores:
        """Score (K, D) embeddings with their (K, h, w, D) regions. Regions that move count for more."""
        embeddings = embeddings.astype(np.float32)
        regions = regions.astype(np.float32)
        weighted_embeddings = embeddings
        if region_speeds is not None:
            weights = np.square(region_speeds)
            weights /= weights.sum((1, 2), keepdims=True) + ACTIVE_SPEED**2
            deviations = regions - regions.mean((1, 2), keepdims=True)
            motion_embeddings = np.einsum("khw,khwd->kd", weights, deviations)
            weighted_embeddings = embeddings + self.detector.config.motion_weight * motion_embeddings
        cosines = weighted_embeddings @ self._prompt_embeddings.T - self._cosine_biases
        logits = cosines * self._encoder.logit_scale + self._encoder.logit_bias
        group_logits = np.logaddexp.reduceat(logits, self._group_starts, axis=1)
        return SegmentScores(
            embeddings=embeddings,
            class_logits=group_logits[:, :-3],
            object_logits=group_logits[:, -3],
            room_logits=group_logits[:, -2],
            no_scene_logits=group_logits[:, -1],
            best_prompt_logits=logits.max(1),
            region_cosines=(regions @ self._class_embeddings.T).astype(np.float16),
        )


@dataclass(frozen=True, eq=False)
class SceneAnalysis:
    """A segment is a photo, or the frames that one keyframe represents."""

    timeline: VisualTimeline
    classes: list[str]
    edges: np.ndarray  # (K + 1,) seconds
    scores: SegmentScores
    crop_boxes: list[CropBox]  # of each segment's image, within the full frame
    motion: MotionFeatures | None  # None for photos
    config: SourceDetectorConfig
    prompt_config: PromptEmbeddingsConfig
    thumbnails: dict[int, bytes] = field(default_factory=dict)  # JPEG by segment; a photo's is added on use

    @cached_property
    def mean_embedding(self) -> np.ndarray:
        """The (D,) unit vector of the whole timeline."""
        embedding = np.diff(self.edges).astype(np.float32) @ self.scores.embeddings
        return embedding / np.linalg.norm(embedding)

    def find_segments(self, start: float, end: float) -> slice:
        """Return the segments that overlap the span: at least the nearest one."""
        inner_edges = self.edges[1:-1]
        first_index = int(inner_edges.searchsorted(start + EDGE_TOLERANCE_SECONDS))
        last_index = int(inner_edges.searchsorted(end - EDGE_TOLERANCE_SECONDS))
        return slice(first_index, max(first_index, last_index) + 1)

    def compute_positions(self, class_index: int, segments: slice) -> np.ndarray:
        """Return the class's (n, rows, columns) distribution over the regions of each segment."""
        cosines = self.scores.region_cosines[segments, ..., class_index].astype(np.float32)
        return softmax(self.prompt_config.source_position_logit_scale * cosines, axis=(1, 2))

    def get_thumbnail(self, time: float) -> bytes:
        index = self.find_segments(time, time).start
        if index not in self.thumbnails:
            photo = self.timeline.clips[index]
            size = fit(photo.width, photo.height, THUMBNAIL_SIDE)
            self.thumbnails[index] = encode_jpeg(next(photo.frames(size=size)).pixels)
        return self.thumbnails[index]


class _Segments(NamedTuple):
    edges: np.ndarray
    scores: list[SegmentScores]
    crop_boxes: list[CropBox]
    motion: MotionFeatures | None
    thumbnails: dict[int, bytes]


def analyze_scenes(
    timeline: VisualTimeline,
    supported_classes: Collection[str],
    runtime: Runtime,
    progress: Progress = ignore_progress,
) -> SceneAnalysis:
    """Score the ontology's classes, and any custom ones in `supported_classes`."""
    classes = [name for name in dict.fromkeys([*SOUND_CLASSES, *supported_classes]) if name != ROOM_TONE]
    scorer = SceneScorer(classes, bool(timeline.video), runtime)
    if timeline.video:
        segments = _score_video(crop_borders(timeline.video), scorer, runtime, progress)
    else:
        segments = _score_photos(timeline, scorer, runtime, progress)
    return SceneAnalysis(
        timeline=timeline,
        classes=classes,
        edges=segments.edges,
        scores=concatenate_features(segments.scores),
        crop_boxes=segments.crop_boxes,
        motion=segments.motion,
        config=scorer.detector.config,
        prompt_config=runtime.load_prompt_encoder().precomputed.config,
        thumbnails=segments.thumbnails,
    )


def average_region_speeds(motion: MotionFeatures, times: np.ndarray) -> np.ndarray:
    """Return the (K, rows, columns) mean speeds about K frame times."""
    spans = [motion.select_span(time - MOTION_RADIUS_SECONDS, time + MOTION_RADIUS_SECONDS) for time in times]
    return np.stack([span.region_speeds.mean(0, np.float32) for span in spans])


def _score_video(video: Clip, scorer: SceneScorer, runtime: Runtime, progress: Progress) -> _Segments:
    """Each chunk's regions are reduced to scores at once, since they are several times as large."""
    store = runtime.features
    motion = concatenate_features(
        list(store.iter_chunks(MotionExtractor(), video, scale_progress(progress, 0, 0.4)))
    )
    sparse_chunks = []
    scores = []
    for chunk in store.iter_chunks(VideoSceneExtractor(), video, scale_progress(progress, 0.4, 1)):
        region_speeds = average_region_speeds(motion, chunk.sparse.keyframe_times)
        scores.append(scorer.score_segments(chunk.sparse.keyframe_embeddings, chunk.regions, region_speeds))
        sparse_chunks.append(chunk.sparse)
    keyframes = KeyframeSequence.from_features(
        concatenate_features(sparse_chunks), None, video.start, video.end
    )
    thumbnails = dict(enumerate(map(bytes, keyframes.thumbnails)))
    return _Segments(keyframes.edges, scores, [get_crop_box(video)] * len(thumbnails), motion, thumbnails)


def _score_photos(
    timeline: VisualTimeline, scorer: SceneScorer, runtime: Runtime, progress: Progress
) -> _Segments:
    photos = []
    for photo in timeline.clips:
        check_cancelled()
        photos.append(crop_borders(photo))
    scores = []
    for features in _extract_photos(photos, runtime):
        scores.append(scorer.score_segments(features.embedding[None], features.regions[None]))
        progress(len(scores) / len(photos))
    return _Segments(timeline.edges, scores, [*map(get_crop_box, photos)], None, {})


def _extract_photos(photos: Sequence[Clip], runtime: Runtime) -> Iterator[PhotoSceneFeatures]:
    for result in runtime.features.extract_many(PhotoSceneExtractor(), photos):
        if isinstance(result, InputError):
            raise result
        yield result
