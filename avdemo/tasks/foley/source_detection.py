"""Zero-shot detection of the sound sources and the ambience in each shot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.special import log_softmax, softmax

from avdemo.core.signal import decode_viterbi
from avdemo.ontology.classes import PERCUSSION_CLASSES, ROOM_TONE, SOUND_CLASSES, Role, Timing, get_role
from avdemo.progress import check_cancelled
from avdemo.tasks.foley.detector_model import UNCOMMON_CLASSES
from avdemo.tasks.foley.impacts import detect_flashes
from avdemo.tasks.foley.scene_analysis import ACTIVE_SPEED, STATIC_SPEED, SceneAnalysis

TOP_CLASS_COUNT = 8
MAX_SOURCE_COUNT = 3  # at one time
MAX_SUGGESTION_COUNT = 2
MIN_VISIBLE_PROBABILITY = 0.05  # from which a class counts as in view
COMPANION_PROBABILITY = (
    0.5  # reported for a further source, whose softmax probability the main one suppresses
)
ENSEMBLE_CLASSES = frozenset({"orchestra", "choir", "opera", "rock band", "folk band", "mariachi"})


@dataclass(frozen=True)
class Detection:
    sound_class: str | None  # None if nothing that makes a sound is detected
    start: float
    end: float
    probabilities: dict[str, float]  # of the TOP_CLASS_COUNT most probable classes, and of those named here
    companions: list[str] = field(default_factory=list)  # further sources, elsewhere in the frame
    suggestions: list[str] = field(default_factory=list)  # doubtful or motionless sources


def detect_sources(scenes: SceneAnalysis) -> tuple[list[Detection], list[Detection]]:
    """Return detections of the sources and of the ambience. Each list covers the whole timeline."""
    detector = _Detector(scenes)
    foreground = list(detector.iter_foreground())
    return foreground, list(detector.iter_ambience(foreground))


class _Detector:
    def __init__(self, scenes: SceneAnalysis) -> None:
        self._scenes = scenes
        self._config = scenes.config
        self._classes = scenes.classes
        self._durations = np.diff(scenes.edges) + 1e-9
        self._is_video = scenes.motion is not None
        self._is_ambience = np.array([get_role(name) is Role.ambience for name in self._classes])
        self._is_related = _build_relation_matrix(tuple(self._classes))
        self._switch_costs = self._compute_switch_costs()
        self._class_logits = scenes.scores.class_logits + self._compute_prior_logits()
        scores = scenes.scores
        silence_logits = np.maximum(scores.object_logits, scores.room_logits)
        self._scene_logits = np.maximum(silence_logits, self._class_logits.max(1))
        min_text_logits = np.maximum(self._scene_logits, silence_logits + self._config.no_scene_margin)
        is_recognized = scores.best_prompt_logits > self._config.min_scene_logit
        self._is_scene = is_recognized & (scores.no_scene_logits < min_text_logits)

    def iter_foreground(self) -> Iterator[Detection]:
        """Follow the best class with Viterbi decoding, and then score each run on all of its keyframes."""
        scores = self._scenes.scores
        silence_logits = np.logaddexp.reduce(
            [scores.object_logits, scores.room_logits, scores.no_scene_logits]
        )
        logits = np.column_stack(
            [
                self._class_logits - self._config.ambience_penalty * self._is_ambience,
                silence_logits.clip(self._scenes.prompt_config.min_source_logit),
            ]
        )
        is_source = np.append(~self._is_ambience, False)
        no_source_logits = logits[:, ~is_source].max(1)
        for _, segments in self._decode_runs(np.column_stack([logits[:, is_source], no_source_logits])):
            check_cancelled()
            yield self._score_run(segments, np.average(logits[segments], 0, self._durations[segments]))

    def iter_ambience(self, foreground: Sequence[Detection]) -> Iterator[Detection]:
        """A scene without a recognized ambience, or with music, has room tone."""
        config = self._scenes.prompt_config
        classes = [name for name in self._classes if get_role(name) is Role.ambience]
        logits = self._class_logits[:, self._is_ambience]
        # Rain or fire must be the image's subject, or much more probable than an unobtrusive ambience.
        is_obtrusive = np.array([not SOUND_CLASSES[name].is_unobtrusive for name in classes])
        logits = logits - config.obtrusive_ambience_penalty * is_obtrusive * (
            logits < self._scene_logits[:, None]
        )
        room_logits = (self._scenes.scores.room_logits + config.ambience_margin).clip(
            config.min_ambience_logit
        )
        has_source = np.zeros(len(logits), bool)
        has_music = has_source.copy()
        for detection in foreground:
            if detection.sound_class:
                segments = self._scenes.find_segments(detection.start, detection.end)
                has_source[segments] = True
                has_music[segments] = _is_music(detection.sound_class)
        logits = np.column_stack([logits, room_logits])
        names: list[str | None] = [*classes, ROOM_TONE, None]
        states = np.zeros(len(logits), int)
        for state, segments in self._decode_runs(logits):
            states[segments] = state
        states[has_music] = names.index(ROOM_TONE)
        is_photo_with_source = has_source & (not self._is_video)
        states[is_photo_with_source & (states == names.index(ROOM_TONE))] = names.index(None)
        states[~(self._is_scene | has_source)] = names.index(None)
        probabilities = softmax(logits, axis=1)
        for segments in _split_runs(np.diff(states) != 0):
            state = states[segments.start]
            name = names[state]
            scores = {name: float(probabilities[segments, state].mean())} if name else {}
            yield Detection(name, *self._get_span(segments), scores)

    def _compute_prior_logits(self) -> np.ndarray:
        """Return what is added to the (K, C) logits: a photo shows no action, and a flash suggests a gun."""
        entries = [SOUND_CLASSES.get(name) for name in self._classes]
        motion = self._scenes.motion
        if motion is None:
            return np.array([-1e4 if entry and entry.requires_motion else 0 for entry in entries])
        has_flash = np.zeros(len(self._durations))
        flash_times = motion.times[detect_flashes(motion)]
        has_flash[self._scenes.edges[1:-1].searchsorted(flash_times, "right")] = 1
        is_flash_class = np.array([bool(entry and entry.timing is Timing.flash) for entry in entries])
        is_uncommon = np.array([name in UNCOMMON_CLASSES for name in self._classes])
        return (
            self._config.flash_bonus * np.outer(has_flash, is_flash_class)
            - self._config.uncommon_penalty * is_uncommon
        )

    def _compute_switch_costs(self) -> np.ndarray:
        """Return the (K - 1,) cost of a change of class. It is 0 at a cut and between photos."""
        config = self._scenes.prompt_config
        embeddings = self._scenes.scores.embeddings
        cosines = (embeddings[1:] * embeddings[:-1]).sum(1)
        continuity = np.interp(cosines, [config.cut_cosine, config.same_shot_cosine], [0, 1])
        return config.source_switch_cost * continuity * self._is_video

    def _decode_runs(self, logits: np.ndarray) -> Iterator[tuple[int, slice]]:
        """Yield the state and the segments of each run of the Viterbi path. A cut also ends a run."""
        path = decode_viterbi(log_softmax(logits, axis=1) * self._durations[:, None], self._switch_costs)
        for segments in _split_runs((np.diff(path) != 0) | (self._switch_costs == 0)):
            yield path[segments.start], segments

    def _score_run(self, segments: slice, logits: np.ndarray) -> Detection:
        """`logits` has the run's mean for each class, and then for silence."""
        if not self._is_scene[segments].any():
            return Detection(None, *self._get_span(segments), probabilities={})
        probabilities = softmax(logits)[:-1] * ~self._is_ambience
        ranking = [int(index) for index in np.argsort(-probabilities)[:TOP_CLASS_COUNT]]
        confidences = self._is_related[ranking] @ probabilities
        sources: list[int] = []
        suggestions: list[int] = []
        if confidences[0] >= self._get_min_probability(segments):
            sources = self._add_companions(ranking, logits, segments)
            probabilities[sources[1:]] = COMPANION_PROBABILITY
            suggestions = [index for index in sources if self._is_idle(index, segments)]
            sources = [index for index in sources if index not in suggestions]
        else:
            for index, confidence in zip(ranking, confidences, strict=True):
                is_new = not self._is_related[index, suggestions].any()
                if confidence >= self._config.min_suggestion_probability and is_new:
                    suggestions.append(index)
        return Detection(
            self._classes[sources[0]] if sources else None,
            *self._get_span(segments),
            probabilities={self._classes[index]: float(probabilities[index]) for index in ranking},
            companions=[self._classes[index] for index in sources[1:]],
            suggestions=[self._classes[index] for index in suggestions[:MAX_SUGGESTION_COUNT]],
        )

    def _get_min_probability(self, segments: slice) -> float:
        if not self._is_video:
            return self._config.min_photo_probability
        has_one_keyframe = segments.stop - segments.start == 1
        return self._config.min_keyframe_probability if has_one_keyframe else self._config.min_probability

    def _add_companions(self, ranking: list[int], logits: np.ndarray, segments: slice) -> list[int]:
        """Return the best class, and others that each dominate a region apart from the rest."""
        config = self._config
        sources = ranking[:1]
        cosines = self._scenes.scores.region_cosines[segments].astype(np.float32)
        for index in ranking[1:]:
            names = [self._classes[source] for source in (*sources, index)]
            # Passages of two instruments would clash in key and tempo, and an ensemble includes its members.
            is_clash = sum(
                get_role(name) is Role.music for name in names
            ) > 1 or ENSEMBLE_CLASSES.intersection(names)
            if (
                is_clash
                or self._is_related[index, sources].any()
                or logits[index] < config.min_companion_logit
            ):
                continue
            margins = cosines[..., index] - cosines[..., ~self._is_related[index]].max(-1)
            positions = self._scenes.compute_positions(index, segments)
            overlap = max(
                np.minimum(positions, self._scenes.compute_positions(source, segments)).sum((1, 2)).mean()
                for source in sources
            )
            if (
                cosines[..., index].max((1, 2)).mean() >= config.min_companion_cosine
                and margins.max((1, 2)).mean() >= config.min_companion_margin
                and overlap <= config.max_companion_overlap
            ):
                sources.append(index)
        return sources[:MAX_SOURCE_COUNT]

    def _is_idle(self, class_index: int, segments: slice) -> bool:
        """Whether an animal, an instrument or a tool is still, while something else in the shot moves.

        If only the camera moves, the shot may be a photo, whose sources are played.
        """
        motion = self._scenes.motion
        if motion is None or get_role(self._classes[class_index]) is Role.steady:
            return False
        span = motion.select_span(*self._get_span(segments))
        if not len(span.times):
            return False
        speeds = span.region_speeds.astype(np.float32)
        positions = self._scenes.compute_positions(class_index, segments).mean(0)
        source_speed = np.percentile((speeds * positions).sum((1, 2)), 90)
        return bool(source_speed < STATIC_SPEED and speeds.max((1, 2)).mean() > ACTIVE_SPEED)

    def _get_span(self, segments: slice) -> tuple[float, float]:
        return float(self._scenes.edges[segments.start]), float(self._scenes.edges[segments.stop])


def _split_runs(is_boundary: np.ndarray) -> list[slice]:
    """Split K items at the (K - 1,) boundaries between them."""
    edges = [0, *(np.flatnonzero(is_boundary) + 1).tolist(), len(is_boundary) + 1]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _is_music(sound_class: str) -> bool:
    return get_role(sound_class) is Role.music


@lru_cache(maxsize=4)
def _build_relation_matrix(classes: tuple[str, ...]) -> np.ndarray:
    """Return (C, C): whether two classes sound alike, so that doubt between them is no reason for silence."""
    groups = []
    for name in classes:
        entry = SOUND_CLASSES.get(name)
        keys = {name, entry.fallback, entry.parent and f"parent {entry.parent}"} if entry else {name}
        groups.append(
            {key for key in keys if key} | ({"percussion"} if name in PERCUSSION_CLASSES else set())
        )
    return np.array([[bool(first & second) for second in groups] for first in groups])
