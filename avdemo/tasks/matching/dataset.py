"""Match's training examples: a few frame-audio pairs of one window, with its motion and level signals."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from avdemo.features.store import FeatureStore
from avdemo.features.sync_signals import STEP_RATE, compute_level_signals
from avdemo.media import Clip
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.tasks.matching.lag_scores import compute_shared_times
from avdemo.tasks.matching.model import CorrespondenceModel
from avdemo.tasks.matching.scoring import build_window_inputs, compute_source_logits
from avdemo.tasks.matching.sync_model import select_motion_regions
from avdemo.tasks.matching.windows import ANALYSIS_WINDOW_SECONDS, iter_windows
from avdemo.training.dataset import ExampleArrays, ExampleStore

EXAMPLE_VERSION = 1  # part of the examples' names; incrementing it also restarts existing checkpoints
MAX_WINDOWS_PER_VIDEO = 4
PAIRS_PER_WINDOW = 3
MIN_WINDOW_SECONDS = 2
PATCHES_PER_SIDE = 14  # patch grids of any shape are resized to this, so that they can be batched

# The names of an example's stored arrays. The first five have one row for each pair.
FRAME_EMBEDDINGS_KEY = "frames"
PATCHES_KEY = "patches"
SOURCE_PRIORS_KEY = "priors"
AUDIO_EMBEDDINGS_KEY = "sounds"
PROMPT_PROBABILITIES_KEY = "wanted"
LEVELS_KEY = "levels"
MOTION_KEY = "motion"
REGION_ATTRIBUTES_KEY = "traits"


@dataclass(frozen=True)
class ExampleBuilder:
    features: FeatureStore
    store: ExampleStore
    classifier: SoundClassifier
    model: CorrespondenceModel  # untrained; its zero-shot source logits select the motion regions

    def iter_video_examples(self, clip: Clip) -> Iterator[Path]:
        """Yield a stored example for each of a few evenly spaced windows that is audible."""
        starts = range(0, math.ceil(clip.end), ANALYSIS_WINDOW_SECONDS)
        for start in starts[:: math.ceil(len(starts) / MAX_WINDOWS_PER_VIDEO)]:
            name = (
                f"{self.model.model_type}-{clip.visual_id}-{start}-{EXAMPLE_VERSION}-{self.classifier.digest}"
            )
            span = replace(clip, start=start, end=min(start + ANALYSIS_WINDOW_SECONDS, clip.end))
            yield from self.store.get_or_build([name], partial(self._build_examples, span))

    @torch.no_grad()
    def _build_examples(self, span: Clip) -> list[ExampleArrays]:
        """Return one example, or none if the span is too short or too quiet."""
        window = next(iter_windows(self.features, span, self.model.config))
        inputs = build_window_inputs(window, self.model, self.classifier)
        step_times, _ = compute_shared_times(window)
        audible_indices = np.flatnonzero(inputs.audibility > 0.5)
        if len(step_times) < MIN_WINDOW_SECONDS * STEP_RATE or not len(audible_indices):
            return []
        quantiles = (np.arange(PAIRS_PER_WINDOW) + 0.5) / PAIRS_PER_WINDOW
        time_indices = audible_indices[(quantiles * len(audible_indices)).astype(int)]
        keyframe_indices = inputs.keyframe_indices[time_indices]
        source_logits = compute_source_logits(inputs, self.model, self.classifier).mean(0)
        regions = select_motion_regions(window.video, step_times, source_logits)
        resize_grid = partial(F.interpolate, size=PATCHES_PER_SIDE)
        tensors = {
            FRAME_EMBEDDINGS_KEY: inputs.frame_embeddings[keyframe_indices],
            PATCHES_KEY: resize_grid(inputs.patches[keyframe_indices].movedim(3, 1)).movedim(1, 3),
            SOURCE_PRIORS_KEY: resize_grid(inputs.source_priors[keyframe_indices, None])[:, 0],
            AUDIO_EMBEDDINGS_KEY: inputs.audio_embeddings[time_indices],
            PROMPT_PROBABILITIES_KEY: inputs.prompt_probabilities[time_indices],
            LEVELS_KEY: compute_level_signals(window.audio, step_times),
            MOTION_KEY: regions.motion,
            REGION_ATTRIBUTES_KEY: regions.attributes,
        }
        return [{key: tensor.half().contiguous().numpy() for key, tensor in tensors.items()}]
