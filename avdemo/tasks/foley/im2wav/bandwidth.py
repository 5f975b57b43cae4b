"""Bandwidth extension: noise from 8 to 16 kHz, with an envelope that is predicted from the mel spectrum."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from avdemo.models.base import SAMPLE_RATE
from avdemo.tasks.foley.im2wav.vocoder import (
    COMPRESSION_EXPONENT,
    FFT_SIZE,
    MEL_BAND_COUNT,
    compute_inverse_stft,
    compute_mel_power,
    compute_power,
    compute_stft,
)

OVERSAMPLING = 2
EXTENDED_SAMPLE_RATE = OVERSAMPLING * SAMPLE_RATE
LOW_BIN_COUNT = FFT_SIZE // 2 + 1
HIGH_BIN_COUNT = FFT_SIZE // 2
TOP_BIN_COUNT = FFT_SIZE // 8  # from 6 to 8 kHz; their mean power is the limit of the extension's
RIDGE_PENALTY = 1e-3  # relative to the features' mean square


class BandwidthExtender(nn.Module):
    """Its map is linear in the compressed power and has no bias, so it commutes with a gain."""

    def __init__(self, band_count: int) -> None:
        super().__init__()
        self.band_weights = nn.Buffer(torch.zeros(band_count, MEL_BAND_COUNT))

    def extend_waveforms(self, waveforms: Tensor, generator: torch.Generator) -> Tensor:
        """Map (..., samples) at SAMPLE_RATE to EXTENDED_SAMPLE_RATE."""
        spectrum = compute_stft(waveforms) * OVERSAMPLING  # the scale of the longer window
        band_power = (self.band_weights @ _compress_mel_power(spectrum)).relu() ** (1 / COMPRESSION_EXPONENT)
        max_power = compute_power(spectrum[..., -TOP_BIN_COUNT:, :]).mean(-2, keepdim=True)
        magnitude = torch.minimum(band_power, max_power).sqrt()
        magnitude = magnitude.repeat_interleave(HIGH_BIN_COUNT // len(self.band_weights), -2)
        # The STFT of noise is consistent, unlike random phases, whose overlap-add would lose power.
        noise = compute_stft(torch.randn(waveforms.shape, generator=generator).to(waveforms.device))
        noise = noise[..., 1:, :] / compute_power(noise).mean().sqrt()
        return compute_inverse_stft(torch.cat([spectrum, magnitude * noise], -2), OVERSAMPLING)

    def fit_waveforms(self, waveforms: Iterable[Tensor]) -> None:
        """Fit by ridge regression, to (samples,) full-band recordings at EXTENDED_SAMPLE_RATE."""
        gram = torch.zeros(MEL_BAND_COUNT, MEL_BAND_COUNT, dtype=torch.float64)
        correlations = torch.zeros(self.band_weights.T.shape, dtype=torch.float64)
        for waveform in waveforms:
            spectrum = compute_stft(waveform / waveform.std(), OVERSAMPLING)
            features = _compress_mel_power(spectrum[:LOW_BIN_COUNT])
            gram += features @ features.T
            correlations += features @ compute_band_envelopes(spectrum, len(self.band_weights)).T
        if gram.any():
            gram.diagonal().add_(RIDGE_PENALTY * gram.diagonal().mean())
            self.band_weights.copy_(torch.linalg.solve(gram, correlations).T)


def compute_band_envelopes(spectrum: Tensor, band_count: int) -> Tensor:
    """Return the (band_count, frames) compressed power above 8 kHz, of an STFT at EXTENDED_SAMPLE_RATE."""
    power = compute_power(spectrum[LOW_BIN_COUNT:]).unflatten(0, (band_count, -1)).mean(1)
    return power**COMPRESSION_EXPONENT


def is_full_band(waveform: Tensor) -> bool:
    """Whether audio at EXTENDED_SAMPLE_RATE was not low-pass filtered below 12 kHz."""
    power = compute_power(compute_stft(waveform, OVERSAMPLING)).mean(-1)
    top_power = power[LOW_BIN_COUNT - TOP_BIN_COUNT : LOW_BIN_COUNT].mean()
    return bool(power[LOW_BIN_COUNT + HIGH_BIN_COUNT // 2 :].mean() > 1e-3 * top_power)


def _compress_mel_power(spectrum: Tensor) -> Tensor:
    return compute_mel_power(spectrum) ** COMPRESSION_EXPONENT
