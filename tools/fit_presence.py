"""Fit Locate's model of being in view, and save it with the weights: `python -m tools.fit_presence --help`.

A clip with its own audio is a positive example, and with the audio of a clip of another label a negative one.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from tqdm import tqdm

from avdemo.features.context_windows import ContextWindow, iter_context_windows
from avdemo.media import load
from avdemo.media.borders import crop_borders
from avdemo.runtime import Runtime
from avdemo.tasks.localization.candidates import Candidates, find_candidates
from avdemo.tasks.localization.class_groups import MAX_GROUP_COUNT
from avdemo.tasks.localization.cues import NO_SYNC_CUES
from avdemo.tasks.localization.heatmaps import HeatmapEstimator
from avdemo.tasks.localization.model import LOCALIZER_CLASSES, HearTheFlowLocalizer
from avdemo.tasks.localization.presence import compute_activity, compute_in_view
from avdemo.tasks.localization.presence_evaluation import NEGATIVES_PER_CLIP
from avdemo.training.artifacts import save_trained_model
from avdemo.training.manifest import MANIFEST_NAME, ManifestRow, read_manifest
from avdemo.training.negatives import sample_negatives

CHUNK_COUNT = 3  # of each clip
FRAME_STRIDE = 12
L2_PENALTY = 0.003  # on the weights of standardized cues
# Few clips have background music, or a source that only synchrony finds: too few to fit those weights freely.
# Mismatched speech over people is a negative here, but in real footage it is mostly theirs.
MIN_WEIGHTS = {"log_ratio": 0, "region_sync": 0, "frame_sync": 1, "is_voice": 1}
MAX_WEIGHTS = {"background_music": -3}
# The bias is set on the split val, for these rates. A missed source costs more than a false one.
TARGET_RECALL = 0.88
TARGET_FALSE_POSITIVE_RATE = 0.1
RECALL_COST = 2.0
BIAS_SHIFTS = np.linspace(-3, 3, 61)


class Samples(NamedTuple):
    """N frames of E examples, each frame with MAX_GROUP_COUNT + 1 candidates and C cues."""

    cue_names: list[str]
    cues: np.ndarray  # (N, S, C)
    labels: np.ndarray  # (N, S)
    confidence: np.ndarray  # (N, S)
    audibility: np.ndarray  # (N,)
    example_indices: np.ndarray  # (N,)
    is_positive: np.ndarray  # (E,)

    def predict_presence(self, weights: np.ndarray, weak_class_threshold: float) -> np.ndarray:
        """Return each example's mean presence. A second source would not change the maximum."""
        in_view = compute_in_view(self.labels, self.cues @ weights)
        activity = compute_activity(self.labels, self.confidence, in_view, weak_class_threshold)
        presence = (activity * in_view).max(1) * self.audibility
        return np.bincount(self.example_indices, presence) / np.bincount(self.example_indices)


class Example(NamedTuple):
    candidates: Candidates
    frame_count: int  # that have audio
    is_positive: bool


@torch.inference_mode()
def iter_examples(
    rows: Sequence[ManifestRow], estimator: HeatmapEstimator, runtime: Runtime
) -> Iterator[Example]:
    """Yield each pair of video and audio twice: with the synchrony cue, and then without."""
    classifier = estimator.classifier

    def load_window(row: ManifestRow) -> ContextWindow:
        clip = crop_borders(load(row.get_path()))
        return next(
            iter_context_windows(runtime.features, clip, CHUNK_COUNT, True, classifier.config.context_seconds)
        )

    audio_features = [load_window(row).audio for row in tqdm(rows, "Features", disable=None)]
    negatives = sample_negatives([row.label for row in rows], NEGATIVES_PER_CLIP)
    for index, row in enumerate(tqdm(rows, "Cues", disable=None)):
        own_window = load_window(row)
        evidence = estimator.compute_evidence(own_window.video)
        for audio_index in (index, *negatives[index]):
            audio = audio_features[audio_index]
            assert audio
            frame_count = int(np.sum(own_window.center_video.times <= audio.level_times[-1]))
            window = replace(own_window, audio=audio, center_frames=slice(0, frame_count))
            sync_maps = estimator.compute_sync_maps(window)
            candidates = find_candidates(window, evidence, sync_maps, classifier, estimator.localizer.config)
            no_sync_cues = {name: value * candidates.cues["bias"] for name, value in NO_SYNC_CUES.items()}
            for cues in (candidates.cues, candidates.cues | no_sync_cues):
                yield Example(replace(candidates, cues=cues), frame_count, audio_index == index)


def stack_examples(examples: Sequence[Example]) -> Samples:
    """Pad each example with candidates of zero confidence, before its unknown source."""
    parts = []
    for index, (candidates, frame_count, _) in enumerate(examples):
        frames = slice(0, frame_count, FRAME_STRIDE)
        source_indices = np.arange(-MAX_GROUP_COUNT - 1, 0).clip(-len(candidates.labels))
        is_padding = np.diff(source_indices, append=0) == 0
        keyframe_cues = np.stack(list(candidates.cues.values()), -1)[:, source_indices]
        cues = np.tensordot(candidates.keyframe_weights[:, frames].T, keyframe_cues, 1)
        labels = np.tile(np.array(candidates.labels)[source_indices], (len(cues), 1))
        confidence = candidates.confidence[frames][:, source_indices] * ~is_padding
        parts.append((cues, labels, confidence, candidates.audibility[frames], np.full(len(cues), index)))
    return Samples._make(
        [
            list(examples[0].candidates.cues),
            *map(np.concatenate, zip(*parts, strict=True)),
            np.array([example.is_positive for example in examples]),
        ]
    )


def fit_weights(samples: Samples, weak_class_threshold: float) -> np.ndarray:
    """Minimize the class-balanced cross-entropy of the examples' mean presence."""
    is_bias = np.equal(samples.cue_names, "bias")
    means = samples.cues.mean((0, 1)) * ~is_bias
    scales = np.where(is_bias, 1, samples.cues.std((0, 1)).clip(0.02))

    def convert_weights(standardized: np.ndarray) -> np.ndarray:
        weights = standardized / scales
        return weights - is_bias * (weights @ means)

    def compute_loss(standardized: np.ndarray) -> float:
        presence = samples.predict_presence(convert_weights(standardized), weak_class_threshold)
        presence = 0.02 + 0.96 * presence  # some labels are wrong: a clip's own sound may be off screen
        loss = (
            -np.log(presence[samples.is_positive]).mean() - np.log1p(-presence[~samples.is_positive]).mean()
        )
        return float(loss / 2 + L2_PENALTY * np.square(standardized[~is_bias]).sum())

    minima = np.array([MIN_WEIGHTS.get(name, -np.inf) for name in samples.cue_names]) * scales
    maxima = np.array([MAX_WEIGHTS.get(name, np.inf) for name in samples.cue_names]) * scales
    initial = np.zeros(len(scales)).clip(minima, maxima)
    solution = minimize(compute_loss, initial, method="L-BFGS-B", bounds=Bounds(minima, maxima), tol=1e-4)
    return convert_weights(solution.x)


def calibrate_bias(samples: Samples, weights: np.ndarray, weak_class_threshold: float) -> np.ndarray:
    """Shift the bias by the smallest amount that comes closest to both target rates."""
    is_bias = np.equal(samples.cue_names, "bias")

    def compute_cost(shift: float) -> tuple[float, float]:
        is_in_view = samples.predict_presence(weights + shift * is_bias, weak_class_threshold) >= 0.5
        recall_deficit = max(TARGET_RECALL - is_in_view[samples.is_positive].mean(), 0)
        false_excess = max(is_in_view[~samples.is_positive].mean() - TARGET_FALSE_POSITIVE_RATE, 0)
        return RECALL_COST * recall_deficit + false_excess, abs(shift)

    return weights + min(BIAS_SHIFTS, key=compute_cost) * is_bias


def fit_presence(data_directory: Path, runtime: Runtime) -> dict[str, float]:
    """Return `LocalizerConfig.presence_weights`, fitted to the splits train and val of clips/."""
    localizer = runtime.load_model(HearTheFlowLocalizer)
    estimator = HeatmapEstimator(localizer, runtime.load_sound_model(), synchrony=True)
    rows = read_manifest(data_directory / "clips" / MANIFEST_NAME)
    train_examples, validation_examples = (
        list(iter_examples([row for row in rows if row.split == split], estimator, runtime))
        for split in ("train", "val")
    )
    threshold = localizer.config.weak_class_threshold
    samples = stack_examples(train_examples + validation_examples)
    weights = calibrate_bias(
        stack_examples(validation_examples[::2]), fit_weights(samples, threshold), threshold
    )
    return dict(zip(samples.cue_names, weights.round(3).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit Locate's in-view model to the splits train and val.")
    parser.add_argument("data", type=Path, help="the directory that `avdemo evaluate localization` takes")
    parser.add_argument("-o", "--output", type=Path, default="weights", metavar="DIR")
    parser.add_argument(
        "--weights", type=Path, metavar="DIR", help="every model's weights (the shipped ones)"
    )
    options = parser.parse_args()
    runtime = Runtime()
    if options.weights:
        runtime = Runtime(replace(runtime.settings, weights_directory=options.weights))
    presence_weights = fit_presence(options.data, runtime)
    print(presence_weights)
    for model_class in LOCALIZER_CLASSES.values():
        model = runtime.load_model(model_class)
        fitted_model = model_class(replace(model.config, presence_weights=presence_weights))
        fitted_model.load_state_dict(model.state_dict())
        metadata = {"fitted_from": model.digest}
        print(f"Saved {save_trained_model(fitted_model, options.output, runtime.encoders, metadata)}")


if __name__ == "__main__":
    main()
