"""The two transformers: Low is autoregressive, and Up generates every token's residual in parallel."""

from enum import IntEnum
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.tasks.foley.im2wav.codec import (
    GAIN_COUNT,
    LATENT_DIM,
    SHAPE_COUNT,
    LowTokens,
    concatenate_neighbors,
)

CONTEXT_TOKENS = 102  # the paper's 4.1 s
HEAD_COUNT = 4
MLP_DIM = 768
ALIBI_SLOPES = torch.tensor([0.6, 0.2, 0.06, 0.015])  # each head's attention penalty per token of distance
CONDITIONING_DIM = 128


class Timing(IntEnum):
    """Low's timing condition for a token."""

    UNSPECIFIED = 0
    BETWEEN_IMPACTS = 1
    IMPACT = 2


class LowConditioning(NamedTuple):
    """The vectors are class vectors, which the adapter may have offset. Zeros make it unconditional."""

    window_mean: Tensor  # (B, T, CONDITIONING_DIM) averaged over the token's context window
    per_frame: Tensor  # (B, T, CONDITIONING_DIM)
    timing: Tensor  # (B, T) values of `Timing`


class KeyValueCache:
    """One layer's keys and values, in a buffer for `max_token_count` tokens."""

    def __init__(self, max_token_count: int) -> None:
        self.token_count = 0
        self._max_token_count = max_token_count
        self._buffer: Tensor | None = None  # (2, B, heads, tokens, head_dim)

    def append_token(self, keys_and_values: Tensor) -> Tensor:
        """Return those of the last CONTEXT_TOKENS tokens."""
        if self._buffer is None:
            self._buffer = keys_and_values.repeat(1, 1, 1, self._max_token_count, 1)
        self._buffer.narrow(-2, self.token_count, 1).copy_(keys_and_values)
        self.token_count += 1
        key_count = min(self.token_count, CONTEXT_TOKENS)
        return self._buffer.narrow(-2, self.token_count - key_count, key_count)


class LowPrior(nn.Module):
    """Predicts each token's gain, and then its shape given that gain."""

    HIDDEN_DIM = 256
    SHAPE_EMBEDDING_DIM = 64

    def __init__(self, image_dim: int) -> None:
        super().__init__()
        hidden_dim = self.HIDDEN_DIM
        vocabulary_dim = LATENT_DIM + self.SHAPE_EMBEDDING_DIM
        self.shape_embedding = _build_shape_embedding(self.SHAPE_EMBEDDING_DIM, std=0.1)
        self.input_projection = nn.Linear(vocabulary_dim, hidden_dim)
        self.gain_embedding = nn.Embedding(GAIN_COUNT, hidden_dim)
        self.timing_embedding = nn.Embedding(len(Timing), hidden_dim)
        self.class_projection = nn.Sequential(
            nn.Linear(image_dim, CONDITIONING_DIM), nn.ReLU(), nn.Linear(CONDITIONING_DIM, CONDITIONING_DIM)
        )
        self.conditioning_projection = nn.Linear(2 * CONDITIONING_DIM, hidden_dim)
        self.layers = nn.ModuleList(_TransformerLayer(hidden_dim) for _ in range(3))
        self.norm = nn.LayerNorm(hidden_dim)
        self.gain_head = nn.Linear(hidden_dim, GAIN_COUNT)
        self.shape_head = nn.Sequential(
            nn.Linear(hidden_dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, vocabulary_dim)
        )
        distances = _compute_token_distances(CONTEXT_TOKENS, torch.device("cpu"))
        causal_bias = _compute_alibi_bias(distances).masked_fill(distances < 0, -torch.inf)
        self.causal_bias = nn.Buffer(causal_bias, persistent=False)
        for embedding in self.gain_embedding, self.timing_embedding:
            nn.init.normal_(embedding.weight, std=0.3)

    def build_vocabulary(self, shape_codebook: Tensor) -> Tensor:
        """Return each shape's codebook vector, which relates similar shapes, and its learned embedding."""
        return torch.cat([(shape_codebook - shape_codebook.mean(0)) * 6, self.shape_embedding.weight], 1)

    def embed_tokens(self, tokens: LowTokens, vocabulary: Tensor) -> Tensor:
        shape_embeddings = self.input_projection(F.embedding(tokens.shapes, vocabulary))
        return shape_embeddings + self.gain_embedding(tokens.gains)

    def embed_conditioning(self, conditioning: LowConditioning) -> Tensor:
        """Return the (B, T, HIDDEN_DIM) `condition` of `forward`."""
        vectors = torch.cat([conditioning.window_mean, conditioning.per_frame], -1)
        return self.conditioning_projection(vectors) + self.timing_embedding(conditioning.timing)

    def forward(
        self, previous_embeddings: Tensor, condition: Tensor, caches: list[KeyValueCache] | None = None
    ) -> Tensor:
        """Return the hidden states that predict the successors of (B, T, D) `previous_embeddings`.

        T is at most CONTEXT_TOKENS, and with `caches` it is 1.
        """
        query_count = previous_embeddings.shape[1]
        key_count = min(caches[0].token_count + 1, CONTEXT_TOKENS) if caches else query_count
        attention_bias = self.causal_bias[..., -query_count:, -key_count:]
        states = previous_embeddings + condition
        for index, layer in enumerate(self.layers):
            states = layer(states, attention_bias, caches[index] if caches else None)
        return self.norm(states + condition)

    def compute_shape_logits(self, states: Tensor, gains: Tensor, vocabulary: Tensor) -> Tensor:
        return self.shape_head(states + self.gain_embedding(gains)) @ vocabulary.T


class UpPrior(nn.Module):
    """A flow-matching model of the residuals, given the Low tokens."""

    HIDDEN_DIM = 192
    SHAPE_EMBEDDING_DIM = 32
    TIME_FREQUENCY_COUNT = 8

    def __init__(self, image_dim: int) -> None:
        super().__init__()
        hidden_dim = self.HIDDEN_DIM
        condition_dim = self.SHAPE_EMBEDDING_DIM + CONDITIONING_DIM + 2 * self.TIME_FREQUENCY_COUNT
        self.input_projection = nn.Linear(3 * (2 * LATENT_DIM + 1), hidden_dim)
        self.shape_embedding = _build_shape_embedding(self.SHAPE_EMBEDDING_DIM, std=0.3)
        self.class_projection = nn.Linear(image_dim, CONDITIONING_DIM)
        self.conditioning_projection = nn.Linear(condition_dim, hidden_dim)
        self.layers = nn.ModuleList(_TransformerLayer(hidden_dim) for _ in range(4))
        self.norm = nn.LayerNorm(hidden_dim)
        self.output_projection = nn.Linear(hidden_dim, 2 * LATENT_DIM)

    def forward(
        self,
        noisy_residuals: Tensor,
        flow_times: Tensor,
        low_tokens: LowTokens,
        shape_codebook: Tensor,
        conditioning: Tensor,
    ) -> Tensor:
        """Return the velocity at (B, T, LATENT_DIM) `noisy_residuals`.

        `flow_times` (B, 1, 1) is 0 for pure noise and 1 for data.
        """
        token_count = noisy_residuals.shape[1]
        device = noisy_residuals.device
        shapes = (shape_codebook - shape_codebook.mean(0))[low_tokens.shapes] * 10
        gains = low_tokens.gains[..., None] / 4 - 5
        states = self.input_projection(concatenate_neighbors(torch.cat([noisy_residuals, shapes, gains], -1)))
        frequencies = torch.arange(1, self.TIME_FREQUENCY_COUNT + 1, device=device)
        angles = (flow_times * frequencies * 2).expand(-1, token_count, -1)
        conditions = [self.shape_embedding(low_tokens.shapes), conditioning, angles.sin(), angles.cos()]
        states = states + self.conditioning_projection(torch.cat(conditions, -1))
        attention_bias = _compute_alibi_bias(_compute_token_distances(token_count, device).abs())
        for layer in self.layers:
            states = layer(states, attention_bias)
        # With a gated skip connection, the layers need not carry the noise.
        velocity, skip_gate = self.output_projection(self.norm(states)).chunk(2, -1)
        return velocity + skip_gate * noisy_residuals


class _TransformerLayer(nn.Module):
    def __init__(self, hidden_dim: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(hidden_dim)
        self.mlp_norm = nn.LayerNorm(hidden_dim)
        self.qkv = nn.Linear(hidden_dim, 3 * hidden_dim, bias=False)
        self.attention_output = nn.Linear(hidden_dim, hidden_dim, bias=False)
        self.mlp_input = nn.Linear(hidden_dim, MLP_DIM, bias=False)
        self.mlp_output = nn.Linear(MLP_DIM, hidden_dim, bias=False)

    def forward(self, states: Tensor, attention_bias: Tensor, cache: KeyValueCache | None = None) -> Tensor:
        qkv = self.qkv(self.attention_norm(states)).unflatten(-1, (3, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        keys, values = qkv[1:] if cache is None else cache.append_token(qkv[1:])
        context = F.scaled_dot_product_attention(qkv[0], keys, values, attention_bias.to(qkv.dtype))
        states = states + self.attention_output(context.transpose(1, 2).flatten(2))
        return states + self.mlp_output(F.relu(self.mlp_input(self.mlp_norm(states))))


def _build_shape_embedding(embedding_dim: int, std: float) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.randn(SHAPE_COUNT, embedding_dim) * std, freeze=False)


def _compute_token_distances(token_count: int, device: torch.device) -> Tensor:
    """Return (queries, keys) signed distances, which are positive for earlier keys."""
    indices = torch.arange(token_count, device=device)
    return indices[:, None] - indices


def _compute_alibi_bias(distances: Tensor) -> Tensor:
    """Return (1, heads, queries, keys)."""
    return -ALIBI_SLOPES.to(distances.device).view(1, -1, 1, 1) * distances
