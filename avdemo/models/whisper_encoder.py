"""Whisper's encoder as an `AudioEncoder`: the mean and standard deviation of each layer over time."""

import json
from copy import copy
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from avdemo.models.base import EncoderSpec
from avdemo.models.device import DeviceContext, Placement, Precision
from avdemo.models.hub import HubModel
from avdemo.models.spectrogram import compute_power_spectrogram, get_mel_filters
from avdemo.progress import check_cancelled

# An embedding has two statistics of the stem and of each layer.
WHISPER_BASE = HubModel(
    EncoderSpec("openai/whisper-base", "e37978b90ca9030d5170a5c07aadb050351a65bb", 2 * (1 + 6) * 512),
    ("config.json", "model.safetensors", "generation_config.json", "tokenizer.json", "tokenizer_config.json"),
)
WHISPER_SMALL = HubModel(
    EncoderSpec("openai/whisper-small", "973afd24965f72e36ca33b3055d56a652f456b4d", 2 * (1 + 12) * 768)
)
NETWORK_CLASS_NAME = "WhisperForConditionalGeneration"
MEL_BAND_COUNT = 80
DYNAMIC_RANGE_BELS = 8.0
CPU_BATCH_SIZE = 16
GPU_BATCH_SIZE = 128


class WhisperAudioEncoder:
    def __init__(self, context: DeviceContext, hub_model: HubModel = WHISPER_BASE) -> None:
        self.spec = hub_model.spec
        self.hub_model = hub_model
        self.context = context
        self._encode_on_device = context.register_function(self._encode_blocks)
        # The encoder and decoder, which `WhisperRecognizer` shares.
        self.load_network = cache(
            lambda placement: prepare_network(hub_model.load_network(NETWORK_CLASS_NAME, placement))
        )

    @property
    def precision(self) -> Precision:
        return self.context.placement.precision

    @cached_property
    def token_dim(self) -> int:
        """Read from the configuration, since pooling cached blocks must not load the network."""
        return json.loads((self.hub_model.download_files() / "config.json").read_bytes())["d_model"]

    def load(self) -> None:
        self.load_network(self.context.placement)

    def encode_windows(self, waveforms: np.ndarray) -> np.ndarray:
        return self.encode_blocks(waveforms, 1)[:, 0]

    def encode_blocks(self, waveforms: np.ndarray, block_count: int) -> np.ndarray:
        return self._encode_on_device(waveforms, block_count)

    def pool_blocks(self, blocks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The pooled moments are exact, by the law of total variance."""
        statistics = torch.from_numpy(blocks).float().unflatten(-1, (-1, 2, self.token_dim))
        means, deviations = (values.flatten(-2) for values in statistics.unbind(-2))
        block_weights = torch.from_numpy(weights).float()
        mean = block_weights @ means
        variance = block_weights @ (deviations.square() + means.square()) - mean.square()
        pooled = [values.unflatten(-1, (-1, self.token_dim)) for values in (mean, variance.relu().sqrt())]
        return torch.cat(pooled, dim=-1).flatten(-2).half().numpy()

    def encode_batch(self, placement: Placement, waveforms: torch.Tensor, block_count: int) -> torch.Tensor:
        """Return the (N, block_count, D) embeddings, on the device of `placement`."""
        encoder = self.load_network(placement).model.encoder
        mel = compute_log_mel(waveforms.to(placement.device)).to(placement.precision.dtype)
        # The layers are called one by one, since the encoder's own forward requires 30 s of input.
        tokens = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel)))).transpose(1, 2).contiguous()
        statistics = [_compute_statistics(tokens, block_count)]
        tokens = tokens + encoder.embed_positions.weight[: tokens.shape[1]]
        for layer in encoder.layers:
            tokens = layer(tokens, None)
            statistics.append(_compute_statistics(tokens, block_count))
        return torch.cat(statistics, dim=-1).half()

    def _encode_blocks(self, placement: Placement, waveforms: np.ndarray, block_count: int) -> np.ndarray:
        batch_size = CPU_BATCH_SIZE if placement.device.type == "cpu" else GPU_BATCH_SIZE
        batches = torch.from_numpy(waveforms).split(batch_size)
        return (
            torch.cat([self.encode_batch(placement, batch, block_count) for batch in batches]).cpu().numpy()
        )


def prepare_network(network: Any) -> Any:
    """Make the encoder cancellable, and the decoder return its cross-attention. It is idempotent."""
    if network.model.decoder.layers[0].encoder_attn.config is not network.config:
        return network
    for layer in network.model.encoder.layers:
        layer.register_forward_pre_hook(lambda *_: check_cancelled())
    # Only eager attention returns its weights. The encoder shares this config and must not change.
    config = copy(network.config)
    config._attn_implementation = "eager"
    for layer in network.model.decoder.layers:
        layer.encoder_attn.config = config
    return network


def compute_log_mel(waveforms: torch.Tensor, band_count: int = MEL_BAND_COUNT) -> torch.Tensor:
    """Return Whisper's (N, band_count, frames) input, with each waveform normalized to the same peak."""
    filters = get_mel_filters(band_count).to(waveforms.device)
    mel = (filters @ compute_power_spectrogram(waveforms)).clamp(min=1e-16).log10()
    below_peak = (mel - mel.amax((1, 2), keepdim=True)).clamp(min=-DYNAMIC_RANGE_BELS)
    return (below_peak + 5) / 4  # speech at an ordinary level peaks near 1.25 on Whisper's scale


def _compute_statistics(tokens: torch.Tensor, block_count: int) -> torch.Tensor:
    """Return the (N, block_count, 2 * width) mean and standard deviation of (N, T, width) tokens."""
    blocks = tokens.float().unflatten(1, (block_count, -1))
    mean = blocks.mean(2, keepdim=True)
    return torch.cat([mean[:, :, 0], (blocks - mean).square().mean(2).sqrt()], dim=-1)
