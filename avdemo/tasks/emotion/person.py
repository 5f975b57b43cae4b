"""`PersonEmotion`: the prediction for one person of a clip."""

from dataclasses import dataclass, field
from functools import cached_property

from avdemo.features.active_speaker import format_person_label
from avdemo.results.manifest import Summary
from avdemo.tasks.emotion.faces import SegmentFace
from avdemo.tasks.emotion.inputs import ProbeScores
from avdemo.tasks.emotion.reading import EmotionReading


@dataclass(frozen=True, eq=False, kw_only=True)
class PersonEmotion(EmotionReading):
    """One of `Emotion.people`, read from their own face, and from the voice and words while they speak.

    Attributes:
        erased: The indices in `Emotion.segments` that are excluded from the prediction.
    """

    _person_index: int = field(repr=False)

    def __repr__(self) -> str:
        return f"PersonEmotion({self.name!r}, label={self.label!r}, confident={self.confident})"

    @property
    def name(self) -> str:
        """Such as "person 1": the `label` of the same person's track from `track_speakers`."""
        return format_person_label(self._person_index)

    @property
    def confident(self) -> bool:
        """Whether a segment remains, and the probability of `label` is at least `confidence_threshold`."""
        return bool(self.alone) and super().confident

    def describe(self) -> str:
        """Return a summary in one sentence."""
        prediction = self._describe_prediction() if self.alone else "is only in erased segments"
        return f"{self.name.capitalize()} {prediction}."

    def to_summary(self) -> Summary:
        """Return the person's entry in result.json."""
        return {"name": self.name, **self._summarize_prediction()}

    def _get_text(self, index: int, speaker: str) -> str:
        return super()._get_text(index, speaker) if speaker else ""

    @cached_property
    def _probe_scores(self) -> ProbeScores:
        return self._scores.select_person(self._person_index)

    @cached_property
    def _segment_faces(self) -> dict[int, list[SegmentFace]]:
        faces = [self._scores.features.faces[row] for row in self._scores.face_rows[self._person_index]]
        return {face.segment_index: [face] for face in faces}
