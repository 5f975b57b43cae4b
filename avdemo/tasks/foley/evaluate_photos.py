"""Evaluates whether generated audio has a photo's class, for both engines and for Im2Wav's ablations."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.signal import resample_poly
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.media import Clip, load, write_picture
from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.ontology.classes import find_classes_by_label
from avdemo.runtime import Runtime
from avdemo.tasks.foley.evaluation_classifier import MIN_RECORDINGS_PER_CLASS, EvaluationClassifier
from avdemo.tasks.foley.im2wav.sampling import SamplingOptions
from avdemo.tasks.foley.metrics import compute_frechet_distance, compute_kl_divergence
from avdemo.tasks.foley.pipeline import SoundtrackPlan
from avdemo.tasks.foley.result import Engine
from avdemo.tasks.foley.scene_analysis import analyze_scenes
from avdemo.tasks.foley.source_selection import resolve_supported_class
from avdemo.tasks.foley.timeline import VisualTimeline
from avdemo.training.manifest import read_manifests
from avdemo.training.report import Baseline, Metric, MetricResult, ReportSection
from avdemo.weights import WeightsSource

SEEDS_PER_PHOTO = 3
TRACK_SECONDS = 4.0
METHODS = {
    "library": (Engine.library, SamplingOptions()),
    "im2wav": (Engine.im2wav, SamplingOptions()),
    "im2wav without guidance": (Engine.im2wav, SamplingOptions(guidance=1)),
    "im2wav without Up": (Engine.im2wav, SamplingOptions(use_up_prior=False)),
    "im2wav without per-frame": (Engine.im2wav, SamplingOptions(use_per_frame_conditioning=False)),
}
BASELINE_METHOD = "library"  # its tracks, shuffled among the photos, are the baseline
BASELINE_NAME = "library track of a random photo"
PHOTO_PAIR_SUBSET = "two photos in sequence"


class LabeledPhoto(NamedTuple):
    clip: Clip
    label: str
    class_indices: list[int]  # the evaluation classifier's classes that match the label


def evaluate_photos(
    data_directory: Path,
    split: str,
    classifier: EvaluationClassifier,
    weights: WeightsSource,
    projection: WeightsSource,
    runtime: Runtime,
) -> ReportSection:
    """The test split is imagehear/. Validation uses the middle frames of the clips outside the test split."""
    with TemporaryDirectory() as frame_directory:
        all_photos = list(_load_photos(data_directory, split, classifier.class_names, Path(frame_directory)))
        photos = [photo for photo in all_photos if photo.class_indices]
        if not photos:
            raise InputError(
                f"No photo of the {split} split in {data_directory} has a label among the evaluation "
                f"classifier's classes: {', '.join(classifier.class_names)}."
            )
        evaluator = _PhotoEvaluator(photos, classifier, weights, projection, runtime)
        results = list(evaluator.iter_results({photo.label for photo in all_photos}))
    labels = ", ".join(sorted({photo.label for photo in photos}))
    title = f"{len(photos)} photos with {SEEDS_PER_PHOTO} seeds each, of: {labels}"
    return ReportSection(key="photos", title=title, results=results)


def _load_photos(
    data_directory: Path, split: str, class_names: list[str], frame_directory: Path
) -> Iterator[LabeledPhoto]:
    is_test = split == "test"
    for index, row in enumerate(read_manifests(data_directory / ("imagehear" if is_test else "clips"))):
        if not row.label or (row.split == "test") != is_test:
            continue
        clip = load(row.get_path())
        if clip.duration:
            frame_path = frame_directory / f"{index}.png"
            write_picture(frame_path, next(clip.frames(start=clip.duration / 2)).pixels)
            clip = load(frame_path)
        names = find_classes_by_label(row.label)
        yield LabeledPhoto(
            clip, row.label, [class_names.index(name) for name in names if name in class_names]
        )


class _PhotoEvaluator:
    def __init__(
        self,
        photos: list[LabeledPhoto],
        classifier: EvaluationClassifier,
        weights: WeightsSource,
        projection: WeightsSource,
        runtime: Runtime,
    ) -> None:
        self._photos = photos
        self._classifier = classifier
        self._weights = weights
        self._runtime = runtime
        self._sound_classifier = runtime.load_model(SoundClassifier, projection)
        self._reference_logits = [classifier.get_reference_logits(photo.class_indices) for photo in photos]
        timeline = VisualTimeline.from_clips([photo.clip for photo in photos])
        self._image_embeddings = analyze_scenes(timeline, (), runtime).scores.embeddings

    def iter_results(self, all_labels: set[str]) -> Iterator[MetricResult]:
        """`all_labels` includes those that the classifier lacks, for the class coverage."""
        accuracies = [
            self._classifier.compute_reference_accuracy(photo.class_indices) for photo in self._photos
        ]
        yield MetricResult(
            metric=Metric.accuracy,
            value=float(np.mean(accuracies)),
            sample_size=len(self._photos),
            baseline=None,
            method="real recordings",
        )
        baselines: dict[Metric, Baseline] = {}
        for method, (engine, sampling) in METHODS.items():
            plans = [self._plan_track([photo], engine, sampling) for photo in self._photos]
            seeds = tqdm(range(len(plans) * SEEDS_PER_PHOTO), method, disable=None)
            waveforms = [_synthesize_waveform(plans[seed // SEEDS_PER_PHOTO], seed) for seed in seeds]
            if method == BASELINE_METHOD:
                permutation = np.random.default_rng(0).permutation(len(waveforms))
                values = self._compute_metrics([waveforms[index] for index in permutation])
                baselines = {
                    metric: Baseline(name=BASELINE_NAME, value=value) for metric, value in values.items()
                }
            for metric, value in self._compute_metrics(waveforms).items():
                yield MetricResult(
                    metric=metric,
                    value=value,
                    sample_size=len(waveforms),
                    baseline=baselines[metric],
                    method=method,
                )
            yield MetricResult(
                metric=Metric.accuracy,
                value=self._compute_pair_accuracy(engine, sampling),
                sample_size=2 * len(self._photos),
                baseline=baselines[Metric.accuracy],
                method=method,
                subset=PHOTO_PAIR_SUBSET,
            )
            yield MetricResult(
                metric=Metric.class_coverage,
                value=_compute_class_coverage(all_labels, plans[0].supported_classes),
                sample_size=len(all_labels),
                baseline=None,
                method=method,
            )

    def _plan_track(
        self, photos: Sequence[LabeledPhoto], engine: Engine, sampling: SamplingOptions
    ) -> SoundtrackPlan:
        timeline = VisualTimeline.from_clips([photo.clip for photo in photos], TRACK_SECONDS / len(photos))
        weights = self._weights if engine is Engine.im2wav else None
        return SoundtrackPlan.from_timeline(
            timeline, engine, weights=weights, sampling=sampling, runtime=self._runtime
        )

    def _compute_metrics(self, waveforms: list[np.ndarray]) -> dict[Metric, float]:
        """`waveforms` has SEEDS_PER_PHOTO consecutive tracks for each photo."""
        photo_indices = np.arange(len(waveforms)) // SEEDS_PER_PHOTO
        logits = np.stack([self._classifier.compute_logits(waveform) for waveform in waveforms])
        is_correct = []
        divergences = []
        for waveform, track_logits, index in zip(waveforms, logits, photo_indices, strict=True):
            is_correct.append(_is_correct(waveform, track_logits, self._photos[index]))
            divergences.append(compute_kl_divergence(self._reference_logits[index], track_logits))
        # Equally many for each photo, so that the reference set has the photos' class distribution.
        reference_logits = np.concatenate(
            [rows[:MIN_RECORDINGS_PER_CLASS] for rows in self._reference_logits]
        )
        cosines = (self._embed_in_image_space(waveforms) * self._image_embeddings[photo_indices]).sum(1)
        return {
            Metric.accuracy: float(np.mean(is_correct)),
            Metric.frechet_distance: compute_frechet_distance(reference_logits, logits),
            Metric.kl_divergence: float(np.mean(divergences)),
            Metric.clip_score: 100 * float(cosines.mean()),
        }

    def _compute_pair_accuracy(self, engine: Engine, sampling: SamplingOptions) -> float:
        """Show two photos for half of a track each, and classify each half."""
        is_correct = []
        for index, first_photo in enumerate(self._photos):
            pair = (first_photo, self._photos[index - len(self._photos) // 2])
            waveform = _synthesize_waveform(self._plan_track(pair, engine, sampling), index)
            for segment, photo in zip(np.split(waveform, 2), pair, strict=True):
                is_correct.append(_is_correct(segment, self._classifier.compute_logits(segment), photo))
        return float(np.mean(is_correct))

    def _embed_in_image_space(self, waveforms: list[np.ndarray]) -> np.ndarray:
        """Return (N, image_dim) unit vectors: the expected prompt embedding of each waveform's class."""
        model = self._sound_classifier
        embeddings = self._runtime.encoders.audio.encode_windows(
            np.stack(waveforms).reshape(-1, WINDOW_SAMPLES)
        )
        projections = model.project_embeddings(torch.from_numpy(embeddings))
        probabilities = model.predict_probabilities(projections.unflatten(0, (len(waveforms), -1)).mean(1))
        return F.normalize(probabilities @ model.class_to_prompt @ model.prompt_embeddings, dim=-1).numpy()


def _synthesize_waveform(plan: SoundtrackPlan, seed: int) -> np.ndarray:
    track = plan.synthesize(seed)
    return resample_poly(track.samples, SAMPLE_RATE, track.sample_rate)


def _is_correct(waveform: np.ndarray, logits: np.ndarray, photo: LabeledPhoto) -> bool:
    """A silent track counts as incorrect."""
    return bool(waveform.any() and logits.argmax() in photo.class_indices)


def _compute_class_coverage(labels: set[str], supported_classes: list[str]) -> float:
    is_supported = [
        any(resolve_supported_class(name, supported_classes) for name in find_classes_by_label(label))
        for label in labels
    ]
    return float(np.mean(is_supported))
