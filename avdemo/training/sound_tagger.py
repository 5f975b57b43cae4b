"""Training of the multi-label sound classifier on mixtures of labelled recordings."""

import hashlib
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import trange

from avdemo.features.audio_windows import BLOCK_SAMPLES, BLOCK_SECONDS, compute_block_weights
from avdemo.features.base import Arrays, FeatureKey
from avdemo.media import load
from avdemo.models.base import SAMPLE_RATE, BlockAudioEncoder, EncoderRole, require_block_encoder
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.models.sound_tagger import SoundTagger, SoundTaggerConfig
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.training.artifacts import save_trained_model
from avdemo.training.linear_models import minimize_lbfgs
from avdemo.training.sound_classifier import solve_discriminant
from avdemo.training.sound_dataset import (
    MAX_RECORDING_SECONDS,
    SoundRecording,
    list_class_names,
    read_sound_recordings,
)
from avdemo.training.sound_evaluation import score_recording
from avdemo.training.sound_mixtures import IGNORED, MIXTURE_SECONDS, Mixture, MixtureSampler
from avdemo.training.sound_prompts import BACKGROUND_PROMPTS, embed_visual_prompts, list_visual_prompts
from avdemo.weights import WeightsSource

FEATURE_VERSION = 1  # increment it when the mixtures change
CONTEXT_SECONDS = 2.0
MIXTURES_PER_RECORDING = 2
MIXTURES_PER_SHARD = 64  # the unit of caching
MIN_SHARD_COUNT = 5
# One shard in this many fits the logistic regression. The discriminant overfits its own, so they are apart.
REGRESSION_SHARD_STEP = 5
RESIDUAL_WEIGHT_PENALTY = 3e-3
RESIDUAL_BIAS_PENALTY = 0.1
REGRESSION_ITERATIONS = 60
UNKNOWN_FALSE_POSITIVE_RATE = 0.15  # of the validation sounds of no class, at `min_class_probability`
MIN_UNKNOWN_COUNT = 10  # of such sounds, to fit that threshold

logger = logging.getLogger(__name__)


def train_sound_tagger(
    data_directories: Sequence[Path],
    output_directory: Path,
    seed: int = 0,
    projection: WeightsSource = None,
    *,
    runtime: Runtime | None = None,
) -> Path:
    """Train on mixtures of the labelled "train" rows of the directories' manifests; return the weights' path.

    The result includes the discriminant of the sound-projection weights `projection`. A label that is neither
    in the ontology nor frequent is a negative example of every class, and "val" rows with such labels set the
    threshold below which a sound is unknown.
    """
    runtime = resolve_runtime(runtime)
    base = runtime.load_model(SoundClassifier, projection)
    recordings = read_sound_recordings(data_directories, ["train"])
    class_names = list_class_names(recordings)
    tagger = create_tagger(base, class_names, runtime)
    fit_tagger(tagger, base, iter_mixture_shards(runtime, recordings, class_names, seed))
    fit_unknown_threshold(tagger, read_sound_recordings(data_directories, ["val"]), runtime)
    metadata = {"recordings": len(recordings), "projection": base.digest, "seed": seed}
    return save_trained_model(tagger, output_directory, runtime.encoders, metadata)


def create_tagger(base: SoundClassifier, class_names: list[str], runtime: Runtime) -> SoundTagger:
    """Return an untrained model with its prompts, and the standardization and discriminant of `base`."""
    config = SoundTaggerConfig.from_encoders(
        runtime.encoders,
        class_names=class_names,
        visual_prompts=list_visual_prompts(class_names),
        background_count=len(BACKGROUND_PROMPTS),
        context_seconds=CONTEXT_SECONDS,
        base_dim=len(base.class_names),
    )
    tagger = SoundTagger(config)
    tagger.mean.copy_(base.mean)
    tagger.deviation.copy_(base.deviation)
    tagger.base_discriminant.copy_(base.discriminant)
    embed_visual_prompts(tagger, runtime.encoders)
    return tagger


def iter_mixture_shards(
    runtime: Runtime, recordings: Sequence[SoundRecording], class_names: Sequence[str], seed: int
) -> Iterator[Arrays]:
    """Yield the `encode_mixtures` of each shard. They are cached, so an interrupted run resumes."""
    encoder = require_block_encoder(runtime.encoders.audio)
    clips = [load(recording.path, end=MAX_RECORDING_SECONDS) for recording in recordings]
    waveforms = [clip.sound(SAMPLE_RATE).astype(np.float16) for clip in clips]
    sampler = MixtureSampler(recordings, waveforms, class_names)

    def embed_shard(shard_index: int) -> Arrays:
        return encode_mixtures(encoder, sample_shard(sampler, seed, shard_index))

    identities = [
        (clip.audio_id, recording.class_name, recording.group, recording.weight)
        for clip, recording in zip(clips, recordings, strict=True)
    ]
    digest = hashlib.sha256(ascii((identities, class_names, CONTEXT_SECONDS)).encode()).hexdigest()
    shard_count = max(
        math.ceil(len(recordings) * MIXTURES_PER_RECORDING / MIXTURES_PER_SHARD), MIN_SHARD_COUNT
    )
    for index in trange(shard_count, desc="Encoding", disable=None):
        key = FeatureKey("sound-mixtures", FEATURE_VERSION, (EncoderRole.audio,), (digest, seed, index))
        yield runtime.features.get_or_compute(key, partial(embed_shard, index))


def sample_shard(sampler: MixtureSampler, seed: int, shard_index: int) -> list[Mixture]:
    rng = np.random.default_rng([seed, shard_index])
    return [sampler.sample_mixture(rng) for _ in range(MIXTURES_PER_SHARD)]


def encode_mixtures(encoder: BlockAudioEncoder, mixtures: Sequence[Mixture]) -> Arrays:
    """Return the windows' `embeddings`, pooled as by `iter_audio_features`, and their `targets`."""
    context_samples = round(CONTEXT_SECONDS * SAMPLE_RATE)
    contexts = np.stack([mixture.waveform for mixture in mixtures]).reshape(-1, context_samples)
    blocks = encoder.encode_blocks(contexts, context_samples // BLOCK_SAMPLES)
    block_starts = np.arange(0, MIXTURE_SECONDS, BLOCK_SECONDS)
    weights = np.stack([compute_block_weights(block_starts, mixture.window_starts) for mixture in mixtures])
    embeddings = encoder.pool_blocks(blocks.reshape(len(mixtures), len(block_starts), -1), weights)
    return {
        "embeddings": np.concatenate(embeddings),
        "targets": np.concatenate([mixture.targets for mixture in mixtures]),
    }


def fit_tagger(tagger: SoundTagger, base: SoundClassifier, shards: Iterable[Arrays]) -> None:
    """Fit the mixture discriminant, the prototypes and the logistic regression of `tagger`."""
    statistics = _MixtureStatistics(tagger.config.audio_dim, len(tagger.class_names))
    regression_shards = []
    for index, shard in enumerate(shards):
        embeddings = torch.from_numpy(shard["embeddings"])
        targets = torch.from_numpy(shard["targets"])
        if index % REGRESSION_SHARD_STEP == 0:
            regression_shards.append((embeddings, targets))
        else:
            statistics.add_windows(tagger.standardize_embeddings(embeddings), targets == 1)
    mean, centroids, covariance = statistics.compute_moments()
    discriminant, mixture_prototypes = solve_discriminant(centroids, covariance)
    tagger.mixture_discriminant.copy_(discriminant)
    tagger.mixture_offset.copy_(mean @ discriminant)

    # Each prototype has a cosine of 1 with its class's centroid, also if `base` lacks the class.
    weight = tagger.config.mixture_weight
    norm = math.hypot(1, weight)
    for prototype, mixture, name in zip(
        tagger.prototypes, mixture_prototypes, tagger.class_names, strict=True
    ):
        if name in base.class_names:
            prototype.copy_(
                torch.cat([base.prototypes[base.class_names.index(name)], weight * mixture]) / norm
            )
        else:
            prototype[tagger.config.base_dim :] = mixture * norm / weight
    _fit_regression(tagger, *map(torch.cat, zip(*regression_shards, strict=True)))


class _MixtureStatistics:
    """Sums for the regression of embeddings on their classes, which generalizes class means to mixtures."""

    def __init__(self, audio_dim: int, class_count: int) -> None:
        self.embedding_products = torch.zeros(audio_dim, audio_dim)
        self.cross_products = torch.zeros(class_count + 1, audio_dim)  # the last regressor is the constant 1
        self.regressor_products = torch.zeros(class_count + 1, class_count + 1)

    def add_windows(self, embeddings: Tensor, is_present: Tensor) -> None:
        regressors = F.pad(F.normalize(is_present.float(), dim=1), (0, 1), value=1)
        self.embedding_products.addmm_(embeddings.T, embeddings)
        self.cross_products.addmm_(regressors.T, embeddings)
        self.regressor_products.addmm_(regressors.T, regressors)

    def compute_moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mean, the (K, D) centroids relative to it, and the covariance of the residuals."""
        window_count = self.regressor_products[-1, -1]
        ridge = torch.eye(len(self.regressor_products))
        coefficients = torch.linalg.solve(self.regressor_products + ridge, self.cross_products)
        mean = self.cross_products[-1] / window_count
        covariance = (self.embedding_products - self.cross_products.T @ coefficients) / window_count
        return mean, coefficients[:-1] + coefficients[-1] - mean, covariance


def _fit_regression(tagger: SoundTagger, embeddings: Tensor, targets: Tensor) -> None:
    projected = tagger.project_embeddings(embeddings)
    is_present = (targets == 1).float()
    weights = (targets != IGNORED) / len(targets)

    def compute_loss() -> Tensor:
        logits = tagger.compute_logits(projected)
        return (
            F.binary_cross_entropy_with_logits(logits, is_present, weights, reduction="sum")
            + RESIDUAL_WEIGHT_PENALTY * tagger.residual_weight.square().sum()
            + RESIDUAL_BIAS_PENALTY * tagger.residual_bias.square().sum()
        )

    minimize_lbfgs(compute_loss, list(tagger.parameters()), REGRESSION_ITERATIONS)
    tagger.eval().requires_grad_(False)


def fit_unknown_threshold(
    tagger: SoundTagger, recordings: Sequence[SoundRecording], runtime: Runtime
) -> None:
    """Raise `min_class_probability` until few of the `recordings` of no known class reach it."""
    unknown = [recording for recording in recordings if recording.class_name not in tagger.class_names]
    if len(unknown) < MIN_UNKNOWN_COUNT:
        logger.warning(
            'min_class_probability stays %g: fitting it needs %d "val" sounds of no class, got %d.',
            *(tagger.config.min_class_probability, MIN_UNKNOWN_COUNT, len(unknown)),
        )
        return
    peaks = [score_recording(runtime, tagger, recording.path).peak.max() for recording in unknown]
    threshold = float(np.quantile(peaks, 1 - UNKNOWN_FALSE_POSITIVE_RATE))
    tagger.config = replace(tagger.config, min_class_probability=round(threshold, 3))
