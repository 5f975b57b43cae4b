"""The two-level codec: each 40 ms is a gain-shape quantized Low token, and Up codes for its residual."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.tasks.foley.im2wav.vocoder import TOKEN_FEATURE_DIM

HIDDEN_DIM = 256
LATENT_DIM = 96
SHAPE_COUNT = 4096
GAIN_COUNT = 32
MIN_GAIN_RATIO = 0.1  # to the highest gain; 80 dB, given the spectrogram's compression
RESIDUAL_SCALE = 0.5 / LATENT_DIM**0.5  # the typical quantization error of a shape, in each dimension
UP_STEP_SIZE = 0.5
MAX_UP_CODE = 7  # in magnitude, so an Up code has 15 values
QUANTIZATION_BATCH_SIZE = 4096  # bounds the size of the similarity matrix


class LowTokens(NamedTuple):
    shapes: Tensor  # (..., T) codebook indices
    gains: Tensor  # (..., T) gain indices


class Codec(nn.Module):
    """It has no biases, so scaling the input changes a token's gain but not its shape."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = _build_residual_network(TOKEN_FEATURE_DIM, LATENT_DIM, block_count=1)
        self.decoder = _build_residual_network(LATENT_DIM, TOKEN_FEATURE_DIM, block_count=2)
        self.shape_codebook = nn.Buffer(F.normalize(torch.randn(SHAPE_COUNT, LATENT_DIM), dim=-1))
        self.max_gain = nn.Buffer(torch.tensor(1.0))

    def encode_spectrogram(self, spectrogram: Tensor) -> tuple[LowTokens, Tensor]:
        """Return the Low tokens and the (..., T, LATENT_DIM) Up codes."""
        latents = self.encoder(spectrogram)
        low_tokens = self.quantize_latents(latents)
        return low_tokens, quantize_residuals(self.compute_residuals(latents, low_tokens))

    def decode_tokens(self, low_tokens: LowTokens, up_codes: Tensor | None) -> Tensor:
        """Return the spectrogram, from `low_tokens` alone if `up_codes` is None."""
        shapes = self.shape_codebook[low_tokens.shapes]
        if up_codes is not None:
            shapes = shapes + up_codes * UP_STEP_SIZE * RESIDUAL_SCALE
        return self.decoder(shapes * self._compute_gain_values()[low_tokens.gains, None])

    def quantize_latents(self, latents: Tensor) -> LowTokens:
        batches = latents.flatten(0, -2).split(QUANTIZATION_BATCH_SIZE)
        shapes = torch.cat([(batch @ self.shape_codebook.T).argmax(-1) for batch in batches])
        gains = (latents.norm(dim=-1, keepdim=True) - self._compute_gain_values()).abs().argmin(-1)
        return LowTokens(shapes.view(gains.shape), gains)

    def compute_residuals(self, latents: Tensor, low_tokens: LowTokens) -> Tensor:
        """Return the (..., T, LATENT_DIM) quantization error of `low_tokens`, at about unit variance."""
        gains = self._compute_gain_values()[low_tokens.gains, None]
        return (latents / gains - self.shape_codebook[low_tokens.shapes]) / RESIDUAL_SCALE

    def _compute_gain_values(self) -> Tensor:
        exponents = torch.linspace(1, 0, GAIN_COUNT, device=self.max_gain.device)
        return self.max_gain * MIN_GAIN_RATIO**exponents


def quantize_residuals(residuals: Tensor) -> Tensor:
    """Return the Up codes: integers in [-MAX_UP_CODE, MAX_UP_CODE], as floats."""
    return (residuals / UP_STEP_SIZE).round().clamp(-MAX_UP_CODE, MAX_UP_CODE)


def concatenate_neighbors(tokens: Tensor) -> Tensor:
    """Map (..., T, D) to (..., T, 3 D): the previous, current and next token, with edge padding."""
    padded_tokens = torch.cat([tokens[..., :1, :], tokens, tokens[..., -1:, :]], -2)
    return torch.cat([padded_tokens[..., :-2, :], tokens, padded_tokens[..., 2:, :]], -1)


class _ResidualBlock(nn.Module):
    """A residual convolution over three tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Linear(3 * HIDDEN_DIM, HIDDEN_DIM, bias=False)
        self.projection = nn.Linear(HIDDEN_DIM, HIDDEN_DIM, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.projection(F.relu(self.convolution(concatenate_neighbors(tokens))))


def _build_residual_network(input_dim: int, output_dim: int, block_count: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_dim, HIDDEN_DIM, bias=False),
        *(_ResidualBlock() for _ in range(block_count)),
        nn.Linear(HIDDEN_DIM, output_dim, bias=False),
    )
