"""The adapter's training data: each recording's description, and copies of it at other pitches and tempos."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy.signal import resample_poly
from torch import Tensor
from tqdm import tqdm

from avdemo.tasks.foley.attributes import Attributes, measure_attributes, standardize_attributes
from avdemo.tasks.foley.description_model import StyleEncoder
from avdemo.tasks.foley.descriptions import describe_recording
from avdemo.tasks.foley.im2wav.codec import Codec, LowTokens
from avdemo.tasks.foley.im2wav.dataset import Recording
from avdemo.tasks.foley.im2wav.sequences import ORIGINAL_SPEED, SequenceSampler
from avdemo.tasks.foley.im2wav.vocoder import compute_spectrogram

STYLE_SPEEDS = (ORIGINAL_SPEED, 40, 60)  # about four semitones down and three up
MAX_ATTRIBUTE = 3.0  # in standard deviations


class DescribedRecording(NamedTuple):
    recording: Recording
    residual: np.ndarray  # (D,) of its description
    class_attributes: np.ndarray  # (N, 4) measured, of all the recordings of its class


class StyleBatch(NamedTuple):
    low_tokens: LowTokens  # (B, T)
    class_indices: Tensor  # (B,)
    residuals: Tensor  # (B, D)
    attributes: Tensor  # (B, 4)


def describe_recordings(recordings: Sequence[Recording], encoder: StyleEncoder) -> list[DescribedRecording]:
    """Recordings of one class and title share a description, whose adjective fits their mean attributes."""
    measurements_by_class = defaultdict[str, list[Attributes]](list)
    measurements_by_text = defaultdict[tuple[str, str], list[Attributes]](list)
    keys = [(item.sound_class, describe_recording(item.sound_class, item.title)) for item in recordings]
    for recording, key in zip(recordings, keys, strict=True):
        measurement = measure_attributes(recording.samples)
        measurements_by_class[recording.sound_class].append(measurement)
        measurements_by_text[key].append(measurement)
    references = {name: np.array(values) for name, values in measurements_by_class.items()}
    residuals = {}
    for recording, key in zip(tqdm(recordings, "Describing", disable=None), keys, strict=True):
        if key not in residuals:
            name = recording.sound_class
            deviations = standardize_attributes(np.array(measurements_by_text[key]), references[name])
            description = describe_recording(name, recording.title, Attributes.from_array(deviations.mean(0)))
            residuals[key] = encoder.compute_recording_residuals([description], name)[0]
    return [
        DescribedRecording(recording, residuals[key], references[recording.sound_class])
        for recording, key in zip(recordings, keys, strict=True)
    ]


class StyleDataset:
    """Each sequence is a crop of one copy, with the attributes that were measured on that copy."""

    @torch.no_grad()
    def __init__(self, items: Sequence[DescribedRecording], class_names: list[str], codec: Codec) -> None:
        variants = list(product(items, STYLE_SPEEDS))
        tokens = []
        attributes = []
        for item, speed in tqdm(variants, "Encoding", disable=None):
            samples = resample_poly(item.recording.samples, ORIGINAL_SPEED, speed)
            spectrogram = compute_spectrogram(torch.from_numpy(samples).to(codec.max_gain.device))
            tokens.append(codec.quantize_latents(codec.encoder(spectrogram)))
            measurement = np.array([measure_attributes(samples)])
            attributes.append(standardize_attributes(measurement, item.class_attributes)[0])
        class_indices = [class_names.index(item.recording.sound_class) for item, _ in variants]
        token_counts = [len(sequence.shapes) for sequence in tokens]
        self._sampler = SequenceSampler(class_indices, token_counts, len(STYLE_SPEEDS))
        self._low_tokens = LowTokens(*(torch.cat(field).cpu() for field in zip(*tokens, strict=True)))
        self._class_indices = torch.tensor(class_indices)
        self._residuals = torch.from_numpy(np.stack([item.residual for item, _ in variants]))
        self._attributes = torch.from_numpy(np.stack(attributes)).clamp(-MAX_ATTRIBUTE, MAX_ATTRIBUTE)

    def sample_batch(
        self, batch_size: int, length: int, rng: np.random.Generator, device: torch.device
    ) -> StyleBatch:
        token_indices, variant_indices = self._sampler.sample_crops(batch_size, length, rng)
        return StyleBatch(
            LowTokens(*(field[token_indices].to(device) for field in self._low_tokens)),
            self._class_indices[variant_indices].to(device),
            self._residuals[variant_indices].to(device),
            self._attributes[variant_indices].to(device),
        )
