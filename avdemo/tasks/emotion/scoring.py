"""Arranges the probes' scores as the network's input: for the whole clip, and for each person."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from avdemo.tasks.emotion.features import ClipFeatures
from avdemo.tasks.emotion.inputs import FACE_FEATURE_TYPES, FeatureType, ProbeScores
from avdemo.tasks.emotion.labels import LABELS, NEUTRAL_INDEX

RESTING_FRACTION = (
    1 / 3
)  # of a person's segments: the most neutral ones, whose mean is the resting expression
SPOKEN_COLUMNS = [FeatureType.voice.column, FeatureType.words.column]


@dataclass(frozen=True, eq=False)
class ClipScores:
    features: ClipFeatures  # whose `values` are the probes' scores

    @cached_property
    def face_rows(self) -> dict[int, list[int]]:
        """The indices in `features.faces` of each person, in order of appearance."""
        rows: dict[int, list[int]] = {}
        for row, face in enumerate(self.features.faces):
            rows.setdefault(face.person_index, []).append(row)
        return dict(sorted(rows.items()))

    @cached_property
    def combined(self) -> ProbeScores:
        """The whole clip. A segment's faces are weighted by their area, and toward the one who speaks."""
        scores, presence, durations = self._segment_scores
        faces = self.features.faces
        segment_indices = torch.tensor([face.segment_index for face in faces], dtype=torch.long)
        priorities = torch.tensor([face.priority for face in faces])
        totals = torch.zeros(len(durations)).index_add(0, segment_indices, priorities)
        face_scores, face_presence, _ = self._face_scores
        weights = face_presence * (priorities / totals[segment_indices])[:, None]
        presence = presence.index_add(0, segment_indices, weights)
        weights = weights / presence[segment_indices].clamp(min=1e-9)
        scores = scores.index_add(0, segment_indices, weights[..., None] * face_scores)
        return ProbeScores(scores, presence, durations)

    def select_person(self, person_index: int) -> ProbeScores:
        """Return the segments that show a person: their face, and voice and words while they speak."""
        rows = self.face_rows[person_index]
        faces = [self.features.faces[row] for row in rows]
        segments = ProbeScores(
            *(tensor[[face.segment_index for face in faces]] for tensor in self._segment_scores)
        )
        presence = self._face_scores.presence[rows]
        speaking = torch.tensor([face.speaking for face in faces])
        presence[:, SPOKEN_COLUMNS] = segments.presence[:, SPOKEN_COLUMNS] * speaking[:, None]
        return ProbeScores(segments.scores + self._face_scores.scores[rows], presence, segments.durations)

    @cached_property
    def _segment_scores(self) -> ProbeScores:
        """With zeros in the columns of faces."""
        # A single segment counts as 1 s, since a photo has no duration.
        edges = torch.from_numpy(self.features.edges)
        durations = edges.diff().float() if len(edges) > 2 else torch.ones(1)
        return self._stack_columns(set(FeatureType) - set(FACE_FEATURE_TYPES), durations)

    @cached_property
    def _face_scores(self) -> ProbeScores:
        """A row for each face, with zeros in the other columns."""
        faces = self._stack_columns(set(FACE_FEATURE_TYPES), torch.ones(len(self.features.faces)))
        for rows in self.face_rows.values():
            person = add_expression_change(ProbeScores(*(tensor[rows] for tensor in faces)))
            faces.scores[rows] = person.scores
            faces.presence[rows] = person.presence
        return faces

    def _stack_columns(self, feature_types: set[FeatureType], durations: Tensor) -> ProbeScores:
        scores = np.zeros((len(durations), len(FeatureType), len(LABELS)), np.float32)
        presence = np.zeros(scores.shape[:2], np.float32)
        for feature_type in feature_types & self.features.values.keys():
            scores[:, feature_type.column] = self.features.values[feature_type]
            presence[:, feature_type.column] = self.features.presence[feature_type]
        return ProbeScores(torch.from_numpy(scores), torch.from_numpy(presence), durations)


def add_expression_change(person: ProbeScores) -> ProbeScores:
    """Fill the column `change` of one person's segments: their face's scores less its resting scores.

    The probe is linear, so this cancels whatever is constant in a face, such as heavy brows or its lighting.
    Only a face with motion has a change, and so a photo has none.
    """
    face_scores = person.scores[:, FeatureType.face.column]
    change_presence = person.presence[:, FeatureType.motion.column]
    candidates = face_scores[change_presence > 0]
    if len(candidates) < 2:
        return person
    resting_count = max(1, round(RESTING_FRACTION * len(candidates)))
    resting_scores = candidates[candidates[:, NEUTRAL_INDEX].topk(resting_count).indices].mean(0)
    scores = person.scores.clone()
    presence = person.presence.clone()
    scores[:, FeatureType.change.column] = face_scores - resting_scores + 1 / len(LABELS)
    presence[:, FeatureType.change.column] = change_presence
    return ProbeScores(scores, presence, person.durations)
