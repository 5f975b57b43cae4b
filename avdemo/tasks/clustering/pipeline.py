"""`cluster_clips`: group clips by their visual and audio content."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from avdemo.core.choices import check_seed
from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.features.clip_embedding import ClipEmbedding
from avdemo.features.clip_set import ClipInputs, ClipSet, expand_inputs
from avdemo.features.events import segment_events
from avdemo.features.keyframes import load_keyframes
from avdemo.media import Clip, MediaType, load
from avdemo.models.base import EncoderRole
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.models.uboco import EventEncoder
from avdemo.progress import Progress, ignore_progress, scale_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.clustering.deep_clustering import (
    ROUND_COUNT,
    Method,
    concatenate_modalities,
    iter_training_rounds,
)
from avdemo.tasks.clustering.features import ClusteringFeatures, compute_clustering_features
from avdemo.tasks.clustering.kmeans import Round, compare_modalities, run_ward_kmeans, select_cluster_count
from avdemo.tasks.clustering.result import SKIPPED_LABEL, Cluster, Clusters
from avdemo.weights import WeightsSource

DEFAULT_METHOD = Method.cdc  # the best on training and validation clips
MIN_CLIP_COUNT = 3
MAX_CLIP_COUNT = 50_000
MAX_CLUSTER_COUNT = 200
# Higher than for chapters: clustering merges an over-segmented scene, but cannot split an event.
EVENT_SENSITIVITY = 0.9
MAX_TERMS_PER_MODALITY = 3
EXTRACTION_PROGRESS_FRACTION = 0.9  # of the time, with an empty cache


@validate_arguments
def cluster_clips(
    clips: ClipInputs,
    k: int | None = None,
    *,
    method: Method | str = DEFAULT_METHOD,
    seed: int = 0,
    projection: WeightsSource = None,
    progress: Progress = ignore_progress,
    on_round: Callable[[Round], object] | None = None,
    runtime: Runtime | None = None,
) -> Clusters:
    """Group clips by their visual and audio content, without labels.

    Duplicates count once, and the order of the inputs does not affect the clusters.

    Args:
        clips: From 3 to 50,000 clips or files; a directory stands for its media files in sorted order.
            An unreadable file is skipped. A single video is split into events, which are clustered.
        k: The number of clusters, from 1 to 200. By default, the one with the best silhouette score.
        method: "sdc", "mdc", "cdc" or "xdc".
        seed: Seeds k-means, the training noise and the map.
        projection: A file, directory or Hub repository from `avdemo train sound-projection`. By default,
            the shipped sound classifier.
        progress: Called with the completed fraction. An exception that it raises cancels the analysis.
        on_round: Called with each of the result's `rounds` as it ends.
        runtime: The encoders, cache and settings. By default, the shared runtime.

    Returns:
        Each clip's cluster, and the clusters with their names.

    Raises:
        InputError: An argument is invalid, fewer than 3 clips or events are usable, or `k` exceeds the
            number of distinct clips.
        ModelError: An encoder cannot be downloaded or run.
    """
    runtime = resolve_runtime(runtime)
    method = Method(method)
    check_seed(seed)
    if k is not None and not 1 <= k <= MAX_CLUSTER_COUNT:
        raise InputError(f"k must be an integer from 1 to {MAX_CLUSTER_COUNT}, got {k}.")
    classifier = runtime.load_model(SoundClassifier, projection)
    inputs = expand_inputs(clips, MAX_CLIP_COUNT)
    clip_set = _load_clip_set(runtime, inputs, scale_progress(progress, 0, EXTRACTION_PROGRESS_FRACTION))
    distinct_embeddings, inverse = _deduplicate_embeddings(clip_set.embeddings)
    if k and k > len(distinct_embeddings):
        raise InputError(
            f"{len(distinct_embeddings)} different clips cannot make {k} clusters; choose a smaller k."
        )

    features = compute_clustering_features(runtime, classifier, distinct_embeddings)
    input_vectors = features.compute_vectors()
    cluster_count = k or select_cluster_count(concatenate_modalities(input_vectors), seed)
    is_bimodal = features.visual.is_present & features.audio.is_present
    rounds = []
    training_progress = scale_progress(progress, EXTRACTION_PROGRESS_FRACTION, 1)
    for round_index, embeddings in enumerate(
        iter_training_rounds(input_vectors, cluster_count, method, seed)
    ):
        if is_bimodal.sum() > cluster_count:
            bimodal_vectors = [vectors[is_bimodal].numpy() for vectors in embeddings]
            rounds.append(compare_modalities(bimodal_vectors, cluster_count, seed))
            if on_round:
                on_round(rounds[-1])
        training_progress((round_index + 1) / (ROUND_COUNT + 1))

    vectors = concatenate_modalities(embeddings)
    labels = run_ward_kmeans(vectors, cluster_count, seed)
    clusters = _build_clusters(features, vectors, labels, inverse, np.array(list(clip_set.clips)))
    assignments = np.full(len(clip_set.names), SKIPPED_LABEL)
    for cluster_index, cluster in enumerate(clusters):
        assignments[cluster.members] = cluster_index
    return Clusters(
        assignments=assignments.tolist(),
        clusters=clusters,
        rounds=rounds,
        method=method,
        seed=seed,
        is_k_given=k is not None,
        is_from_events=len(inputs) == 1,
        vectors=vectors[inverse],
        made_with=runtime.describe_provenance(
            EncoderRole.image, EncoderRole.audio, projection=classifier.digest
        ),
        clip_set=clip_set,
    )


def _load_clip_set(runtime: Runtime, inputs: list[Clip | Path], progress: Progress) -> ClipSet:
    if len(inputs) == 1:
        inputs = _split_into_events(runtime, inputs[0], scale_progress(progress, 0, 0.5))
        progress = scale_progress(progress, 0.5, 1)
    clip_set = ClipSet.from_inputs(runtime.features, inputs, progress)
    if len(clip_set.clips) < MIN_CLIP_COUNT:
        raise InputError(
            f"Clustering needs {MIN_CLIP_COUNT} clips or more, and has {len(clip_set.clips)}; add some."
            + clip_set.describe_skipped()
        )
    return clip_set


def _split_into_events(runtime: Runtime, source: Clip | Path, progress: Progress) -> list[Clip | Path]:
    clip = source if isinstance(source, Clip) else load(source)
    edges = []
    if clip.media_type is MediaType.video:
        keyframes = load_keyframes(runtime.features, clip, motion_crops=False, progress=progress)
        edges = segment_events(keyframes, runtime.load_model(EventEncoder), EVENT_SENSITIVITY).edges
    if len(edges) - 1 < MIN_CLIP_COUNT:
        raise InputError(
            f"{clip.name} has fewer than {MIN_CLIP_COUNT} scenes; "
            "choose several clips, a directory or a longer video."
        )
    return [replace(clip, start=start, end=end) for start, end in pairwise(edges)]


def _deduplicate_embeddings(embeddings: list[ClipEmbedding]) -> tuple[list[ClipEmbedding], np.ndarray]:
    """Return the distinct embeddings, and each input's index among them.

    They are sorted by content, so that the order of the inputs cannot affect the clusters.
    """
    keys = [(embedding.frames.tobytes(), embedding.audio.tobytes()) for embedding in embeddings]
    embedding_by_key = dict(zip(keys, embeddings, strict=True))
    row_by_key = {key: row for row, key in enumerate(sorted(embedding_by_key))}
    return [embedding_by_key[key] for key in row_by_key], np.array([row_by_key[key] for key in keys])


def _build_clusters(
    features: ClusteringFeatures,
    vectors: np.ndarray,
    labels: np.ndarray,
    inverse: np.ndarray,
    input_indices: np.ndarray,
) -> list[Cluster]:
    """Return the clusters, largest first.

    `features`, `vectors` and `labels` have a row for each distinct clip. For each usable clip, `inverse` has
    that row and `input_indices` its index among all inputs.
    """
    clip_labels = labels[inverse]
    clusters = []
    for label in np.argsort(-np.bincount(clip_labels), kind="stable"):
        row_mask = labels == label
        clip_mask = clip_labels == label
        centroid = vectors[row_mask].mean(0)
        order = np.argsort(-vectors[inverse[clip_mask]] @ centroid, kind="stable")
        cluster = Cluster(
            members=input_indices[clip_mask][order].tolist(),
            seen=features.visual.select_terms(row_mask, MAX_TERMS_PER_MODALITY),
            heard=features.audio.select_terms(row_mask, MAX_TERMS_PER_MODALITY),
        )
        clusters.append(cluster)
    return clusters
