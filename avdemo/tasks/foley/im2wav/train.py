"""Train Im2Wav: the codec, Low, Up, then the adapter. By default, the shipped model is fine-tuned."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.errors import InputError
from avdemo.media import load
from avdemo.models.base import SAMPLE_RATE
from avdemo.models.device import Precision
from avdemo.results.text_formats import write_csv
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.foley.description_model import StyleEncoder
from avdemo.tasks.foley.im2wav.bandwidth import EXTENDED_SAMPLE_RATE, is_full_band
from avdemo.tasks.foley.im2wav.codec import MIN_GAIN_RATIO, SHAPE_COUNT, Codec
from avdemo.tasks.foley.im2wav.dataset import CREDIT_FIELDS, Recording, load_recordings
from avdemo.tasks.foley.im2wav.losses import CODEC_CONTEXT_TOKENS, Im2WavLosses
from avdemo.tasks.foley.im2wav.model import Im2Wav, Im2WavConfig
from avdemo.tasks.foley.im2wav.sequences import SpectrogramDataset, TokenDataset
from avdemo.tasks.foley.im2wav.styles import DescribedRecording, StyleDataset, describe_recordings
from avdemo.training.artifacts import save_trained_model
from avdemo.training.trainer import LossFunction, StateDict, TrainingStage, run_stages
from avdemo.weights import migrate_keys

FROM_SCRATCH_STEPS = 5000
FINE_TUNING_STEPS = 300
STEP_RATIOS = {"codec": 0.4, "low": 1, "up": 1.5}  # each stage's steps, relative to `steps`
FROM_SCRATCH_LEARNING_RATE = 2.5e-3
FINE_TUNING_LEARNING_RATE = 6e-4
TRAINING_BATCH_TOKENS = 3300
VALIDATION_BATCH_TOKENS = 400
ADAPTER_STEPS = 500
ADAPTER_LEARNING_RATE = 6e-3
ADAPTER_BATCH_FRACTION = 0.3  # of the other stages' tokens
ADAPTER_DIM = 128
HIGH_BAND_COUNT = 8
MAX_BANDWIDTH_FILE_COUNT = 600
BANDWIDTH_FILE_SECONDS = 5.0
KMEANS_POINTS_PER_SHAPE = 80
KMEANS_ITERATIONS = 12


def train_im2wav(
    data_directories: Sequence[Path],
    output_directory: Path,
    steps: int | None = None,
    seed: int = 0,
    from_scratch: bool = False,
    *,
    runtime: Runtime | None = None,
) -> Path:
    """Train a model that generates the sound classes in `data_directories`, and no others.

    Args:
        data_directories: Directories of audio files and videos.
        output_directory: Receives the weights, the metrics, the recordings' credits and the checkpoints.
        steps: The Low prior's steps, to which the other stages' are proportional.
        seed: Seeds the initialization and the batches.
        from_scratch: Train the codec too, and start both priors from random weights.
        runtime: By default, the shared runtime.

    Returns:
        The path of the weights file.

    Raises:
        InputError: No class has enough audio.
    """
    runtime = resolve_runtime(runtime)
    recordings = load_recordings(data_directories, runtime)
    splits = _split_recordings(recordings)
    class_names = sorted({recording.sound_class for recording in recordings})
    model = _initialize_model(class_names, seed, from_scratch, runtime)
    device = runtime.devices.local_device
    losses = _create_losses(model, runtime)
    steps = steps or (FROM_SCRATCH_STEPS if from_scratch else FINE_TUNING_STEPS)
    build_stage = partial(
        _build_stage,
        steps=steps,
        learning_rate=FROM_SCRATCH_LEARNING_RATE if from_scratch else FINE_TUNING_LEARNING_RATE,
    )

    def iter_stages() -> Iterator[TrainingStage]:
        if from_scratch:
            spectrogram_datasets = [SpectrogramDataset(split, class_names) for split in splits]
            yield build_stage("codec", model.codec, losses.compute_codec_loss, spectrogram_datasets)
            _fit_codebook(model.codec.cpu(), spectrogram_datasets[0], np.random.default_rng(seed))
            del spectrogram_datasets
        model.to(device)
        token_datasets = [TokenDataset(split, class_names, model.codec) for split in splits]
        yield build_stage("low", model.low_prior, losses.compute_low_loss, token_datasets)
        yield build_stage("up", model.up_prior, losses.compute_up_loss, token_datasets)
        del token_datasets
        yield _build_adapter_stage(losses, recordings, min(steps, ADAPTER_STEPS), runtime)

    return _run_training(model, iter_stages(), recordings, output_directory, seed, from_scratch, runtime)


def train_im2wav_adapter(
    data_directories: Sequence[Path],
    output_directory: Path,
    steps: int | None = None,
    seed: int = 0,
    *,
    runtime: Runtime | None = None,
) -> Path:
    """Train a new adapter for the shipped model, whose classes, codec and priors stay as they are.

    The arguments are those of `train_im2wav`. Recordings of other classes are ignored.

    Raises:
        InputError: None of the model's classes has enough audio.
    """
    runtime = resolve_runtime(runtime)
    class_names = runtime.load_model(Im2Wav).supported_classes
    recordings = [
        item for item in load_recordings(data_directories, runtime) if item.sound_class in class_names
    ]
    if not recordings:
        raise InputError("The data directories have none of Im2Wav's classes; use `avdemo train im2wav`.")
    model = _initialize_model(class_names, seed, False, runtime, keep_adapter=False)
    losses = _create_losses(model.to(runtime.devices.local_device), runtime)
    stage = _build_adapter_stage(losses, recordings, steps or ADAPTER_STEPS, runtime)
    return _run_training(model, [stage], recordings, output_directory, seed, False, runtime)


def _run_training(
    model: Im2Wav,
    stages: Iterable[TrainingStage],
    recordings: Sequence[Recording],
    output_directory: Path,
    seed: int,
    from_scratch: bool,
    runtime: Runtime,
) -> Path:
    """Run the stages, fit the bandwidth extension unless it is pretrained, and write the files."""
    recording_ids = [(item.sound_class, item.source_id, len(item.samples)) for item in recordings]
    report = run_stages(
        Im2Wav.model_type,
        stages,
        output_directory=output_directory,
        seed=seed,
        data_fingerprint=[from_scratch, recording_ids],
        device=runtime.devices.local_device,
        migrate_state_dict=_migrate_state_dict,
    )
    if model.bandwidth_extender and not model.bandwidth_extender.band_weights.any():
        model.bandwidth_extender.fit_waveforms(_iter_full_band_waveforms(_split_recordings(recordings)[0]))
    credit_rows = sorted({(recording.sound_class, *recording.credit) for recording in recordings})
    write_csv(output_directory / f"{Im2Wav.model_type}-credits.csv", ("kind", *CREDIT_FIELDS), credit_rows)
    metadata = {
        "seconds": sum(len(recording.samples) for recording in recordings) // SAMPLE_RATE,
        "seed": seed,
        "afresh": from_scratch,
        "training": report.to_metadata(),
    }
    return save_trained_model(model, output_directory, runtime.encoders, metadata)


def _split_recordings(recordings: Sequence[Recording]) -> tuple[list[Recording], list[Recording]]:
    """Return the training and the validation recordings, which are the same if none is held out."""
    training_recordings = [recording for recording in recordings if not recording.is_validation]
    validation_recordings = [recording for recording in recordings if recording.is_validation]
    return training_recordings, validation_recordings or training_recordings


def _initialize_model(
    class_names: list[str], seed: int, from_scratch: bool, runtime: Runtime, keep_adapter: bool = True
) -> Im2Wav:
    prompt_encoder = runtime.load_prompt_encoder()
    embeddings = np.stack([prompt_encoder.compute_class_embedding(name) for name in class_names])
    config = Im2WavConfig.from_encoders(runtime.encoders)
    pretrained_tensors = {}
    if not from_scratch:
        pretrained_model = runtime.load_model(Im2Wav)
        config = pretrained_model.config
        pretrained_tensors = {
            key: tensor
            for key, tensor in pretrained_model.state_dict().items()
            if keep_adapter or not key.startswith("adapter.")
        }
    torch.manual_seed(seed)
    model = Im2Wav(
        replace(config, class_names=class_names, adapter_dim=ADAPTER_DIM, high_band_count=HIGH_BAND_COUNT)
    )
    model.load_state_dict(
        model.state_dict() | pretrained_tensors | {"class_embeddings": torch.from_numpy(embeddings)}
    )
    return model


def _create_losses(model: Im2Wav, runtime: Runtime) -> Im2WavLosses:
    device = runtime.devices.local_device
    if device.type == "cuda":
        return Im2WavLosses(model, device, torch.cuda.is_bf16_supported(including_emulation=False))
    return Im2WavLosses(model, device, runtime.devices.select_precision(device) is Precision.bfloat16)


def _build_adapter_stage(
    losses: Im2WavLosses, recordings: Sequence[Recording], steps: int, runtime: Runtime
) -> TrainingStage:
    model = losses.model
    assert model.adapter is not None
    model.low_prior.requires_grad_(False)
    items = describe_recordings(recordings, StyleEncoder.from_runtime(runtime))
    training_items = [item for item in items if not item.recording.is_validation]
    validation_items = [item for item in items if item.recording.is_validation] or training_items

    def bind_loss(split: list[DescribedRecording], token_count: int) -> LossFunction:
        dataset = StyleDataset(split, model.supported_classes, model.codec)
        return partial(losses.compute_adapter_loss, dataset, round(token_count * ADAPTER_BATCH_FRACTION))

    return TrainingStage(
        name="adapter",
        module=model.adapter,
        train_loss=bind_loss(training_items, TRAINING_BATCH_TOKENS),
        validation_loss=bind_loss(validation_items, VALIDATION_BATCH_TOKENS),
        steps=steps,
        learning_rate=ADAPTER_LEARNING_RATE,
        max_gradient_norm=1.0,
    )


def _iter_full_band_waveforms(recordings: Sequence[Recording]) -> Iterator[Tensor]:
    paths = sorted({recording.path for recording in recordings})
    for path in paths[:: math.ceil(len(paths) / MAX_BANDWIDTH_FILE_COUNT)]:
        waveform = torch.from_numpy(load(path, end=BANDWIDTH_FILE_SECONDS).sound(EXTENDED_SAMPLE_RATE))
        if is_full_band(waveform):
            yield waveform


def _build_stage[Dataset](
    name: str,
    module: nn.Module,
    compute_loss: Callable[[Dataset, int, np.random.Generator], Tensor],
    datasets: Sequence[Dataset],
    *,
    steps: int,
    learning_rate: float,
) -> TrainingStage:
    training_dataset, validation_dataset = datasets
    linear_layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    return TrainingStage(
        name=name,
        module=module,
        train_loss=partial(compute_loss, training_dataset, TRAINING_BATCH_TOKENS),
        validation_loss=partial(compute_loss, validation_dataset, VALIDATION_BATCH_TOKENS),
        steps=math.ceil(steps * STEP_RATIOS[name]),
        learning_rate=learning_rate,
        max_gradient_norm=1.0,
        muon_parameters=[layer.weight for layer in linear_layers if layer.bias is None],
        # Low's samples are classified far better at the last step than at the lowest validation loss.
        keep_last=name == "low",
    )


def _migrate_state_dict(stage_name: str, state_dict: StateDict) -> StateDict:
    return migrate_keys(state_dict, Im2Wav.key_migrations)


@torch.no_grad()
def _fit_codebook(codec: Codec, dataset: SpectrogramDataset, rng: np.random.Generator) -> None:
    """Spherical k-means weighted by gain. Results are rounded to float16, as the weights file stores them."""
    batch_size = SHAPE_COUNT // CODEC_CONTEXT_TOKENS
    batches = (
        dataset.sample_batch(batch_size, CODEC_CONTEXT_TOKENS, rng) for _ in range(KMEANS_POINTS_PER_SHAPE)
    )
    latents = torch.cat([codec.encoder(batch).flatten(0, 1) for batch in batches])
    gains = latents.norm(dim=-1)
    codec.max_gain.copy_(gains.quantile(0.999).half())
    latents = latents[gains > codec.max_gain * MIN_GAIN_RATIO]
    codec.shape_codebook.copy_(F.normalize(latents[rng.integers(len(latents), size=SHAPE_COUNT)], dim=-1))
    for _ in range(KMEANS_ITERATIONS):
        sums = codec.shape_codebook.index_add(0, codec.quantize_latents(latents).shapes, latents)
        codec.shape_codebook.copy_(F.normalize(sums, dim=-1).half())
