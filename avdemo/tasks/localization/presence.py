"""Which candidates are sources, and whether each is in view: a logistic model over their cues."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import grey_opening
from scipy.special import expit

from avdemo.core.signal import smoothstep
from avdemo.ontology.sources import BACKGROUND_MUSIC, ENSEMBLE_CLASSES, INSTRUMENT_CLASSES
from avdemo.tasks.localization.candidates import GATE_RANGE, Candidates
from avdemo.tasks.localization.class_groups import MAX_IN_VIEW_ODDS
from avdemo.tasks.localization.config import LocalizerConfig

DECISION_RANGE = (0.35, 0.65)  # of the probability of being in view, over which it counts as a decision
SAME_OBJECT_RANGE = (0.0, 0.5)  # of an overlap, over which two candidates come to share an object
SUPPORT_PRESENCE_RANGE = (0.45, 0.7)  # over which a source shows that the audio belongs to the video
RIVAL_PRESENCE_RANGE = (0.3, 0.6)  # over which a source removes the weak classes on its object
MIN_CONFIDENCE = 0.05  # of a source's strength, so that the unknown source has one
MIN_UNKNOWN_SECONDS = 1.0  # a shorter gap between known sources is the transition between them


class SourcePredictions(NamedTuple):
    """(T, S) values of the candidates."""

    activity: np.ndarray  # probability of being audible
    in_view: np.ndarray  # probability of being in view, if audible
    strengths: np.ndarray  # confidence times the odds of being in view


def predict_sources(candidates: Candidates, config: LocalizerConfig) -> SourcePredictions:
    """Find the sources that stand alone, and then revise the weak classes beside them.

    A mixture lowers the confidence of its quieter sound. So beside a source in view, a weak class on another
    object counts by its strength, which rises with clear visual evidence. On the same object, it is a
    confusion.
    """
    labels = np.array(candidates.labels)
    confidence = candidates.confidence
    frame_weights = candidates.keyframe_weights.T
    cue_terms = [weight * candidates.cues[name] for name, weight in config.presence_weights.items()]
    logits = frame_weights @ np.sum(cue_terms, 0)
    in_view = compute_in_view(labels, logits)
    presence = in_view * compute_activity(labels, confidence, in_view, config.weak_class_threshold)

    shares_object = np.tensordot(frame_weights, smoothstep(candidates.overlaps, *SAME_OBJECT_RANGE), 1)
    support = smoothstep((presence[:, None] * (1 - shares_object)).max(2), *SUPPORT_PRESENCE_RANGE)
    region_logits = config.presence_logit_scale * frame_weights @ candidates.region_gains.clip(0)
    in_view = compute_in_view(labels, logits + support * region_logits)
    odds = (in_view / (1 - in_view).clip(1 / MAX_IN_VIEW_ODDS)).clip(1e-3)
    thresholds = (
        config.weak_class_threshold ** (1 - support) * (config.second_source_threshold / odds) ** support
    )
    activity = compute_activity(labels, confidence, in_view, thresholds)

    strengths = confidence.clip(MIN_CONFIDENCE) * odds
    is_stronger = strengths[:, None] > strengths[..., None]
    rival_presence = ((activity * in_view)[:, None] * shares_object * is_stronger).max(2)
    is_weak = 1 - smoothstep(confidence, *GATE_RANGE)
    activity[:, :-1] *= (1 - is_weak * smoothstep(rival_presence, *RIVAL_PRESENCE_RANGE))[:, :-1]
    min_frame_count = np.sum(candidates.times < candidates.times[0] + MIN_UNKNOWN_SECONDS)
    activity[:, -1] = grey_opening(activity[:, -1], min_frame_count)
    return SourcePredictions(activity * candidates.audibility[:, None], in_view, strengths)


def compute_in_view(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return the probabilities of (T, S) `logits`. Background music is never in view."""
    return expit(logits) * (labels != BACKGROUND_MUSIC)


def compute_activity(
    labels: np.ndarray, confidence: np.ndarray, in_view: np.ndarray, weak_class_threshold: float | np.ndarray
) -> np.ndarray:
    """Return (T, S) activities in audible frames, for (S,) or (T, S) `labels` whose last is the unknown one.

    A confident class is a source, and a weaker one only if it is in view. An ensemble yields to its
    instruments in view, and the unknown source is active where no other is.
    """
    is_in_view = smoothstep(in_view, *DECISION_RANGE)
    weak_gates = smoothstep(confidence * in_view / weak_class_threshold, *GATE_RANGE)
    activity = np.maximum(smoothstep(confidence, *GATE_RANGE), weak_gates * is_in_view)
    activity[:, -1] = (1 - activity.sum(1)).clip(0)
    instruments = (activity * is_in_view * np.isin(labels, [*INSTRUMENT_CLASSES])).max(1, keepdims=True)
    return activity * (1 - instruments * np.isin(labels, [*ENSEMBLE_CLASSES]))
