"""Fits the linear probes, and scores each example with probes that were fitted without its speaker.

CTEN trains on those out-of-fold scores, so it learns each probe's reliability on unseen speakers.
"""

import copy
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.features.base import FeatureKey
from avdemo.media import Clip, load
from avdemo.models.base import SAMPLE_RATE, EncoderRole, Encoders
from avdemo.runtime import Runtime
from avdemo.tasks.emotion.dataset import LabeledItem
from avdemo.tasks.emotion.features import ClipFeatures, extract_clip_features
from avdemo.tasks.emotion.inputs import (
    BASE_FEATURE_TYPES,
    FACE_FEATURE_TYPES,
    FeatureType,
    Modality,
    ProbeScores,
)
from avdemo.tasks.emotion.labels import LABEL_ADJECTIVES
from avdemo.tasks.emotion.model import DEFAULT_RIDGE_PENALTIES, EmotionConfig, EmotionModel, LinearProbe
from avdemo.tasks.emotion.scoring import ClipScores
from avdemo.tasks.emotion.utterances import embed_texts
from avdemo.training.augmentation import augment_waveform
from avdemo.training.dataset import DatasetItem, RoundRobinSplit
from avdemo.training.linear_models import fit_ridge

FOLD_COUNT = 6
MAX_EXAMPLE_SECONDS = 120.0
# The sample weight of a video with audio, relative to a photo, an audio file or a text.
VIDEO_WEIGHTS = {FeatureType.face: 4.0, FeatureType.scene: 2.0, FeatureType.voice: 2.0}
# Of a row that a pretrained probe was fitted on. It suffices to adapt the probe to changed features, whereas
# a second fit at full weight overfits the row's label noise.
PRETRAINING_DATA_WEIGHT = 0.1
AUGMENTED_WINDOW_COUNT = 3
AUGMENTED_VOICE_WEIGHT = 0.3  # the fraction of a voice's sample weight that goes to its augmented copy
ZERO_SHOT_PROMPTS = {  # in the order of LABELS
    FeatureType.face: [f"a face that looks {adjective}" for adjective in LABEL_ADJECTIVES],
    FeatureType.scene: [
        "a furious fight",
        "something filthy and disgusting",
        "something dark and terrifying",
        "a joyful celebration",
        "grief and loneliness",
        "an astonishing surprise",
        "an ordinary object or place",
    ],
}


@dataclass(frozen=True)
class ProbeExample:
    item: LabeledItem
    fold: int
    features: ClipFeatures
    augmented_voice: np.ndarray | None  # (audio_dim,), or None without a voice


@dataclass(frozen=True)
class ProbeSamples:
    """The N rows on which one probe is fitted."""

    features: torch.Tensor  # (N, D)
    targets: torch.Tensor  # (N, 7)
    weights: torch.Tensor  # (N,)
    folds: torch.Tensor  # (N,)
    is_pretraining_data: torch.Tensor  # (N,) 0 or 1


def load_examples(runtime: Runtime, config: EmotionConfig, items: list[LabeledItem]) -> list[ProbeExample]:
    """Extract the features of the readable `items`, and assign their folds. Fold 0 is the validation set."""
    rows = []
    dataset = []
    for item, text_features in zip(
        tqdm(items, "Extracting features", disable=None), _iter_texts(runtime, items), strict=True
    ):
        features = ClipFeatures(np.zeros(2))
        augmented_voice = None
        if not item.is_text_only:
            modalities = set(item.modalities) - ({Modality.text} if item.text else set())
            try:
                clip = load(item.path, end=MAX_EXAMPLE_SECONDS)
                features = extract_clip_features(runtime, config, clip, modalities)
            except InputError as error:
                tqdm.write(f"Skipped: {error}", file=sys.stderr)
                continue
            if np.any(features.presence.get(FeatureType.voice, 0)):
                augmented_voice = _embed_augmented_voice(runtime, clip)
        if text_features is not None:
            features.fill_words(text_features)
        rows.append((item, features, augmented_voice))
        dataset.append(DatasetItem(item.path, item.collection, item.group, item.split))
    folds = RoundRobinSplit(FOLD_COUNT).assign_folds(dataset)
    return [
        ProbeExample(item, fold, features, augmented_voice)
        for (item, features, augmented_voice), fold in zip(rows, folds, strict=True)
    ]


def fit_probes(
    model: EmotionModel, encoders: Encoders, examples: list[ProbeExample], pretrained_types: Collection[str]
) -> "OutOfFoldScorer":
    """Fit the probes of `model` in place. Those of `pretrained_types` are fine-tuned."""
    scorer = OutOfFoldScorer()
    for feature_type in map(FeatureType, model.probes):
        samples = _collect_samples(examples, feature_type)
        if samples is None:
            continue
        probe = model.get_probe(feature_type)
        penalty = (DEFAULT_RIDGE_PENALTIES | model.config.ridge_penalties)[feature_type]
        is_pretrained = feature_type in pretrained_types
        if not is_pretrained:
            _initialize_probe(probe, feature_type, samples, encoders)
        elif samples.is_pretraining_data.any():
            new_probe = LinearProbe(samples.features.shape[1])
            _initialize_probe(new_probe, feature_type, samples, encoders)
            scorer.pretraining_probes[feature_type] = _fit_fold_probes(new_probe, samples, penalty)
            weights = samples.weights * (1 - (1 - PRETRAINING_DATA_WEIGHT) * samples.is_pretraining_data)
            samples = replace(samples, weights=weights)
        scorer.probes[feature_type] = _fit_fold_probes(probe, samples, penalty)
        _fit_residuals(probe, samples, torch.ones_like(samples.folds, dtype=torch.bool), penalty)
    return scorer


class OutOfFoldScorer:
    """Holds, for each feature type and fold, a probe that was fitted without that fold."""

    def __init__(self) -> None:
        self.probes: dict[FeatureType, list[LinearProbe]] = {}
        # For the rows that a pretrained probe has already seen, probes that are fitted from scratch.
        self.pretraining_probes: dict[FeatureType, list[LinearProbe]] = {}

    def score_example(self, example: ProbeExample) -> ProbeScores:
        probes = self.probes | (self.pretraining_probes if example.item.is_pretraining_data else {})
        scores = {
            feature_type: probes[feature_type][example.fold](torch.from_numpy(values)).numpy()
            for feature_type, values in example.features.values.items()
            if feature_type in probes
        }
        return ClipScores(replace(example.features, values=scores)).combined


def _iter_texts(runtime: Runtime, items: list[LabeledItem]) -> Iterator[np.ndarray | None]:
    """Yield the embedding of each item's text, or None if it has none or does not use it."""
    has_text = [bool(item.text) and Modality.text in item.modalities for item in items]
    texts = [item.text for item in compress(items, has_text)]
    embeddings = iter(embed_texts(runtime.features, texts).embeddings if texts else [])
    return (next(embeddings) if flag else None for flag in has_text)


def _embed_augmented_voice(runtime: Runtime, clip: Clip) -> np.ndarray:
    def compute_embedding() -> np.ndarray:
        rng = np.random.default_rng(list(clip.audio_id.encode()))
        waveform = clip.sound(SAMPLE_RATE)
        silence = np.zeros(1, np.float32)
        windows = [augment_waveform(waveform, silence, rng) for _ in range(AUGMENTED_WINDOW_COUNT)]
        return runtime.encoders.audio.encode_windows(np.stack(windows)).mean(0)

    key = FeatureKey("augmented-voice", 1, (EncoderRole.audio,), (clip.audio_id, clip.start, clip.end))
    return runtime.features.get_or_compute_array(key, compute_embedding)


def _collect_samples(examples: list[ProbeExample], feature_type: FeatureType) -> ProbeSamples | None:
    """Each example that has `feature_type` gives its presence-weighted mean embedding."""
    rows = []
    for example in examples:
        features = example.features
        presence = features.presence.get(feature_type, np.zeros(0))
        # A rating is of an opinion, and somebody who gives a good review need not look or sound happy.
        is_mislabeled = example.item.sentiment is not None and feature_type in BASE_FEATURE_TYPES
        if is_mislabeled or not presence.any():
            continue
        weights = presence
        if feature_type in FACE_FEATURE_TYPES:
            weights = presence * [face.priority for face in features.faces]
        embedding = weights.astype(np.float32) @ features.values[feature_type] / weights.sum()
        weight = example.item.weight * presence.max()
        if features.values.keys() >= set(BASE_FEATURE_TYPES):
            weight *= VIDEO_WEIGHTS.get(feature_type, 1)
        views = [(embedding, 1.0)]
        if feature_type is FeatureType.voice:
            views = [
                (embedding, 1 - AUGMENTED_VOICE_WEIGHT),
                (example.augmented_voice, AUGMENTED_VOICE_WEIGHT),
            ]
        rows += [
            (view, example.item.target, weight * fraction, example.fold, example.item.is_pretraining_data)
            for view, fraction in views
        ]
    if not rows:
        return None
    return ProbeSamples(
        *(torch.from_numpy(np.array(column, np.float32)) for column in zip(*rows, strict=True))
    )


def _initialize_probe(
    probe: LinearProbe, feature_type: FeatureType, samples: ProbeSamples, encoders: Encoders
) -> None:
    probe.mean.copy_(samples.features.mean(0))
    probe.deviation.copy_(samples.features.std(0, correction=0) + 1e-3)
    probe.bias.copy_(samples.targets.mean(0))
    if feature_type in ZERO_SHOT_PROMPTS:
        prompt_embeddings = encoders.encode_visual_prompts(ZERO_SHOT_PROMPTS[feature_type])
        _initialize_zero_shot(probe, samples, torch.from_numpy(prompt_embeddings))


def _initialize_zero_shot(probe: LinearProbe, samples: ProbeSamples, prompt_embeddings: torch.Tensor) -> None:
    """Score the pooled embedding against the prompts, at the non-negative scale of least squared error."""
    image_dim = prompt_embeddings.shape[1]
    directions = prompt_embeddings - prompt_embeddings.mean(0)
    probe.weights[:image_dim] = directions.T * probe.deviation[:image_dim, None]
    predictions = probe(samples.features) - probe.bias
    covariance = (predictions * (samples.targets - probe.bias)).sum()
    probe.weights.mul_(covariance.clamp(min=0) / (predictions.square().sum() + 1e-9))


def _fit_fold_probes(probe: LinearProbe, samples: ProbeSamples, penalty: float) -> list[LinearProbe]:
    fold_probes = [copy.deepcopy(probe) for _ in range(FOLD_COUNT)]
    for fold, fold_probe in enumerate(fold_probes):
        _fit_residuals(fold_probe, samples, samples.folds != fold, penalty)
    return fold_probes


def _fit_residuals(probe: LinearProbe, samples: ProbeSamples, row_mask: torch.Tensor, penalty: float) -> None:
    """Add a ridge regression of the probe's residuals, so that a few rows change it only slightly."""
    if not row_mask.any():
        return
    features = samples.features[row_mask]
    weights = samples.weights[row_mask]
    residuals = samples.targets[row_mask] - probe(features)
    features = probe.standardize_features(features)
    feature_mean = weights @ features / weights.sum()
    intercept = weights @ residuals / (weights.sum() + FOLD_COUNT * penalty)
    coefficients = fit_ridge(features.sub_(feature_mean), residuals, weights, penalty)
    probe.weights.add_(coefficients)
    probe.bias.add_(intercept - feature_mean @ coefficients)
