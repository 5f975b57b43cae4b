"""The candidate sources of a window: groups of sound classes, with their queries and cues."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit
from torch import Tensor

from avdemo.core.signal import smoothstep
from avdemo.features.audio_activity import compute_audibility, predict_sound_classes
from avdemo.features.context_windows import ContextWindow
from avdemo.models.sound_model import SoundModel
from avdemo.ontology.sources import (
    BACKGROUND_MUSIC,
    ENSEMBLE_CLASSES,
    INSTRUMENT_CLASSES,
    MUSIC_CLASSES,
    VOICE_CLASSES,
)
from avdemo.tasks.localization.class_groups import compute_confidence, group_classes
from avdemo.tasks.localization.config import LocalizerConfig
from avdemo.tasks.localization.cues import compute_cue_smoothing, measure_overlaps, measure_sync_cues
from avdemo.tasks.localization.keyframe_scores import VisualEvidence, pool_log_ratios
from avdemo.tasks.localization.propagation import compute_keyframe_weights
from avdemo.tasks.localization.sources import UNKNOWN_LABEL

GROUPING_MARGIN_SECONDS = 1.0  # around the center frames, so that adjacent chunks find the same sources
GATE_RANGE = (0.6, 1.4)  # multiples of a threshold, over which a source fades in
ENSEMBLE_CREDIT = 0.4  # of the classifier's threshold, for each instrument of a certain ensemble
LEAKAGE_RADIUS_SECONDS = 2.5
LEAKAGE_FRACTION_RANGE = (0.2, 0.4)  # of the nearby peak, over which a weak confidence counts
RECOGNIZED_PRESENCE_RANGE = (0.5, 0.85)  # over which appearance takes over from synchrony


@dataclass(frozen=True)
class Candidates:
    """S candidate sources in a window of T frames and J keyframes. The last is the unknown source."""

    labels: list[str]
    times: np.ndarray  # (T,)
    audibility: np.ndarray  # (T,)
    confidence: np.ndarray  # (T, S) of `compute_confidence`; 0 for the unknown source
    keyframe_weights: np.ndarray  # (J, T)
    posteriors: Tensor  # (J, S, L) over the visual prompts
    sync_gates: np.ndarray  # (J, S) how far synchrony, instead of appearance, must find the source
    overlaps: np.ndarray  # (J, S, S) of `measure_overlaps`
    region_gains: np.ndarray  # (J, S) by which small regions raise the cue "log_ratio"
    cues: dict[str, np.ndarray]  # of being in view, each (J, S)


def find_candidates(
    window: ContextWindow,
    evidence: VisualEvidence,
    sync_maps: np.ndarray | None,
    classifier: SoundModel,
    config: LocalizerConfig,
    previous_labels: Collection[str] = (),
) -> Candidates:
    """Group the window's sound classes, and measure each group's cues. `sync_maps` are the keyframes'."""
    video = window.video
    assert window.audio
    audibility = compute_audibility(window.audio, video.times)
    probabilities = _credit_instruments(
        predict_sound_classes(window.audio, classifier, video.times), classifier
    )
    keyframe_weights = compute_keyframe_weights(video)
    start, end = video.times[window.center_frames][[0, -1]]
    is_near = np.abs(video.times - video.times.clip(start, end)) <= GROUPING_MARGIN_SECONDS
    class_confidence = compute_confidence(probabilities.numpy(), classifier)
    audible_confidence = (class_confidence * audibility[:, None])[is_near]
    groups = group_classes(
        audible_confidence, keyframe_weights[:, is_near], evidence, classifier, config, previous_labels
    )
    labels = [*(group.label for group in groups), UNKNOWN_LABEL]
    membership = torch.zeros(len(labels), len(classifier.class_names))
    membership[-1] = 1
    confidence = np.zeros((len(audibility), len(labels)), np.float32)
    for index, group in enumerate(groups):
        membership[index, group.class_indices] = 1
        confidence[:, index] = classifier.compute_union_probability(probabilities[:, group.class_indices])
    confidence = suppress_leakage(compute_confidence(confidence, classifier), video.times)

    # A source's class weights at a keyframe are averaged over the nearby frames in which it sounds.
    relevance = confidence.copy()
    relevance[:, -1] = 1 - smoothstep(confidence, *GATE_RANGE).max(1)
    frame_weights = keyframe_weights[:, None] * (relevance.T * audibility + 1e-4).astype(np.float32)
    masses = frame_weights.sum(2)
    frame_weights /= masses[..., None]
    class_weights = torch.from_numpy(frame_weights @ class_confidence)
    prompt_probabilities = _compute_prompt_probabilities(class_weights * membership, classifier, evidence)
    posteriors = evidence.compute_posteriors(prompt_probabilities, config.visual_evidence_weight)
    log_ratios = pool_log_ratios(evidence.frame_log_ratios, prompt_probabilities).numpy()
    region_gains = pool_log_ratios(evidence.log_ratios, prompt_probabilities).numpy() - log_ratios
    query_norms = (posteriors @ evidence.prompt_queries).norm(dim=-1, keepdim=True).clamp(min=1e-6)
    cosines = posteriors / query_norms @ evidence.patch_cosines.mT  # (J, S, P)
    keyframe_gates = smoothstep(np.einsum("jst,ts->js", frame_weights, confidence), *GATE_RANGE)
    keyframe_gates[:, -1] = 1 - keyframe_gates.max(1)
    is_unknown = np.arange(len(labels)) == len(groups)
    is_music = np.isin(labels, [*MUSIC_CLASSES])
    is_background_class = np.equal(classifier.class_names, BACKGROUND_MUSIC)

    recognition = smoothstep(expit(config.presence_logit_scale * log_ratios), *RECOGNIZED_PRESENCE_RANGE)
    # Dancers move in time with music, so synchrony alone does not find its source.
    sync_gates = (1 - (recognition * keyframe_gates).max(1, keepdims=True)) * ~is_music
    cues = {
        "bias": 1,
        "is_unknown": is_unknown,
        "is_voice": np.isin(labels, [*VOICE_CLASSES]),
        "background_music": (frame_weights @ (probabilities.numpy() @ is_background_class))
        * (is_music | is_unknown),
        "log_ratio": log_ratios,
        **measure_sync_cues(sync_maps, cosines.unflatten(2, video.patches.shape[1:3]), sync_gates, config),
    }
    smoothing = compute_cue_smoothing(video, masses)
    cues = {
        name: np.einsum("ijs,js->is", smoothing, np.broadcast_to(values, masses.shape))
        for name, values in cues.items()
    }
    region_gains = np.einsum("ijs,js->is", smoothing, region_gains)
    overlaps = np.einsum("ijs,jst->ist", smoothing, measure_overlaps(cosines))
    return Candidates(
        labels,
        video.times,
        audibility,
        confidence,
        keyframe_weights,
        posteriors,
        sync_gates,
        overlaps,
        region_gains,
        cues,
    )


def suppress_leakage(confidence: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (T, S) `confidence` without the weak values that are far below their source's nearby peak.

    The classifier's windows spread a sound over seconds in which it is absent. There it would count as a
    weak class for as long as its object is in view.
    """
    is_near = np.abs(times[:, None] - times) <= LEAKAGE_RADIUS_SECONDS
    peaks = np.stack([(is_near * column).max(1) for column in confidence.T], 1)
    gates = smoothstep(confidence / peaks.clip(1e-9), *LEAKAGE_FRACTION_RANGE)
    return confidence * np.maximum(gates, smoothstep(confidence, *GATE_RANGE))


def _credit_instruments(probabilities: Tensor, classifier: SoundModel) -> Tensor:
    """Raise the instruments in (T, K) `probabilities` while an ensemble plays, which masks their timbres."""
    is_ensemble = torch.from_numpy(np.isin(classifier.class_names, [*ENSEMBLE_CLASSES - {BACKGROUND_MUSIC}]))
    is_instrument = torch.from_numpy(np.isin(classifier.class_names, [*INSTRUMENT_CLASSES]))
    ensemble = (probabilities * is_ensemble).amax(1, keepdim=True)
    floors = ENSEMBLE_CREDIT * classifier.config.min_class_probability * ensemble**2
    return probabilities.maximum(floors * is_instrument)


def _compute_prompt_probabilities(
    class_weights: Tensor, classifier: SoundModel, evidence: VisualEvidence
) -> Tensor:
    """Map (J, S, K) class weights to (J, S, L) distributions. A user's prompt gets no probability."""
    weights = F.normalize(class_weights @ classifier.class_to_prompt, p=1, dim=-1, eps=1e-30)
    return F.pad(weights, (0, len(evidence.prompt_queries) - weights.shape[-1]))
