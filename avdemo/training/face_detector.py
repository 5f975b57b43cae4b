"""`avdemo train face-detector`: the proposal, refinement and appearance networks, in this order."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from avdemo.models.face_detector import FaceLandmarkDetector, FaceLandmarkDetectorConfig
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.training.face_dataset import (
    IGNORED_LABEL,
    Batch,
    FaceCropSampler,
    augment_appearance,
    augment_colors,
    read_face_images,
)
from avdemo.training.trainer import TrainingStage, run_stages

DEFAULT_STEPS = 6000  # of the refinement network
PROPOSAL_STEP_FRACTION = 0.5
APPEARANCE_STEP_FRACTION = 0.25
CPU_BATCH_SIZE = 48
GPU_BATCH_SIZE = 256
VALIDATION_BATCH_SIZE = 8
LEARNING_RATE = 4e-3
POINT_LOSS_WEIGHT = 30
APPEARANCE_TEMPERATURE = 0.1

type BatchSampler = Callable[[np.random.Generator, int], Batch]
type BatchLoss = Callable[..., Tensor]


def train_face_detector(
    data_directories: Sequence[Path],
    output_directory: Path,
    *,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> Path:
    """Train on the manifest rows that have "faces", and return the path of the weights."""
    runtime = resolve_runtime(runtime)
    device = runtime.devices.device
    samplers = [FaceCropSampler(read_face_images(data_directories, split)) for split in ("train", "val")]
    torch.manual_seed(seed)
    detector = FaceLandmarkDetector(FaceLandmarkDetectorConfig())

    def iter_stages() -> Iterator[TrainingStage]:
        yield _build_stage(
            "proposal",
            detector.proposal_network,
            _compute_proposal_loss,
            [sampler.sample_proposal_batch for sampler in samplers],
            max(1, round(PROPOSAL_STEP_FRACTION * steps)),
            device,
        )
        detector.cpu().eval()
        for sampler in samplers:
            sampler.collect_false_proposals(detector)
        yield _build_stage(
            "refinement",
            detector.refinement_network,
            _compute_refinement_loss,
            [sampler.sample_refinement_batch for sampler in samplers],
            steps,
            device,
        )
        yield _build_stage(
            "appearance",
            detector.appearance_network,
            _compute_appearance_loss,
            [sampler.sample_appearance_batch for sampler in samplers],
            max(1, round(APPEARANCE_STEP_FRACTION * steps)),
            device,
            augment_appearance,
        )

    counts = {"images": len(samplers[0].images), "faces": len(samplers[0].faces)}
    report = run_stages(
        detector.model_type,
        iter_stages(),
        output_directory=output_directory,
        seed=seed,
        data_fingerprint=counts,
        device=device,
    )
    path = output_directory / detector.get_file_name()
    return detector.save(path, runtime.encoders, {**counts, "training": report.to_metadata()})


class _SeededBatches(Dataset[Batch]):
    def __init__(self, sample_batch: Callable[[np.random.Generator], Batch], seed: int) -> None:
        self.sample_batch = sample_batch
        self.seed = seed

    def __getitem__(self, index: int) -> Batch:
        return self.sample_batch(np.random.default_rng([self.seed, index]))


def _build_stage(
    name: str,
    network: nn.Module,
    compute_loss: BatchLoss,
    samplers: Sequence[BatchSampler],
    steps: int,
    device: torch.device,
    augment: Callable[[Tensor, torch.Generator], Tensor] = augment_colors,
) -> TrainingStage:
    """On a GPU, cropping is the bottleneck, so worker processes do it."""
    sample_train_batch, sample_validation_batch = samplers
    is_gpu = device.type == "cuda"
    batch_size = GPU_BATCH_SIZE if is_gpu else CPU_BATCH_SIZE
    batches: Iterator[list[Tensor]] | None = None

    def compute_train_loss(rng: np.random.Generator) -> Tensor:
        nonlocal batches
        seed = int(rng.integers(2**31))
        if batches is None:  # seeded by the first step, so that a resumed run does not repeat its batches
            loader = DataLoader(
                _SeededBatches(lambda batch_rng: sample_train_batch(batch_rng, batch_size), seed),
                batch_size=None,
                sampler=range(steps),
                num_workers=(os.cpu_count() or 1) - 1 if is_gpu else 0,
                multiprocessing_context="fork" if is_gpu else None,
                worker_init_fn=_limit_worker_threads,
            )
            batches = iter(loader)
        crops, *targets = (tensor.to(device) for tensor in next(batches))
        crops = augment(crops, torch.Generator(device).manual_seed(seed))
        return compute_loss(network.train()(crops), *targets)

    def compute_validation_loss(rng: np.random.Generator) -> Tensor:
        arrays = sample_validation_batch(rng, VALIDATION_BATCH_SIZE)
        crops, *targets = (torch.from_numpy(array).to(device) for array in arrays)
        return compute_loss(network.eval()(crops), *targets)

    return TrainingStage(
        name=name,
        module=network,
        train_loss=compute_train_loss,
        validation_loss=compute_validation_loss,
        steps=steps,
        learning_rate=LEARNING_RATE,
        max_gradient_norm=5.0,
        keep_last=True,
    )


def _limit_worker_threads(worker_index: int) -> None:
    cv2.setNumThreads(0)


def _compute_proposal_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    labels = targets[..., 0]
    is_positive = labels == 1
    losses = F.binary_cross_entropy_with_logits(outputs[..., 0], is_positive.float(), reduction="none")
    box_losses = F.smooth_l1_loss(outputs[..., 1:], targets[..., 1:], reduction="none", beta=0.1).sum(-1)
    total = (losses * (labels != IGNORED_LABEL) + (losses + box_losses) * is_positive).sum()
    return total / len(outputs)


def _compute_refinement_loss(outputs: tuple[Tensor, Tensor], labels: Tensor, targets: Tensor) -> Tensor:
    logits, points = outputs
    is_positive = labels == 1
    losses = F.binary_cross_entropy_with_logits(logits, is_positive.float(), reduction="none")
    point_losses = F.smooth_l1_loss(points, targets, reduction="none", beta=0.01).mean((1, 2))
    return (losses * (labels != IGNORED_LABEL) + POINT_LOSS_WEIGHT * point_losses * is_positive).mean()


def _compute_appearance_loss(embeddings: Tensor) -> Tensor:
    """InfoNCE, in which the positive of each crop is the other one of its pair."""
    logits = (embeddings @ embeddings.T / APPEARANCE_TEMPERATURE).fill_diagonal_(-torch.inf)
    return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device) ^ 1)
