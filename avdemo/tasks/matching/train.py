"""`avdemo train avc`: both networks of Objects that Sound and the sync model, on unlabelled videos."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from avdemo.models.sound_classifier import SoundClassifier
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.matching.calibration import calibrate_model
from avdemo.tasks.matching.dataset import (
    AUDIO_EMBEDDINGS_KEY,
    FRAME_EMBEDDINGS_KEY,
    MIN_WINDOW_SECONDS,
    ExampleBuilder,
)
from avdemo.tasks.matching.losses import compute_embedding_loss, compute_localization_loss, compute_sync_loss
from avdemo.tasks.matching.model import CorrespondenceConfig, CorrespondenceModel, EmbeddingNetwork
from avdemo.training.artifacts import save_trained_model
from avdemo.training.dataset import Example, ExampleStore, scan_dataset
from avdemo.training.trainer import WORK_DIRECTORY_NAME, StateDict, TrainingStage, run_stages
from avdemo.training.video_dataset import list_example_names, load_video_dataset, sample_batch
from avdemo.weights import WeightsSource, migrate_keys

STATISTICS_SAMPLE_SIZE = 400  # examples from which the inputs' means and deviations are estimated


def train_avc(
    data_directories: Sequence[Path],
    output_directory: Path,
    steps: int = 600,
    seed: int = 0,
    projection: WeightsSource = None,
    runtime: Runtime | None = None,
) -> Path:
    """Train from scratch, and return the weights' path.

    An interrupted run resumes from its checkpoints in `output_directory`.
    """
    runtime = resolve_runtime(runtime)
    classifier = runtime.load_model(SoundClassifier, projection)
    torch.manual_seed(seed)
    model = CorrespondenceModel(CorrespondenceConfig.from_encoders(runtime.encoders))
    store = ExampleStore(output_directory / WORK_DIRECTORY_NAME)
    train, validation = load_video_dataset(
        scan_dataset(data_directories),
        ExampleBuilder(runtime.features, store, classifier, model).iter_video_examples,
        requirement=f"at least {MIN_WINDOW_SECONDS} s of video with audible sound",
    )
    statistics_examples = sample_batch(train, STATISTICS_SAMPLE_SIZE, np.random.default_rng(seed))
    _set_input_statistics(model.embedding_network, statistics_examples)

    def build_stage(
        name: str,
        module: nn.Module,
        compute_loss: Callable[..., Tensor],
        batch_size: int,
        learning_rate: float,
    ) -> TrainingStage:
        return TrainingStage(
            name=name,
            module=module,
            train_loss=lambda rng: compute_loss(module.train(), sample_batch(train, batch_size, rng), rng),
            validation_loss=lambda rng: compute_loss(
                module.eval(), sample_batch(validation, batch_size, rng), rng
            ),
            steps=steps,
            learning_rate=learning_rate,
            max_gradient_norm=1.0,
            # The others' validation loss mostly reflects their scale, which calibration sets afterwards.
            keep_last=module is not model.localization_network,
        )

    localization_loss = partial(compute_localization_loss, classifier=classifier)
    # The stage names are stored: they name the checkpoint files, and are format 1's module names.
    stages = [
        build_stage(
            "embedder", model.embedding_network, compute_embedding_loss, batch_size=48, learning_rate=1e-4
        ),
        build_stage(
            "finder", model.localization_network, localization_loss, batch_size=16, learning_rate=1e-3
        ),
        build_stage("timing", model.sync_model, compute_sync_loss, batch_size=4, learning_rate=1e-2),
    ]
    report = run_stages(
        model.model_type,
        stages,
        output_directory=output_directory,
        seed=seed,
        data_fingerprint=list_example_names(train, validation),
        device=runtime.devices.local_device,
        migrate_state_dict=_migrate_checkpoint_keys,
    )
    model.cpu().requires_grad_(False)
    calibrate_model(model, [video.clip for video in validation], runtime.features, classifier, seed)
    metadata = {
        "videos": len(train),
        "validation_videos": len(validation),
        "seed": seed,
        "training": report.to_metadata(),
    }
    return save_trained_model(model, output_directory, runtime.encoders, metadata)


def _set_input_statistics(network: EmbeddingNetwork, examples: list[Example]) -> None:
    frame_embeddings = torch.cat([example[FRAME_EMBEDDINGS_KEY] for example in examples])
    audio_embeddings = torch.cat([example[AUDIO_EMBEDDINGS_KEY] for example in examples])
    audio_deviation = audio_embeddings.std(0)
    network.image_head.set_statistics(frame_embeddings.mean(0), frame_embeddings.std(0).mean())
    network.audio_head.set_statistics(
        audio_embeddings.mean(0), audio_deviation + 0.1 * audio_deviation.median()
    )


def _migrate_checkpoint_keys(stage_name: str, state_dict: StateDict) -> StateDict:
    """A checkpoint's keys are relative to the stage's module, and `key_migrations` to the whole model."""
    model_state = {f"{stage_name}.{key}": tensor for key, tensor in state_dict.items()}
    migrated_state = migrate_keys(model_state, CorrespondenceModel.key_migrations)
    return {key.partition(".")[2]: tensor for key, tensor in migrated_state.items()}
