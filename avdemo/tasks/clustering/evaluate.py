"""`avdemo evaluate clustering`: the four methods, against k-means on their input vectors."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import normalized_mutual_info_score
from sklearn.model_selection import KFold, cross_val_score
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.media import load
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.clustering.deep_clustering import Method, concatenate_modalities
from avdemo.tasks.clustering.features import compute_clustering_features
from avdemo.tasks.clustering.kmeans import run_kmeans, run_ward_kmeans
from avdemo.tasks.clustering.pipeline import DEFAULT_METHOD, cluster_clips
from avdemo.tasks.clustering.result import Clusters
from avdemo.training.manifest import MANIFEST_NAME, ManifestRow, read_manifest
from avdemo.training.report import Baseline, EvaluationReport, Metric, MetricResult, ReportSection
from avdemo.weights import WeightsSource

GROUPS_PATH = Path(__file__).with_name("groups.toml")
SEEDS = (0, 1, 2)
PROBE_FOLD_COUNT = 5
KMEANS_INITIALIZATION_COUNT = 10
ALL_CLIPS_SUBSET = "all"


class ClusteringRun(NamedTuple):
    labels: np.ndarray  # (N,)
    vectors: np.ndarray  # (N, D) that were clustered


@dataclass(frozen=True)
class GroundTruth:
    groups: np.ndarray  # (N,) names; empty for an unlabelled clip
    subset_masks: dict[str, np.ndarray]  # (N,) of all labelled clips, and of those of the evaluated split

    @property
    def is_labeled(self) -> np.ndarray:
        return self.subset_masks[ALL_CLIPS_SUBSET]

    @property
    def group_count(self) -> int:
        return len(set(self.groups[self.is_labeled]))

    def compute_nmi(self, runs: list[ClusteringRun], subset: str) -> float:
        """Return the mean over `runs`."""
        mask = self.subset_masks[subset]
        return float(
            np.mean([normalized_mutual_info_score(self.groups[mask], run.labels[mask]) for run in runs])
        )

    def compute_probe_accuracy(self, runs: list[ClusteringRun]) -> float:
        """Return the mean over `runs` of a ridge classifier's cross-validated accuracy on the groups."""
        folds = KFold(PROBE_FOLD_COUNT, shuffle=True, random_state=0)
        mask = self.is_labeled
        scores = [
            cross_val_score(RidgeClassifier(), run.vectors[mask], self.groups[mask], cv=folds) for run in runs
        ]
        return float(np.mean(scores))


def evaluate_clustering(
    data_directory: Path,
    *,
    split: str = "test",
    projection: WeightsSource = None,
    runtime: Runtime | None = None,
) -> EvaluationReport:
    """Cluster the rows of clips/, without the test rows if `split` is "val", and score labelled rows."""
    runtime = resolve_runtime(runtime)
    manifest_path = data_directory / "clips" / MANIFEST_NAME
    rows = [row for row in read_manifest(manifest_path) if split == "test" or row.split != "test"]
    truth = _build_ground_truth(rows, split)
    labeled_count = int(truth.is_labeled.sum())
    if labeled_count < PROBE_FOLD_COUNT or truth.group_count < 2:
        raise InputError(
            f"{manifest_path} needs at least {PROBE_FOLD_COUNT} labelled rows in 2 groups, "
            f"and has {labeled_count} in {truth.group_count}."
        )
    clips = [load(row.get_path()) for row in rows]
    configurations: dict[str, tuple[Method, int | None]] = {
        method: (method, truth.group_count) for method in Method
    }
    configurations[f"{DEFAULT_METHOD}, k selected"] = (DEFAULT_METHOD, None)
    results_by_method = {}
    for name, (method, cluster_count) in tqdm(configurations.items(), "Clustering", disable=None):
        results = [
            cluster_clips(
                clips, cluster_count, method=method, seed=seed, projection=projection, runtime=runtime
            )
            for seed in SEEDS
        ]
        if results[0].skipped:
            raise InputError(
                f"Every row of {manifest_path} must be usable.{results[0].clip_set.describe_skipped()}"
            )
        results_by_method[str(name)] = results

    runs_by_method = {
        name: [ClusteringRun(np.array(result.assignments), result.vectors) for result in results]
        for name, results in results_by_method.items()
    }
    classifier = runtime.load_model(SoundClassifier, projection)
    features = compute_clustering_features(runtime, classifier, results[0].clip_set.embeddings)
    visual_vectors, audio_vectors = features.compute_vectors()
    kmeans_inputs = {
        "picture": visual_vectors.numpy(),
        "sound": audio_vectors.numpy(),
        "both": concatenate_modalities([visual_vectors, audio_vectors]),
    }
    baseline_runs = dict(_run_kmeans_baselines(kmeans_inputs, truth.group_count))
    title = f"{len(rows)} clips, of which {labeled_count} are in {truth.group_count} groups"
    sections = [
        ("clustering", title, _evaluate_runs(truth, runs_by_method | baseline_runs)),
        ("seeds", "NMI by seed", _evaluate_seeds(truth, runs_by_method | baseline_runs)),
        (
            "training",
            "Agreement of the modalities, and number of clusters",
            _evaluate_training(results_by_method),
        ),
    ]
    return EvaluationReport(
        task="clustering",
        split=split,
        sections=[
            ReportSection(key=key, title=title, results=list(metrics)) for key, title, metrics in sections
        ],
    )


def _build_ground_truth(rows: list[ManifestRow], split: str) -> GroundTruth:
    """A label that groups.toml does not list is its own group."""
    labels_by_group = tomllib.loads(GROUPS_PATH.read_text(encoding="utf-8"))
    group_by_label = {label: group for group, labels in labels_by_group.items() for label in labels}
    groups = np.array([group_by_label.get(row.label.lower(), row.label.lower()) for row in rows], str)
    is_labeled = groups != ""
    subset_masks = {ALL_CLIPS_SUBSET: is_labeled}
    is_in_split = is_labeled & np.array([row.split == split for row in rows], bool)
    if is_in_split.any():
        subset_masks[split] = is_in_split
    return GroundTruth(groups, subset_masks)


def _run_kmeans_baselines(
    vectors_by_name: dict[str, np.ndarray], cluster_count: int
) -> Iterator[tuple[str, list[ClusteringRun]]]:
    algorithms = {
        "k-means": partial(run_kmeans, initialization_count=KMEANS_INITIALIZATION_COUNT),
        "Ward k-means": partial(run_ward_kmeans),
    }
    for input_name, vectors in vectors_by_name.items():
        for algorithm_name, run_algorithm in algorithms.items():
            runs = [ClusteringRun(run_algorithm(vectors, cluster_count, seed), vectors) for seed in SEEDS]
            yield f"{algorithm_name} on {input_name}", runs


def _evaluate_runs(
    truth: GroundTruth, runs_by_method: dict[str, list[ClusteringRun]]
) -> Iterator[MetricResult]:
    """`accuracy` is that of a linear probe on the vectors."""
    clip_count = len(truth.groups)
    constant_vectors = np.ones((clip_count, 1))
    random_runs = [
        ClusteringRun(
            np.random.default_rng(seed).integers(truth.group_count, size=clip_count), constant_vectors
        )
        for seed in SEEDS
    ]
    nmi_baselines = {
        subset: Baseline(name="random", value=truth.compute_nmi(random_runs, subset))
        for subset in truth.subset_masks
    }
    probe_baseline = Baseline(name="majority class", value=truth.compute_probe_accuracy(random_runs[:1]))
    for method, runs in runs_by_method.items():
        for subset, mask in truth.subset_masks.items():
            yield MetricResult(
                metric=Metric.nmi,
                value=truth.compute_nmi(runs, subset),
                sample_size=int(mask.sum()),
                baseline=nmi_baselines[subset],
                method=method,
                subset=subset,
            )
        yield MetricResult(
            metric=Metric.accuracy,
            value=truth.compute_probe_accuracy(runs),
            sample_size=int(truth.is_labeled.sum()),
            baseline=probe_baseline,
            method=method,
            subset=ALL_CLIPS_SUBSET,
        )


def _evaluate_seeds(
    truth: GroundTruth, runs_by_method: dict[str, list[ClusteringRun]]
) -> Iterator[MetricResult]:
    for method, runs in runs_by_method.items():
        for seed, run in zip(SEEDS, runs, strict=True):
            yield MetricResult(
                metric=Metric.nmi,
                value=truth.compute_nmi([run], ALL_CLIPS_SUBSET),
                sample_size=int(truth.is_labeled.sum()),
                baseline=None,
                method=method,
                subset=f"seed {seed}",
            )


def _evaluate_training(results_by_method: dict[str, list[Clusters]]) -> Iterator[MetricResult]:
    for method, results in results_by_method.items():
        histories = [result.rounds for result in results if result.rounds]
        if histories:
            initial_agreement = float(np.mean([rounds[0].agreement for rounds in histories]))
            yield MetricResult(
                metric=Metric.cluster_agreement,
                value=float(np.mean([rounds[-1].agreement for rounds in histories])),
                sample_size=int(histories[0][0].overlap.sum()),
                baseline=Baseline(name="before training", value=initial_agreement),
                method=method,
            )
        if not results[0].is_k_given:
            yield MetricResult(
                metric=Metric.cluster_count,
                value=float(np.mean([len(result.clusters) for result in results])),
                sample_size=len(results[0].clips),
                baseline=None,
                method=method,
            )
