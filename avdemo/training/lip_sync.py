"""Self-supervised training of `LipSyncModel` on mouth crops and the audio that was recorded with them.

The loss is contrastive. Its negatives are other times and other takes of the same speaker, so matching a
voice to a face does not lower it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from avdemo.models.lip_sync import (
    MEL_STEPS_PER_FRAME,
    MOUTH_CROP_SIZE,
    MOUTH_FRAME_RATE,
    MOUTH_INPUT_SIZE,
    LipSyncModel,
)
from avdemo.training.lip_sync_alignment import Take, estimate_speaker_offsets
from avdemo.training.lip_sync_augmentation import Augmenter
from avdemo.training.trainer import TrainingReport, TrainingStage, run_stages

SEQUENCE_FRAMES = 40
MAX_SPEED = 1.2  # of the tempo augmentation
MIN_TAKE_FRAMES = 50  # covers a sequence at MAX_SPEED
SPEECH_MARGIN_FRAMES = 6  # extra audio on each side of a sequence, as context
TAKES_PER_SPEAKER = 3
LOGIT_SCALES = {3: 10.0, 11: 18.0}  # by the number of frames over which cosines are averaged
LOW_FRAME_RATE_PROBABILITY = 0.2
MIN_FRAME_RATE = 8
STILL_MOUTH_PROBABILITY = 0.06  # a frozen sequence is a negative for all audio
MAX_WARMUP_FRACTION = 0.2
MAX_WARMUP_STEPS = 150
LEARNING_RATE = 3e-3


class Batch(NamedTuple):
    """TAKES_PER_SPEAKER consecutive sequences for each speaker."""

    crops: Tensor  # uint8 (B, SEQUENCE_FRAMES, MOUTH_CROP_SIZE, MOUTH_CROP_SIZE)
    log_mel: Tensor  # (B, bands, steps), with SPEECH_MARGIN_FRAMES
    frame_positions: Tensor  # (B, SEQUENCE_FRAMES) within the data set; equal positions are not negatives
    is_moving: Tensor  # (B,)


class TakeSampler:
    """Holds takes on a device, with each speaker's offset in frames (positive if the audio is late)."""

    def __init__(self, takes: Sequence[Take], offsets: Mapping[str, float], device: torch.device) -> None:
        self.takes = takes
        self.device = device
        self.crops = torch.cat([take.crops for take in takes]).to(device)
        self.log_mel = torch.cat([take.log_mel.T for take in takes]).to(device)
        self.lengths = np.array([len(take.crops) for take in takes])
        self.starts = self.lengths.cumsum() - self.lengths
        self.take_indices = defaultdict[str, list[int]](list)
        for index, take in enumerate(takes):
            self.take_indices[take.speaker].append(index)
        self.offsets = offsets

    def sample_batch(self, speaker_count: int, is_augmented: bool, rng: np.random.Generator) -> Batch:
        indices = self._sample_take_indices(speaker_count, rng)
        shape = (len(indices), 1)
        lengths = self.lengths[indices, None]
        starts = self.starts[indices, None]
        speeds = MAX_SPEED ** (rng.uniform(-1, 1, shape) * is_augmented * (rng.random(shape) < 0.5))
        first_frames = np.floor(rng.random(shape) * (lengths - SEQUENCE_FRAMES * speeds))
        frames = np.arange(SEQUENCE_FRAMES)
        is_low_rate = is_augmented & (rng.random(shape) < LOW_FRAME_RATE_PROBABILITY)
        periods = np.where(is_low_rate, MOUTH_FRAME_RATE / rng.uniform(MIN_FRAME_RATE, 24, shape), 1)
        is_moving = rng.random(shape) >= STILL_MOUTH_PROBABILITY * is_augmented
        displayed_frames = first_frames + np.rint(frames / periods) * periods * speeds * is_moving
        crop_indices = starts + np.rint(displayed_frames).clip(0, lengths - 1)

        offsets = np.array([[self.offsets[self.takes[index].speaker]] for index in indices])
        mel_frames = np.arange(
            -SPEECH_MARGIN_FRAMES, SEQUENCE_FRAMES + SPEECH_MARGIN_FRAMES, 1 / MEL_STEPS_PER_FRAME
        )
        mel_steps = np.rint(MEL_STEPS_PER_FRAME * (first_frames + offsets + mel_frames * speeds))
        mel_indices = MEL_STEPS_PER_FRAME * starts + mel_steps.clip(0, MEL_STEPS_PER_FRAME * lengths - 1)
        to_indices = partial(torch.tensor, dtype=torch.long, device=self.device)
        return Batch(
            crops=self.crops[to_indices(crop_indices)],
            log_mel=self.log_mel[to_indices(mel_indices)].mT.float(),
            frame_positions=to_indices(starts + first_frames + frames * speeds),
            is_moving=torch.tensor(is_moving[:, 0], device=self.device),
        )

    def _sample_take_indices(self, speaker_count: int, rng: np.random.Generator) -> np.ndarray:
        """Speakers are weighted by the square root of their duration, and takes by their duration."""
        groups = list(self.take_indices.values())
        weights = np.sqrt([self.lengths[group].sum() for group in groups])
        indices = []
        for group_index in rng.choice(len(groups), speaker_count, p=weights / weights.sum()):
            ends = self.lengths[groups[group_index]].cumsum()
            positions = ends.searchsorted(rng.uniform(0, ends[-1], TAKES_PER_SPEAKER))
            indices += [groups[group_index][position] for position in positions]
        return np.array(indices)


def fit_lip_sync_model(
    model: LipSyncModel,
    train_takes: Sequence[Take],
    validation_takes: Sequence[Take],
    background_log_mel: Tensor,
    *,
    output_directory: Path,
    steps: int,
    speakers_per_batch: int,
    seed: int,
    device: torch.device,
) -> TrainingReport:
    """Train `model` in place. `background_log_mel` is (bands, steps) of music and noise to mix in."""
    offsets = estimate_speaker_offsets([*train_takes, *validation_takes])
    train = TakeSampler(train_takes, offsets, device)
    validation = TakeSampler(validation_takes, offsets, device)
    background = background_log_mel.T.to(device)

    def compute_augmented_loss(rng: np.random.Generator) -> Tensor:
        batch = train.sample_batch(speakers_per_batch, True, rng)
        augmenter = Augmenter(int(rng.integers(2**63)), device)
        steps = rng.integers(len(background), size=(len(batch.crops), 1)) + np.arange(batch.log_mel.shape[2])
        batch_background = background[torch.tensor(steps % len(background), device=device)].mT.float()
        log_mel = augmenter.augment_speech(batch.log_mel, batch_background)
        return compute_contrastive_loss(model.train(), augmenter.augment_mouths(batch.crops), log_mel, batch)

    def compute_plain_loss(sampler: TakeSampler, speaker_count: int, rng: np.random.Generator) -> Tensor:
        batch = sampler.sample_batch(speaker_count, False, rng)
        model.train(sampler is train)
        return compute_contrastive_loss(model, _crop_center(batch.crops), batch.log_mel, batch)

    # Without augmentation, the loss leaves its initial plateau sooner.
    warmup_steps = max(1, min(round(MAX_WARMUP_FRACTION * steps), MAX_WARMUP_STEPS))
    with flatten_kernels(model) as matrices:
        stages = [
            TrainingStage(
                name=name,
                module=model,
                train_loss=train_loss,
                validation_loss=partial(compute_plain_loss, validation, 1),
                steps=stage_steps,
                learning_rate=LEARNING_RATE,
                max_gradient_norm=1.0,
                muon_parameters=matrices,
                keep_last=True,
            )
            for name, train_loss, stage_steps in (
                ("warmup", partial(compute_plain_loss, train, speakers_per_batch), warmup_steps),
                ("main", compute_augmented_loss, max(1, steps - warmup_steps)),
            )
        ]
        return run_stages(
            model.model_type,
            stages,
            output_directory=output_directory,
            seed=seed,
            data_fingerprint=[(take.speaker, len(take.crops)) for take in [*train_takes, *validation_takes]],
            device=device,
        )


@contextmanager
def flatten_kernels(model: nn.Module) -> Iterator[list[Tensor]]:
    """Store each layer's weights as a matrix, which Muon requires, and yield the matrices."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)]
    for layer in layers:
        parametrize.register_parametrization(layer, "weight", _Unflatten(layer.weight.shape))
    try:
        yield [layer.get_parameter("parametrizations.weight.original") for layer in layers]
    finally:
        for layer in layers:
            parametrize.remove_parametrizations(layer, "weight")


class _Unflatten(nn.Module):
    def __init__(self, shape: torch.Size) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, matrix: Tensor) -> Tensor:
        return matrix.view(self.shape)

    def right_inverse(self, kernel: Tensor) -> Tensor:
        return kernel.flatten(1)


def compute_contrastive_loss(model: LipSyncModel, pixels: Tensor, log_mel: Tensor, batch: Batch) -> Tensor:
    """Return the symmetric InfoNCE loss of short windows, among the windows of the same speaker."""
    with torch.autocast(pixels.device.type, torch.bfloat16, enabled=pixels.is_cuda):
        mouths = model.mouth_tower(pixels)
        speech = model.speech_tower(log_mel)[:, SPEECH_MARGIN_FRAMES:-SPEECH_MARGIN_FRAMES]
    losses = []
    for window_frames, logit_scale in LOGIT_SCALES.items():
        mouth_windows = _group_windows(mouths, window_frames).flatten(2)
        speech_windows = _group_windows(speech, window_frames).flatten(2)
        positions = _group_windows(batch.frame_positions, window_frames)[..., window_frames // 2]
        is_moving = _group_windows(batch.is_moving[:, None].expand(-1, SEQUENCE_FRAMES), window_frames)[
            ..., 0
        ]
        logits = logit_scale / window_frames * mouth_windows @ speech_windows.mT
        is_diagonal = torch.eye(positions.shape[1], dtype=torch.bool, device=positions.device)
        is_duplicate = (positions[..., None] == positions[:, None]) & ~is_diagonal
        logits = logits.masked_fill(is_duplicate, -torch.inf)
        log_probabilities = (logits.log_softmax(1) + logits.log_softmax(2)).diagonal(dim1=1, dim2=2) / 2
        losses.append(-(log_probabilities * is_moving).sum() / is_moving.sum().clamp_min(1))
    return torch.stack(losses).mean()


def _group_windows(values: Tensor, window_frames: int) -> Tensor:
    """Map (B, SEQUENCE_FRAMES, ...) to (speakers, windows of all takes, ..., window_frames)."""
    return values.unfold(1, window_frames, 1).unflatten(0, (-1, TAKES_PER_SPEAKER)).flatten(1, 2)


def _crop_center(crops: Tensor) -> Tensor:
    return F.pad(crops, [(MOUTH_INPUT_SIZE - MOUTH_CROP_SIZE) // 2] * 4).float()
