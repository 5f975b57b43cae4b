"""The Im2Wav model: the codec, both priors, and the embeddings of the sound classes that they generate."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from avdemo.models.base import EncoderRole
from avdemo.models.pretrained import ModelConfig, PretrainedModel
from avdemo.tasks.foley.im2wav.adapter import StyleAdapter
from avdemo.tasks.foley.im2wav.bandwidth import BandwidthExtender
from avdemo.tasks.foley.im2wav.codec import Codec
from avdemo.tasks.foley.im2wav.priors import LowPrior, UpPrior


@dataclass(frozen=True, kw_only=True)
class Im2WavConfig(ModelConfig):
    class_names: list[str] = field(default_factory=list)
    class_embedding_scale: float = 12.0  # brings a unit vector's components to a linear layer's input scale
    adapter_dim: int = 0  # without an adapter, the priors are conditioned on the class alone
    high_band_count: int = 0  # of the bandwidth extension; without one, the audio ends at 8 kHz

    @classmethod
    def from_format_1_header(cls, header: Mapping[str, Any]) -> Self:
        return cls(class_names=header["kinds"])


class Im2Wav(PretrainedModel[Im2WavConfig]):
    model_type = "im2wav"
    config_type = Im2WavConfig
    encoder_roles = (EncoderRole.image,)
    key_migrations: ClassVar[Mapping[str, str]] = {
        "signatures": "class_embeddings",
        "gather": "convolution",
        "mix": "projection",
        "shapes": "shape_codebook",
        "loudest": "max_gain",
        "low": "low_prior",
        "up": "up_prior",
        "own": "shape_embedding",
        "read": "input_projection",
        "gains": "gain_embedding",
        "timing": "timing_embedding",
        "sight": "class_projection",
        "see": "conditioning_projection",
        "tell": "conditioning_projection",
        "next_gain": "gain_head",
        "next_shape": "shape_head",
        "write": "output_projection",
        "before_attention": "attention_norm",
        "before_mlp": "mlp_norm",
        "out": "attention_output",
        "widen": "mlp_input",
        "narrow": "mlp_output",
    }

    def __init__(self, config: Im2WavConfig) -> None:
        super().__init__(config)
        self.codec = Codec()
        self.low_prior = LowPrior(config.image_dim)
        self.up_prior = UpPrior(config.image_dim)
        self.adapter = StyleAdapter(config.image_dim, config.adapter_dim) if config.adapter_dim else None
        self.bandwidth_extender = (
            BandwidthExtender(config.high_band_count) if config.high_band_count else None
        )
        self.class_embeddings = nn.Buffer(torch.zeros(len(config.class_names), config.image_dim))

    @property
    def supported_classes(self) -> list[str]:
        return self.config.class_names

    def copy_for_sampling(self, device: torch.device) -> Self:
        """Return a copy on `device`. Low's matrices are column-major, which is faster for a few rows."""
        model = copy.deepcopy(self).to(device)
        for layer in model.low_prior.modules():
            if isinstance(layer, nn.Linear):
                layer.weight = nn.Parameter(layer.weight.T.contiguous().T, requires_grad=False)
        return model

    def project_classes(self, prior: LowPrior | UpPrior) -> Tensor:
        """Return the (classes, CONDITIONING_DIM) conditioning vectors for `prior`."""
        return prior.class_projection(self.class_embeddings * self.config.class_embedding_scale)

    def compute_low_vectors(self, class_indices: Tensor, residuals: Tensor, attributes: Tensor) -> Tensor:
        """Return Low's (N, CONDITIONING_DIM) conditioning vectors, for N classes and styles."""
        class_vectors = self.project_classes(self.low_prior)[class_indices]
        return self.adapter(class_vectors, residuals, attributes) if self.adapter else class_vectors
