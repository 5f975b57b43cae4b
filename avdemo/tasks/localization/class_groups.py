"""Grouping of the audible sound classes into candidate sources."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F

from avdemo.models.sound_model import SoundModel
from avdemo.ontology.sources import ENSEMBLE_CLASSES, VOICE_CLASSES, is_same_source
from avdemo.tasks.localization.config import LocalizerConfig
from avdemo.tasks.localization.keyframe_scores import VisualEvidence

MAX_CANDIDATE_COUNT = 16  # classes
MAX_GROUP_COUNT = 7  # more than a frame has slots, since many turn out to be inactive
MAX_PROBABILITY = 0.97  # which bounds the odds
MAX_NAMING_LOG_RATIO = 3.0  # so that a class in view does not outrank a far more audible one
PREVIOUS_LABEL_GAIN = 3.0  # a near-synonym must be this much stronger to rename a source
MAX_IN_VIEW_ODDS = 30.0  # by which being in view can raise a confidence
MIN_RELATIVE_VISIBILITY = 0.3  # of a class to one that it absorbs
# Correlations of two classes' maps: above the first they show one object, and below the second two. In
# between, only a confident class is a source of its own.
SAME_OBJECT_CORRELATION = 0.6
SEPARATE_OBJECT_CORRELATION = 0.2


@dataclass(frozen=True)
class ClassGroup:
    label: str
    class_indices: list[int]


def compute_confidence(probabilities: np.ndarray, classifier: SoundModel) -> np.ndarray:
    """Return the odds of each probability over those of the classifier's threshold. From 1, it counts."""
    threshold = classifier.config.min_class_probability
    probabilities = probabilities.clip(max=MAX_PROBABILITY)
    return probabilities / (1 - probabilities) * (1 - threshold) / threshold


def group_classes(
    confidence: np.ndarray,
    keyframe_weights: np.ndarray,
    evidence: VisualEvidence,
    classifier: SoundModel,
    config: LocalizerConfig,
    previous_labels: Collection[str],
) -> list[ClassGroup]:
    """Return up to MAX_GROUP_COUNT disjoint groups, strongest first, each named after its strongest class.

    `confidence` is (T, K) and 0 in silence, `keyframe_weights` are (J, T), and `previous_labels` are the
    sources just before these frames.
    """
    names = classifier.class_names
    prompt_count = len(classifier.visual_prompts)
    class_ratios = (evidence.log_ratios[:, :prompt_count].exp() @ classifier.class_to_prompt.T).numpy()
    masses = keyframe_weights @ confidence  # (J, K)
    gains = class_ratios.clip(1, np.exp(MAX_NAMING_LOG_RATIO)) ** config.visual_evidence_weight
    strengths = (masses * gains).sum(0) * np.where(np.isin(names, [*previous_labels]), PREVIOUS_LABEL_GAIN, 1)
    peaks = confidence.max(0)
    ranking = np.argsort(-strengths)
    min_confidence = min(config.weak_class_threshold, config.second_source_threshold / MAX_IN_VIEW_ODDS) / 2
    candidates = ranking[peaks[ranking] >= min_confidence][:MAX_CANDIDATE_COUNT].tolist()
    is_visible = (masses * class_ratios).sum(0) > masses.sum(0)
    class_maps = evidence.patch_cosines[..., :prompt_count] @ classifier.class_to_prompt[candidates].T
    class_maps = F.normalize(class_maps - class_maps.mean(1, keepdim=True), dim=1)
    # Entry (a, b) averages over the keyframes that show b, and counts those that do not show a as 0.
    ratios = class_ratios[:, candidates]
    is_comparable = ratios[:, :, None] >= MIN_RELATIVE_VISIBILITY * ratios[:, None]
    weights = keyframe_weights.sum(1)[:, None, None] * ratios[:, None]
    correlations = ((class_maps.mT @ class_maps).numpy() * is_comparable * weights).sum(0) / weights.sum(0)

    def is_member(index: int, seed: int) -> bool:
        is_synonym = is_same_source(names[seed], names[index])
        if index not in candidates or not (is_visible[seed] and is_visible[index]):
            return is_synonym
        correlation = correlations[candidates.index(seed), candidates.index(index)]
        is_confident = peaks[index] >= 1
        if is_synonym:
            is_separate = is_confident and correlation < SEPARATE_OBJECT_CORRELATION
            return names[index] in VOICE_CLASSES or not is_separate
        # A second class on one object is a confusion, unless it is a player's voice or a band's instrument.
        is_voice_distinct = is_confident and (names[seed] in VOICE_CLASSES) != (names[index] in VOICE_CLASSES)
        is_distinct = is_voice_distinct or names[seed] in ENSEMBLE_CLASSES
        threshold = SAME_OBJECT_CORRELATION if is_confident else SEPARATE_OBJECT_CORRELATION
        return not is_distinct and correlation > threshold

    groups: list[ClassGroup] = []
    unassigned = list(range(len(names)))
    for seed in candidates:
        if seed in unassigned and len(groups) < MAX_GROUP_COUNT:
            members = [index for index in unassigned if index == seed or is_member(index, seed)]
            unassigned = [index for index in unassigned if index not in members]
            groups.append(ClassGroup(names[seed], members))
    return groups
