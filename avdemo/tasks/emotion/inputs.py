"""The types of the network's inputs: modalities, feature types, and the probes' scores."""

from enum import StrEnum
from typing import NamedTuple, Self

import torch
from torch import Tensor

from avdemo.core.choices import ChoiceEnum


class FeatureType(StrEnum):
    face = "face"
    scene = "scene"
    voice = "voice"
    change = "change"  # of a face from its resting expression
    motion = "motion"  # of a face and its head
    words = "words"

    @property
    def column(self) -> int:
        """Its index on the second axis of `presence` and `scores`."""
        return list(FeatureType).index(self)


BASE_FEATURE_TYPES = (FeatureType.face, FeatureType.scene, FeatureType.voice)  # all weights have these
FACE_FEATURE_TYPES = (FeatureType.face, FeatureType.change, FeatureType.motion)


class Modality(ChoiceEnum):
    visual = "picture"
    audio = "sound"
    text = "speech"

    @classmethod
    def get_parameter_name(cls) -> str:
        return "senses"

    @property
    def feature_types(self) -> tuple[FeatureType, ...]:
        return {
            Modality.visual: (FeatureType.face, FeatureType.scene, FeatureType.change, FeatureType.motion),
            Modality.audio: (FeatureType.voice,),
            Modality.text: (FeatureType.words,),
        }[self]

    @property
    def feature_indices(self) -> list[int]:
        """The columns of its feature types."""
        return [feature_type.column for feature_type in self.feature_types]


class ProbeScores(NamedTuple):
    """CTEN's input for T segments, with any leading batch dimensions."""

    scores: Tensor  # (T, feature types, 7) of each feature type's probe
    presence: Tensor  # (T, feature types) from 0 to 1
    durations: Tensor  # (T,) seconds; 0 for an erased segment and for padding

    def keep_segments(self, mask: Tensor) -> Self:
        """Erase the segments where `mask` is False."""
        return self._replace(durations=self.durations * mask)

    def keep_modalities(self, *modalities: Modality) -> Self:
        is_kept = [
            any(feature_type in modality.feature_types for modality in modalities)
            for feature_type in FeatureType
        ]
        return self._replace(presence=self.presence * self.presence.new_tensor(is_kept))

    def has_modality(self, modality: Modality) -> bool:
        """Whether it is present in a segment that is not erased."""
        return bool(self.presence[self.durations > 0][:, modality.feature_indices].any())

    def to_device(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in self))
