"""The transformer layers of EaTR and Moment-DETR."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The scale of a boundary's Laplace prior, in fractions of the window and of the span's width.
MIN_PRIOR_SCALE = 0.02
PRIOR_SCALE_PER_WIDTH = 0.25
CONTEXT_WIDTH_RATIO = 2
ANCHOR_OFFSET_RANGE = 0.04  # in fractions of the window, within which an anchor may differ from its event
MIN_SPAN_WIDTH = 1e-3


def encode_positions(positions: Tensor, dim: int) -> Tensor:
    """Map (...) positions from 0 to 1 to (..., dim) sinusoidal encodings."""
    angles = positions[..., None] * math.pi * torch.logspace(-0.5, 1.3, dim // 2, device=positions.device)
    return torch.cat([angles.sin(), angles.cos()], -1)


def build_mlp(input_dim: int, hidden_dim: int, output_dim: int, *, zero_output: bool = False) -> nn.Module:
    """With `zero_output`, the last layer is initialized to zero."""
    output_layer = nn.Linear(hidden_dim, output_dim)
    if zero_output:
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
    return nn.Sequential(nn.Linear(input_dim, hidden_dim), nn.ReLU(), output_layer)


def convert_to_start_end(spans: Tensor) -> Tensor:
    """Convert (..., 2) spans from (center, width) to (start, end)."""
    centers, widths = spans.unbind(-1)
    return torch.stack([centers - widths / 2, centers + widths / 2], -1)


def convert_to_center_width(spans: Tensor) -> Tensor:
    starts, ends = spans.unbind(-1)
    return torch.stack([(starts + ends) / 2, (ends - starts).abs()], -1)


def compute_step_overlaps(spans: Tensor, step_count: int) -> Tensor:
    """Map (..., 2) centers and widths to their (..., step_count) overlaps with the steps."""
    starts, ends = convert_to_start_end(spans)[..., None].unbind(-2)
    return torch.linspace(0, 1, step_count + 1).to(spans).clamp(starts, ends).diff()


def pool_spans(spans: Tensor, steps: Tensor) -> Tensor:
    """Return the (B, Q, dim) means of (B, T, dim) `steps` within (B, Q, 2) centers and widths."""
    overlaps = compute_step_overlaps(spans, steps.shape[1])
    return overlaps / overlaps.sum(-1, keepdim=True).clamp(min=MIN_SPAN_WIDTH) @ steps


def prepend_layer_norm(module: nn.Module, dim: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(dim), module)


class Attention(nn.Module):
    def __init__(self, dim: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = nn.Linear(dim, dim)
        self.key = nn.Linear(dim, dim)
        self.value = nn.Linear(dim, dim)
        self.out = nn.Linear(dim, dim)

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        key_mask: Tensor | None = None,
        positions: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """`positions` of the queries and of the keys are concatenated to their content in each head."""
        queries = self._split_heads(self.query(queries))
        keys = self._split_heads(self.key(keys))
        values = self._split_heads(self.value(values))
        if positions:
            query_positions, key_positions = positions
            queries = torch.cat([queries, self._split_heads(query_positions)], -1)
            keys = torch.cat([keys, self._split_heads(key_positions)], -1)
        mask = None if key_mask is None else key_mask[:, None, None]
        attended = F.scaled_dot_product_attention(queries, keys, values, mask)
        return self.out(attended.transpose(1, 2).flatten(2))

    def _split_heads(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.head_count, -1)).transpose(1, 2)


class TransformerLayer(nn.Module):
    """A post-norm layer. A decoder calls its two sublayers separately, with cross-attention between them."""

    def __init__(self, dim: int, head_count: int) -> None:
        super().__init__()
        self.attention = Attention(dim, head_count)
        self.feed_forward = build_mlp(dim, 2 * dim, dim)
        self.attention_norm = nn.LayerNorm(dim)
        self.feed_forward_norm = nn.LayerNorm(dim)

    def forward(self, tokens: Tensor, positions: Tensor, key_mask: Tensor) -> Tensor:
        return self.apply_feed_forward(self.apply_self_attention(tokens, positions, key_mask))

    def apply_self_attention(
        self, tokens: Tensor, positions: Tensor, key_mask: Tensor | None = None
    ) -> Tensor:
        attended = self.attention(tokens + positions, tokens + positions, tokens, key_mask)
        return self.attention_norm(tokens + attended)

    def apply_feed_forward(self, tokens: Tensor) -> Tensor:
        return self.feed_forward_norm(tokens + self.feed_forward(tokens))


class TemporalConvolutions(nn.ModuleList):
    """Residual layers that compare neighbouring steps, which attention learns only from far more data."""

    def __init__(self, dim: int, dilations: Sequence[int]) -> None:
        super().__init__(nn.Conv1d(dim, dim, 3, padding=rate, dilation=rate) for rate in dilations)

    def forward(self, steps: Tensor) -> Tensor:
        channels = steps.mT
        for convolution in self:
            channels = channels + F.gelu(convolution(channels))
        return channels.mT.contiguous()


class BoundaryPointer(nn.Module):
    """Moves each end of a regressed span to the mean of its attention over the edges between the steps."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.query = nn.Linear(dim, 2 * dim)
        self.key = nn.Linear(2 * dim, dim, bias=False)
        self.summary = nn.Linear(4 * dim, dim)

    def encode_edges(self, steps: Tensor) -> Tensor:
        """Map (B, T, dim) steps to (B, T + 1, dim) keys."""
        padded = F.pad(steps, (0, 0, 1, 1))
        return self.key(torch.cat([padded[:, :-1], padded[:, 1:]], -1))

    def forward(self, content: Tensor, spans: Tensor, steps: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Return the new spans, and (B, Q, dim) summaries of their ends, their inside and their context."""
        edges = torch.linspace(0, 1, keys.shape[1]).to(keys)
        queries = self.query(content).view(len(content), -1, keys.shape[-1])
        logits = (queries @ keys.mT / keys.shape[-1] ** 0.5).unflatten(1, (-1, 2))
        scales = MIN_PRIOR_SCALE + PRIOR_SCALE_PER_WIDTH * spans[..., 1].detach().abs()
        distances = (convert_to_start_end(spans)[..., None] - edges).abs()
        attention = (logits - distances / scales[..., None, None]).softmax(-1)
        new_spans = convert_to_center_width(attention @ edges)
        ends = (attention.detach().flatten(1, 2) @ keys).view(*content.shape[:2], -1)
        inside = pool_spans(new_spans.detach(), steps)
        context = pool_spans(new_spans.detach() * spans.new_tensor([1, CONTEXT_WIDTH_RATIO]), steps)
        return new_spans, self.summary(torch.cat([ends, inside, context], -1))


class EventReasoning(nn.Module):
    """Slot attention: learned slots compete for the time steps, so that each represents one event."""

    def __init__(self, dim: int, slot_count: int, iteration_count: int) -> None:
        super().__init__()
        self.iteration_count = iteration_count
        self.slots = nn.Parameter(torch.randn(slot_count, dim))
        self.key = prepend_layer_norm(nn.Linear(dim, dim, bias=False), dim)
        self.value = prepend_layer_norm(nn.Linear(dim, dim, bias=False), dim)
        self.query = prepend_layer_norm(nn.Linear(dim, dim, bias=False), dim)
        self.update = prepend_layer_norm(build_mlp(dim, dim, dim), dim)
        self.norm = nn.LayerNorm(dim)
        self.anchor_head = build_mlp(dim, dim, 2)

    def forward(self, video: Tensor, events: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the content queries and their anchors. Both start from `events` (B, slots, 2), if given."""
        slots = self.slots.expand(len(video), -1, -1)
        if events is not None:
            slots = slots + pool_spans(events, video)
        keys = self.key(video)
        values = self.value(video)
        for _ in range(self.iteration_count):
            assignments = (self.query(slots) @ keys.mT / keys.shape[-1] ** 0.5).softmax(1)
            slots = slots + assignments / (assignments.sum(2, keepdim=True) + 1e-8) @ values
            slots = slots + self.update(slots)
        content = self.norm(slots)
        anchors = self.anchor_head(content).sigmoid()
        return content, anchors if events is None else events + ANCHOR_OFFSET_RANGE * (anchors - 0.5)


class GatedFusion(nn.Module):
    """Gates each event's content query by its relevance to the sentence."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.sentence_attention = Attention(dim, head_count=1)
        self.self_attention = Attention(dim, head_count=1)
        self.out = nn.Linear(dim, dim)
        self.norm = nn.LayerNorm(dim)

    def forward(self, content: Tensor, sentence: Tensor) -> Tensor:
        attended = self.sentence_attention(content, sentence, sentence)
        gate = (content * attended).sigmoid()
        fused = content + attended
        return self.norm(content + self.out(gate * self.self_attention(fused, fused, fused)).relu())
