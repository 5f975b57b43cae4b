"""Synthetic training videos in probe-score space: one labelled excerpt among neutral ones.

Only the video-level label is kept, so attention must localize the excerpt without supervision.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from avdemo.tasks.emotion.dataset import LabeledItem
from avdemo.tasks.emotion.inputs import FeatureType, Modality, ProbeScores
from avdemo.tasks.emotion.labels import NEUTRAL_INDEX
from avdemo.tasks.emotion.scoring import add_expression_change
from avdemo.tasks.emotion.segments import MAX_SHORT_CLIP_SECONDS

MAX_EXCERPT_SECONDS = 8
PHOTO_DURATIONS_SECONDS = (1, 1, 2, 4)  # sampled uniformly
MAX_NEUTRAL_EXCERPTS = 6
COLLECTION_BALANCE_EXPONENT = 0.4  # 0 samples files uniformly, and 1 samples collections uniformly
BIMODAL_EXTRA_WEIGHT = 3.0  # added to a collection's weight of 1, times its fraction of bimodal files
NEUTRAL_CONTEXT_PROBABILITY = 0.4
SAME_SPEAKER_PROBABILITY = 0.7  # of the neutral context
MODALITY_DROPOUT_PROBABILITY = 0.3  # that a multimodal example keeps only one modality
# That a modality which an example lacks is taken from a neutral one.
NEUTRAL_MODALITY_PROBABILITIES = {Modality.visual: 0.25, Modality.audio: 0.25, Modality.text: 0.4}
TEXT_ONLY_NEUTRAL_PROBABILITY = 0.7  # instead, since words always come with a voice
SPEAKER_BIAS_STD = 0.1  # in the units of a probe's scores
SPEAKER_BIASED_TYPES = (FeatureType.face, FeatureType.scene)


@dataclass(frozen=True)
class ScoredExample:
    item: LabeledItem
    scores: ProbeScores

    @cached_property
    def modalities(self) -> list[Modality]:
        return [modality for modality in Modality if self.scores.has_modality(modality)]

    @property
    def is_bimodal(self) -> bool:
        return Modality.visual in self.modalities and Modality.audio in self.modalities


class VideoSampler:
    """Composes random videos from `examples`."""

    def __init__(self, examples: list[ScoredExample]) -> None:
        self.examples = examples
        self._cumulative_weights = np.cumsum(_compute_sampling_weights(examples))
        # By modality, by subset, and by subset and group.
        self._neutral_examples = defaultdict[object, list[ScoredExample]](list)
        for example in examples:
            item = example.item
            if item.label_index == NEUTRAL_INDEX:
                for key in (*example.modalities, item.subset, (item.subset, item.group)):
                    self._neutral_examples[key].append(example)

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> tuple[ProbeScores, torch.Tensor]:
        """Return videos that are padded to one length, and their (batch_size, 7) targets."""
        indices = self._cumulative_weights.searchsorted(rng.random(batch_size) * self._cumulative_weights[-1])
        examples = [self.examples[index] for index in indices]
        fields = zip(*(self._compose_video(example, rng) for example in examples), strict=True)
        videos = ProbeScores(*(pad_sequence(list(tensors), batch_first=True) for tensors in fields))
        return videos, torch.from_numpy(np.stack([example.item.target for example in examples]))

    def _compose_video(self, example: ScoredExample, rng: np.random.Generator) -> ProbeScores:
        parts = [example, *self._sample_neutral_context(example.item, rng)]
        order = rng.permutation(len(parts))
        video = _concatenate_excerpts([_sample_excerpt(parts[index].scores, rng) for index in order])
        if len({part.item.group for part in parts}) == 1:
            video = add_expression_change(video)  # the resting expression is that of the whole video
        if len(example.modalities) > 1 and rng.random() < MODALITY_DROPOUT_PROBABILITY:
            return video.keep_modalities(example.modalities[rng.integers(len(example.modalities))])
        for modality, probability in NEUTRAL_MODALITY_PROBABILITIES.items():
            probability = TEXT_ONLY_NEUTRAL_PROBABILITY if example.item.is_text_only else probability
            if modality not in example.modalities and rng.random() < probability:
                self._fill_neutral_modality(video, modality, rng)
        return video

    def _sample_neutral_context(self, item: LabeledItem, rng: np.random.Generator) -> list[ScoredExample]:
        candidates = self._neutral_examples[item.subset]
        if rng.random() < SAME_SPEAKER_PROBABILITY:
            candidates = self._neutral_examples[item.subset, item.group] or candidates
        if not candidates or rng.random() >= NEUTRAL_CONTEXT_PROBABILITY:
            return []
        count = rng.integers(MAX_NEUTRAL_EXCERPTS) + 1
        return [candidates[index] for index in rng.integers(len(candidates), size=count)]

    def _fill_neutral_modality(
        self, video: ProbeScores, modality: Modality, rng: np.random.Generator
    ) -> None:
        """Modify `video` in place. A neutral face or text must not override an angry voice, and so on."""
        candidates = self._neutral_examples[modality]
        if not candidates:
            return
        neutral = candidates[rng.integers(len(candidates))].scores
        rows = torch.arange(len(video.durations)) % len(neutral.durations)
        columns = modality.feature_indices
        video.scores[:, columns] = neutral.scores[rows][:, columns]
        video.presence[:, columns] = neutral.presence[rows][:, columns]


def add_speaker_bias(videos: ProbeScores, rng: np.random.Generator) -> ProbeScores:
    """Add a random constant to the face and scene scores of each video with a voice, as a new speaker does.

    The labelled videos show few speakers. Without this augmentation the network overweights their faces, and
    an unseen face then degrades the prediction from the voice.
    """
    audio_columns = Modality.audio.feature_indices
    bias = torch.from_numpy(rng.normal(0, SPEAKER_BIAS_STD, videos.scores[:, :1].shape)).float()
    bias *= torch.tensor([feature_type in SPEAKER_BIASED_TYPES for feature_type in FeatureType])[:, None]
    voice_presence = videos.presence[:, :, audio_columns].amax(1)[:, None, None]
    return videos._replace(scores=videos.scores + voice_presence * (bias - bias.mean(-1, keepdim=True)))


def _compute_sampling_weights(examples: list[ScoredExample]) -> list[float]:
    """Small collections are oversampled, since the photo collections would otherwise dominate."""
    total_weights = defaultdict[Path, float](float)
    bimodal_weights = defaultdict[Path, float](float)
    for example in examples:
        total_weights[example.item.subset] += example.item.weight
        if example.is_bimodal:
            bimodal_weights[example.item.subset] += example.item.weight
    factors = {
        collection: (1 + BIMODAL_EXTRA_WEIGHT * bimodal_weights[collection] / total)
        / total**COLLECTION_BALANCE_EXPONENT
        for collection, total in total_weights.items()
    }
    return [example.item.weight * factors[example.item.subset] for example in examples]


def _sample_excerpt(video: ProbeScores, rng: np.random.Generator) -> ProbeScores:
    """Return a random span of a long example, or a photo's single segment repeated."""
    segment_count = len(video.durations)
    if segment_count == 1:
        repeat_count = int(rng.choice(PHOTO_DURATIONS_SECONDS))
        return ProbeScores(*(tensor.repeat_interleave(repeat_count, 0) for tensor in video))
    length = round(MAX_EXCERPT_SECONDS / video.durations[segment_count // 2].item())
    start = rng.integers(max(segment_count - length, 0) + 1)
    return ProbeScores(*(tensor[start : start + length] for tensor in video))


def _concatenate_excerpts(excerpts: list[ProbeScores]) -> ProbeScores:
    """A result over MAX_SHORT_CLIP_SECONDS is resampled to segments of 1 s, as a file's would be."""
    video = ProbeScores(*map(torch.cat, zip(*excerpts, strict=True)))
    duration = video.durations.sum().item()
    if duration <= MAX_SHORT_CLIP_SECONDS:
        return video
    centers = torch.arange(0.5, duration - 0.01)
    rows = torch.searchsorted(video.durations.cumsum(0), centers)
    return ProbeScores(video.scores[rows], video.presence[rows], torch.ones(len(rows)))
