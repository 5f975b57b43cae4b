"""Self-supervised training of Hear The Flow or LVS on directories of unlabelled videos."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.localization.config import ARCHITECTURE_VERSION, TRAINED_FIELDS, LocalizerConfig
from avdemo.tasks.localization.dataset import MIN_CHUNK_SECONDS, iter_example_paths
from avdemo.tasks.localization.earlier_runs import RunIdentity, identify_run
from avdemo.tasks.localization.losses import (
    compute_adapter_loss,
    compute_pair_loss,
    compute_similarity_loss,
    compute_synchrony_loss,
)
from avdemo.tasks.localization.model import LOCALIZER_CLASSES, Method
from avdemo.training.artifacts import save_trained_model
from avdemo.training.dataset import Example, ExampleStore, scan_dataset
from avdemo.training.trainer import WORK_DIRECTORY_NAME, TrainingStage, run_stages
from avdemo.training.video_dataset import VideoExamples, list_example_names, load_video_dataset, sample_batch
from avdemo.weights import WeightsSource, migrate_keys

SIMILARITY_BATCH_SIZE = 32
ATTENTION_BATCH_SIZE = 16
SYNCHRONY_BATCH_SIZE = 6
# From the keys of a format 1 checkpoint. Only the stage "rhythm" has renamed attributes.
CHECKPOINT_KEY_MIGRATIONS = {"sound": "audio_encoder", "motion": "motion_encoder"}

BatchLoss = Callable[[list[Example], np.random.Generator], torch.Tensor]

logger = logging.getLogger(__name__)


def train_localizer(
    method: Method | str,
    data_directories: Sequence[Path],
    output_directory: Path,
    steps: int = 2000,
    seed: int = 0,
    projection: WeightsSource = None,
    *,
    runtime: Runtime | None = None,
) -> Path:
    """Train, or resume an interrupted run in the same `output_directory`; return the weights' path."""
    runtime = resolve_runtime(runtime)
    method = Method(method)
    device = runtime.devices.local_device
    work_directory = output_directory / WORK_DIRECTORY_NAME
    build_examples = partial(
        iter_example_paths,
        examples=ExampleStore(work_directory),
        features=runtime.features,
        classifier=runtime.load_sound_model(projection),
    )
    train_videos, validation_videos = load_video_dataset(
        scan_dataset(data_directories),
        build_examples,
        requirement=f"more than {MIN_CHUNK_SECONDS} s of video with audible sound",
    )
    new_run = RunIdentity(ARCHITECTURE_VERSION, list_example_names(train_videos, validation_videos))
    run = identify_run(work_directory, method, steps, seed, new_run)
    if run.architecture_version != ARCHITECTURE_VERSION:
        logger.warning(
            "Resuming an earlier release's run with its architecture; delete %s to train the current one.",
            work_directory,
        )
    fields = {} if run.architecture_version == 1 else TRAINED_FIELDS
    config = LocalizerConfig.from_encoders(
        runtime.encoders, architecture_version=run.architecture_version, **fields
    )
    torch.manual_seed(seed)
    model = LOCALIZER_CLASSES[method](config).to(device)

    def build_stage(
        name: str, module: torch.nn.Module, loss: BatchLoss, batch_size: int, learning_rate: float
    ) -> TrainingStage:
        def compute_loss(videos: list[VideoExamples], rng: np.random.Generator) -> torch.Tensor:
            batch = sample_batch(videos, batch_size, rng)
            return loss([{key: value.to(device) for key, value in example.items()} for example in batch], rng)

        model.requires_grad_(False)
        return TrainingStage(
            name=name,
            module=module.requires_grad_(),
            train_loss=partial(compute_loss, train_videos),
            validation_loss=partial(compute_loss, validation_videos),
            steps=steps,
            learning_rate=learning_rate,
        )

    def iter_stages() -> Iterator[TrainingStage]:
        """One module at a time, since each overfits after a different number of steps.

        The attention is last, so the two methods have the same other weights. The stage names are part of the
        checkpoints' file names.
        """
        head = model.similarity_head
        if model.synchrony:
            synchrony_loss = partial(compute_synchrony_loss, model.synchrony)
            yield build_stage("rhythm", model.synchrony, synchrony_loss, SYNCHRONY_BATCH_SIZE, 1e-2)
        if run.architecture_version == 1:
            similarity_loss = partial(compute_similarity_loss, head)
            if head.attention:
                yield build_stage("attention", head.attention, similarity_loss, SIMILARITY_BATCH_SIZE, 5e-5)
            yield build_stage("sound", head.audio_adapter, similarity_loss, SIMILARITY_BATCH_SIZE, 3e-4)
            return
        adapter_loss = partial(compute_adapter_loss, head.copy_without_attention())
        yield build_stage("adapter", head.audio_adapter, adapter_loss, SIMILARITY_BATCH_SIZE, 3e-4)
        if head.attention:
            # With the loss of single images as well, the attention overfits before it learns to use flow.
            attention_loss = partial(compute_pair_loss, head)
            yield build_stage("flow", head.attention, attention_loss, ATTENTION_BATCH_SIZE, 1e-2)

    report = run_stages(
        method,
        iter_stages(),
        output_directory=output_directory,
        seed=seed,
        data_fingerprint=run.data_fingerprint,
        device=device,
        migrate_state_dict=lambda stage_name, state: migrate_keys(state, CHECKPOINT_KEY_MIGRATIONS),
    )
    metadata = {
        "videos": len(train_videos),
        "validation_videos": len(validation_videos),
        "seed": seed,
        "training": report.to_metadata(),
    }
    return save_trained_model(model, output_directory, runtime.encoders, metadata)
