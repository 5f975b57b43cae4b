"""Training of the sound classifier on labelled recordings, by linear discriminant analysis."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from tqdm import tqdm

from avdemo.features.base import FeatureKey
from avdemo.media import load
from avdemo.models.base import SAMPLE_RATE, EncoderRole
from avdemo.models.sound_classifier import SoundClassifier, SoundClassifierConfig
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.training.artifacts import save_trained_model
from avdemo.training.augmentation import augment_waveform, sample_window
from avdemo.training.sound_dataset import MAX_RECORDING_SECONDS, list_class_names, read_sound_recordings
from avdemo.training.sound_prompts import BACKGROUND_PROMPTS, embed_visual_prompts, list_visual_prompts

WINDOWS_PER_RECORDING = 4
WINDOWS_PER_VIDEO = 24  # a video's own audio is scarce, and most like what users bring
SHRINKAGE = 0.3


def train_sound_classifier(
    data_directories: Sequence[Path], output_directory: Path, seed: int = 0, *, runtime: Runtime | None = None
) -> Path:
    """Train on the labelled "train" rows of the directories' manifests; return the weights' path."""
    runtime = resolve_runtime(runtime)
    recordings = [item for item in read_sound_recordings(data_directories, ["train"]) if item.class_name]
    class_by_path = {recording.path: recording.class_name for recording in recordings}
    class_names = list_class_names(recordings)
    paths = list(class_by_path)
    embeddings = [
        _embed_recording(runtime, path, paths, seed) for path in tqdm(paths, "Encoding", disable=None)
    ]
    class_indices = [class_names.index(class_by_path[path]) for path in paths]
    labels = np.repeat(class_indices, [len(windows) for windows in embeddings])
    tensors = _fit_discriminant(
        torch.from_numpy(np.concatenate(embeddings)).float(), torch.from_numpy(labels)
    )

    encoders = runtime.encoders
    prompts = list_visual_prompts(class_names)
    config = SoundClassifierConfig.from_encoders(
        encoders, class_names=class_names, visual_prompts=prompts, background_count=len(BACKGROUND_PROMPTS)
    )
    classifier = SoundClassifier(config)
    classifier.load_state_dict(tensors, strict=False)
    embed_visual_prompts(classifier, encoders)
    metadata = {"recordings": len(paths), "seed": seed}
    return save_trained_model(classifier, output_directory, encoders, metadata)


def _embed_recording(runtime: Runtime, path: Path, background_paths: list[Path], seed: int) -> np.ndarray:
    """Return the embeddings of random windows, of which three in four are augmented."""
    clip = load(path, end=MAX_RECORDING_SECONDS)

    def encode_windows() -> np.ndarray:
        rng = np.random.default_rng([seed, *clip.audio_id.encode()])
        waveform = clip.sound(SAMPLE_RATE)
        background_path = background_paths[rng.integers(len(background_paths))]
        background = load(background_path, end=MAX_RECORDING_SECONDS).sound(SAMPLE_RATE)
        windows = [
            augment_waveform(waveform, background, rng) if index % 4 else sample_window(waveform, rng)
            for index in range(WINDOWS_PER_VIDEO if clip.has_frames else WINDOWS_PER_RECORDING)
        ]
        return runtime.encoders.audio.encode_windows(np.stack(windows))

    key = FeatureKey("augmented-windows", 1, (EncoderRole.audio,), (clip.audio_id, seed))
    return runtime.features.get_or_compute_array(key, encode_windows)


def _fit_discriminant(embeddings: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
    """Return the directions that separate the classes, scaled to equal within-class variance."""
    mean = embeddings.mean(0)
    deviation = embeddings.std(0) + 1e-3
    features = embeddings.sub_(mean).div_(deviation)
    membership = F.one_hot(labels).float()
    centroids = membership.T @ features / membership.sum(0)[:, None]
    features -= centroids[labels]
    discriminant, prototypes = solve_discriminant(centroids, features.T @ features / len(features))
    return {"mean": mean, "deviation": deviation, "discriminant": discriminant, "prototypes": prototypes}


def solve_discriminant(
    centroids: torch.Tensor, covariance: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the (D, K) discriminant and its (K, K) unit prototypes, for the within-class `covariance`."""
    shrunk = covariance + SHRINKAGE * torch.eye(len(covariance))
    directions = torch.cholesky_solve(centroids.T, torch.linalg.cholesky(shrunk))
    scaling = torch.linalg.cholesky(centroids @ directions + 1e-2 * torch.eye(len(centroids)))
    discriminant = directions @ torch.linalg.inv(scaling).T
    return discriminant, F.normalize(centroids @ discriminant, dim=-1)
