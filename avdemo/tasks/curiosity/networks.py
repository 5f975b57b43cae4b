"""The visual networks: frame preprocessing, the frozen random encoder and the policy."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from avdemo.models.device import DeviceContext, Precision
from avdemo.tasks.curiosity.environment import FRAME_STACK_SIZE

PATCH_SIDE = 4  # pixels
FEATURE_DIM = 512  # of the random encoder
POLICY_HIDDEN_DIM = 128
LEAKY_RELU_SLOPE = 0.2


def select_frame_dtype(devices: DeviceContext) -> torch.dtype:
    """Return the dtype in which the convolutions run."""
    is_bfloat16 = devices.select_precision(devices.local_device) is Precision.bfloat16
    return torch.bfloat16 if is_bfloat16 else torch.float32


def preprocess_frames(frames: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Map (N, 4, 84, 84) uint8 stacks to (N, 64, 21, 21): three differences and the centered last frame.

    Space-to-depth turns an 8x8 convolution of stride 4 into a 2x2 one, which is much faster.
    """
    # Each row of a patch is moved as one 32-bit integer.
    patches = frames.view(torch.int32).unflatten(2, (-1, PATCH_SIDE)).permute(0, 2, 4, 1, 3).contiguous()
    pixels = patches.view(torch.uint8).float()
    last_frame = pixels[..., -1:, :] - pixels[..., -1:, :].mean((1, 2, 4), keepdim=True)
    return torch.cat([pixels.diff(dim=3) / 16, last_frame / 64], 3).flatten(3).permute(0, 3, 1, 2).to(dtype)


class ConvEncoder(nn.Sequential):
    def __init__(self, stem_channels: int, channels: int, last_stride: int, output_dim: int) -> None:
        super().__init__(
            nn.Conv2d(FRAME_STACK_SIZE * PATCH_SIDE**2, stem_channels, 2),
            nn.LeakyReLU(LEAKY_RELU_SLOPE),
            nn.Conv2d(stem_channels, channels, 4, 2),
            nn.LeakyReLU(LEAKY_RELU_SLOPE),
            nn.Conv2d(channels, channels, 3, last_stride),
            nn.LeakyReLU(LEAKY_RELU_SLOPE),
            nn.Flatten(),
            nn.Linear(channels * (6 // last_stride + 1) ** 2, output_dim),
        )

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=images.dtype is torch.bfloat16):
            return super().forward(images).float()


def build_random_encoder() -> nn.Module:
    """Return the frozen encoder. RandomState's stream is stable across versions, so it needs no file."""
    encoder = ConvEncoder(32, 64, 1, FEATURE_DIM).requires_grad_(False)
    rng = np.random.RandomState(0)
    for parameter in encoder.parameters():
        std = math.sqrt(2 / parameter[0].numel()) if parameter.dim() > 1 else 0
        parameter.copy_(torch.from_numpy(std * rng.standard_normal(parameter.shape)))
    return encoder


class Policy(nn.Module):
    """An actor-critic network. Its input is visual only."""

    def __init__(self, action_count: int) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            ConvEncoder(16, 32, 2, POLICY_HIDDEN_DIM), nn.LayerNorm(POLICY_HIDDEN_DIM), nn.ReLU()
        )
        self.action_head = nn.Linear(POLICY_HIDDEN_DIM, action_count)
        self.value_head = nn.Linear(POLICY_HIDDEN_DIM, 1)
        for parameter in [*self.action_head.parameters(), *self.value_head.parameters()]:
            nn.init.zeros_(parameter)  # so the initial policy is uniform

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, actions) log-probabilities and the (N,) values."""
        hidden_states = self.backbone(images)
        return self.action_head(hidden_states).log_softmax(1), self.value_head(hidden_states)[:, 0]
