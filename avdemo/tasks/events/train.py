"""Self-supervised training of UBoCo's encoder, on its own parsed boundaries and the joins between videos."""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from avdemo.features.keyframes import KeyframeSequence
from avdemo.models.base import ImageTextEncoder
from avdemo.models.uboco import RADIUS, EventEncoder, EventEncoderConfig, parse_boundaries
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.training.artifacts import save_trained_model
from avdemo.training.moment_dataset import MomentDataset, MomentQuery, join_excerpts
from avdemo.training.temporal_metrics import compute_boundary_f1
from avdemo.training.trainer import DEFAULT_STAGE_NAME, TrainingStage, run_stages
from avdemo.weights import migrate_keys

VIDEOS_PER_SEQUENCE = 8
BATCH_SIZE = 4  # sequences
LEARNING_RATE = 2e-2
NEGATIVE_PAIR_WEIGHT = 15  # of pairs across a boundary; at 1, scenes that are only slightly alike are merged
VARIANCE_FLOOR = 10  # mean variances added to each component's, so that whitening does not amplify noise
MAX_STATISTICS_SENTENCES = 500
MAX_STATISTICS_KEYFRAMES = 20_000
# For the selection of the boundary threshold.
CANDIDATE_THRESHOLDS = np.arange(0.5, 1.2, 0.02)
THRESHOLD_SEQUENCE_COUNT = 150
BOUNDARY_TOLERANCE_SECONDS = 0.5
F1_TOLERANCE = 0.005


def train_event_encoder(
    data_directories: Sequence[Path],
    output_directory: Path,
    steps: int = 300,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> Path:
    """Train, or resume an interrupted run in `output_directory`, and return the path of the weights."""
    runtime = resolve_runtime(runtime)
    dataset = MomentDataset.from_sources(data_directories)
    train_videos, validation_videos = dataset.extract_keyframes(runtime.features)
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    component_count = min(EventEncoderConfig.component_count, runtime.encoders.image.spec.embedding_dim)
    encoder = EventEncoder(
        EventEncoderConfig.from_encoders(runtime.encoders, component_count=component_count)
    )
    embeddings = np.concatenate([video.embeddings for video in train_videos.values()])
    _fit_whitening(encoder, embeddings[rng.permutation(len(embeddings))[:MAX_STATISTICS_KEYFRAMES]])
    queries = [
        query
        for query in dataset.queries
        if query.split == "train" and query.video_path not in validation_videos
    ]
    _fit_text_means(encoder, queries, runtime.encoders.image, rng)
    whitener = copy.deepcopy(encoder)  # whitening takes NumPy arrays, so it stays on the CPU

    def compute_loss(videos: Sequence[KeyframeSequence], rng: np.random.Generator) -> torch.Tensor:
        sequences = [_sample_sequence(videos, rng) for _ in range(BATCH_SIZE)]
        return compute_contrastive_loss(encoder, whitener, sequences)

    stage = TrainingStage(
        module=encoder,
        train_loss=partial(compute_loss, list(train_videos.values())),
        validation_loss=partial(compute_loss, list(validation_videos.values())),
        steps=steps,
        learning_rate=LEARNING_RATE,
    )
    report = run_stages(
        encoder.model_type,
        [stage],
        output_directory=output_directory,
        seed=seed,
        data_fingerprint=[[str(path) for path in videos] for videos in (train_videos, validation_videos)],
        device=runtime.devices.local_device,
        migrate_state_dict=lambda _, state_dict: migrate_keys(state_dict, encoder.key_migrations),
    )
    boundary_f1 = _fit_threshold(encoder.cpu(), list(validation_videos.values()), rng)
    metadata = {
        "seed": seed,
        "videos": len(train_videos),
        "validation_videos": len(validation_videos),
        "training": report.stages[DEFAULT_STAGE_NAME].to_metadata() | {"boundary_f1": boundary_f1},
    }
    return save_trained_model(encoder, output_directory, runtime.encoders, metadata)


def compute_contrastive_loss(
    encoder: EventEncoder, whitener: EventEncoder, sequences: Sequence[tuple[KeyframeSequence, np.ndarray]]
) -> torch.Tensor:
    """Over pairs of nearby keyframes, the mean similarity across a boundary minus that within an event.

    Each of `sequences` is an output of `join_excerpts`.
    """
    device = encoder.threshold.device
    negative_similarities = []
    positive_similarities = [torch.ones(1, device=device)]  # so that the mean is always defined
    for keyframes, excerpt_edges in sequences:
        features = encoder(torch.from_numpy(whitener.whiten_embeddings(keyframes.embeddings)).to(device))
        boundary_scores = parse_boundaries(
            features.detach().cpu().numpy(), keyframes.edges, encoder.config.pseudo_label_threshold
        )
        boundaries = np.union1d(excerpt_edges, keyframes.edges[list(boundary_scores)])
        event_indices = torch.from_numpy(boundaries.searchsorted(keyframes.centers)).to(device)
        rows, columns = torch.triu_indices(len(features), len(features), 1).to(device)
        is_near = columns - rows <= RADIUS
        is_same_event = event_indices[rows] == event_indices[columns]
        similarities = (features @ features.T)[rows, columns]
        negative_similarities.append(similarities[is_near & ~is_same_event])
        positive_similarities.append(similarities[is_near & is_same_event])
    negative_mean = torch.cat(negative_similarities).mean()
    return NEGATIVE_PAIR_WEIGHT * negative_mean - torch.cat(positive_similarities).mean()


def _sample_sequence(
    videos: Sequence[KeyframeSequence], rng: np.random.Generator
) -> tuple[KeyframeSequence, np.ndarray]:
    indices = rng.permutation(len(videos))[:VIDEOS_PER_SEQUENCE]
    return join_excerpts([videos[index] for index in indices], rng)


def _fit_whitening(encoder: EventEncoder, embeddings: np.ndarray) -> None:
    count = encoder.config.component_count
    variances, components = np.linalg.eigh(np.cov(embeddings.T))
    floor = VARIANCE_FLOOR * variances.mean() + 1e-12
    encoder.image_mean[:] = torch.from_numpy(embeddings.mean(0))
    encoder.components[:] = torch.from_numpy(components.T[-count:].copy())
    encoder.shrinkage[:] = torch.from_numpy(1 - np.sqrt(floor / (variances[-count:] + floor)))


def _fit_text_means(
    encoder: EventEncoder,
    queries: Sequence[MomentQuery],
    text_encoder: ImageTextEncoder,
    rng: np.random.Generator,
) -> None:
    for text_mean, is_caption in zip(encoder.text_means, (True, False), strict=True):
        texts = [query.text for query in queries if query.is_caption == is_caption]
        if texts:
            sampled_texts = rng.permutation(texts)[:MAX_STATISTICS_SENTENCES].tolist()
            text_mean[:] = torch.from_numpy(text_encoder.encode_texts(sampled_texts).mean(0))


def _fit_threshold(
    encoder: EventEncoder, videos: Sequence[KeyframeSequence], rng: np.random.Generator
) -> float:
    """Set the lowest threshold with about the best F1, since a missed boundary is worse. Return its F1."""
    sequences = [_sample_sequence(videos, rng) for _ in range(THRESHOLD_SEQUENCE_COUNT)]
    encoded_sequences = [
        (encoder.encode(keyframes.embeddings), keyframes.edges) for keyframes, _ in sequences
    ]
    expected = [excerpt_edges[1:-1] for _, excerpt_edges in sequences]
    f1_scores = []
    for threshold in CANDIDATE_THRESHOLDS:
        predicted = [
            edges[list(parse_boundaries(features, edges, threshold))] for features, edges in encoded_sequences
        ]
        f1_scores.append(compute_boundary_f1(predicted, expected, BOUNDARY_TOLERANCE_SECONDS))
    selected_index = int(np.argmax(np.array(f1_scores) >= max(f1_scores) - F1_TOLERANCE))
    encoder.threshold.fill_(CANDIDATE_THRESHOLDS[selected_index])
    return f1_scores[selected_index]
