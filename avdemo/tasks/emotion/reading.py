"""What the clip and each person have in common: a prediction, and the attention to each segment."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from avdemo.features.active_speaker import SPEAKING_THRESHOLD, format_person_label
from avdemo.results.manifest import Summary
from avdemo.tasks.emotion.faces import SegmentFace
from avdemo.tasks.emotion.inputs import Modality, ProbeScores
from avdemo.tasks.emotion.labels import LABELS
from avdemo.tasks.emotion.model import CtenOutput, EmotionModel, find_key_segments
from avdemo.tasks.emotion.scoring import ClipScores
from avdemo.visualization.emotion import SegmentColumns

MAX_PLOT_COLUMNS = 240

Probabilities = dict[str, float]


@dataclass(frozen=True)
class Segment:
    """One second of a clip, or half a second of a clip of up to 6 s.

    Attributes:
        start: Seconds on the source's clock.
        end: Seconds on the source's clock.
        attention: From 0 to 1, where 1 is the peak. It is the sum of the three modalities' parts.
        picture_attention: The visual modality's part of `attention`.
        sound_attention: The voice's part of `attention`.
        key: Whether it is a key segment among those that remain; if erased, among all segments.
        erased: Whether it is excluded from the prediction.
        probabilities: Of each label, for this segment alone.
        faces: The faces that were used, as [left, top, right, bottom] in fractions of the frame.
        speech_attention: The words' part of `attention`.
        index: Its index in `Emotion.segments`, which `Emotion.erase` takes.
        speaker: The person who speaks, such as "person 1", or "" if none of `faces` does.
        text: The utterance that overlaps it. In a person's segment, it is "" unless they speak.
    """

    start: float
    end: float
    attention: float
    picture_attention: float
    sound_attention: float
    key: bool
    erased: bool
    probabilities: Probabilities
    faces: list[list[float]]
    speech_attention: float = 0.0
    index: int = 0
    speaker: str = ""
    text: str = ""

    @property
    def label(self) -> str:
        """The label with the highest of `probabilities`."""
        return get_top_label(self.probabilities)

    def to_summary(self) -> Summary:
        """Return the segment's entry in result.json."""
        return dict(vars(self))


@dataclass(frozen=True, eq=False, kw_only=True)
class EmotionReading(ABC):
    """CTEN's output for a sequence of a clip's segments."""

    erased: frozenset[int]
    _scores: ClipScores = field(repr=False)
    _model: EmotionModel = field(repr=False)

    @property
    def probabilities(self) -> Probabilities:
        """Of anger, disgust, fear, happiness, sadness, surprise and neutral. They sum to 1."""
        return _map_to_labels(self._output.logits[0].softmax(-1).tolist())

    @property
    def displayed_probabilities(self) -> Probabilities:
        """`probabilities`, capped so that a value below `confidence_threshold` is never rounded up to it."""
        threshold = self.confidence_threshold
        return {
            label: value if value >= threshold else min(value, threshold - 0.01)
            for label, value in self.probabilities.items()
        }

    @property
    def label(self) -> str:
        """The most probable label, whether or not it is `confident`."""
        return get_top_label(self.probabilities)

    @property
    def confidence_threshold(self) -> float:
        """The probability from which a label is `confident`. Training fits it, and the weights store it."""
        return self._model.config.confidence_threshold

    @property
    def confident(self) -> bool:
        """Whether the probability of `label` is at least `confidence_threshold`."""
        return max(self.probabilities.values()) >= self.confidence_threshold

    @cached_property
    def alone(self) -> dict[Modality, Probabilities]:
        """The `probabilities` from "picture", "sound" and "speech" alone, for each that is present."""
        network = self._model.get_network()
        scores = self._remaining_scores
        return {
            modality: _map_to_labels(network.predict_probabilities(scores.keep_modalities(modality)).tolist())
            for modality in Modality
            if scores.has_modality(modality)
        }

    @cached_property
    def segments(self) -> list[Segment]:
        """In order, including the erased ones. A clip's cover it; a person's are those that show them."""
        network = self._model.get_network()
        attention = self._output.attention
        remaining_durations = self._remaining_scores.durations[None]
        is_key = find_key_segments(attention, remaining_durations)
        if self.erased:
            original_attention = network.classify_video(self._probe_scores).attention
            was_key = find_key_segments(original_attention, self._probe_scores.durations[None])
            is_key = is_key.where(remaining_durations > 0, was_key)
        relative_attention = (attention[0] / attention.sum(-1).max().clamp(min=1e-9)).tolist()
        probabilities = network.predict_segment_probabilities(self._probe_scores).tolist()
        edges = self._scores.features.edges.tolist()
        segments = []
        for row, (index, faces) in enumerate(self._segment_faces.items()):
            visual_attention, audio_attention, text_attention = relative_attention[row]
            speakers = [face.person_index for face in faces if face.speaking >= SPEAKING_THRESHOLD]
            speaker = format_person_label(speakers[0]) if speakers and self._is_voiced[index] else ""
            segments.append(
                Segment(
                    start=edges[index],
                    end=edges[index + 1],
                    attention=min(sum(relative_attention[row]), 1.0),
                    picture_attention=visual_attention,
                    sound_attention=audio_attention,
                    key=bool(is_key[0, row]),
                    erased=index in self.erased,
                    probabilities=_map_to_labels(probabilities[row]),
                    faces=[face.box.tolist() for face in faces],
                    speech_attention=text_attention,
                    index=index,
                    speaker=speaker,
                    text=self._get_text(index, speaker),
                )
            )
        return segments

    def select_highlights(self, max_count: int) -> list[int]:
        """Return a segment's `index` from each of up to `max_count` parts: erased, or of top attention."""
        priority = np.array([np.inf if segment.erased else segment.attention for segment in self.segments])
        parts = _split_range(len(self.segments), max_count)
        return [self.segments[rows[priority[rows].argmax()]].index for rows in parts]

    def build_plot_columns(self) -> SegmentColumns:
        """Return the clip in at most 240 columns. Attention is max-pooled, so a brief peak is kept."""
        edges = self._scores.features.edges
        segment_count = len(edges) - 1
        attention = np.zeros((segment_count, len(Modality)))
        probabilities = np.zeros((segment_count, len(LABELS)))
        weights = np.zeros((segment_count, 1))
        is_key = np.zeros(segment_count, bool)
        for segment in self.segments:
            index = segment.index
            attention[index] = segment.picture_attention, segment.sound_attention, segment.speech_attention
            probabilities[index] = list(segment.probabilities.values())
            weights[index] = segment.attention + 1e-6
            is_key[index] = segment.key
        starts = [indices[0] for indices in _split_range(segment_count, MAX_PLOT_COLUMNS)]
        return SegmentColumns(
            edges[[*starts, -1]],
            np.maximum.reduceat(attention, starts),
            np.add.reduceat(weights * probabilities, starts) / np.add.reduceat(weights, starts).clip(1e-9),
            np.logical_or.reduceat(is_key, starts),
            np.logical_or.reduceat(np.isin(range(segment_count), list(self.erased)), starts),
        )

    def _describe_prediction(self) -> str:
        ranking = sorted(self.displayed_probabilities.items(), key=lambda pair: -pair[1])
        first, second = (f"{label} ({probability:.0%})" for label, probability in ranking[:2])
        return f"reads as {first}" if self.confident else f"is unsure: {first} or {second}"

    def _summarize_prediction(self) -> Summary:
        return {
            "label": self.label,
            "confident": self.confident,
            "probabilities": self.probabilities,
            "alone": self.alone,
            "segments": [segment.to_summary() for segment in self.segments],
        }

    def _get_text(self, index: int, speaker: str) -> str:
        texts = self._scores.features.texts
        return texts[index] if texts else ""

    @property
    @abstractmethod
    def _probe_scores(self) -> ProbeScores:
        """A row for each of `_segment_faces`."""

    @property
    @abstractmethod
    def _segment_faces(self) -> dict[int, list[SegmentFace]]:
        """The faces of each of its segments, by the segment's index in the clip."""

    @cached_property
    def _is_voiced(self) -> list[bool]:
        """For each of the clip's segments."""
        spoken_presence = self._scores.combined.keep_modalities(Modality.audio, Modality.text).presence
        return (spoken_presence.amax(1) >= SPEAKING_THRESHOLD).tolist()

    @cached_property
    def _remaining_scores(self) -> ProbeScores:
        mask = torch.tensor([index not in self.erased for index in self._segment_faces])
        return self._probe_scores.keep_segments(mask)

    @cached_property
    def _output(self) -> CtenOutput:
        return self._model.get_network().classify_video(self._remaining_scores)


def get_top_label(probabilities: Probabilities) -> str:
    return max(probabilities, key=probabilities.__getitem__)


def _map_to_labels(probabilities: list[float]) -> Probabilities:
    return dict(zip(LABELS, probabilities, strict=True))


def _split_range(length: int, max_part_count: int) -> list[np.ndarray]:
    part_size = math.ceil(length / max_part_count)
    return np.split(np.arange(length), range(part_size, length, part_size))
