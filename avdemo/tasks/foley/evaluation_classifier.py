"""The classifier that scores generated audio: a linear probe on an encoder that no task uses.

It is fitted to the recordings that are excluded from the generator's training. Its inputs are normalized,
since the duration, bandwidth and digital silence of a dataset's files would leak their class.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import uniform_filter1d
from torch import Tensor
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.features.base import FeatureKey
from avdemo.features.store import FeatureStore
from avdemo.media import load
from avdemo.models.base import SAMPLE_RATE, AudioEncoder
from avdemo.ontology.classes import resolve_label
from avdemo.training.licenses import is_training_permitted
from avdemo.training.linear_models import fit_ridge
from avdemo.training.manifest import ManifestRow, read_manifests

MIN_RECORDINGS_PER_CLASS = 8
MAX_WINDOW_COUNT = 2  # of one second each
MIN_WINDOW_POWER_RATIO = 0.01  # to the loudest window's power
NOISE_FLOOR_RATIO = 1e-3  # to a window's RMS level
FOLD_COUNT = 5
RIDGE_PENALTY = 0.1  # per feature
LOGIT_SCALE = 12.0  # converts the probe's regression outputs to logits


@dataclass(frozen=True)
class WindowEmbedder:
    """Embeds the loudest windows of a waveform, through the feature cache."""

    encoder: AudioEncoder
    store: FeatureStore

    def embed_waveform(self, waveform: np.ndarray) -> Tensor:
        """Return (windows, D) embeddings of audio at SAMPLE_RATE."""
        # The encoder is not one of the store's, so its identity is a parameter.
        encoder_id = (str(self.encoder.spec), str(self.encoder.precision))
        key = FeatureKey(
            "loudest-window-embeddings", 1, (), (*encoder_id, hashlib.sha256(waveform.tobytes()).hexdigest())
        )
        embeddings = self.store.get_or_compute_array(
            key, lambda: self.encoder.encode_windows(_select_loudest_windows(waveform))
        )
        return torch.from_numpy(embeddings).float()


@dataclass(frozen=True)
class LinearProbe:
    """Class-balanced ridge regression."""

    mean: Tensor
    weights: Tensor  # (D, classes)

    @classmethod
    def from_examples(cls, embeddings: Sequence[Tensor], labels: np.ndarray, class_count: int) -> Self:
        """Fit to each recording's (windows, D) `embeddings` and its class index."""
        features = torch.cat(list(embeddings))
        window_labels = labels.repeat([len(windows) for windows in embeddings])
        targets = F.one_hot(torch.from_numpy(window_labels), class_count).float()
        mean = features.mean(0)
        deviation = features.std(0) + 1e-3
        sample_weights = len(features) / class_count / (targets @ targets.sum(0))
        weights = fit_ridge(
            (features - mean) / deviation, targets - 1 / class_count, sample_weights, RIDGE_PENALTY
        )
        return cls(mean, weights / deviation[:, None])

    def compute_logits(self, window_embeddings: Tensor) -> np.ndarray:
        """Return (classes,) logits for one recording."""
        return LOGIT_SCALE * ((window_embeddings.mean(0) - self.mean) @ self.weights).numpy()


@dataclass(frozen=True)
class EvaluationClassifier:
    embedder: WindowEmbedder
    class_names: list[str]
    rows: list[ManifestRow]  # the N reference recordings
    labels: np.ndarray  # (N,) class indices
    probe: LinearProbe  # fitted to all of them
    out_of_fold_probes: list[LinearProbe]  # for each, a probe that was fitted without its source
    out_of_fold_logits: np.ndarray  # (N, classes)

    @classmethod
    def from_directory(cls, sounds_directory: Path, embedder: WindowEmbedder) -> Self:
        labeled_rows = [
            (row, resolve_label(row.get_text("label")))
            for row in read_manifests(sounds_directory)
            # The shipped sample library is made from Debian's packages, so they are excluded.
            if not (is_training_permitted(row) or row.get_text("source_repo", "").startswith("debian:"))
        ]
        counts = Counter(name for _, name in labeled_rows)
        class_names = sorted(name for name, count in counts.items() if count >= MIN_RECORDINGS_PER_CLASS)
        if len(class_names) < 2:
            raise InputError(
                f"The evaluation classifier needs at least 2 classes with {MIN_RECORDINGS_PER_CLASS} "
                f'recordings whose split is "test" in {sounds_directory}, found {len(class_names)}.'
            )
        rows = [row for row, name in labeled_rows if name in class_names]
        labels = np.array([class_names.index(name) for _, name in labeled_rows if name in class_names])
        embeddings = [
            embedder.embed_waveform(load(row.get_path()).sound(SAMPLE_RATE))
            for row in tqdm(rows, "Classifier", disable=None)
        ]

        def fit_probe(indices: np.ndarray) -> LinearProbe:
            return LinearProbe.from_examples(
                [embeddings[index] for index in indices], labels[indices], len(class_names)
            )

        folds = _assign_folds(rows, labels)
        fold_probes = [fit_probe(np.flatnonzero(folds != fold)) for fold in range(FOLD_COUNT)]
        probes = [fold_probes[fold] for fold in folds]
        logits = np.stack(
            [probe.compute_logits(windows) for probe, windows in zip(probes, embeddings, strict=True)]
        )
        return cls(embedder, class_names, rows, labels, fit_probe(np.arange(len(rows))), probes, logits)

    def compute_logits(self, waveform: np.ndarray) -> np.ndarray:
        return self.probe.compute_logits(self.embedder.embed_waveform(waveform))

    def get_reference_logits(self, class_indices: Sequence[int]) -> np.ndarray:
        """Return the out-of-fold logits of the reference recordings of these classes."""
        return self.out_of_fold_logits[np.isin(self.labels, class_indices)]

    def compute_reference_accuracy(self, class_indices: Sequence[int]) -> float:
        """Return the fraction of these classes' reference recordings that is classified as any of them."""
        return float(np.isin(self.get_reference_logits(class_indices).argmax(1), class_indices).mean())


def _select_loudest_windows(waveform: np.ndarray) -> np.ndarray:
    """Return (windows, SAMPLE_RATE) non-overlapping windows at unit RMS, with a fixed noise floor."""
    waveform = np.pad(waveform, (0, max(SAMPLE_RATE - len(waveform), 0)))
    power = uniform_filter1d(np.square(waveform, dtype=float), SAMPLE_RATE, origin=-SAMPLE_RATE // 2)
    power = power[: len(waveform) - SAMPLE_RATE + 1].clip(0) + 1e-12
    noise = NOISE_FLOOR_RATIO * np.random.default_rng(0).normal(size=SAMPLE_RATE)
    min_power = MIN_WINDOW_POWER_RATIO * power.max()
    windows = []
    for _ in range(MAX_WINDOW_COUNT):
        start = int(power.argmax())
        if power[start] < min_power:
            break
        windows.append(waveform[start : start + SAMPLE_RATE] / power[start] ** 0.5 + noise)
        power[max(start - SAMPLE_RATE + 1, 0) : start + SAMPLE_RATE] = 0
    return np.stack(windows, dtype=np.float32)


def _assign_folds(rows: Sequence[ManifestRow], labels: np.ndarray) -> np.ndarray:
    """Assign each class's sources round-robin, so that excerpts of one source share a fold."""
    sources = np.array([row.get_text("group", row.get_text("url", row.get_text("file"))) for row in rows])
    folds = np.zeros(len(rows), int)
    for label in np.unique(labels):
        _, source_indices = np.unique(sources[labels == label], return_inverse=True)
        folds[labels == label] = (source_indices + label) % FOLD_COUNT
    return folds
