"""`Emotion`: a prediction that can be recomputed with segments erased, and saved."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from avdemo.core.timecode import format_time
from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.media import Clip, PathLike
from avdemo.results.description import append_audio_track
from avdemo.results.manifest import Summary
from avdemo.results.notebook import NotebookResult, Record, write_preview
from avdemo.results.writer import ResultWriter
from avdemo.tasks.emotion.faces import SegmentFace
from avdemo.tasks.emotion.inputs import Modality, ProbeScores
from avdemo.tasks.emotion.labels import LABELS, NEUTRAL_INDEX
from avdemo.tasks.emotion.person import PersonEmotion
from avdemo.tasks.emotion.reading import EmotionReading, Segment
from avdemo.visualization.emotion import write_emotion_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DISCLAIMER = "This estimates what a clip expresses, not what a person feels."
MAX_FIGURE_THUMBNAILS = 8
MAX_PLOTTED_PEOPLE = 6
MAX_DESCRIBED_PEOPLE = 3
CSV_COLUMNS = (
    "start",
    "end",
    "label",
    "attention",
    "picture_attention",
    "sound_attention",
    "key",
    "erased",
    *LABELS,
    "speech_attention",
    "speaker",
    "text",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Emotion(EmotionReading, NotebookResult):
    """The result of `read_emotion`.

    Attributes:
        clip: The analysed clip.
        senses: The modalities that were used: some of "picture", "sound" and "speech".
        erased: The indices in `segments` that are excluded from the prediction.
        made_with: The encoders, their precision, and the digests of the weights.
    """

    clip: Clip
    senses: tuple[Modality, ...]
    made_with: dict[str, Any] = field(repr=False)

    def __repr__(self) -> str:
        return f"Emotion({self.clip.name!r}, label={self.label!r}, confident={self.confident})"

    @cached_property
    def people(self) -> list[PersonEmotion]:
        """A prediction for each person whose face is seen, in order of appearance. It needs "picture"."""
        return [
            PersonEmotion(erased=self.erased, _scores=self._scores, _model=self._model, _person_index=index)
            for index in self._scores.face_rows
        ]

    def select_main_people(self, max_count: int = MAX_PLOTTED_PEOPLE) -> list[PersonEmotion]:
        """Return up to `max_count` of `people`: those who are seen longest, in order of appearance."""
        segment_counts = dict(zip(self.people, map(len, self._scores.face_rows.values()), strict=True))
        main_people = sorted(self.people, key=lambda person: -segment_counts[person])[:max_count]
        return [person for person in self.people if person in main_people]

    def erase(self, segments: Iterable[int] | None = None) -> Self:
        """Recompute the prediction without some segments, in every modality and for every person.

        No encoder runs.

        Args:
            segments: The indices of exactly the segments to erase. By default, the key segments and those
                already in `erased`.

        Returns:
            A new result.

        Raises:
            InputError: An index is out of range, or no segment would remain.
        """
        if segments is None:
            segments = [segment.index for segment in self.segments if segment.key or segment.erased]
        indices = list(segments)
        for index in indices:
            if not (isinstance(index, Integral) and 0 <= int(index) < self._segment_count):
                raise InputError(
                    f"segments must be indices from 0 to {self._segment_count - 1}, got {index!r}."
                )
        if len(set(indices)) == self._segment_count:
            raise InputError("That would erase every segment; leave at least one.")
        return replace(self, erased=frozenset(map(int, indices)))

    def describe(self) -> str:
        """Return a summary in a few sentences."""
        subject = "It"
        if self.erased:
            noun = "segments" if len(self.erased) > 1 else "segment"
            subject = f"Without {len(self.erased)} {noun}, it"
        description = " ".join([f"{subject} {self._describe_prediction()}.", *self._list_notes()])
        return (
            description if self.senses == (Modality.visual,) else append_audio_track(description, self.clip)
        )

    def get_thumbnail(self, index: int) -> bytes | None:
        """Return a JPEG of segment `index` with its faces outlined, or None if `senses` lacks "picture"."""
        thumbnails = self._scores.features.thumbnails
        return thumbnails[index] if thumbnails else None

    def plot(self) -> "Figure":
        """Return emotion.png as a Matplotlib figure."""
        return self._write_figure([])

    def to_records(self) -> list[Record]:
        """Return the rows of emotion.csv as dictionaries."""
        return [dict(zip(CSV_COLUMNS, _format_row(segment), strict=True)) for segment in self.segments]

    @validate_arguments
    def save(self, folder: PathLike, *, overwrite: bool = False) -> list[Path]:
        """Write emotion.png, emotion.svg, emotion.csv, people.csv and, last, result.json.

        Args:
            folder: The output directory, which is created if necessary.
            overwrite: Whether to replace files that are not from an earlier result for this clip.

        Returns:
            The paths of the files.

        Raises:
            InputError: The directory cannot be written, or a file would be replaced without `overwrite`.
        """
        writer = ResultWriter(folder, "emotion", self.clip, overwrite=overwrite)
        self.write_files(writer)
        return writer.commit_files(self.to_summary())

    def write_files(self, writer: ResultWriter) -> None:
        """Add the files of `save`, except result.json, to `writer`."""
        writer.add_files(["emotion.png", "emotion.svg"], self._write_figure)
        writer.add_csv("emotion.csv", CSV_COLUMNS, map(_format_row, self.segments))
        rows = ([person.name, *_format_row(segment)] for person in self.people for segment in person.segments)
        writer.add_csv("people.csv", ("person", *CSV_COLUMNS), rows)

    def to_summary(self) -> Summary:
        """Return this task's entries of result.json."""
        return {
            "method": "cten",
            "made_with": self.made_with,
            "settings": {"senses": self.senses, "erased": sorted(self.erased)},
            "seed": None,  # the task is deterministic
            **self._summarize_prediction(),
            "confidence_threshold": self.confidence_threshold,
            "people": [person.to_summary() for person in self.people],
        }

    @property
    def _segment_count(self) -> int:
        return len(self._probe_scores.durations)

    @property
    def _probe_scores(self) -> ProbeScores:
        return self._scores.combined

    @cached_property
    def _segment_faces(self) -> dict[int, list[SegmentFace]]:
        faces: dict[int, list[SegmentFace]] = {index: [] for index in range(self._segment_count)}
        for face in self._scores.features.faces:
            faces[face.segment_index].append(face)
        return faces

    def _write_figure(self, paths: list[Path]) -> "Figure":
        highlights = [self.segments[index] for index in self.select_highlights(MAX_FIGURE_THUMBNAILS)]
        thumbnails = [
            (jpeg, segment.start, segment.key, segment.erased)
            for segment in highlights
            if (jpeg := self.get_thumbnail(segment.index))
        ]
        return write_emotion_figure(
            paths,
            self.describe(),
            DISCLAIMER,
            self.displayed_probabilities,
            self.build_plot_columns(),
            thumbnails,
            {person.name: person.build_plot_columns() for person in self.select_main_people()},
        )

    def _list_notes(self) -> list[str]:
        notes = []
        peak = max(self.segments, key=lambda segment: segment.attention)
        is_peak_confident = peak.probabilities[peak.label] >= self.confidence_threshold
        if is_peak_confident and peak.label != LABELS[NEUTRAL_INDEX] and len(self.segments) > 1:
            notes.append(f"The clearest moment is {peak.label}, at {format_time(peak.start)}.")
        if len(self.people) > 1:
            notes += [person.describe() for person in self.select_main_people(MAX_DESCRIBED_PEOPLE)]
        if Modality.visual in self.senses and not self.people:
            notes.append("No face is found.")
        if Modality.audio in self.senses and not self._probe_scores.has_modality(Modality.audio):
            notes.append("No voice is heard.")
        if self.senses == (Modality.text,) and not self._probe_scores.has_modality(Modality.text):
            notes.append("No words are understood.")
        return notes

    def _write_previews(self, output_directory: Path) -> None:
        write_preview(output_directory / "clip", self.clip)


def _format_row(segment: Segment) -> list[str | float]:
    record = segment.to_summary() | segment.probabilities | {"label": segment.label}
    cells = [record[column] for column in CSV_COLUMNS]
    return [cell if isinstance(cell, str) else round(cell, 4) for cell in cells]  # a bool becomes 0 or 1
