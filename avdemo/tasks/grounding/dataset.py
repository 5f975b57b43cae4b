"""Training examples: from labelled videos, joined videos, rated captions, and synthetic similarity."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from avdemo.core.vectors import normalize_vectors
from avdemo.features.keyframes import MOTION_RATE, get_crop_stride
from avdemo.features.sparse_video import CANDIDATE_SECONDS, KEYFRAME_SECONDS
from avdemo.models.base import ImageTextEncoder
from avdemo.models.uboco import EventEncoder
from avdemo.tasks.grounding.captioned_videos import CAPTION_SECONDS, CaptionedQuery, CaptionEmbeddings
from avdemo.tasks.grounding.model import GroundingConfig
from avdemo.tasks.grounding.moment import Span
from avdemo.tasks.grounding.proposals import CUT_STRENGTH, QuerySimilarity, Region, VideoIndex
from avdemo.tasks.grounding.window_features import (
    MAX_WHOLE_CLIP_SECONDS,
    WindowFeatures,
    compute_coverage,
    compute_window_features,
    get_step_centers,
    get_step_edges,
    select_window,
)
from avdemo.training.moment_dataset import MomentQuery, VideoKeyframes, join_excerpts

SEQUENCE_LENGTH_RANGE = (2, 10)  # videos
REPEAT_PROBABILITY = 0.2  # that a sequence contains one video twice
MIN_TARGET_OVERLAP = 0.3  # of the shorter of a labelled span and a window, for the span to be a target
DEFAULT_RATING = 0.7  # of a step in a labelled span that has no saliency score
MAX_RATING = 4
MIN_CROP_CAPTIONS = 20

# The distributions of synthetic examples were set by inspecting real validation videos. An offset is the
# increase during the action, in standard deviations of the noise, as the mean and deviation of a normal.
SIMILARITY_OFFSET = (1.2, 0.7)
MOTION_OFFSET = (0.4, 0.7)
MOTION_NOISE_RANGE = (0.2, 0.7)
SALIENT_PROBABILITY = 0.15  # of a much larger offset, as when an object comes into view
SALIENT_OFFSET_RANGE = (2.5, 6)
WINDOW_JITTER = 0.12  # of the ends of the offset, as a fraction of the window's duration
MIN_SYNTHETIC_SECONDS = 4
SYNTHETIC_DIM = 12
EMBEDDING_JUMP_RANGE = (0.2, 1.2)
VISIBLE_EDGE_PROBABILITY = 0.3  # within a real shot, most changes of content are not the ends of the action
MAX_NOISE = 40.0  # in a very short clip the smoothed noise is constant, and normalizing it would overflow

_NOUN_PHRASE = r"(?:an?|the|some|two|their|his|her)(?: (?!\w+ing\b|(?:is|are|and|to)\b)[a-z]+){1,2}"
OBJECT_PHRASE = re.compile(
    rf"\b{_NOUN_PHRASE}(?: (?:on|in|with|of|at|near) {_NOUN_PHRASE})?(?=\.?$| (?:is|are) )"
)
SUBJECT_PHRASE = re.compile(
    r"^(?:(?:an?|the|one|another) )?(?:person|man|woman|girl|guy) (?:is |was )?", re.IGNORECASE
)


class GroundingExample(NamedTuple):
    features: WindowFeatures
    text: str
    target_spans: np.ndarray  # (n, 2) in fractions of the window; empty if the region is a false positive
    ratings: np.ndarray  # (steps,) the target of the saliency, from 0 to 1


@dataclass(frozen=True)
class ExampleBuilder:
    text_encoder: ImageTextEncoder
    event_encoder: EventEncoder
    config: GroundingConfig

    def iter_labelled_examples(
        self, queries: Sequence[MomentQuery], videos: VideoKeyframes
    ) -> Iterator[GroundingExample]:
        """Each query's video must be in `videos`."""
        for query, embedding in zip(queries, self._encode_queries(queries), strict=True):
            assert query.video_path
            index = VideoIndex.from_keyframes(videos[query.video_path], self.event_encoder)
            yield from self._iter_examples(index.compute_similarity(embedding), query.text, query.windows)

    def iter_joined_examples(
        self,
        captions: Sequence[MomentQuery],
        videos: VideoKeyframes,
        sequence_count: int,
        rng: np.random.Generator,
    ) -> Iterator[GroundingExample]:
        """Join random videos into sequences, and query each sequence with the captions of its videos."""
        if not captions:
            return
        all_paths = list(videos)
        embeddings = self._encode_queries(captions)
        for _ in range(sequence_count):
            video_indices = rng.permutation(len(all_paths))[: rng.integers(*SEQUENCE_LENGTH_RANGE)]
            paths = [all_paths[video_index] for video_index in video_indices]
            if rng.random() < REPEAT_PROBABILITY and len(paths) > 2:
                paths.append(paths[0])
            keyframes, excerpt_edges = join_excerpts([videos[path] for path in paths], rng)
            excerpt_spans = np.column_stack([excerpt_edges[:-1], excerpt_edges[1:]])
            index = VideoIndex.from_keyframes(keyframes, self.event_encoder)
            for caption, embedding in zip(captions, embeddings, strict=True):
                if caption.video_path in paths:
                    windows = excerpt_spans[[path == caption.video_path for path in paths]]
                    yield from self._iter_examples(index.compute_similarity(embedding), caption.text, windows)

    def synthesize_example(
        self, query: MomentQuery, rng: np.random.Generator, *, is_object: bool = False
    ) -> GroundingExample:
        """Synthesize one shot, in which the similarity and the motion increase during the query's windows.

        A caption matches the whole shot, and so does an object unless it visibly enters.
        """
        duration, windows = _resample_duration(query, rng)
        is_salient = rng.random() < (2 * SALIENT_PROBABILITY if is_object else SALIENT_PROBABILITY)
        matches_whole_shot = query.is_caption or (is_object and not is_salient)
        jitter = rng.normal(0, WINDOW_JITTER, windows.shape) * np.diff(windows)
        active_spans = np.empty((0, 2)) if matches_whole_shot else (windows + jitter).clip(0, duration)

        def sample_series(times: np.ndarray, smoothing_seconds: float, offset: float) -> np.ndarray:
            is_active = ((active_spans[:, :1] <= times) & (times < active_spans[:, 1:])).any(0)
            noise = gaussian_filter1d(rng.normal(size=len(times)), smoothing_seconds * len(times) / duration)
            noise = (0.85 * noise / (noise.std() + 1e-6)).clip(-MAX_NOISE, MAX_NOISE)
            return noise + 0.5 * rng.normal(size=len(times)) + offset * is_active

        interval = _get_sampling_interval(duration)
        times = np.arange(interval / 2, duration, interval)
        motion_times = np.arange(0.5 / MOTION_RATE, duration, 1 / MOTION_RATE)
        offset = rng.uniform(*SALIENT_OFFSET_RANGE) if is_salient else rng.normal(*SIMILARITY_OFFSET)
        series = sample_series(times, 0.75, offset)
        action_similarity = rng.uniform(*self.config.similarity_noise_range) * series
        embeddings = np.c_[series, _synthesize_embeddings(times, windows.ravel(), rng)]
        motion_noise = rng.uniform(*MOTION_NOISE_RANGE)
        motion = np.expm1(1 + motion_noise * sample_series(motion_times, 1.5, rng.normal(*MOTION_OFFSET)))
        edges = np.linspace(0, duration, max(1, round(duration / KEYFRAME_SECONDS)) + 1)
        similarity_range = (
            self.config.caption_similarity_range if query.is_caption else self.config.action_similarity_range
        )
        keyframe_similarity = np.interp(edges[1:] - edges[1] / 2, times, action_similarity)
        scene_similarity = rng.uniform(*similarity_range) + 0.6 * keyframe_similarity
        edge_strengths = (rng.uniform(0, 0.12) * rng.normal(1, 1, len(edges) - 2)).clip(0, CUT_STRENGTH)
        similarity = QuerySimilarity(
            config=self.event_encoder.config,
            edges=edges,
            edge_strengths=edge_strengths,
            scene_similarity=scene_similarity,
            threshold=self.event_encoder.config.match_threshold,
            action_times=times,
            action_similarity=action_similarity,
            action_embeddings=normalize_vectors(embeddings),
            motion_times=motion_times,
            motion=motion.clip(0),
        )
        regions = similarity.propose_regions() or [Region(0, duration, 1)]
        target_windows = np.array([[0, duration]]) if matches_whole_shot else windows
        window = select_window(similarity, regions[0])
        return self._build_example(similarity, regions, window, query.text, target_windows)

    def build_rated_example(
        self, query: CaptionedQuery, embeddings: CaptionEmbeddings, rng: np.random.Generator | None = None
    ) -> GroundingExample:
        """Return the whole of a captioned video or, with `rng`, a random part that may be reversed."""
        captions = embeddings.captions
        ratings = query.ratings.mean(1) / MAX_RATING
        spans = query.windows
        if rng:
            kept = _sample_caption_range(spans, len(captions), rng)
            captions = captions[kept]
            ratings = ratings[kept]
            spans = spans - kept.start * CAPTION_SECONDS
        duration = len(captions) * CAPTION_SECONDS
        if rng and rng.random() < 0.5:
            captions = captions[::-1]
            ratings = ratings[::-1]
            spans = duration - spans[:, ::-1]
        similarity = embeddings._replace(captions=captions).compute_similarity(self.event_encoder.config)
        example = self._build_example(
            similarity, similarity.propose_regions(), (0, duration), query.text, spans
        )
        step_times = get_step_centers(self.config.step_count) * duration
        return example._replace(ratings=np.interp(step_times, similarity.action_times, ratings))

    def _iter_examples(
        self, similarity: QuerySimilarity, text: str, spans: np.ndarray
    ) -> Iterator[GroundingExample]:
        """Yield one example for each window that a search would present to the model."""
        regions = similarity.propose_regions()
        for window in dict.fromkeys(select_window(similarity, region) for region in regions):
            yield self._build_example(similarity, regions, window, text, spans)

    def _build_example(
        self, similarity: QuerySimilarity, regions: list[Region], window: Span, text: str, spans: np.ndarray
    ) -> GroundingExample:
        features = compute_window_features(similarity, regions, window, self.config.step_count)
        targets = _clip_to_window(spans, window)
        ratings = DEFAULT_RATING * compute_coverage(targets, get_step_edges(self.config.step_count))
        return GroundingExample(features, text, targets, ratings)

    def _encode_queries(self, queries: Sequence[MomentQuery]) -> np.ndarray:
        return self.text_encoder.encode_texts([query.text for query in queries]) if queries else np.empty(0)


def extract_object_queries(queries: Sequence[MomentQuery]) -> list[MomentQuery]:
    """Return the objects in the queries, such as "a book on a shelf", with and without their article."""
    queries_by_text = {}
    for query in queries:
        match = OBJECT_PHRASE.search(query.text)
        if match:
            queries_by_text[match[0]] = query
            queries_by_text[match[0].split(" ", 1)[1]] = query
    return [replace(query, text=text) for text, query in queries_by_text.items()]


def remove_subjects(queries: Sequence[MomentQuery]) -> list[MomentQuery]:
    """Return actions such as "opening a door", which a model would otherwise mistake for objects."""
    return [
        replace(query, text=SUBJECT_PHRASE.sub("", query.text).rstrip("."))
        for query in queries
        if SUBJECT_PHRASE.match(query.text)
    ]


def _get_sampling_interval(duration: float) -> float:
    """Return the seconds between the motion crops of a real clip of this duration."""
    return CANDIDATE_SECONDS * get_crop_stride(duration)


def _synthesize_embeddings(times: np.ndarray, edges: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (A, SYNTHETIC_DIM) vectors that drift, and jump at some of `edges` and at a few other times."""
    edges = edges[rng.random(len(edges)) < VISIBLE_EDGE_PROBABILITY]
    all_edges = np.sort(np.r_[edges, rng.uniform(0, times[-1], rng.integers(6))])
    offsets = rng.normal(size=(len(all_edges) + 1, SYNTHETIC_DIM))[all_edges.searchsorted(times)]
    drift = gaussian_filter1d(rng.normal(size=offsets.shape), 1.5, axis=0)
    return rng.uniform(*EMBEDDING_JUMP_RANGE) * offsets + 2 * drift + 0.7 * rng.normal(size=offsets.shape)


def _resample_duration(query: MomentQuery, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    """Return a duration, often a new one, and the windows rescaled to it in the same order."""
    duration = query.duration
    if query.is_caption or rng.random() < (0.8 if duration > MAX_WHOLE_CLIP_SECONDS else 0.35):
        duration = np.exp(rng.uniform(np.log(MIN_SYNTHETIC_SECONDS), np.log(MAX_WHOLE_CLIP_SECONDS)))
    lengths = np.diff(np.r_[0, np.sort(query.windows, None), query.duration]).clip(0)
    lengths[::2] *= (duration / query.duration) ** 0.25  # the gaps are rescaled more than the windows
    return duration, (lengths.cumsum()[:-1] / lengths.sum() * duration).reshape(-1, 2)


def _sample_caption_range(windows: np.ndarray, caption_count: int, rng: np.random.Generator) -> slice:
    """Return a random run of captions that contains the middle of one of the windows."""
    length = int(rng.integers(min(MIN_CROP_CAPTIONS, caption_count), caption_count + 1))
    middle = min(int(rng.choice(windows).mean() / CAPTION_SECONDS), caption_count - 1)
    start = int(rng.integers(max(middle - length + 1, 0), min(middle, caption_count - length) + 1))
    return slice(start, start + length)


def _clip_to_window(spans: np.ndarray, window: Span) -> np.ndarray:
    """Return the spans that overlap `window` enough, in fractions of it."""
    start, end = window
    clipped = spans.clip(start, end)
    shorter_seconds = np.minimum(np.diff(spans)[:, 0], end - start)
    return (clipped[np.diff(clipped)[:, 0] > MIN_TARGET_OVERLAP * shorter_seconds] - start) / (end - start)
