"""Joins face segments into people: by position within a shot, and by appearance across cuts."""

from dataclasses import dataclass, field

import numpy as np

from avdemo.features.face_tracking import MAX_MATCH_DISTANCE, compute_face_distances
from avdemo.features.face_tracks import FaceChunk, FaceSegment
from avdemo.models.lip_sync import MOUTH_FRAME_RATE

MAX_GAP_FRAMES = 2 * MOUTH_FRAME_RATE  # after which a face at the same position may be another person's
CONTINUITY_BONUS = 0.5  # added to the appearance cosine of a segment that resumes at a person's last position
ADJACENCY_BONUS = 2.0  # instead, if no frame is between them; appearance then does not matter
MAX_GALLERY_SIZE = 32  # appearance embeddings of one person


@dataclass
class _Person:
    last_face: np.ndarray
    stop_index: int = 0  # one past the last frame in which the face is visible
    gallery: list[np.ndarray] = field(default_factory=list)


class PersonLinker:
    """Numbers people from 0 in order of appearance. Give it a clip's chunks in order; some may be skipped."""

    def __init__(self, identity_threshold: float, aspect_ratio: float) -> None:
        self._identity_threshold = identity_threshold
        self._frame_size = np.array([aspect_ratio, 1])
        self._people: list[_Person] = []
        self._previous_cuts = np.empty(0, int)

    def link_chunk(self, chunk: FaceChunk) -> list[int]:
        """Return the person of each of the chunk's segments. Simultaneous segments get different people."""
        cuts = np.concatenate([self._previous_cuts, chunk.cut_indices])
        self._previous_cuts = chunk.cut_indices
        person_indices: dict[FaceSegment, int] = {}
        for first_index in sorted({segment.first_index for segment in chunk.segments}):
            segments = [segment for segment in chunk.segments if segment.first_index == first_index]
            candidates = [
                (self._score_link(person, segment, cuts), index, segment)
                for index, person in enumerate(self._people)
                for segment in segments
            ]
            for score, index, segment in sorted(candidates, key=lambda candidate: -candidate[0]):
                is_free = segment not in person_indices and self._people[index].stop_index <= first_index
                if is_free and score >= self._identity_threshold:
                    person_indices[segment] = self._add_segment(index, segment)
            for segment in segments:
                if segment not in person_indices:
                    self._people.append(_Person(segment.faces[0]))
                    person_indices[segment] = self._add_segment(len(self._people) - 1, segment)
        return [person_indices[segment] for segment in chunk.segments]

    def _score_link(self, person: _Person, segment: FaceSegment, cuts: np.ndarray) -> float:
        similarity = float((np.array(person.gallery) @ segment.appearance).max())
        gap = segment.first_index - person.stop_index
        if gap > MAX_GAP_FRAMES or ((person.stop_index <= cuts) & (cuts <= segment.first_index)).any():
            return similarity
        faces = np.array([person.last_face, segment.faces[0]]) * self._frame_size
        distance = float(compute_face_distances(faces[:1], faces[1:])[0, 0])
        if distance > MAX_MATCH_DISTANCE * (1 + gap / MOUTH_FRAME_RATE):
            return similarity
        return similarity + (ADJACENCY_BONUS - distance if gap == 0 else CONTINUITY_BONUS)

    def _add_segment(self, index: int, segment: FaceSegment) -> int:
        person = self._people[index]
        person.last_face = segment.faces[-1]
        person.stop_index = segment.frame_range.stop
        if len(person.gallery) == MAX_GALLERY_SIZE:  # the most redundant entry is replaced
            del person.gallery[int((np.array(person.gallery) @ segment.appearance).argmax())]
        person.gallery.append(segment.appearance)
        return index
