"""`avdemo train cten`: the probes, then the network with the erasing loss, from video-level labels."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.errors import DamagedFileError, InputError
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.emotion.calibration import calibrate_logits, fit_confidence_threshold
from avdemo.tasks.emotion.composition import ScoredExample, VideoSampler, add_speaker_bias
from avdemo.tasks.emotion.dataset import (
    LabeledItem,
    is_project_layout,
    load_everyday_items,
    load_labeled_items,
)
from avdemo.tasks.emotion.inputs import BASE_FEATURE_TYPES, FeatureType, ProbeScores
from avdemo.tasks.emotion.labels import LABELS
from avdemo.tasks.emotion.model import (
    CTEN_KEY_MIGRATIONS,
    Cten,
    EmotionConfig,
    EmotionModel,
    Variant,
    find_key_segments,
)
from avdemo.tasks.emotion.probe_training import ProbeExample, fit_probes, load_examples
from avdemo.training.artifacts import read_checkpoint, save_trained_model
from avdemo.training.trainer import VALIDATION_BATCHES, WORK_DIRECTORY_NAME, TrainingStage, run_stages
from avdemo.weights import migrate_keys

DEFAULT_STEP_COUNT = 600
BATCH_SIZE = 64
VALIDATION_BATCH_SIZE = 16
FROM_SCRATCH_LEARNING_RATE = 4e-3
FINE_TUNING_LEARNING_RATE = 5e-4
MIN_NEW_TYPE_EXAMPLES = 100  # for fine-tuning to add a feature type that the weights lack
MAX_SUBSET_EXAMPLES = 1500  # of texts, for the network; the probe is fitted on all of them
FACE_CROP_SCALE = 1.09  # matches the crops on which the shipped face probe was pretrained
MIN_IMAGE_INTERVAL_SECONDS = 1.0
CLOSE_UP_FRACTION = 0.25

logger = logging.getLogger(__name__)


def train_cten(
    data_directories: Sequence[Path],
    output_directory: Path,
    *,
    steps: int = DEFAULT_STEP_COUNT,
    seed: int = 0,
    from_scratch: bool = False,
    ablations: bool = False,
    runtime: Runtime | None = None,
) -> Path:
    """Fine-tune the default weights unless `from_scratch`, and return the path of the new weights.

    With `ablations`, every `Variant` is trained.
    """
    runtime = resolve_runtime(runtime)
    device = runtime.devices.local_device
    pretrained_model = None if from_scratch else runtime.load_model(EmotionModel)
    config = pretrained_model.config if pretrained_model else EmotionConfig.from_encoders(runtime.encoders)
    config = _update_feature_settings(config, runtime)
    all_types_config = replace(config, feature_types=list(map(str, FeatureType)))
    examples = load_examples(runtime, all_types_config, _load_training_items(data_directories))
    items = [example.item for example in examples]
    label_count = len({item.target.tobytes() for item in items})
    if label_count < 2:
        raise InputError(
            f"Training needs files of two labels or more, and found {label_count}; "
            f"use directories named {', '.join(LABELS)}."
        )

    fingerprint = [from_scratch, [(str(item.path), item.target.tolist(), item.weight) for item in items]]
    feature_types = _select_feature_types(config, examples, 1 if from_scratch else MIN_NEW_TYPE_EXAMPLES)
    run_settings = {"steps": steps, "seed": seed, "data": fingerprint}
    if _has_base_checkpoint(output_directory, run_settings) and feature_types != list(BASE_FEATURE_TYPES):
        logger.warning(
            "Resuming a network that reads no motion and no words; delete work/ to train a new one."
        )
        feature_types = list(map(str, BASE_FEATURE_TYPES))
    variants = list(map(str, Variant if ablations else [Variant.full]))
    torch.manual_seed(seed)
    model = EmotionModel(replace(config, variants=variants, feature_types=feature_types))
    if pretrained_model:
        _copy_pretrained_weights(pretrained_model, model)
    scorer = fit_probes(
        model, runtime.encoders, examples, [*pretrained_model.probes] if pretrained_model else []
    )
    examples = _subsample_texts(examples)
    scored_examples = [ScoredExample(example.item, scorer.score_example(example)) for example in examples]
    has_new_types = not set(feature_types) <= set(config.feature_types)
    train_examples: list[ScoredExample] = []
    validation_examples: list[ScoredExample] = []
    for scored_example, example in zip(scored_examples, examples, strict=True):
        (validation_examples if example.fold == 0 else train_examples).append(scored_example)
    train_sampler = VideoSampler(train_examples or validation_examples)
    validation_batches = _sample_validation_batches(VideoSampler(validation_examples or train_examples))

    has_new_layers = from_scratch or has_new_types
    pretrained_networks = _get_networks(pretrained_model) if pretrained_model else {}

    def iter_stages() -> Iterator[TrainingStage]:
        for variant in model.config.variants:
            network = model.get_network(variant)
            # Pretrained layers learned the reliability of the pretrained probes from out-of-fold scores that
            # cannot be computed again. The learning rate for new layers would overwrite it.
            is_frozen = has_new_types and variant in pretrained_networks
            if is_frozen:
                network.freeze_parameters(pretrained_networks[variant])
            yield TrainingStage(
                name=variant,
                module=network,
                train_loss=partial(_compute_train_loss, network, train_sampler, device),
                validation_loss=partial(_compute_validation_loss, network, validation_batches, device),
                steps=steps,
                learning_rate=FROM_SCRATCH_LEARNING_RATE if has_new_layers else FINE_TUNING_LEARNING_RATE,
                max_gradient_norm=1.0,
                keep_last=has_new_layers,
            )
            if not is_frozen:
                calibrate_logits(network, VideoSampler(scored_examples), device)

    report = run_stages(
        model.model_type,
        iter_stages(),
        output_directory=output_directory,
        seed=seed,
        data_fingerprint=fingerprint,
        device=device,
        migrate_state_dict=lambda stage_name, state_dict: migrate_keys(state_dict, CTEN_KEY_MIGRATIONS),
    )
    if threshold := fit_confidence_threshold(model.get_network(), scored_examples):
        model.config = replace(model.config, confidence_threshold=threshold)
    metadata = {
        "files": Counter(item.collection.name for item in items if not item.is_text_only),
        "texts": Counter(item.collection.name for item in items if item.is_text_only),
        "seed": seed,
        "reports": report.to_metadata(),
    }
    return save_trained_model(model, output_directory, runtime.encoders, metadata)


def compute_erasing_loss(network: Cten, videos: ProbeScores, targets: Tensor) -> Tensor:
    """The paper's loss: the mean cross-entropy of the whole video, its key segments, and the remainder."""
    output = network(videos)
    key_mask = find_key_segments(output.attention, videos.durations)
    context_mask = (videos.durations > 0) & ~key_mask
    context_mask |= ~context_mask.any(1, keepdim=True)  # if every segment is key, none is erased
    key_logits = network(videos.keep_segments(key_mask)).logits
    context_logits = network(videos.keep_segments(context_mask)).logits
    losses = [F.cross_entropy(logits, targets) for logits in (output.logits, key_logits, context_logits)]
    return torch.stack(losses).mean()


def _load_training_items(directories: Sequence[Path]) -> list[LabeledItem]:
    items = load_labeled_items(
        [path / "emotion" if is_project_layout(path) else path for path in directories]
    )
    for directory in filter(is_project_layout, directories):
        items += load_everyday_items(directory)
    return [item for item in items if item.split != "test"]


def _update_feature_settings(config: EmotionConfig, runtime: Runtime) -> EmotionConfig:
    """The audio context is the sound model's, so that the voice and the transcript share one encoding."""
    return replace(
        config,
        face_crop_scale=FACE_CROP_SCALE,
        min_image_interval_seconds=MIN_IMAGE_INTERVAL_SECONDS,
        close_up_fraction=CLOSE_UP_FRACTION,
        audio_context_seconds=runtime.load_sound_model().config.context_seconds,
    )


def _select_feature_types(config: EmotionConfig, examples: list[ProbeExample], min_count: int) -> list[str]:
    """Return those of `config`, and those that `min_count` examples have."""
    counts = Counter(
        name for example in examples for name, rows in example.features.presence.items() if rows.any()
    )
    feature_types = {*config.feature_types, *(name for name, count in counts.items() if count >= min_count)}
    if FeatureType.motion in feature_types:
        feature_types.add(FeatureType.change)
    return [str(feature_type) for feature_type in FeatureType if feature_type in feature_types]


def _has_base_checkpoint(output_directory: Path, run_settings: dict[str, object]) -> bool:
    """Whether this run was started with only BASE_FEATURE_TYPES, which are all that earlier releases had."""
    path = output_directory / WORK_DIRECTORY_NAME / f"{EmotionModel.model_type}-{Variant.full}.checkpoint"
    if not path.is_file():
        return False
    try:
        state = read_checkpoint(path)
    except DamagedFileError:
        return False
    shapes = {
        name: tensor.shape for name, tensor in migrate_keys(state["network"], CTEN_KEY_MIGRATIONS).items()
    }
    base_shapes = {name: tensor.shape for name, tensor in Cten(EmotionConfig()).state_dict().items()}
    return shapes == base_shapes and run_settings.items() <= state["run"].items()


def _get_networks(model: EmotionModel) -> dict[str, Cten]:
    return {variant: model.get_network(variant) for variant in model.config.variants}


def _copy_pretrained_weights(source: EmotionModel, model: EmotionModel) -> None:
    """Their variants and feature types may differ."""
    model.probes.load_state_dict(source.probes.state_dict(), strict=False)
    for variant in set(model.config.variants) & set(source.config.variants):
        model.get_network(variant).copy_parameters(source.get_network(variant))


def _subsample_texts(examples: list[ProbeExample]) -> list[ProbeExample]:
    """Keep evenly spaced texts of each subset, and every file."""
    text_counts = Counter(example.item.subset for example in examples if example.item.is_text_only)
    return [
        example
        for index, example in enumerate(examples)
        if index % max(1, math.ceil(text_counts[example.item.subset] / MAX_SUBSET_EXAMPLES)) == 0
    ]


def _compute_train_loss(
    network: Cten, sampler: VideoSampler, device: torch.device, rng: np.random.Generator
) -> Tensor:
    videos, targets = sampler.sample_batch(BATCH_SIZE, rng)
    videos = add_speaker_bias(videos, rng).to_device(device)
    if network.variant is Variant.no_erasing:
        return F.cross_entropy(network(videos).logits, targets.to(device))
    return compute_erasing_loss(network, videos, targets.to(device))


def _sample_validation_batches(sampler: VideoSampler) -> list[tuple[ProbeScores, Tensor]]:
    """Composing a batch takes longer than classifying it, so every validation reuses these."""
    rng = np.random.default_rng(0)
    return [sampler.sample_batch(VALIDATION_BATCH_SIZE, rng) for _ in range(VALIDATION_BATCHES)]


def _compute_validation_loss(
    network: Cten, batches: list[tuple[ProbeScores, Tensor]], device: torch.device, rng: np.random.Generator
) -> Tensor:
    videos, targets = batches[rng.integers(len(batches))]
    return F.cross_entropy(network(videos.to_device(device)).logits, targets.to(device))
