"""Layers that several models use."""

from torch import nn

ADAPTER_RANK = 16


def build_low_rank_adapter(dim: int) -> nn.Sequential:
    """Return a low-rank linear map from `dim` to `dim` whose initial output is zero."""
    down = nn.Linear(dim, ADAPTER_RANK, bias=False)
    up = nn.Linear(ADAPTER_RANK, dim, bias=False)
    nn.init.zeros_(up.weight)
    return nn.Sequential(down, up)


def build_temporal_convolution(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Conv1d:
    """Return a centred 1-D convolution with replicate padding."""
    return nn.Conv1d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, padding_mode="replicate"
    )
