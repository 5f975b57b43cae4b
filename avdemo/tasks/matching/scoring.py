"""The networks' scores for one analysis window."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.features.audio import WINDOW_HOP_SECONDS
from avdemo.features.audio_activity import compute_audibility, compute_smoothing_weights
from avdemo.features.dense_video import CHUNK_SECONDS
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.tasks.matching.lag_scores import UNINFORMATIVE_SCORES, compute_lag_scores
from avdemo.tasks.matching.model import CorrespondenceModel
from avdemo.tasks.matching.sync_model import LAGS, compute_log_ratios
from avdemo.tasks.matching.windows import AnalysisWindow

MAX_IN_SYNC_LAG_SECONDS = 0.12
IN_SYNC_PRIOR = 0.7  # the fraction of clips that are in sync
IS_IN_SYNC = np.abs(LAGS) <= MAX_IN_SYNC_LAG_SECONDS + 1e-9
LAG_PRIOR = IN_SYNC_PRIOR * IS_IN_SYNC / IS_IN_SYNC.mean() + 1 - IN_SYNC_PRIOR  # with a mean of 1


class WindowInputs(NamedTuple):
    """A window's K keyframes, and its audio at N times."""

    frame_embeddings: Tensor  # (K, image_dim)
    patches: Tensor  # (K, h, w, image_dim)
    source_priors: Tensor  # (K, h, w)
    times: np.ndarray  # (N,)
    keyframe_indices: np.ndarray  # (N,) of the latest keyframe at each time
    audibility: np.ndarray  # (N,) from 0 to 1
    audio_embeddings: Tensor  # (N, audio_dim), temporally smoothed
    prompt_probabilities: Tensor  # (N, prompts)


class WindowScores(NamedTuple):
    """The scores of W windows, with N times in total."""

    times: np.ndarray  # (N,)
    audibility: np.ndarray  # (N,)
    # (N, 4): the two logits of `score_embeddings`, the maximum patch logit, and the in-sync log ratio.
    match_features: np.ndarray
    source_logits: np.ndarray  # (N, h, w) of the localization network
    lag_log_ratios: np.ndarray  # (W, lags) against the hypothesis that there is no shared event
    ablated_log_ratios: np.ndarray  # the same, without the strongest event of each window

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    @property
    def mean_features(self) -> Tensor:
        """(4,) the mean of `match_features`, weighted by audibility."""
        return torch.from_numpy(np.average(self.match_features, 0, self.audibility + 1e-9)).float()


def build_window_inputs(
    window: AnalysisWindow, model: CorrespondenceModel, classifier: SoundClassifier
) -> WindowInputs:
    video = window.video
    audio = window.audio
    first_chunk, last_chunk = video.times[[0, -1]] // CHUNK_SECONDS
    audio_chunks = audio.window_times // CHUNK_SECONDS
    is_in_window = (first_chunk <= audio_chunks) & (audio_chunks <= last_chunk)
    times = audio.window_times[is_in_window]
    audio_embeddings = torch.from_numpy(audio.embeddings).float()
    projected_audio = classifier.project_embeddings(audio_embeddings)
    smoothing_weights = compute_smoothing_weights(audio, projected_audio, classifier)[is_in_window]
    patches = torch.from_numpy(video.patches).float()
    # A time is audible if any part of the hop around it is.
    probe_times = times[:, None] + np.linspace(-0.5, 0.5, 3) * WINDOW_HOP_SECONDS
    return WindowInputs(
        frame_embeddings=torch.from_numpy(video.keyframe_embeddings).float(),
        patches=patches,
        source_priors=classifier.compute_source_prior(patches, torch.from_numpy(video.border_saliency)),
        times=times,
        keyframe_indices=(video.times[video.is_keyframe].searchsorted(times, "right") - 1).clip(0),
        audibility=compute_audibility(audio, probe_times).max(1),
        audio_embeddings=smoothing_weights @ audio_embeddings,
        prompt_probabilities=model.predict_prompts(
            F.normalize(smoothing_weights @ projected_audio), classifier
        ),
    )


def compute_source_logits(
    inputs: WindowInputs, model: CorrespondenceModel, classifier: SoundClassifier
) -> Tensor:
    """Return (N, h, w) logits for the keyframe and the audio at each time."""
    logits = model.localization_network(
        inputs.patches, inputs.source_priors, inputs.prompt_probabilities, classifier
    )
    return _select_concurrent_pairs(logits, inputs)


@torch.no_grad()
def score_window(
    window: AnalysisWindow, model: CorrespondenceModel, classifier: SoundClassifier
) -> WindowScores:
    inputs = build_window_inputs(window, model, classifier)
    source_logits = compute_source_logits(inputs, model, classifier)
    lag_scores = UNINFORMATIVE_SCORES
    if inputs.audibility.any():
        lag_scores = compute_lag_scores(window, model, source_logits.mean(0))
    embedding_logits = model.score_embeddings(
        inputs.frame_embeddings, inputs.audio_embeddings, inputs.prompt_probabilities, classifier
    )
    in_sync_log_ratio = compute_log_ratios(lag_scores.raw, torch.from_numpy(LAG_PRIOR).float()[None])
    match_features = [
        *_select_concurrent_pairs(embedding_logits, inputs).T,
        source_logits.amax((1, 2)),
        in_sync_log_ratio.expand(len(inputs.times)),
    ]
    return WindowScores(
        times=inputs.times,
        audibility=inputs.audibility,
        match_features=torch.stack(match_features, 1).numpy(),
        source_logits=source_logits.numpy(),
        lag_log_ratios=convert_to_log_ratios(lag_scores.combined),
        ablated_log_ratios=convert_to_log_ratios(lag_scores.ablated),
    )


def convert_to_log_ratios(lag_logits: Tensor) -> np.ndarray:
    """Return one window's (1, lags) row of `WindowScores.lag_log_ratios`."""
    return compute_log_ratios(lag_logits, torch.eye(len(LAGS)))[None].numpy()


def _select_concurrent_pairs(pair_values: Tensor, inputs: WindowInputs) -> Tensor:
    """Reduce (K, N, ...) to (N, ...) by taking each time's keyframe."""
    return pair_values[inputs.keyframe_indices, np.arange(len(inputs.times))]
