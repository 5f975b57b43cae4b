"""Maps a tagger's own labels, such as AudioSet's "Bow-wow", to the ontology's sound classes."""

from collections.abc import Sequence

import numpy as np

from avdemo.errors import ModelError
from avdemo.features.base import FeatureKey
from avdemo.features.phrases import PromptEncoder
from avdemo.models.base import EncoderRole
from avdemo.models.runner_tagger import TaggerEncoder

MAX_CLASSES_PER_LABEL = 2  # a broader label, such as "Animal", says nothing about one class


def match_labels(encoder: TaggerEncoder, class_names: Sequence[str], prompts: PromptEncoder) -> np.ndarray:
    """Return (classes, labels), True where the label names the class."""
    if encoder.is_zero_shot:
        return np.array(class_names)[:, None] == np.array(encoder.labels)

    def compute_matches() -> np.ndarray:
        matcher = prompts.get_class_matcher(class_names)
        matches = (
            matcher.match_classifier_classes(label.replace("_", " "), True) for label in encoder.labels
        )
        is_match = np.array([np.isin(class_names, match.classes) for match in matches]).T
        return is_match & (is_match.sum(0) <= MAX_CLASSES_PER_LABEL)

    parameters = (tuple(encoder.labels), tuple(class_names), prompts.precomputed.digest)
    key = FeatureKey("tagger-labels", 1, (EncoderRole.sentence,), parameters)
    is_match = prompts.store.get_or_compute_array(key, compute_matches)
    if not is_match.any():
        raise ModelError(
            f"No label of sound_model {encoder.spec.repo_id}, such as {encoder.labels[0]!r}, names a known "
            "sound; choose a model that classifies sound events."
        )
    return is_match
