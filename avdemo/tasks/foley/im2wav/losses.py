"""The losses of Im2Wav's four training stages, each on one sampled batch."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.tasks.foley.im2wav.codec import LATENT_DIM, LowTokens
from avdemo.tasks.foley.im2wav.model import Im2Wav
from avdemo.tasks.foley.im2wav.priors import CONTEXT_TOKENS, LowConditioning, Timing
from avdemo.tasks.foley.im2wav.sequences import SpectrogramDataset, TokenDataset
from avdemo.tasks.foley.im2wav.styles import StyleDataset

CODEC_CONTEXT_TOKENS = 24
UP_CONTEXT_TOKENS = 48
ADAPTER_CONTEXT_TOKENS = 12  # later tokens teach it little, since their context already shows the style
QUANTIZATION_NOISE_RATIO = 0.07  # to a latent's norm; it simulates quantization while the codec trains
# Fractions of the sequences that are trained without a condition, as classifier-free guidance requires.
CONDITIONING_DROPOUT = 0.15
PER_FRAME_DROPOUT = 0.1
TIMING_DROPOUT = 0.6
STYLE_DROPOUT = 0.3  # of the residual, and of each attribute


@dataclass(frozen=True)
class Im2WavLosses:
    """Each method samples about `token_count` tokens from its dataset."""

    model: Im2Wav
    device: torch.device
    use_bfloat16: bool

    def compute_codec_loss(
        self, dataset: SpectrogramDataset, token_count: int, rng: np.random.Generator
    ) -> Tensor:
        batch_size = token_count // CODEC_CONTEXT_TOKENS
        spectrograms = dataset.sample_batch(batch_size, CODEC_CONTEXT_TOKENS, rng).to(self.device)
        with self._enable_autocast():
            latents = self.model.codec.encoder(spectrograms)
            rms = latents.norm(dim=-1, keepdim=True) / LATENT_DIM**0.5
            noise = QUANTIZATION_NOISE_RATIO * rms * _sample_noise_like(latents, rng)
            reconstructions = self.model.codec.decoder(latents + noise)
        return 100 * F.mse_loss(reconstructions.float(), spectrograms)

    def compute_low_loss(self, dataset: TokenDataset, token_count: int, rng: np.random.Generator) -> Tensor:
        batch_size = token_count // CONTEXT_TOKENS
        batch = dataset.sample_batch(batch_size, CONTEXT_TOKENS, rng, self.device)
        prior = self.model.low_prior
        has_conditioning = self._sample_keep_mask(batch_size, CONDITIONING_DROPOUT, rng)
        has_per_frame = self._sample_keep_mask(batch_size, PER_FRAME_DROPOUT, rng)
        has_timing = has_conditioning & self._sample_keep_mask(batch_size, TIMING_DROPOUT, rng)
        with self._enable_autocast():
            class_vectors = F.embedding(batch.class_indices, self.model.project_classes(prior))
            class_vectors = class_vectors * has_conditioning
            conditioning = LowConditioning(
                class_vectors.mean(1, keepdim=True).expand_as(class_vectors),
                class_vectors * has_per_frame,
                torch.where(has_timing[..., 0], batch.timing, Timing.UNSPECIFIED),
            )
            return self._compute_token_loss(batch.low_tokens, conditioning)

    def compute_adapter_loss(
        self, dataset: StyleDataset, token_count: int, rng: np.random.Generator
    ) -> Tensor:
        batch_size = token_count // ADAPTER_CONTEXT_TOKENS
        batch = dataset.sample_batch(batch_size, ADAPTER_CONTEXT_TOKENS, rng, self.device)
        residuals = batch.residuals * self._sample_keep_mask(batch_size, STYLE_DROPOUT, rng)[:, 0]
        has_attributes = self._sample_keep_mask(batch.attributes.numel(), STYLE_DROPOUT, rng)
        attributes = batch.attributes * has_attributes.view_as(batch.attributes)
        timing = torch.full_like(batch.low_tokens.gains, Timing.UNSPECIFIED)
        with self._enable_autocast():
            vectors = self.model.compute_low_vectors(batch.class_indices, residuals, attributes)
            vectors = vectors[:, None].expand(-1, ADAPTER_CONTEXT_TOKENS, -1)
            return self._compute_token_loss(batch.low_tokens, LowConditioning(vectors, vectors, timing))

    def compute_up_loss(self, dataset: TokenDataset, token_count: int, rng: np.random.Generator) -> Tensor:
        batch_size = token_count // UP_CONTEXT_TOKENS
        batch = dataset.sample_batch(batch_size, UP_CONTEXT_TOKENS, rng, self.device)
        codec = self.model.codec
        prior = self.model.up_prior
        residuals = codec.compute_residuals(batch.latents, batch.low_tokens).clamp(-5, 5)
        noise = _sample_noise_like(residuals, rng)
        flow_times = torch.from_numpy(rng.beta(1.2, 1.8, (batch_size, 1, 1))).float().to(self.device)
        with self._enable_autocast():
            class_vectors = F.embedding(batch.class_indices, self.model.project_classes(prior))
            class_vectors = class_vectors * self._sample_keep_mask(batch_size, CONDITIONING_DROPOUT, rng)
            noisy_residuals = noise.lerp(residuals, flow_times)
            velocity = prior(
                noisy_residuals, flow_times, batch.low_tokens, codec.shape_codebook, class_vectors
            )
        return F.mse_loss(velocity.float(), residuals - noise)

    def _compute_token_loss(self, tokens: LowTokens, conditioning: LowConditioning) -> Tensor:
        shapes, gains = tokens
        prior = self.model.low_prior
        vocabulary = prior.build_vocabulary(self.model.codec.shape_codebook)
        embeddings = prior.embed_tokens(LowTokens(shapes[:, :-1], gains[:, :-1]), vocabulary)
        states = prior(F.pad(embeddings, (0, 0, 1, 0)), prior.embed_conditioning(conditioning))
        shape_loss = _compute_cross_entropy(prior.compute_shape_logits(states, gains, vocabulary), shapes)
        return shape_loss + _compute_cross_entropy(prior.gain_head(states), gains)

    def _enable_autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16) if self.use_bfloat16 else nullcontext()

    def _sample_keep_mask(self, batch_size: int, dropout: float, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(rng.random((batch_size, 1, 1)) >= dropout).to(self.device)


def _sample_noise_like(tensor: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(tensor.shape, np.float32)).to(tensor.device)


def _compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean is taken in float32, whatever the precision of `logits`."""
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").float().mean()
