"""The synchronization model, which scores each lag between region motion and audio levels.

Each head filters both into signals and cross-correlates them. The heads are deliberately tiny: trained on a
few hundred videos, larger ones generalize worse.
"""

from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.features.dense_video import VideoFeatures
from avdemo.features.sync_signals import STEP_RATE, compute_motion_signals, detrend_signals
from avdemo.models.layers import build_temporal_convolution


class RegionScale(NamedTuple):
    kernel_size: int  # in cells of the flow grid
    stride: int
    max_count: int


MAX_LAG_STEPS = 2 * STEP_RATE
LAGS = np.arange(-MAX_LAG_STEPS, MAX_LAG_STEPS + 1) / STEP_RATE  # seconds; positive if the audio is late
OFFSET_TOLERANCE_SECONDS = 0.2  # the largest error of a correct offset
NO_EVENT_PRIOR = 0.3  # the probability that a window has no event that is both visible and audible

REGION_SCALES = RegionScale(2, 1, 200), RegionScale(4, 2, 80), RegionScale(12, 6, 20)
ACTIVITY_CHANNELS = [1, 3, 5, 6]  # vertical flow, residual, brightening and vertical flow gradient
SOURCE_LOGIT_WEIGHT = 0.15  # in the ranking of regions, relative to the log of their motion activity

MOTION_INPUT_CHANNELS = 10
AUDIO_INPUT_CHANNELS = 12
HIDDEN_CHANNELS = 16
OUTPUT_CHANNELS = 8
INPUT_DETREND_STEPS = 7
OUTPUT_DETREND_STEPS = 3.7
# These keep normalization from amplifying noise.
MOTION_RMS_FLOOR = 0.1
MOTION_POWER_FLOOR = 0.005
AUDIO_POWER_FLOOR = 0.001
CORRELATION_LOGIT_SCALE = 1.5
ENSEMBLE_LOGIT_SCALE = 1.3
OVERLAP_POWER_WEIGHT = 0.8  # of the audio's power within a lag's overlap, against its overall power


class MotionRegions(NamedTuple):
    motion: Tensor  # (R, 8, steps): `compute_motion_signals`, and the vertical and horizontal flow gradients
    attributes: Tensor  # (R, 4): the one-hot scale, and the source logit relative to the maximum


class HeadSignals(NamedTuple):
    motion: Tensor  # (R, heads, channels, steps)
    audio: Tensor  # (heads, channels, audio steps)
    attributes: Tensor  # as in `MotionRegions`


def select_motion_regions(video: VideoFeatures, times: np.ndarray, source_logits: Tensor) -> MotionRegions:
    """Return the most active regions of each scale, preferring those with high (h, w) `source_logits`."""
    signals = compute_motion_signals(video, times)
    vertical_gradient = torch.gradient(signals[:, 1], dim=1)[0]
    horizontal_gradient = torch.gradient(signals[:, 0], dim=2)[0]
    signals = torch.cat([signals, 2 * torch.stack([vertical_gradient, horizontal_gradient], 1)], 1)
    signals = signals.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)  # pools faster
    relative_logits = source_logits[None, None] - source_logits.max()
    motion_by_scale = []
    attributes_by_scale = []
    for one_hot, scale in zip(torch.eye(len(REGION_SCALES)), REGION_SCALES, strict=True):
        pooled_signals = F.avg_pool2d(signals, scale.kernel_size, scale.stride)
        region_logits = F.interpolate(relative_logits, pooled_signals.shape[2:], mode="bilinear").ravel()
        motion = pooled_signals[0].flatten(1).T.unflatten(1, (len(times), -1)).mT
        activity = motion[:, ACTIVITY_CHANNELS].asinh().diff().norm(dim=-1).sum(1)
        ranking_scores = (activity + 1e-6).log() + SOURCE_LOGIT_WEIGHT * region_logits
        indices = ranking_scores.topk(min(scale.max_count, len(motion))).indices
        motion_by_scale.append(motion[indices])
        attributes_by_scale.append(
            torch.cat([one_hot.expand(len(indices), -1), region_logits[indices, None]], 1)
        )
    return MotionRegions(torch.cat(motion_by_scale), torch.cat(attributes_by_scale))


class CorrelationHeads(nn.Module):
    """Several heads, which share a hidden layer if there is one. Each has its own prior over regions."""

    def __init__(self, head_count: int, has_hidden_layer: bool) -> None:
        super().__init__()
        self.motion_filter = _build_filter(MOTION_INPUT_CHANNELS, 1, has_hidden_layer)
        self.audio_filter = _build_filter(AUDIO_INPUT_CHANNELS, 2, has_hidden_layer)
        self.gain = nn.Parameter(torch.full((head_count, 1), 0.8))
        # For `MotionRegions.attributes`, followed by the log of the region's motion power.
        self.region_prior_weights = nn.Parameter(torch.tensor([[0, 0, 0, 0.6, 0.9]]).repeat(head_count, 1))

    def encode_signals(
        self, regions: MotionRegions, audio: Tensor, audio_weights: Tensor | float
    ) -> HeadSignals:
        head_shape = (len(self.gain), -1)
        motion = detrend_signals(self.motion_filter(regions.motion), OUTPUT_DETREND_STEPS)
        audio = detrend_signals(self.audio_filter(audio), OUTPUT_DETREND_STEPS)
        return HeadSignals(
            motion.unflatten(1, head_shape),
            audio.unflatten(0, head_shape) * audio_weights,
            regions.attributes,
        )

    def forward(self, signals: HeadSignals, padding: tuple[int, int], pair_weights: Tensor) -> Tensor:
        motion, audio, attributes = signals
        step_count = motion.shape[-1]
        motion_power = (motion.square().sum(2) @ pair_weights.square().T / step_count).transpose(0, 1)
        motion_power = motion_power + MOTION_POWER_FLOOR
        step_power = audio.square().sum(1)
        # Without this term, a lag would score highly just for overlapping the loudest audio.
        overlap_power = F.pad(step_power, padding).unfold(1, step_count, 1).mean(2)
        audio_power = torch.lerp(step_power.mean(1, keepdim=True), overlap_power, OVERLAP_POWER_WEIGHT)
        audio_power = audio_power + AUDIO_POWER_FLOOR
        shifted_audio = F.pad(audio, padding).unfold(2, step_count, 1)
        correlations = torch.einsum("rhcs,hcls->hrl", motion, pair_weights * shifted_audio)
        z_scores = correlations / (step_count * motion_power * audio_power[:, None]).sqrt()
        prior_logits = (
            self.region_prior_weights[:, :-1] @ attributes.T
            + self.region_prior_weights[:, -1:] * motion_power.amax(2).log()
        )
        region_scores = CORRELATION_LOGIT_SCALE * z_scores + prior_logits.log_softmax(1)[..., None]
        return self.gain * region_scores.logsumexp(1)


class SyncModel(nn.Module):
    """An ensemble of linear and two-layer `CorrelationHeads`."""

    def __init__(self) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            CorrelationHeads(4 if has_hidden_layer else 8, has_hidden_layer)
            for has_hidden_layer in (False, True, False, True)
        )

    def forward(self, regions: MotionRegions, levels: Tensor) -> list[Tensor]:
        """Return each member's (heads, positions) scores for the position of the motion within `levels`."""
        pair_weights = regions.motion.new_ones(1, regions.motion.shape[-1])
        return self.score_signals(self.encode_signals(regions, levels), (0, 0), pair_weights)

    def encode_signals(
        self, regions: MotionRegions, levels: Tensor, audio_weights: Tensor | float = 1.0
    ) -> list[HeadSignals]:
        """Return each member's signals. `levels` is from `compute_level_signals`; weights are per step."""
        regions = regions._replace(motion=_build_motion_inputs(regions.motion))
        audio = _build_audio_inputs(levels)
        members = cast(Iterable[CorrelationHeads], self.members)
        return [member.encode_signals(regions, audio, audio_weights) for member in members]

    def score_signals(
        self, signals: list[HeadSignals], padding: tuple[int, int], pair_weights: Tensor
    ) -> list[Tensor]:
        """Return each member's (heads, positions) scores.

        `padding` extends the audio, or crops it if negative. `pair_weights` is (positions, steps) for the
        motion. Either it or the audio may have a single position.
        """
        return [
            member(member_signals, padding, pair_weights)
            for member, member_signals in zip(self.members, signals, strict=True)
        ]


def average_member_scores(member_scores: list[Tensor]) -> Tensor:
    return ENSEMBLE_LOGIT_SCALE * torch.stack([scores.mean(0) for scores in member_scores]).mean(0)


def compute_log_ratios(scores: Tensor, hypotheses: Tensor) -> Tensor:
    """Return (..., N) log likelihood ratios against a uniform lag, allowing for NO_EVENT_PRIOR.

    `scores` is (..., positions) logits, and each row of `hypotheses` (N, positions) weights the positions.
    """
    return (
        (1 - NO_EVENT_PRIOR) * scores.softmax(-1) @ hypotheses.T / hypotheses.mean(1) + NO_EVENT_PRIOR
    ).log()


def _build_filter(in_channels: int, stride: int, has_hidden_layer: bool) -> nn.Module:
    if not has_hidden_layer:
        return build_temporal_convolution(in_channels, OUTPUT_CHANNELS, 8 * stride - 1, stride)
    return nn.Sequential(
        build_temporal_convolution(in_channels, HIDDEN_CHANNELS, 4 * stride + 1, stride),
        nn.GELU(),
        build_temporal_convolution(HIDDEN_CHANNELS, OUTPUT_CHANNELS, 3),
    )


def _build_motion_inputs(motion: Tensor) -> Tensor:
    motion = (motion / (motion.square().mean((1, 2), keepdim=True).sqrt() + MOTION_RMS_FLOOR)).asinh()
    acceleration_x, acceleration_y = motion[:, :2].diff(prepend=motion[:, :2, :1]).split(1, 1)
    # Horizontal direction is irrelevant. Vertical direction is not, since impacts follow falls.
    channels = [
        motion[:, :1].abs(),
        motion[:, 1:],
        torch.hypot(acceleration_x, acceleration_y),
        acceleration_y,
    ]
    return detrend_signals(torch.cat(channels, 1), INPUT_DETREND_STEPS)


def _build_audio_inputs(levels: Tensor) -> Tensor:
    power = (10 ** (levels - levels.max())).unflatten(0, (-1, 2)).sum(1)
    loudness = 3 * power**0.2
    onsets = 2 * loudness.diff(prepend=loudness[:, :1]).clamp(min=0)
    return detrend_signals(torch.cat([power.log10() / 2, loudness, onsets]), 2 * INPUT_DETREND_STEPS)
