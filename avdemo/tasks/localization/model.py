"""Hear The Flow and LVS as small heads on frozen features. Untrained, both give the zero-shot answer."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.core.choices import ChoiceEnum
from avdemo.features.dense_video import VideoFeatures
from avdemo.features.optical_flow import subtract_camera_flow
from avdemo.models.base import EncoderRole
from avdemo.models.layers import build_low_rank_adapter
from avdemo.models.pretrained import PretrainedModel
from avdemo.tasks.localization.config import LocalizerConfig
from avdemo.tasks.localization.flow_attention import ChannelFlowAttention, SpatialFlowAttention
from avdemo.tasks.localization.synchrony import SynchronyModel

FLOW_RADIUS_SECONDS = 0.3  # on each side of a keyframe
SPEED_RADII_SECONDS = (FLOW_RADIUS_SECONDS, 1.2)  # the longer one spans the pauses of a source


class Method(ChoiceEnum):
    hear_the_flow = "hear-the-flow"
    lvs = "lvs"


class SimilarityHead(nn.Module):
    """Maps patches and audio queries to unit vectors, whose dot products are the similarity map."""

    def __init__(self, dim: int, attention_class: type[nn.Module] | None) -> None:
        super().__init__()
        self.dim = dim
        self.audio_adapter = build_low_rank_adapter(dim)
        self.attention = attention_class(dim) if attention_class else None

    def copy_without_attention(self) -> "SimilarityHead":
        """Return the head of LVS, which shares this one's adapter."""
        head = SimilarityHead(self.dim, None)
        head.audio_adapter = self.audio_adapter
        return head

    def embed_patches(self, patches: Tensor, flow: Tensor) -> Tensor:
        """Map (B, h, w, D) patches and their (B, 5, h, w) `pool_patch_flow` to (B, h * w, D)."""
        patches = patches.flatten(1, 2)
        return F.normalize(self.attention(patches, flow) if self.attention else patches, dim=-1)

    def embed_queries(self, queries: Tensor) -> Tensor:
        return F.normalize(queries + self.audio_adapter(queries), dim=-1)


class Localizer(PretrainedModel[LocalizerConfig]):
    config_type = LocalizerConfig
    encoder_roles = (EncoderRole.image, EncoderRole.audio)
    key_migrations: ClassVar[Mapping[str, str]] = {
        "matcher.sound": "matcher.audio_adapter",
        "matcher": "similarity_head",
        "rhythm.sound": "rhythm.audio_encoder",
        "rhythm.motion": "rhythm.motion_encoder",
        "rhythm": "synchrony",
    }
    uses_flow: ClassVar[bool]

    def __init__(self, config: LocalizerConfig) -> None:
        super().__init__(config)
        is_version_1 = config.architecture_version == 1
        # The attention is created last, so that one seed gives both methods the same other weights.
        self.synchrony = SynchronyModel() if self.uses_flow or not is_version_1 else None
        attention_class = SpatialFlowAttention if is_version_1 else ChannelFlowAttention
        self.similarity_head = SimilarityHead(config.image_dim, attention_class if self.uses_flow else None)


class HearTheFlowLocalizer(Localizer):
    model_type = Method.hear_the_flow.value
    uses_flow = True


class LvsLocalizer(Localizer):
    model_type = Method.lvs.value
    uses_flow = False


LOCALIZER_CLASSES: dict[Method, type[Localizer]] = {
    Method.hear_the_flow: HearTheFlowLocalizer,
    Method.lvs: LvsLocalizer,
}


def pool_patch_flow(video: VideoFeatures, frame_index: int) -> Tensor:
    """Return (5, h, w): the asinh of each patch's mean motion around one frame, in cells a second.

    VELOCITY_CHANNELS are the flow right and down and the speed, without the camera's. SPEED_CHANNELS are the
    speed within each of SPEED_RADII_SECONDS, in the frame's shot.
    """
    distance = np.abs(video.times - video.times[frame_index])
    frames = np.flatnonzero(distance <= max(SPEED_RADII_SECONDS))
    distance = distance[frames]
    image_flow = torch.from_numpy(video.flow[frames]).float().numpy()
    object_flow = subtract_camera_flow(image_flow, video.camera[frames])
    object_speed = _compute_speed(object_flow)
    is_near = distance <= FLOW_RADIUS_SECONDS
    velocity = np.dstack([object_flow[is_near].sum(0), object_speed[is_near].sum(0)])
    # A large moving object biases the camera's fit, which then gives a still background a false flow.
    speed = np.minimum(object_speed, _compute_speed(image_flow))
    shot_indices = np.cumsum(video.is_cut)
    is_same_shot = shot_indices[frames] == shot_indices[frame_index]
    frame_rate = 1 / np.diff(video.times).mean().item() if len(video.times) > 1 else 1.0
    mean_speeds = [speed[is_same_shot & (distance <= radius)].mean(0) for radius in SPEED_RADII_SECONDS]
    motion = np.dstack([velocity / (2 * FLOW_RADIUS_SECONDS), frame_rate * np.dstack(mean_speeds)])
    return F.adaptive_avg_pool2d(torch.from_numpy(motion).permute(2, 0, 1), video.patches.shape[1:3]).asinh()


def _compute_speed(flow: np.ndarray) -> np.ndarray:
    return np.sqrt(flow[..., 0] ** 2 + flow[..., 1] ** 2)  # several times as fast as np.hypot
