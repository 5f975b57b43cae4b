"""Training examples from unlabelled videos. They are stored, so a change needs a new EXAMPLE_VERSION."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch.nn.functional as F

from avdemo.features.audio import AudioFeatures
from avdemo.features.audio_activity import compute_audibility, predict_sound_classes
from avdemo.features.audio_windows import extract_audio_chunk
from avdemo.features.base import split_frame_times
from avdemo.features.dense_video import CHUNK_SECONDS, DenseVideoExtractor, VideoFeatures
from avdemo.features.store import FeatureStore
from avdemo.features.sync_signals import compute_level_signals, compute_step_times
from avdemo.media import Clip
from avdemo.media.borders import crop_borders
from avdemo.models.sound_model import SoundModel
from avdemo.tasks.localization.model import pool_patch_flow
from avdemo.tasks.localization.synchrony import compute_region_signals
from avdemo.training.dataset import ExampleStore

EXAMPLE_VERSION = 2  # part of an example's name
MAX_CHUNKS_PER_VIDEO = 8
MIN_CHUNK_SECONDS = 1.5
MIN_MEAN_AUDIBILITY = 0.25
REGION_COUNT = 192  # those with the most varying motion are kept


def iter_example_paths(
    clip: Clip, examples: ExampleStore, features: FeatureStore, classifier: SoundModel
) -> Iterator[Path]:
    """Yield a stored example for each of a few audible chunks, spread over the video."""

    def build_example(chunk_number: int) -> Iterator[dict[str, np.ndarray]]:
        chunk_index = chunk_numbers.index(chunk_number)
        audio = extract_audio_chunk(features, clip, classifier.config.context_seconds, chunk_index)
        if compute_audibility(audio, audio.window_times).mean() >= MIN_MEAN_AUDIBILITY:
            start = chunk_number * CHUNK_SECONDS
            span = replace(crop_borders(clip), start=start, end=min(start + CHUNK_SECONDS, clip.end))
            yield _build_arrays(features.extract_chunk(DenseVideoExtractor(), span), audio, classifier)

    chunk_times = split_frame_times(clip, CHUNK_SECONDS)
    chunk_numbers = list(chunk_times)
    long_numbers = [number for number, times in chunk_times.items() if np.ptp(times) > MIN_CHUNK_SECONDS]
    for number in long_numbers[:: max(1, math.ceil(len(long_numbers) / MAX_CHUNKS_PER_VIDEO))]:
        name = f"{clip.visual_id}-{number}-{EXAMPLE_VERSION}-{classifier.digest}"
        yield from examples.get_or_build([name], partial(build_example, number))


def _build_arrays(
    video: VideoFeatures, audio: AudioFeatures, classifier: SoundModel
) -> dict[str, np.ndarray]:
    """Return the most audible keyframe with its flow and audio query, and the whole chunk's sync signals."""
    keyframes = np.flatnonzero(video.is_keyframe)
    keyframe_index = int(compute_audibility(audio, video.times[keyframes]).argmax())
    class_probabilities = predict_sound_classes(audio, classifier, video.times[keyframes[[keyframe_index]]])
    prompt_queries = classifier.center_text_embeddings(classifier.prompt_embeddings)
    query = F.normalize(class_probabilities[0] @ classifier.class_to_prompt @ prompt_queries, dim=0)
    shot_indices = np.cumsum(video.is_cut)[keyframes]
    is_same_shot = shot_indices == shot_indices[keyframe_index]
    other_index = max(np.flatnonzero(is_same_shot), key=lambda index: abs(index - keyframe_index))
    step_times = compute_step_times(video)
    motion = compute_region_signals(video, step_times)
    region_indices = motion[:, 2:5].asinh().std(-1).sum(1).topk(REGION_COUNT).indices
    return {
        "patches": video.patches[keyframe_index],
        "other_patches": video.patches[other_index],  # the shot's farthest keyframe, for a frozen copy
        "flow": pool_patch_flow(video, keyframes[keyframe_index]).numpy(),
        "query": query.numpy(),
        "motion": motion[region_indices].half().numpy(),
        "sound": compute_level_signals(audio, step_times).numpy(),
    }
