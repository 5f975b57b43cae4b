"""Cross-attention between patches and optical flow: the paper's operator, and that of the authors' code."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.models.layers import build_low_rank_adapter

# The channels of `pool_patch_flow`.
VELOCITY_CHANNELS = slice(0, 3)
SPEED_CHANNELS = slice(3, 5)

SPATIAL_ATTENTION_DIM = 64  # of queries and keys, as in the authors' code
CHANNEL_ATTENTION_DIM = 8
FLOW_HIDDEN_DIM = 32
SPEED_UNIT = 0.05  # cells a second, about the noise of a static region; higher speeds are log-scaled
POOLING_SIGMAS = (2.0, np.inf)  # patches: within one object, and over the whole frame
INITIAL_AFFINITY_SCALE = 5.0


class FlowEncoder(nn.Module):
    """Describes each patch's speed, and the speed of similar patches nearby and anywhere in the frame.

    So a moving hand counts for its whole body, and a still object is compared with others of its class.
    """

    def __init__(self) -> None:
        super().__init__()
        input_dim = (SPEED_CHANNELS.stop - SPEED_CHANNELS.start) * (1 + len(POOLING_SIGMAS))
        self.log_affinity_scales = nn.Parameter(torch.zeros(len(POOLING_SIGMAS)))
        self.network = nn.Sequential(
            nn.Linear(input_dim, FLOW_HIDDEN_DIM, bias=False),
            nn.GELU(),
            nn.Linear(FLOW_HIDDEN_DIM, CHANNEL_ATTENTION_DIM, bias=False),
        )

    def forward(self, centered_patches: Tensor, flow: Tensor) -> Tensor:
        """Map (B, P, D) patches and (B, 5, h, w) flow to (B, P, CHANNEL_ATTENTION_DIM); 0 for zero flow."""
        speeds = flow[:, SPEED_CHANNELS].flatten(2).mT.sinh() / SPEED_UNIT
        directions = F.normalize(centered_patches, dim=-1)
        affinity = INITIAL_AFFINITY_SCALE * directions @ directions.mT
        positions = torch.cartesian_prod(*map(torch.arange, flow.shape[2:])).to(flow)
        squared_distance = (positions[:, None] - positions).square().sum(-1)
        pooled_speeds = [
            # The clamp avoids denormal weights, which are very slow.
            (scale * affinity - (squared_distance / (2 * sigma**2)).clamp(max=30)).softmax(-1) @ speeds
            for scale, sigma in zip(self.log_affinity_scales.exp(), POOLING_SIGMAS, strict=True)
        ]
        return self.network(torch.cat([speeds, *pooled_speeds], -1).asinh())


class ChannelFlowAttention(nn.Module):
    """The paper's operator: at each position, a flow query and a visual key attend over a value's channels.

    The paper adds a projection of the result to the patch. Here it is projected to one gain on the patch's
    difference from the frame's mean, which applies to any class. Zero flow leaves the patches unchanged.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.flow_encoder = FlowEncoder()
        self.key_value = nn.Linear(dim, 2 * CHANNEL_ATTENTION_DIM)
        self.gain = nn.Linear(CHANNEL_ATTENTION_DIM, 1, bias=False)
        nn.init.zeros_(self.key_value.weight)
        nn.init.normal_(self.key_value.bias)
        nn.init.zeros_(self.gain.weight)

    def forward(self, patches: Tensor, flow: Tensor) -> Tensor:
        centered_patches = patches - patches.mean(1, keepdim=True)
        queries = self.flow_encoder(centered_patches, flow)
        keys, values = self.key_value(patches).chunk(2, -1)
        logits = queries[..., :, None] * keys[..., None, :] / CHANNEL_ATTENTION_DIM**0.5
        weights = logits.softmax(-1) - 1 / CHANNEL_ATTENTION_DIM  # minus the weights for zero flow
        attended = (weights * values[..., None, :]).sum(-1)
        return patches + self.gain(attended).tanh() * centered_patches


class SpatialFlowAttention(nn.Module):
    """The operator of the authors' code, which weights of architecture version 1 have.

    Patches attend over the flow's positions. An output depends on its patch's content, not on its position,
    so a moving object and a still copy always get the same one.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.query = nn.Linear(dim, SPATIAL_ATTENTION_DIM)
        self.key = nn.Sequential(
            nn.Conv2d(3, 32, 3, padding=1), nn.GELU(), nn.Conv2d(32, SPATIAL_ATTENTION_DIM, 3, padding=1)
        )
        self.value = build_low_rank_adapter(dim)

    def forward(self, patches: Tensor, flow: Tensor) -> Tensor:
        keys = self.key(flow[:, VELOCITY_CHANNELS]).flatten(2)
        queries = self.query(patches * patches.shape[-1] ** 0.5)
        return patches + (queries @ keys / SPATIAL_ATTENTION_DIM**0.5).softmax(-1) @ self.value(patches)
