"""`avdemo train shot-detector`: on random edits of single-shot videos, which need no labels."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from tqdm import tqdm, trange

from avdemo.features.shot_detection import Transition
from avdemo.features.sparse_video import compute_frame_signals
from avdemo.models.shot_model import FrameClass, ShotDetector, ShotDetectorConfig, compute_transition_features
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.events.editing import (
    Edit,
    Source,
    Style,
    list_single_shot_videos,
    plan_edit,
    read_source,
    render_edit,
    sample_log_uniform,
)
from avdemo.training.trainer import TrainingStage, run_stages

DEFAULT_STEPS = 5000
STEPS_PER_SEQUENCE = 2.5  # sets the number of training sequences
VALIDATION_FRACTION = 0.08  # of that number
SEQUENCE_FRAMES = 256
BATCH_SIZE = 8
LEARNING_RATE = 3e-3
CLASS_WEIGHTS = (1.0, 4.0, 1.0, 1.0)  # a cut has one frame, and a fade or dissolve has many
MAX_SOURCE_COUNT = 400  # of each split; a source takes up to 3 MB
SOURCE_SIZE = (64, 48)
FRAME_SIZE = (48, 32)
RATES = (5, 6, 8, 10, 12, 15, 15, 20, 24, 24, 25, 25, 25, 30, 30, 30)  # at which frames are analysed
SLIDE_COUNT = 8
PAN_PROBABILITY = 0.2


class _Examples(NamedTuple):
    features: torch.Tensor  # (N, SEQUENCE_FRAMES, FEATURE_COUNT) float16
    labels: torch.Tensor  # (N, SEQUENCE_FRAMES) of FrameClass


def train_shot_detector(
    data_directories: Sequence[Path],
    output_directory: Path,
    *,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> Path:
    """Train on the manifests' `train` videos, validate on `val`, and return the path of the weights."""
    runtime = resolve_runtime(runtime)
    device = runtime.devices.device
    rng = np.random.default_rng(seed)
    train_paths = list_single_shot_videos(data_directories, "train")
    validation_paths = list_single_shot_videos(data_directories, "val")
    sequence_count = max(round(steps / STEPS_PER_SEQUENCE), BATCH_SIZE)
    train_examples = _synthesize_examples(train_paths, sequence_count, rng)
    validation_count = max(round(VALIDATION_FRACTION * sequence_count), BATCH_SIZE)
    validation_examples = _synthesize_examples(validation_paths, validation_count, rng)
    torch.manual_seed(seed)
    detector = ShotDetector(ShotDetectorConfig())
    sampled_features = train_examples.features[:, ::16].float()
    detector.feature_mean[:] = sampled_features.mean((0, 1))
    detector.feature_deviation[:] = sampled_features.std((0, 1)).clamp(min=0.1)

    def compute_loss(examples: _Examples, batch_rng: np.random.Generator) -> torch.Tensor:
        indices = batch_rng.integers(len(examples.labels), size=BATCH_SIZE)
        logits = detector(examples.features[indices].to(device, torch.float32))
        weights = torch.tensor(CLASS_WEIGHTS, device=device)
        return F.cross_entropy(logits, examples.labels[indices].to(device), weights)

    stage = TrainingStage(
        module=detector,
        train_loss=partial(compute_loss, train_examples),
        validation_loss=partial(compute_loss, validation_examples),
        steps=steps,
        learning_rate=LEARNING_RATE,
        max_gradient_norm=1.0,
    )
    counts = {"videos": len(train_paths), "sequences": sequence_count}
    report = run_stages(
        detector.model_type,
        [stage],
        output_directory=output_directory,
        seed=seed,
        data_fingerprint=counts,
        device=device,
    )
    path = output_directory / detector.get_file_name()
    return detector.cpu().save(path, runtime.encoders, {**counts, "training": report.to_metadata()})


def _synthesize_examples(paths: Sequence[Path], count: int, rng: np.random.Generator) -> _Examples:
    indices = rng.permutation(len(paths))[:MAX_SOURCE_COUNT]
    sources = [read_source(paths[index], SOURCE_SIZE) for index in tqdm(indices, "Videos", disable=None)]
    examples = [_synthesize_example(sources, rng) for _ in trange(count, desc="Edits", disable=None)]
    return _Examples(*(torch.from_numpy(np.stack(arrays)) for arrays in zip(*examples, strict=True)))


def _synthesize_example(sources: Sequence[Source], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    rate = float(rng.choice(RATES))
    times = _sample_frame_times(rate, rng)
    style = Style(
        gain=sample_log_uniform((0.15, 0.6) if rng.random() < 0.25 else (0.7, 1.3), rng),
        is_greyscale=rng.random() < 0.25,
        flash_rate=sample_log_uniform((0.1, 2), rng) if rng.random() < 0.25 else 0.0,
        speed=sample_log_uniform((0.4, 4), rng) if rng.random() < 0.5 else 1.0,
        camera_frequency=sample_log_uniform((0.03, 1.0), rng) if rng.random() < 0.4 else 0.0,
        camera_zoom=sample_log_uniform((1.3, 3.5), rng),
    )
    if rng.random() < 0.08:
        sources = _synthesize_slides(rng)
        style = Style()
    has_motion = len(sources[0].frames) > 1
    edit = plan_edit(len(sources), times[-1], rng, has_motion, PAN_PROBABILITY * has_motion)
    frames = np.stack(list(render_edit(edit, sources.__getitem__, times, FRAME_SIZE, style, rng)))
    signals = compute_frame_signals(_add_distractors(frames, times, rng), rate)
    features = compute_transition_features(
        signals.color_layout, signals.frame_differences, signals.motion, rate
    )
    return features.astype(np.float16), _label_frames(edit, times)


def _sample_frame_times(rate: float, rng: np.random.Generator) -> np.ndarray:
    """Return the time that each frame shows. At a low or variable frame rate, frames are repeated."""
    ticks = np.arange(SEQUENCE_FRAMES)
    is_new = np.ones(SEQUENCE_FRAMES, bool)
    if rng.random() < 0.15:
        is_new = rng.random(SEQUENCE_FRAMES) < rng.uniform(0.3, 0.95)
    elif rng.random() < 0.15:
        is_new = ticks % rng.integers(2, max(3, rate // 4)) == 0
    return np.maximum.accumulate(ticks * is_new) / rate + rng.uniform(0, 0.5)


def _synthesize_slides(rng: np.random.Generator) -> list[Source]:
    """Return stills: lines of text on one background, or else plain colors."""
    width, height = SOURCE_SIZE
    if rng.random() < 0.3:
        colors = rng.integers(20, 236, (SLIDE_COUNT, 3), np.uint8)
        return [Source(np.tile(color, (1, height, width, 1)), 1.0) for color in colors]
    background = rng.integers(0, 50, 3) + 205 * (rng.random() < 0.6)
    slides = np.tile(background.astype(np.uint8), (SLIDE_COUNT, 1, height, width, 1))
    for (slide,) in slides:
        for top in rng.integers(2, height - 4, rng.integers(3, 9)):
            left, right = rng.integers((2, width // 2), (width // 3, width))
            slide[top : top + rng.integers(1, 4), left:right] = 128 + (128 - background) * rng.uniform(0, 0.6)
    return [Source(slide, 1.0) for slide in slides]


def _add_distractors(frames: np.ndarray, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add changes that are no transitions: a passing object, captions, drifting exposure, and noise."""
    width, height = FRAME_SIZE
    for _ in range(rng.poisson(0.7)):
        positions = (times - rng.choice(times)) / sample_log_uniform((0.15, 1.5), rng) * rng.choice([-1, 1])
        axes = rng.integers((4, 8), (width // 2, height)).tolist()
        color = (rng.uniform(0, 200) + rng.uniform(0, 50, 3)).tolist()
        center_y = int(rng.integers(height))
        for index in np.flatnonzero(abs(positions) < 1):
            center = (round(width * (0.5 + positions[index])), center_y)
            cv2.ellipse(frames[index], center, axes, 0, 0, 360, color, cv2.FILLED)
    for _ in range(rng.poisson(0.7)):
        start, stop = np.sort(rng.integers(len(frames), size=2))
        top = rng.integers(height - 4)
        left = rng.integers(width // 2)
        caption = frames[start:stop, top : top + rng.integers(2, 5), left : left + rng.integers(8, width)]
        caption[:] = caption // 2 + rng.choice([0, 127])
    levels = frames.astype(np.float32)
    if rng.random() < 0.3:
        knots = np.sort(rng.uniform(0, times[-1], 8))
        levels *= np.interp(times, knots, rng.uniform(0.7, 1.3, len(knots)))[:, None, None, None]
    if rng.random() < 0.1:  # the flicker of old film
        levels *= rng.normal(1, rng.uniform(0.01, 0.06), (len(frames), 1, 1, 1))
    if rng.random() < 0.5:
        noise = rng.standard_normal((16, height, width, 1), np.float32) * sample_log_uniform((0.5, 6), rng)
        _, frame_numbers = np.unique(times, return_inverse=True)
        levels += noise[rng.integers(len(noise), size=len(frames))[frame_numbers]] * (frames > 0)
    return levels.clip(0, 255).round().astype(np.uint8)


def _label_frames(edit: Edit, times: np.ndarray) -> np.ndarray:
    labels = np.zeros(len(times), np.int64)
    for start, end, transition in edit.transitions:
        first, stop = times.searchsorted([start, end])
        if transition is not Transition.cut and stop > first:
            labels[first:stop] = FrameClass[transition]
        elif 0 < first < len(times):  # a dissolve between two frames is a cut
            labels[first] = FrameClass.cut
    return labels
