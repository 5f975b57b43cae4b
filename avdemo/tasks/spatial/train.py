"""`avdemo train avsa`: the correspondence stage, the alignment stage, and their calibration."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.models.sound_classifier import SoundClassifier
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.spatial.dataset import TOKEN_ARRAY_KEYS, ExampleBuilder, load_dataset
from avdemo.tasks.spatial.model import (
    TEMPERATURE,
    AvsaConfig,
    AvsaModel,
    AvsaNetwork,
    Stage,
    ViewpointTokens,
    compute_calibration_features,
    compute_yaw_scores,
)
from avdemo.tasks.spatial.tokens import compute_semantic_axes
from avdemo.tasks.spatial.yaw import IS_WITHIN_TOLERANCE, YAW_ANGLES, ZERO_YAW_INDEX
from avdemo.training.artifacts import save_trained_model
from avdemo.training.dataset import ExampleStore
from avdemo.training.linear_models import minimize_lbfgs
from avdemo.training.trainer import CPU, WORK_DIRECTORY_NAME, TrainingStage, run_stages
from avdemo.training.video_dataset import VideoExamples, list_example_names, sample_batch
from avdemo.weights import WeightsSource, migrate_keys

BATCH_SIZES = {Stage.correspondence: 112, Stage.alignment: 28}
LEARNING_RATE = 1e-3
NEGATIVE_YAW_STRIDE = 4  # in YAW_ANGLES
CALIBRATION_BATCH_SIZE = 200
CALIBRATION_BATCH_COUNT = 4
MISMATCHED_TRIAL_WEIGHT = 0.3  # of trials in which no source is visible
CALIBRATION_PRIOR_WEIGHT = 5.0  # of an L2 penalty towards the previous calibration, for small validation sets


def train_avsa(
    data_directories: Sequence[Path],
    output_directory: Path,
    steps: int = 210,
    seed: int = 0,
    projection: WeightsSource = None,
    from_scratch: bool = False,
    runtime: Runtime | None = None,
) -> Path:
    """Fine-tune the default weights, unless `from_scratch`, and return the new weights' path.

    An interrupted run resumes from its checkpoints in `output_directory`.
    """
    runtime = resolve_runtime(runtime)
    device = runtime.devices.local_device
    classifier = runtime.load_model(SoundClassifier, projection)
    model = _create_model(runtime, classifier, seed, from_scratch)
    store = ExampleStore(output_directory / WORK_DIRECTORY_NAME)
    train, validation = load_dataset(
        data_directories, ExampleBuilder(runtime.features, store, classifier, model, seed)
    )

    def compute_batch_loss(stage: Stage, videos: list[VideoExamples], rng: np.random.Generator) -> Tensor:
        compute_loss = compute_alignment_loss if stage is Stage.alignment else compute_correspondence_loss
        network = model.get_network(stage).train(videos is train)
        return compute_loss(network, _sample_tokens(videos, BATCH_SIZES[stage], rng, device), rng)

    def iter_stages() -> Iterator[TrainingStage]:
        for stage in Stage:
            if from_scratch and stage is Stage.alignment:
                model.alignment.load_state_dict(model.correspondence.state_dict(), strict=False)
            yield TrainingStage(
                name=stage,
                module=model.get_network(stage),
                train_loss=partial(compute_batch_loss, stage, train),
                validation_loss=partial(compute_batch_loss, stage, validation),
                steps=steps,
                learning_rate=LEARNING_RATE,
            )

    report = run_stages(
        model.model_type,
        iter_stages(),
        output_directory=output_directory,
        seed=seed,
        data_fingerprint=[from_scratch, *list_example_names(train, validation)],
        device=device,
        migrate_state_dict=lambda _, state_dict: migrate_keys(state_dict, model.key_migrations),
    )
    model.cpu().eval().requires_grad_(False)
    for stage in Stage:
        _calibrate_network(model.get_network(stage), validation, np.random.default_rng(seed))
    metadata = {
        "scenes": len(train),
        "validation_scenes": len(validation),
        "seed": seed,
        "training": report.to_metadata(),
    }
    return save_trained_model(model, output_directory, runtime.encoders, metadata)


def compute_correspondence_loss(
    network: AvsaNetwork, tokens: ViewpointTokens, rng: np.random.Generator
) -> Tensor:
    """InfoNCE on one source of each clip, with the other clips' sources as negatives."""
    selection = np.arange(len(tokens.source_mask)), _sample_source_indices(tokens, rng), None
    source_tokens = ViewpointTokens(
        tokens.visual[:, ZERO_YAW_INDEX][selection], tokens.audio[selection], tokens.source_mask[selection]
    )
    return _compute_contrastive_loss(network, source_tokens, rng)


def compute_alignment_loss(network: AvsaNetwork, tokens: ViewpointTokens, rng: np.random.Generator) -> Tensor:
    """InfoNCE that has a clip's other viewpoints as negatives too, plus cross-entropy over its yaws."""
    candidate_tokens = tokens.visual[:, ZERO_YAW_INDEX % NEGATIVE_YAW_STRIDE :: NEGATIVE_YAW_STRIDE]
    yaw_scores = compute_yaw_scores(network(candidate_tokens, tokens.audio), tokens.source_mask)
    yaw_loss = -yaw_scores.log_softmax(1)[:, ZERO_YAW_INDEX // NEGATIVE_YAW_STRIDE].mean()
    aligned_tokens = tokens._replace(visual=tokens.visual[:, ZERO_YAW_INDEX])
    return _compute_contrastive_loss(network, aligned_tokens, rng) + yaw_loss


def _create_model(runtime: Runtime, classifier: SoundClassifier, seed: int, from_scratch: bool) -> AvsaModel:
    # Loading constructs a model, which advances the random state, so it precedes the seeding.
    pretrained_model = None if from_scratch else runtime.load_model(AvsaModel)
    torch.manual_seed(seed)
    if pretrained_model:
        model = AvsaModel(pretrained_model.config)
        model.load_state_dict(pretrained_model.state_dict())
    else:
        model = AvsaModel(AvsaConfig.from_encoders(runtime.encoders))
        model.semantic_axes.copy_(compute_semantic_axes(classifier).half())  # rounded as in the saved file
    return model


def _compute_contrastive_loss(
    network: AvsaNetwork, tokens: ViewpointTokens, rng: np.random.Generator
) -> Tensor:
    """`tokens.visual` has no yaw axis. Negatives are the clip's viewpoints and one from each other clip."""
    visual_targets, audio_predictions = network.visual_encoder(tokens.visual)
    audio_targets, visual_predictions = network.audio_encoder(tokens.audio)
    source_mask = tokens.source_mask
    batch_size = len(source_mask)
    is_same_clip = torch.eye(batch_size, dtype=torch.bool, device=source_mask.device)[:, None]
    losses = []
    for predictions, targets in (visual_predictions, visual_targets), (audio_predictions, audio_targets):
        negatives = targets[np.arange(batch_size), _sample_source_indices(tokens, rng)]
        negative_cosines = (predictions @ negatives.T).masked_fill(is_same_clip, -torch.inf)
        logits = torch.cat([predictions @ targets.mT, negative_cosines], -1) / TEMPERATURE
        log_probabilities = logits.log_softmax(-1).diagonal(dim1=1, dim2=2)
        losses.append(-(log_probabilities * source_mask).sum() / source_mask.sum().clamp(min=1))
    return torch.stack(losses).mean()


def _sample_source_indices(tokens: ViewpointTokens, rng: np.random.Generator) -> np.ndarray:
    return (tokens.source_mask.cpu().numpy() * rng.random(tokens.source_mask.shape)).argmax(1)


def _sample_tokens(
    videos: list[VideoExamples], batch_size: int, rng: np.random.Generator, device: torch.device = CPU
) -> ViewpointTokens:
    examples = sample_batch(videos, batch_size, rng)
    return ViewpointTokens._make(
        torch.stack([example[key] for example in examples]).to(device) for key in TOKEN_ARRAY_KEYS
    )


def _calibrate_network(network: AvsaNetwork, videos: list[VideoExamples], rng: np.random.Generator) -> None:
    """Maximize the likelihood of yaw 0 for matched pairs, and of the null hypothesis for mismatched ones."""
    batches = [_sample_tokens(videos, CALIBRATION_BATCH_SIZE, rng) for _ in range(CALIBRATION_BATCH_COUNT)]

    def compute_features(batch_shift: int) -> Tensor:
        logits = (network(batch.visual.roll(batch_shift, 0), batch.audio) for batch in batches)
        source_masks = (batch.source_mask for batch in batches)
        return torch.cat(list(map(compute_calibration_features, logits, source_masks)))

    matched_features = compute_features(batch_shift=0)
    mismatched_features = compute_features(batch_shift=1)
    weights = network.calibration.clone().requires_grad_()

    def compute_log_posterior(features: Tensor) -> Tensor:
        """The last column is the null hypothesis, as in `YawPosterior.from_log_ratios`."""
        return F.pad(features @ weights - np.log(len(YAW_ANGLES)), (0, 1)).log_softmax(1)

    def compute_loss() -> Tensor:
        yaw_log_posterior = compute_log_posterior(matched_features)[:, :-1]
        matched_term = yaw_log_posterior[:, IS_WITHIN_TOLERANCE[ZERO_YAW_INDEX]].logsumexp(1).sum()
        mismatched_term = compute_log_posterior(mismatched_features)[:, -1].sum()
        log_likelihood = (matched_term + MISMATCHED_TRIAL_WEIGHT * mismatched_term) / CALIBRATION_BATCH_COUNT
        return CALIBRATION_PRIOR_WEIGHT / 2 * (weights - network.calibration).square().sum() - log_likelihood

    minimize_lbfgs(compute_loss, [weights], max_iterations=100)
    network.calibration.copy_(weights.detach())
