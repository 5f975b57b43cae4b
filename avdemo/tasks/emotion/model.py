"""CTEN on the scores of linear probes: of each segment's faces, their motion, scene, voice and words.

Attention is local, so a clip of any length is analysed at the same resolution, in linear time.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.models.base import EncoderRole
from avdemo.models.pretrained import ModelConfig, PretrainedModel
from avdemo.tasks.emotion.face_motion import MOTION_DIM
from avdemo.tasks.emotion.inputs import BASE_FEATURE_TYPES, FeatureType, Modality, ProbeScores
from avdemo.tasks.emotion.labels import LABELS
from avdemo.tasks.emotion.utterances import POOLING_COUNT
from avdemo.tasks.emotion.visual_features import FACE_BAND_COUNT

KEY_SEGMENT_THRESHOLD = 0.7  # fraction of the way from a modality's minimum attention to its maximum
MIN_ATTENTION_RANGE_RATIO = 0.25  # to the widest modality's range; below it, a modality marks no key segment
DEFAULT_RIDGE_PENALTIES = {"face": 1.5, "scene": 3.0, "voice": 0.25, "motion": 1.5, "words": 0.5}
NEW_PROBE_GATE_BIAS = -0.5
PROBE_BATCH_SIZE = 512  # segments that are converted to float32 at once


class Variant(StrEnum):
    """The full network and the paper's ablations. The values are stored in weights and checkpoint names."""

    full = "whole"
    no_self_attention = "within"
    no_cross_attention = "across"
    no_temporal_attention = "temporal"
    no_erasing = "erasing"


@dataclass(frozen=True, kw_only=True)
class EmotionConfig(ModelConfig):
    variants: list[str] = field(default_factory=lambda: [Variant.full.value])
    feature_types: list[str] = field(default_factory=lambda: [*map(str, BASE_FEATURE_TYPES)])
    hidden_dim: int = 32
    attention_radius: int = 10  # segments on either side
    probe_logit_scale: float = 5.0  # from a probe's scores to logits
    # The sound classifier's total probability of the voice classes at which presence is 0, and 1.
    min_voice_probability: float = 0.05
    full_voice_probability: float = 0.5
    # The sentence encoder's tokens for each word at which the presence of words is 1, and 0.
    native_tokens_per_word: float = 1.5
    foreign_tokens_per_word: float = 1.9
    confidence_threshold: float = 0.6  # of the top label's probability
    # Feature extraction. The defaults are for weights without these fields, and training replaces them.
    face_crop_scale: float = 1.15  # of the mean side of the detector's box
    min_image_interval_seconds: float = 0.5  # between two encoded crops of one person, and between two scenes
    close_up_fraction: float | None = None  # of the frame's shorter side; a larger face leaves no scene
    audio_context_seconds: float | None = None  # as `SoundModelConfig.context_seconds`
    ridge_penalties: dict[str, float] = field(default_factory=DEFAULT_RIDGE_PENALTIES.copy)

    @property
    def modalities(self) -> list[Modality]:
        return [modality for modality in Modality if self.list_feature_types(modality)]

    def list_feature_types(self, modality: Modality) -> list[FeatureType]:
        return [feature_type for feature_type in modality.feature_types if feature_type in self.feature_types]

    @classmethod
    def from_format_1_header(cls, header: Mapping[str, Any]) -> Self:
        return cls(variants=header["variants"])


class CtenOutput(NamedTuple):
    logits: Tensor  # (B, 7)
    attention: Tensor  # (B, T, 3) normalized within each modality, times that modality's influence on logits


class LinearProbe(nn.Module):
    """Regresses one-hot labels on standardized features."""

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(feature_dim))
        self.deviation = nn.Buffer(torch.ones(feature_dim))
        self.weights = nn.Buffer(torch.zeros(feature_dim, len(LABELS)))
        self.bias = nn.Buffer(torch.zeros(len(LABELS)))

    def forward(self, features: Tensor) -> Tensor:
        batches = features.split(PROBE_BATCH_SIZE)
        return torch.cat([self.standardize_features(batch) @ self.weights for batch in batches]) + self.bias

    def standardize_features(self, features: Tensor) -> Tensor:
        return (features.float() - self.mean) / self.deviation


class LocalAttention(nn.Module):
    """Single-head attention to the segments within `attention_radius`, with a relative position bias."""

    def __init__(self, config: EmotionConfig) -> None:
        super().__init__()
        self.radius = config.attention_radius
        self.query = nn.Linear(config.hidden_dim, config.hidden_dim)
        self.key_value = nn.Linear(config.hidden_dim, 2 * config.hidden_dim)
        self.position_bias = nn.Parameter(-torch.arange(-self.radius, self.radius + 1).abs() / 4)
        self.output_projection = nn.Linear(config.hidden_dim, config.hidden_dim)

    def forward(self, inputs: Tensor, contexts: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """`inputs` is (B, T, C). Each of `contexts` is a (B, T, C) sequence and its (B, T) soft mask."""
        queries = self.query(inputs)
        return self.output_projection(sum(self._attend_context(queries, *context) for context in contexts))

    def _attend_context(self, queries: Tensor, context: Tensor, context_presence: Tensor) -> Tensor:
        """Each block of queries attends to one window, which keeps the cost linear in T."""
        length = queries.shape[1]
        block_size = min(self.radius, length)
        keys, values = self._unfold_windows(self.key_value(context), block_size).chunk(2, 2)
        mask = self._unfold_windows(context_presence[..., None], block_size)
        query_blocks = F.pad(queries, (0, 0, 0, -length % block_size)).unflatten(1, (-1, block_size))
        logits = query_blocks @ keys / queries.shape[-1] ** 0.5 + self._build_block_bias(block_size)
        weights = (logits + mask.log().clamp(min=-1e6)).softmax(-1) * mask
        return (weights @ values.mT).flatten(1, 2)[:, :length]

    def _build_block_bias(self, block_size: int) -> Tensor:
        """Return (block_size, block_size + 2 * radius) logits, which are -inf beyond each query's radius."""
        padded_bias = F.pad(self.position_bias, (block_size - 1, block_size - 1), value=-torch.inf)
        return padded_bias.unfold(0, block_size + 2 * self.radius, 1).flip(0)

    def _unfold_windows(self, sequence: Tensor, block_size: int) -> Tensor:
        """Map (B, T, C) to (B, blocks, C, block_size + 2 * radius), with zero padding."""
        padded = F.pad(sequence, (0, 0, self.radius, self.radius + -sequence.shape[1] % block_size))
        return padded.unfold(1, block_size + 2 * self.radius, block_size)


class ModalityStream(nn.Module):
    """One modality's layers. At initialization, its segment logits are the sum of its probes' logits."""

    def __init__(self, config: EmotionConfig, modality: Modality) -> None:
        super().__init__()
        hidden_dim = config.hidden_dim
        self.columns = [feature_type.column for feature_type in config.list_feature_types(modality)]
        probe_count = len(self.columns)
        self.input_mlp = nn.Sequential(
            nn.Linear(probe_count * (len(LABELS) + 1), hidden_dim),
            nn.GELU(),
            nn.Linear(hidden_dim, hidden_dim),
        )
        self.self_attention = LocalAttention(config)
        self.cross_attention = LocalAttention(config)
        self.importance_head = nn.Sequential(
            nn.Linear(hidden_dim, hidden_dim), nn.GELU(), nn.Linear(hidden_dim, 1)
        )
        self.temporal_convolution = nn.Conv1d(1, 1, 3, padding=1, bias=False)
        self.probe_gate = nn.Linear(hidden_dim, probe_count)
        self.residual_head = nn.Linear(hidden_dim, len(LABELS))
        nn.init.dirac_(self.temporal_convolution.weight)
        for parameter in (*self.probe_gate.parameters(), *self.residual_head.parameters()):
            nn.init.zeros_(parameter)

    @torch.no_grad()
    def copy_parameters(self, source: Self) -> None:
        """Copy a stream that may have other columns. A column that it lacks starts with little effect."""
        state = source.state_dict()
        input_weights = state["input_mlp.0.weight"].unflatten(1, (len(source.columns), -1))
        selection = torch.tensor(source.columns)[:, None] == torch.tensor(self.columns)
        state["input_mlp.0.weight"] = torch.einsum("hsc,st->htc", input_weights, selection.float()).flatten(1)
        state["probe_gate.weight"] = selection.T.float() @ state["probe_gate.weight"]
        gate_bias = state["probe_gate.bias"] @ selection.float()
        state["probe_gate.bias"] = gate_bias.where(selection.any(0), NEW_PROBE_GATE_BIAS)
        self.load_state_dict(state)

    def freeze_columns(self, columns: Collection[int]) -> None:
        """Leave trainable only the input weights and the gates of the columns that are not in `columns`."""
        is_trainable = torch.tensor([column not in columns for column in self.columns])
        gradient_masks = (
            (self.input_mlp.get_parameter("0.weight"), is_trainable.repeat_interleave(len(LABELS) + 1)),
            (self.probe_gate.weight, is_trainable[:, None]),
            (self.probe_gate.bias, is_trainable),
        )
        self.requires_grad_(False)
        for parameter, mask in gradient_masks if is_trainable.any() else ():
            parameter.requires_grad_().register_hook(lambda gradient, mask=mask: gradient * mask.to(gradient))

    def compute_temporal_weights(self, hidden: Tensor, segment_mask: Tensor) -> Tensor:
        """Return (B, T) positive weights for (B, T, C) `hidden`."""
        importance = self.importance_head(hidden)[..., 0] * segment_mask
        return F.softplus(self.temporal_convolution(importance[:, None])[:, 0])

    def compute_segment_logits(self, hidden: Tensor, probe_logits: Tensor) -> Tensor:
        """Return (B, T, 7) for (B, T, probe_count, 7) `probe_logits`."""
        gates = 1 + self.probe_gate(hidden).tanh()[..., None]
        return (gates * probe_logits).sum(2) + self.residual_head(hidden)


class Cten(nn.Module):
    """The cross-modal temporal erasing network."""

    def __init__(self, config: EmotionConfig, variant: Variant = Variant.full) -> None:
        super().__init__()
        self.variant = variant
        self.probe_logit_scale = config.probe_logit_scale
        self.visual_stream = ModalityStream(config, Modality.visual)
        self.audio_stream = ModalityStream(config, Modality.audio)
        self.streams = {Modality.visual: self.visual_stream, Modality.audio: self.audio_stream}
        if Modality.text in config.modalities:
            self.text_stream = self.streams[Modality.text] = ModalityStream(config, Modality.text)
        self.log_null_weight = nn.Parameter(torch.zeros(()))  # pooling weight of a segment of zero logits
        self.logit_bias = nn.Parameter(torch.zeros(len(LABELS)))
        self.logit_scale = nn.Parameter(torch.ones(()))

    def forward(self, videos: ProbeScores) -> CtenOutput:
        probe_logits = self.probe_logit_scale * (videos.scores - 1 / len(LABELS)) * videos.presence[..., None]
        inputs = torch.cat([probe_logits, videos.presence[..., None]], -1)
        segment_mask = videos.durations > 0
        contexts = {
            modality: (
                stream.input_mlp(inputs[:, :, stream.columns].flatten(2)),
                videos.presence[..., stream.columns].amax(-1) * segment_mask,
            )
            for modality, stream in self.streams.items()
        }
        segment_logits = []
        weights = []
        for modality, stream in self.streams.items():
            embedding, weight = contexts[modality]
            hidden = embedding
            if self.variant is not Variant.no_self_attention:
                hidden = hidden + stream.self_attention(embedding, [contexts[modality]])
            if self.variant is not Variant.no_cross_attention:
                # No stream attends to the words: plain words would teach it to ignore a laugh beside them.
                other_contexts = [
                    contexts[other] for other in contexts if other not in (modality, Modality.text)
                ]
                hidden = hidden + stream.cross_attention(embedding, other_contexts)
            if self.variant is not Variant.no_temporal_attention:
                weight = weight * stream.compute_temporal_weights(hidden, segment_mask)
            weights.append(weight)
            segment_logits.append(stream.compute_segment_logits(hidden, probe_logits[:, :, stream.columns]))
        return self._pool_segments(torch.stack(segment_logits, 2), torch.stack(weights, 2), videos.durations)

    @torch.no_grad()
    def copy_parameters(self, source: Self) -> None:
        """Copy a network that may have other feature types."""
        for modality in self.streams.keys() & source.streams.keys():
            self.streams[modality].copy_parameters(source.streams[modality])
        for name, parameter in source.named_parameters(recurse=False):
            self.get_parameter(name).copy_(parameter)

    def freeze_parameters(self, source: Self) -> None:
        """Stop the gradients of all that `copy_parameters` takes from `source`."""
        for modality in self.streams.keys() & source.streams.keys():
            self.streams[modality].freeze_columns(source.streams[modality].columns)
        for parameter in self.parameters(recurse=False):
            parameter.requires_grad_(False)

    def classify_video(self, video: ProbeScores) -> CtenOutput:
        """Run one video as a batch of size 1."""
        return self(ProbeScores(*(tensor[None] for tensor in video)))

    def predict_probabilities(self, video: ProbeScores) -> Tensor:
        """Return the (7,) label probabilities of one video."""
        return self.classify_video(video).logits[0].softmax(-1)

    def predict_segment_probabilities(self, video: ProbeScores) -> Tensor:
        """Return (T, 7) probabilities, with each segment classified as a separate video."""
        return self(ProbeScores(*(tensor[:, None] for tensor in video))).logits.softmax(-1)

    def _pool_segments(self, segment_logits: Tensor, weights: Tensor, durations: Tensor) -> CtenOutput:
        """Add the weighted means of the modalities, so that an uninformative one dilutes nothing.

        The null weight shrinks a modality's mean toward zero if its total weight is small.
        """
        segment_logits = self.logit_scale * segment_logits
        weights = weights[..., None]
        durations = durations[..., None, None]
        attention = weights / ((weights * durations).sum(1, keepdim=True) + self.log_null_weight.exp())
        modality_logits = (attention * durations * segment_logits).sum(1)
        influence = modality_logits.detach().std(-1)[:, None]
        attention = F.pad(attention[..., 0] * influence, (0, len(Modality) - len(self.streams)))
        return CtenOutput(modality_logits.sum(1) + self.logit_bias, attention)


CTEN_KEY_MIGRATIONS = {
    "picture": "visual_stream",
    "sound": "audio_stream",
    # Qualified by the stream, since "within" and "across" are also values of Variant.
    "visual_stream.within": "visual_stream.self_attention",
    "visual_stream.across": "visual_stream.cross_attention",
    "audio_stream.within": "audio_stream.self_attention",
    "audio_stream.across": "audio_stream.cross_attention",
    "by_distance": "position_bias",
    "out": "output_projection",
    "embed": "input_mlp",
    "collapse": "importance_head",
    "mix": "temporal_convolution",
    "trust": "probe_gate",
    "correct": "residual_head",
    "doubt": "log_null_weight",
    "prior": "logit_bias",
    "sharpness": "logit_scale",
}


class EmotionModel(PretrainedModel[EmotionConfig]):
    """A probe for each feature type but `change`, and a network for each of the config's `variants`."""

    model_type = "cten"
    config_type = EmotionConfig
    encoder_roles = (EncoderRole.image, EncoderRole.audio)
    key_migrations: ClassVar[Mapping[str, str]] = {
        **CTEN_KEY_MIGRATIONS,
        **{feature_type: f"probes.{feature_type}" for feature_type in BASE_FEATURE_TYPES},
        **{variant: f"networks.{variant}" for variant in Variant},
    }

    def __init__(self, config: EmotionConfig) -> None:
        super().__init__(config)
        feature_dims = {
            FeatureType.face: (1 + FACE_BAND_COUNT) * config.image_dim,
            FeatureType.scene: config.image_dim,
            FeatureType.voice: config.audio_dim,
            FeatureType.motion: MOTION_DIM,
            FeatureType.words: POOLING_COUNT * config.sentence_dim,
        }
        self.probes = nn.ModuleDict(
            {
                str(name): LinearProbe(dim)
                for name, dim in feature_dims.items()
                if name in config.feature_types
            }
        )
        self.networks = nn.ModuleDict({name: Cten(config, Variant(name)) for name in config.variants})

    def get_encoder_roles(self) -> tuple[EncoderRole, ...]:
        text_roles = [EncoderRole.sentence] if FeatureType.words in self.probes else []
        return (*self.encoder_roles, *text_roles)

    def get_probe(self, feature_type: FeatureType) -> LinearProbe:
        return cast(LinearProbe, self.probes[feature_type])

    def get_network(self, variant: str = Variant.full) -> Cten:
        return cast(Cten, self.networks[variant])

    def score_features(self, feature_type: FeatureType, features: np.ndarray) -> np.ndarray:
        """Return the (N, 7) scores of (N, D) features. They are zero if the weights have no such probe."""
        if feature_type not in self.probes:
            return np.zeros((len(features), len(LABELS)), np.float32)
        return self.get_probe(feature_type)(torch.from_numpy(features)).numpy()


def find_key_segments(attention: Tensor, durations: Tensor) -> Tensor:
    """Return whether each of (B, T) segments is key in any modality. With uniform attention, all are."""
    segment_mask = durations[..., None] > 0
    excess = attention - attention.where(segment_mask, torch.inf).amin(1, keepdim=True)
    attention_range = excess.amax(1, keepdim=True)
    is_informative = attention_range >= MIN_ATTENTION_RANGE_RATIO * attention_range.amax(2, keepdim=True)
    is_peak = (attention > 0) & (excess >= KEY_SEGMENT_THRESHOLD * attention_range)
    return (segment_mask & is_informative & is_peak).any(-1)
