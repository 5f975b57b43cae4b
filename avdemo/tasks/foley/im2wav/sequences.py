"""Training batches: token sequences joined from recordings, so that some contain a change of class."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy.signal import resample_poly
from torch import Tensor
from tqdm import tqdm

from avdemo.ontology.classes import Role, get_role
from avdemo.tasks.foley.im2wav.codec import Codec, LowTokens
from avdemo.tasks.foley.im2wav.dataset import Recording
from avdemo.tasks.foley.im2wav.priors import Timing
from avdemo.tasks.foley.im2wav.vocoder import TOKEN_RATE, TOKEN_SAMPLES, compute_spectrogram

# Speed perturbation, as integers for polyphase resampling.
ORIGINAL_SPEED = 50
PRIOR_SPEEDS = (50, 47, 49, 51, 53, 50)
CODEC_SPEEDS = (47, 53)
MAX_WEIGHTED_TOKENS = 60 * TOKEN_RATE  # a class's sampling weight stops growing at this size
CLASS_CHANGE_PROBABILITY = 0.4
# An impact, in gain indices: the rise over either of the two previous tokens, and the level.
MIN_IMPACT_RISE = 3
MIN_IMPACT_LEVEL = 22


class TokenBatch(NamedTuple):
    low_tokens: LowTokens  # (B, T)
    latents: Tensor  # (B, T, LATENT_DIM)
    class_indices: Tensor  # (B, T)
    timing: Tensor  # (B, T)


class SequenceSampler:
    """Samples sequences of indices into the concatenated tokens of recordings."""

    def __init__(
        self, class_indices: Sequence[int], token_counts: Sequence[int], copy_count: int = len(PRIOR_SPEEDS)
    ) -> None:
        self._stops = np.cumsum(token_counts)
        self._starts = self._stops - token_counts
        self._classes = np.unique(class_indices)
        self._recordings_by_class = {
            index: np.flatnonzero(np.equal(class_indices, index)) for index in self._classes
        }
        class_sizes = np.bincount(class_indices, token_counts)[self._classes] / copy_count
        weights = np.minimum(class_sizes, MAX_WEIGHTED_TOKENS) ** 0.5
        self._class_probabilities = weights / weights.sum()

    def sample_indices(self, batch_size: int, length: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return the (batch_size, length) token indices and their class indices."""
        token_indices = np.zeros((batch_size, length), int)
        class_indices = np.zeros((batch_size, length), int)
        class_pairs = rng.choice(self._classes, (batch_size, 2), p=self._class_probabilities)
        for row, (first_class, second_class) in enumerate(class_pairs):
            boundary = rng.integers(1, length) if rng.random() < CLASS_CHANGE_PROBABILITY else length
            for class_index, span in (first_class, slice(boundary)), (second_class, slice(boundary, None)):
                class_indices[row, span] = class_index
                self._fill_indices(token_indices[row, span], class_index, rng)
        return torch.from_numpy(token_indices), torch.from_numpy(class_indices)

    def sample_crops(self, batch_size: int, length: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return (batch_size, length) token indices, and the index of each row's recording.

        A recording of fewer than `length` tokens is repeated.
        """
        classes = rng.choice(self._classes, batch_size, p=self._class_probabilities)
        recording_indices = np.array([rng.choice(self._recordings_by_class[index]) for index in classes])
        starts = self._starts[recording_indices, None]
        token_counts = self._stops[recording_indices, None] - starts
        offsets = rng.integers((token_counts - length).clip(0) + 1) + np.arange(length)
        return torch.from_numpy(starts + offsets % token_counts), torch.from_numpy(recording_indices)

    def _fill_indices(self, output: np.ndarray, class_index: int, rng: np.random.Generator) -> None:
        """Fill `output` with random crops of the class's recordings."""
        while len(output):
            recording_index = rng.choice(self._recordings_by_class[class_index])
            start = self._starts[recording_index]
            stop = self._stops[recording_index]
            start += rng.integers(max(stop - start - len(output), 0) + 1)
            count = min(stop - start, len(output))
            output[:count] = np.arange(start, start + count)
            output = output[count:]


class SpectrogramDataset:
    """The codec's training data."""

    def __init__(self, recordings: Sequence[Recording], class_names: list[str]) -> None:
        rng = np.random.default_rng(0)
        variants = list(product(recordings, CODEC_SPEEDS))
        spectrograms = [
            _compute_augmented_spectrogram(recording, speed, rng).half() for recording, speed in variants
        ]
        self._sampler = _build_sampler(variants, spectrograms, class_names)
        self._spectrograms = torch.cat(spectrograms)

    def sample_batch(self, batch_size: int, length: int, rng: np.random.Generator) -> Tensor:
        token_indices, _ = self._sampler.sample_indices(batch_size, length, rng)
        return self._spectrograms[token_indices].float()


class TokenDataset:
    """The priors' training data: the recordings at several speeds, encoded by `codec` on its device."""

    @torch.no_grad()
    def __init__(self, recordings: Sequence[Recording], class_names: list[str], codec: Codec) -> None:
        rng = np.random.default_rng(0)
        variants = list(product(recordings, PRIOR_SPEEDS))
        device = codec.max_gain.device
        latents = [
            codec.encoder(_compute_augmented_spectrogram(recording, speed, rng).to(device)).half()
            for recording, speed in tqdm(variants, "Encoding", disable=None)
        ]
        self._sampler = _build_sampler(variants, latents, class_names)
        self._latents = torch.cat(latents)
        self._low_tokens = codec.quantize_latents(self._latents.float())

    def sample_batch(
        self, batch_size: int, length: int, rng: np.random.Generator, device: torch.device
    ) -> TokenBatch:
        token_indices, class_indices = self._sampler.sample_indices(batch_size, length, rng)
        shapes, gains = (field[token_indices].to(device) for field in self._low_tokens)
        previous_gains = torch.minimum(gains.roll(1, 1), gains.roll(2, 1))
        is_attack = (gains - previous_gains >= MIN_IMPACT_RISE) & (gains >= MIN_IMPACT_LEVEL)
        timing = torch.where(is_attack & ~is_attack.roll(1, 1), Timing.IMPACT, Timing.BETWEEN_IMPACTS)
        latents = self._latents[token_indices].to(device).float()
        return TokenBatch(LowTokens(shapes, gains), latents, class_indices.to(device), timing)


def _compute_augmented_spectrogram(recording: Recording, speed: int, rng: np.random.Generator) -> Tensor:
    """Change the speed, except of music, which must stay in tune, and shift the token grid at random."""
    if get_role(recording.sound_class) is Role.music:
        speed = ORIGINAL_SPEED
    samples = resample_poly(recording.samples, ORIGINAL_SPEED, speed)
    return compute_spectrogram(torch.from_numpy(np.pad(samples, (int(rng.integers(TOKEN_SAMPLES)), 0))))


def _build_sampler(
    variants: Iterable[tuple[Recording, int]], sequences: Iterable[Tensor], class_names: list[str]
) -> SequenceSampler:
    class_indices = [class_names.index(recording.sound_class) for recording, _ in variants]
    return SequenceSampler(class_indices, [len(sequence) for sequence in sequences])
