"""EaTR, and Moment-DETR as the same network without event reasoning, gated fusion and anchors.

Both are narrower than the papers', and read `WindowFeatures` instead of image features. Spans are
(center, width), in fractions of the window, which has T steps.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.core.choices import ChoiceEnum
from avdemo.models.base import EncoderRole
from avdemo.models.pretrained import ModelConfig, PretrainedModel
from avdemo.tasks.grounding.layers import (
    Attention,
    BoundaryPointer,
    EventReasoning,
    GatedFusion,
    TemporalConvolutions,
    TransformerLayer,
    build_mlp,
    compute_step_overlaps,
    convert_to_center_width,
    encode_positions,
    prepend_layer_norm,
)
from avdemo.tasks.grounding.window_features import STEP_COUNT, WindowFeatures

MAX_TEXT_TOKENS = 32
TEXT_DROPOUT = 0.3
BACKGROUND_WEIGHT = 0.1  # the loss weight of an unmatched span, which inflates every logit
SPAN_OFFSET_SCALE = 0.2  # of EaTR's regression from an anchor
# The config of a new model. The defaults of `GroundingConfig` are those of earlier releases' files.
CURRENT_ARCHITECTURE: Mapping[str, Any] = {
    "hidden_dim": 48,
    "head_count": 2,
    "step_count": 75,
    "channel_count": len(WindowFeatures._fields),
    "dilations": [1, 2, 4],
    "proposes_spans": True,
}


class Method(ChoiceEnum):
    eatr = "eatr"
    moment_detr = "moment-detr"
    events = "events"


@dataclass(frozen=True, kw_only=True)
class GroundingConfig(ModelConfig):
    hidden_dim: int = 64
    head_count: int = 4
    query_count: int = 10  # decoder queries, each of which predicts one span
    slot_iteration_count: int = 3
    step_count: int = STEP_COUNT
    channel_count: int = 10  # the leading fields of `WindowFeatures` that are read
    dilations: list[int] = field(default_factory=list)  # of the convolutions before the encoder
    # Whether the model sees every region of a window and places spans anywhere in it, by `BoundaryPointer`.
    # Otherwise it sees one region, and only trims it.
    proposes_spans: bool = False
    # The ranges from which synthetic training examples are sampled, as seen in real validation videos.
    action_similarity_range: list[float] = field(default_factory=lambda: [0.03, 0.14])
    caption_similarity_range: list[float] = field(default_factory=lambda: [0.085, 0.16])
    similarity_noise_range: list[float] = field(default_factory=lambda: [0.006, 0.022])


class GroundingBatch(NamedTuple):
    features: Tensor  # (B, T, channels)
    zero_shot_saliency: Tensor  # (B, T)
    text_tokens: Tensor  # (B, L, sentence_dim)
    text_mask: Tensor  # (B, L), false in the padding
    events: Tensor  # (B, query_count, 2) the window's pseudo-events, repeated to fill the queries

    @classmethod
    def from_examples(
        cls, windows: Sequence[WindowFeatures], token_embeddings: Sequence[np.ndarray], query_count: int
    ) -> Self:
        events = np.array(
            [np.resize(window.find_events(query_count), (query_count, 2)) for window in windows]
        )
        sentences = [torch.tensor(tokens[:MAX_TEXT_TOKENS]).float() for tokens in token_embeddings]
        text_tokens = nn.utils.rnn.pad_sequence(sentences, batch_first=True)
        saliency = np.array([window.zero_shot_saliency for window in windows])
        return cls(
            torch.tensor(np.array(windows), dtype=torch.float32).mT,
            torch.tensor(saliency, dtype=torch.float32),
            text_tokens,
            text_tokens.any(-1),
            convert_to_center_width(torch.tensor(events, dtype=torch.float32)),
        )

    def to_device(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in self))


class GroundingOutput(NamedTuple):
    spans: Tensor  # (layers, B, query_count, 2)
    logits: Tensor  # (layers, B, query_count), of being a moment
    saliency: Tensor  # (B, T)
    anchors: Tensor | None  # (B, query_count, 2), EaTR's events

    @property
    def probabilities(self) -> Tensor:
        """(B, query_count) probabilities that the last layer's spans are moments."""
        return (self.logits[-1] + math.log(BACKGROUND_WEIGHT)).sigmoid()


class _EncoderOutput(NamedTuple):
    video: Tensor  # (B, T, hidden_dim) the encoder's input, plus its position encodings
    text: Tensor  # (B, L, hidden_dim) the encoder's input
    memory: Tensor  # (B, T + L, hidden_dim)
    positions: Tensor  # of the memory; zero for the text
    mask: Tensor  # of the memory
    steps: Tensor  # (B, T, hidden_dim) the video's part of the memory
    edge_keys: Tensor | None  # (B, T + 1, hidden_dim) for the `BoundaryPointer`


class GroundingModel(PretrainedModel[GroundingConfig]):
    """The encoder and the prediction heads. A subclass adds the decoder queries and `forward`."""

    config_type = GroundingConfig
    encoder_roles = (EncoderRole.image, EncoderRole.sentence)
    key_migrations: ClassVar[Mapping[str, str]] = {
        "video": "video_projection",
        "text": "text_projection",
        "feed": "feed_forward",
        "first_norm": "attention_norm",
        "last_norm": "feed_forward_norm",
        "crossing": "cross_attention",
        "crossed": "cross_attention_norms",
        "span": "span_head",
        "foreground": "class_head",
        "salient": "saliency_head",
        "events": "event_reasoning",
        "anchor": "anchor_head",
        "reading": "sentence_attention",
        "mixing": "self_attention",
        "place": "anchor_embedding",
        "place_scale": "position_scale",
        "reach": "reference_width",
    }

    def __init__(self, config: GroundingConfig, *, layer_count: int, refines_anchors: bool) -> None:
        super().__init__(config)
        dim = config.hidden_dim
        self.video_projection = build_mlp(config.channel_count, dim, dim)
        self.convolutions = TemporalConvolutions(dim, config.dilations)
        text_mlp = nn.Sequential(nn.Dropout(TEXT_DROPOUT), build_mlp(config.sentence_dim, dim, dim))
        self.text_projection = prepend_layer_norm(text_mlp, config.sentence_dim)
        self.encoder = nn.ModuleList(TransformerLayer(dim, config.head_count) for _ in range(layer_count))
        self.decoder = nn.ModuleList(TransformerLayer(dim, config.head_count) for _ in range(layer_count))
        self.cross_attention = nn.ModuleList(Attention(dim, config.head_count) for _ in range(layer_count))
        self.cross_attention_norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(layer_count))
        self.span_head = build_mlp(dim, dim, 2, zero_output=refines_anchors)
        self.class_head = build_mlp(dim, dim, 1, zero_output=True)
        self.saliency_head = build_mlp(dim, dim, 1, zero_output=True)
        self.pointer = BoundaryPointer(dim) if config.proposes_spans else None

    def _encode_batch(self, batch: GroundingBatch) -> _EncoderOutput:
        step_count = self.config.step_count
        video = self.convolutions(self.video_projection(batch.features[..., : self.config.channel_count]))
        text = self.text_projection(batch.text_tokens)
        step_centers = (torch.arange(step_count, device=video.device) + 0.5) / step_count
        video_positions = encode_positions(step_centers, self.config.hidden_dim).expand_as(video)
        memory = torch.cat([video, text], 1)
        positions = torch.cat([video_positions, torch.zeros_like(text)], 1)
        mask = F.pad(batch.text_mask, (step_count, 0), value=True)
        for layer in self.encoder:
            memory = layer(memory, positions, mask)
        steps = memory[:, :step_count]
        edge_keys = self.pointer.encode_edges(steps) if self.pointer else None
        return _EncoderOutput(video + video_positions, text, memory, positions, mask, steps, edge_keys)

    def _iter_decoder_layers(self) -> Iterator[tuple[TransformerLayer, nn.Module, nn.Module]]:
        """Yield each decoder layer with its cross-attention and the norm that follows it."""
        for index, layer in enumerate(self.decoder):
            assert isinstance(layer, TransformerLayer)
            yield layer, self.cross_attention[index], self.cross_attention_norms[index]

    def _finish_spans(
        self, content: Tensor, spans: Tensor, encoded: _EncoderOutput, batch: GroundingBatch
    ) -> tuple[Tensor, Tensor]:
        """Return one layer's spans and their logits, given its regressed spans."""
        if self.pointer:
            spans, summaries = self.pointer(content, spans, encoded.steps, encoded.edge_keys)
            content = content + summaries
        zero_shot_logits = _compute_zero_shot_logits(spans.detach(), batch.zero_shot_saliency)
        return spans, self.class_head(content)[..., 0] + zero_shot_logits

    def _predict_saliency(self, steps: Tensor, batch: GroundingBatch) -> Tensor:
        return batch.zero_shot_saliency / 10 + self.saliency_head(steps)[..., 0]


class MomentDetr(GroundingModel):
    model_type = Method.moment_detr.value

    def __init__(self, config: GroundingConfig) -> None:
        super().__init__(config, layer_count=2, refines_anchors=False)
        self.queries = nn.Parameter(torch.randn(config.query_count, config.hidden_dim))

    def forward(self, batch: GroundingBatch) -> GroundingOutput:
        encoded = self._encode_batch(batch)
        video, _, memory, positions, mask, steps, _ = encoded
        content = video.new_zeros(len(video), *self.queries.shape)
        predictions = []
        for layer, cross_attention, norm in self._iter_decoder_layers():
            content = layer.apply_self_attention(content, self.queries)
            attended = cross_attention(content + self.queries, memory + positions, memory, mask)
            content = layer.apply_feed_forward(norm(content + attended))
            predictions.append(self._finish_spans(content, self.span_head(content).sigmoid(), encoded, batch))
        spans, logits = map(torch.stack, zip(*predictions, strict=True))
        return GroundingOutput(spans, logits, self._predict_saliency(steps, batch), None)


class Eatr(GroundingModel):
    model_type = Method.eatr.value

    def __init__(self, config: GroundingConfig) -> None:
        super().__init__(config, layer_count=3, refines_anchors=True)
        dim = config.hidden_dim
        self.event_reasoning = EventReasoning(dim, config.query_count, config.slot_iteration_count)
        self.fusion = GatedFusion(dim)
        self.anchor_embedding = build_mlp(2 * dim, dim, dim)
        self.position_scale = build_mlp(dim, dim, dim)
        self.reference_width = build_mlp(dim, dim, 1)

    def forward(self, batch: GroundingBatch) -> GroundingOutput:
        dim = self.config.hidden_dim
        encoded = self._encode_batch(batch)
        video, text, memory, positions, mask, steps, _ = encoded
        content, event_anchors = self.event_reasoning(video, batch.events if self.pointer else None)
        anchors = event_anchors
        predictions = []
        for index, (layer, cross_attention, norm) in enumerate(self._iter_decoder_layers()):
            anchor_embeddings = self.anchor_embedding(encode_positions(anchors, dim).flatten(2))
            content = layer.apply_self_attention(content, anchor_embeddings)
            if index == 0:
                sentence = text.masked_fill(~batch.text_mask[..., None], -math.inf).amax(1, keepdim=True)
                content = self.fusion(content, sentence)
            # Width-modulated attention: a narrower anchor attends more sharply around its center.
            widths = anchors[..., 1:].clamp(min=1 / self.config.step_count)
            modulation = self.reference_width(content).sigmoid() / widths
            centers = encode_positions(anchors[..., 0], dim) * self.position_scale(content) * modulation
            attended = cross_attention(content, memory, memory, mask, (centers, positions))
            content = layer.apply_feed_forward(norm(content + attended))
            regressed_spans = self._offset_anchors(anchors, self.span_head(content))
            refined_spans, span_logits = self._finish_spans(content, regressed_spans, encoded, batch)
            predictions.append((refined_spans, span_logits))
            anchors = refined_spans.detach()
        spans, logits = map(torch.stack, zip(*predictions, strict=True))
        return GroundingOutput(spans, logits, self._predict_saliency(steps, batch), event_anchors)

    def _offset_anchors(self, anchors: Tensor, offsets: Tensor) -> Tensor:
        if self.pointer:  # an event may fill the window, where a sigmoid would be saturated
            return anchors + SPAN_OFFSET_SCALE * offsets
        return (offsets + anchors.logit(1e-4)).sigmoid()


MODEL_CLASSES: dict[Method, type[MomentDetr | Eatr]] = {Method.moment_detr: MomentDetr, Method.eatr: Eatr}


def _compute_zero_shot_logits(spans: Tensor, saliency: Tensor) -> Tensor:
    """Score each span by the integral of the mean-centred saliency over it."""
    overlaps = compute_step_overlaps(spans, saliency.shape[1])
    return 2 * (overlaps * (saliency - saliency.mean(1, keepdim=True))[:, None]).sum(-1) - 2
