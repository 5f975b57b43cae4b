"""SigLIP as an `ImageTextEncoder`, with patch embeddings in the space of its text embeddings."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.errors import InputError
from avdemo.models.base import EncoderSpec, ImageEmbeddings, ImageOutput
from avdemo.models.device import DeviceContext, Placement, Precision
from avdemo.models.hub import HubModel
from avdemo.models.quantization import quantize_linear_layers
from avdemo.progress import check_cancelled

SIGLIP_BASE = HubModel(
    EncoderSpec("google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", 768),
    ("config.json", "model.safetensors", "spiece.model", "tokenizer_config.json"),
)
AFFINITY_LAYER = 5  # separates surfaces; later layers spread each object's semantics over its background
PART_LAYER = 8  # encodes eyes and mouths, and still their positions
UNQUANTIZED_LAYER_COUNT = 2  # the first layers, which in int8 would add as much error as the other ten
POOLING_SIGMA = 1.0  # patches
SMOOTHING_SIGMA = 3.0  # patches
SMOOTHING_AFFINITY_SCALE = 6.0
BORDER_NEIGHBOR_COUNT = 12
CPU_BATCH_TOKENS = 1600
INT8_BATCH_TOKENS = 400  # int8 makes more passes over the activations, so they should fit the CPU cache
GPU_BATCH_TOKENS = 12_000
TEXT_LENGTH = 64  # SigLIP was trained on text padded to exactly this many tokens
TEXT_BATCH_SIZE = 32


class SiglipEncoder:
    patch_size = 16
    logit_scale = 117.3
    logit_bias = -12.9

    def __init__(self, context: DeviceContext, hub_model: HubModel = SIGLIP_BASE) -> None:
        self.spec = hub_model.spec
        self._hub_model = hub_model
        self._context = context
        self._encode_on_device = context.register_function(self._encode_images)
        self.load_vision_model = cache(self._load_vision_model)
        self._load_text_model = cache(partial(hub_model.load_network, "SiglipTextModel"))

    @property
    def precision(self) -> Precision:
        return self._context.placement.precision

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import SiglipTokenizer

        return SiglipTokenizer.from_pretrained(self._hub_model.download_files())

    def load(self) -> None:
        self.load_vision_model(self._context.placement)
        self._load_text_model(self._context.local_placement)
        _ = self._tokenizer

    def encode_images(self, images: np.ndarray, output: ImageOutput) -> ImageEmbeddings:
        return self._encode_on_device(images, output)

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        token_ids = self._tokenizer(
            list(texts), padding="max_length", max_length=TEXT_LENGTH, split_special_tokens=True
        ).input_ids
        token_count = max(map(len, token_ids))
        if token_count > TEXT_LENGTH:
            raise InputError(
                f"The text is too long: {token_count} tokens, where the limit is {TEXT_LENGTH}. "
                "Use one short sentence."
            )
        return self._context.run_locally(self._encode_token_ids, token_ids)

    def _load_vision_model(self, placement: Placement) -> Any:
        model = self._hub_model.load_network("SiglipVisionModel", placement)
        if placement.precision is Precision.int8:
            quantize_linear_layers(model.head.mlp)
            quantize_linear_layers(model.encoder.layers[UNQUANTIZED_LAYER_COUNT:])
            for layer in model.encoder.layers:
                # Within 0.001 of the tanh approximation, in a quarter of the time.
                layer.mlp.activation_fn = torch.nn.GELU()
        return model

    def _encode_token_ids(self, placement: Placement, token_ids: list[list[int]]) -> np.ndarray:
        model = self._load_text_model(placement)
        batches = torch.tensor(token_ids, device=placement.device).split(TEXT_BATCH_SIZE)
        embeddings = torch.cat([model(batch).pooler_output for batch in batches])
        return F.normalize(embeddings.float(), dim=-1).cpu().numpy()

    def _encode_images(
        self, placement: Placement, images: np.ndarray, output: ImageOutput
    ) -> ImageEmbeddings:
        if placement.device.type != "cpu":
            batch_tokens = GPU_BATCH_TOKENS
        else:
            batch_tokens = INT8_BATCH_TOKENS if placement.precision is Precision.int8 else CPU_BATCH_TOKENS
        batch_size = max(batch_tokens * self.patch_size**2 // images[0, ..., 0].size, 1)
        batches = [
            self.encode_batch(placement, batch, output)
            for batch in torch.from_numpy(images).split(batch_size)
        ]
        # Omitted fields are NumPy arrays, since MPS does not support empty tensors.
        fields = dict.fromkeys(ImageEmbeddings._fields, np.empty((len(images), 0), np.float16))
        for name in batches[0]:
            fields[name] = torch.cat([batch[name] for batch in batches]).half().cpu().numpy()
        return ImageEmbeddings(**fields)

    def encode_batch(self, placement: Placement, images: Tensor, output: ImageOutput) -> dict[str, Tensor]:
        """Return the requested fields of `ImageEmbeddings`, on the device of `placement`."""
        model = self.load_vision_model(placement)
        grid_shape = (images.shape[1] // self.patch_size, images.shape[2] // self.patch_size)
        pixel_values = images.to(placement.device).permute(0, 3, 1, 2) / 127.5 - 1
        tokens = model.embeddings(pixel_values.to(placement.precision.dtype), interpolate_pos_encoding=True)
        tokens = tokens.contiguous()
        hidden_layer = AFFINITY_LAYER if output is ImageOutput.patches else PART_LAYER
        for layer_number, layer in enumerate(model.encoder.layers, 1):
            check_cancelled()
            tokens = layer(tokens, None)
            if layer_number == hidden_layer:
                hidden_tokens = tokens.float()
        tokens = model.post_layernorm(tokens)
        if output is ImageOutput.patches:
            return _embed_patches(model.head, tokens, hidden_tokens, grid_shape)
        fields = {"pooled": _pool_tokens(model.head, tokens)[:, 0]}
        if output is ImageOutput.part_tokens:
            fields["part_tokens"] = F.layer_norm(hidden_tokens, tokens.shape[-1:]).unflatten(1, grid_shape)
        return fields


def _embed_patches(
    head: Any, tokens: Tensor, hidden_tokens: Tensor, grid_shape: tuple[int, int]
) -> dict[str, Tensor]:
    """Pool each patch's neighbourhood, and smooth the result among nearby patches of the same surface."""
    centered = F.normalize(hidden_tokens - hidden_tokens.mean(1, keepdim=True), dim=-1)
    affinity = centered @ centered.mT
    positions = torch.cartesian_prod(*map(torch.arange, grid_shape)).to(tokens.device)
    squared_distance = (positions[:, None] - positions).square().sum(-1)
    smoothing_logits = SMOOTHING_AFFINITY_SCALE * affinity - squared_distance / (2 * SMOOTHING_SIGMA**2)
    smoothing = smoothing_logits.softmax(-1)
    embeddings = _pool_tokens(head, tokens, (-squared_distance / (2 * POOLING_SIGMA**2)).softmax(-1))
    is_border = (positions == 0).any(1) | (positions == positions[-1]).any(1)
    saliency = -affinity[..., is_border].topk(BORDER_NEIGHBOR_COUNT).values.mean(-1, keepdim=True)
    return {
        "pooled": embeddings[:, 0],
        "patches": (smoothing @ embeddings[:, 1:]).unflatten(1, grid_shape),
        "border_saliency": (smoothing @ (saliency - saliency.mean(1, keepdim=True))).view(-1, *grid_shape),
    }


def _pool_tokens(head: Any, tokens: Tensor, attention_weights: Tensor | None = None) -> Tensor:
    """Run SigLIP's pooling head with its probe's attention, then with each row of (P, P) `attention_weights`.

    Returns (N, 1 + P, D) unit vectors.
    """
    attention = head.attention
    inputs = (head.probe.repeat(len(tokens), 1, 1), tokens, tokens)
    parameters = zip(inputs, attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True)
    queries, keys, values = (F.linear(*arguments) for arguments in parameters)
    per_head = [
        projected.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for projected in (queries, keys, values)
    ]
    attended = F.scaled_dot_product_attention(*per_head).transpose(1, 2).flatten(2)
    if attention_weights is not None:
        attended = torch.cat([attended, attention_weights.to(tokens.dtype) @ values], 1)
    pooled = attention.out_proj(attended)
    return F.normalize((pooled + head.mlp(head.layernorm(pooled))).float(), dim=-1)
