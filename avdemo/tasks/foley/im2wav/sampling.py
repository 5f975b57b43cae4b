"""Sampling from Im2Wav with classifier-free guidance: Low tokens, then Up codes, then the spectrogram."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from avdemo.progress import Progress, check_cancelled, ignore_progress, scale_progress
from avdemo.tasks.foley.im2wav.codec import GAIN_COUNT, LATENT_DIM, LowTokens, quantize_residuals
from avdemo.tasks.foley.im2wav.model import Im2Wav
from avdemo.tasks.foley.im2wav.priors import CONTEXT_TOKENS, KeyValueCache, LowConditioning, Timing

DEFAULT_GUIDANCE = 4.0
DEFAULT_TEMPERATURE = 1.0
# Tokens further below the likeliest conditional one are excluded, since guidance favors rare tokens.
MAX_LOGIT_GAP = 4.0
MIN_IMPACT_GAIN_INDEX = GAIN_COUNT - 6
UP_STEP_COUNT = 6  # Euler steps
UP_GUIDED_STEP_COUNT = 4  # the first ones; guiding the others did not raise the accuracy
UP_GUIDANCE_FRACTION = 5 / 6


@dataclass(frozen=True)
class SamplingOptions:
    guidance: float = DEFAULT_GUIDANCE
    temperature: float = DEFAULT_TEMPERATURE
    # These two are disabled only in ablations.
    use_up_prior: bool = True
    use_per_frame_conditioning: bool = True


class Conditioning(NamedTuple):
    """What is known about each token of a batch, on the model's device."""

    low_vectors: Tensor  # (B, T, CONDITIONING_DIM)
    up_vectors: Tensor  # (B, T, CONDITIONING_DIM)
    timing: Tensor  # (B, T) values of `Timing`


@torch.inference_mode()
def sample_spectrograms(
    model: Im2Wav,
    conditioning: Conditioning,
    options: SamplingOptions,
    generator: torch.Generator,
    progress: Progress = ignore_progress,
) -> Tensor:
    """Return (B, T, TOKEN_FEATURE_DIM). `generator` is the CPU's, so every device gets the same noise."""
    low_tokens = _sample_low_tokens(model, conditioning, options, generator, scale_progress(progress, 0, 0.6))
    up_codes = None
    if options.use_up_prior:
        up_codes = _sample_up_codes(model, low_tokens, conditioning.up_vectors, options, generator)
    progress(1.0)
    return model.codec.decode_tokens(low_tokens, up_codes)


def _sample_low_tokens(
    model: Im2Wav,
    conditioning: Conditioning,
    options: SamplingOptions,
    generator: torch.Generator,
    progress: Progress,
) -> LowTokens:
    """The prior runs on 2 B rows: the conditional batch, then its unconditional copy."""
    vectors, _, timing = conditioning
    batch_size, token_count = timing.shape
    prior = model.low_prior
    vocabulary = prior.build_vocabulary(model.codec.shape_codebook).T.contiguous().T
    null_vectors = torch.zeros_like(vectors)
    conditions = prior.embed_conditioning(
        LowConditioning(
            torch.cat([_average_over_windows(vectors), null_vectors]),
            torch.cat([vectors if options.use_per_frame_conditioning else null_vectors, null_vectors]),
            torch.cat([timing, torch.full_like(timing, Timing.UNSPECIFIED)]),
        )
    )
    quantiles = torch.rand(token_count, 2, batch_size, 1, 1, generator=generator).to(timing.device)
    min_gains, may_rise = _compute_gain_limits(timing)
    gain_indices = torch.arange(GAIN_COUNT, device=timing.device)
    caches = [KeyValueCache(token_count) for _ in prior.layers]
    embeddings = torch.zeros_like(conditions[:, :1])
    gains = torch.full_like(timing[:, :1], GAIN_COUNT // 2)
    tokens = []
    for step, (gain_quantiles, shape_quantiles) in enumerate(quantiles):
        states = prior(embeddings, conditions[:, step, None], caches)
        is_rising = gain_indices > gains[:batch_size, :, None]
        is_excluded = (gain_indices < min_gains[step]) | (is_rising & ~may_rise[step])
        gains = _sample_with_guidance(prior.gain_head(states), options, gain_quantiles, is_excluded)
        shape_logits = prior.compute_shape_logits(states, gains, vocabulary)
        tokens.append(LowTokens(_sample_with_guidance(shape_logits, options, shape_quantiles), gains))
        embeddings = prior.embed_tokens(tokens[-1], vocabulary)
        progress(step / token_count)
    return LowTokens(*(torch.cat(field, 1)[:batch_size] for field in zip(*tokens, strict=True)))


def _sample_with_guidance(
    logits: Tensor, options: SamplingOptions, quantiles: Tensor, is_excluded: Tensor | None = None
) -> Tensor:
    """Map (2 B, 1, K) logits to (2 B, 1) indices, which are equal in both halves of the batch."""
    conditional_logits, unconditional_logits = logits.chunk(2)
    if is_excluded is not None:
        conditional_logits = conditional_logits.masked_fill(is_excluded, -1e4)
    guided_logits = unconditional_logits.lerp(conditional_logits, options.guidance)
    is_improbable = conditional_logits < conditional_logits.amax(-1, keepdim=True) - MAX_LOGIT_GAP
    cdf = (guided_logits.masked_fill(is_improbable, -torch.inf) / options.temperature).softmax(-1).cumsum(-1)
    indices = torch.searchsorted(cdf, quantiles * cdf[..., -1:])[..., 0]
    return torch.cat([indices, indices])


def _average_over_windows(vectors: Tensor) -> Tensor:
    """Replace each token's vector by the mean of its window of CONTEXT_TOKENS."""
    windows = vectors.split(CONTEXT_TOKENS, 1)
    return torch.cat([window.mean(1, keepdim=True).expand_as(window) for window in windows], 1)


def _compute_gain_limits(timing: Tensor) -> tuple[Tensor, Tensor]:
    """Return each token's minimum gain index, and whether its gain may rise; both (T, B, 1, 1).

    Between impacts it may rise only on the token after one, since an attack may span two tokens.
    """
    previous_timing = torch.cat([timing[:, :1], timing[:, :-1]], 1)
    may_rise = (timing != Timing.BETWEEN_IMPACTS) | (previous_timing != Timing.BETWEEN_IMPACTS)
    min_gains = (timing == Timing.IMPACT) * MIN_IMPACT_GAIN_INDEX
    return min_gains.T[..., None, None], may_rise.T[..., None, None]


def _sample_up_codes(
    model: Im2Wav,
    low_tokens: LowTokens,
    vectors: Tensor,
    options: SamplingOptions,
    generator: torch.Generator,
) -> Tensor:
    guidance = 1 + UP_GUIDANCE_FRACTION * (options.guidance - 1)
    residuals = torch.randn(*vectors.shape[:2], LATENT_DIM, generator=generator).to(vectors.device)
    for step in range(UP_STEP_COUNT):
        check_cancelled()
        flow_times = vectors.new_full((len(vectors), 1, 1), step / UP_STEP_COUNT)
        inputs = (residuals, flow_times, low_tokens, model.codec.shape_codebook)
        velocity = model.up_prior(*inputs, vectors)
        if step < UP_GUIDED_STEP_COUNT and guidance != 1:
            velocity = model.up_prior(*inputs, torch.zeros_like(vectors)).lerp(velocity, guidance)
        residuals += velocity / UP_STEP_COUNT
    return quantize_residuals(residuals)
