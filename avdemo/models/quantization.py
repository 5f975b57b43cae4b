"""int8 linear layers, for x86 processors without bfloat16.

A transformer's activations have a few outlier channels, which would use up the 8 bits. A Hadamard rotation of
the inputs, inverted in the weights, spreads them first (QuaRot; Ashkboos et al., 2024). Each token has its
own scale, so a result does not depend on the rest of its batch.
"""

import torch
from scipy.linalg import hadamard
from torch import nn

BLOCK_SIZE = 32  # channels that are rotated together
ROTATION = torch.from_numpy(hadamard(BLOCK_SIZE)).float() / BLOCK_SIZE**0.5
MAX_WEIGHT_LEVEL = 63  # AVX2 adds pairs of products in 16 bits, which wider weights would overflow
MAX_INPUT_LEVEL = 127
INPUT_ZERO_POINT = 128
EPSILON = 1e-12


def quantize_linear_layers(network: nn.Module) -> None:
    """Replace every `nn.Linear` within the network by an `Int8Linear`, in place."""
    for name, child in network.named_children():
        if isinstance(child, nn.Linear):
            setattr(network, name, Int8Linear(child))
        else:
            quantize_linear_layers(child)


class Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = _rotate_rows(linear.weight.detach())
        self._scales = _compute_absolute_max(weight)[:, 0] / MAX_WEIGHT_LEVEL
        levels = weight.div_(self._scales[:, None]).round_().to(torch.int8)
        self._packed_weight = torch.ops.onednn.qlinear_prepack(levels, None)
        self._zero_points = torch.zeros(len(levels), dtype=torch.long)
        self._bias = torch.zeros(len(levels)) if linear.bias is None else linear.bias.detach().clone()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        rows = _rotate_rows(tokens)
        input_scales = _compute_absolute_max(rows) / MAX_INPUT_LEVEL
        rounding_offset = torch.tensor(INPUT_ZERO_POINT + 0.5)
        levels = torch.addcmul(rounding_offset, rows, 1 / input_scales, out=rows).to(torch.uint8)
        weight_arguments = (self._packed_weight, self._scales, self._zero_points)
        products = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, INPUT_ZERO_POINT, *weight_arguments, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, products, input_scales, out=products).view(*tokens.shape[:-1], -1)


def _rotate_rows(rows: torch.Tensor) -> torch.Tensor:
    return (rows.reshape(-1, BLOCK_SIZE) @ ROTATION).view(-1, rows.shape[-1])


def _compute_absolute_max(rows: torch.Tensor) -> torch.Tensor:
    return torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp_(min=EPSILON)
