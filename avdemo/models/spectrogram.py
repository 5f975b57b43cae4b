"""Mel power spectrograms of audio at SAMPLE_RATE."""

from functools import cache

import torch

from avdemo.models.base import SAMPLE_RATE

FFT_SIZE = 400  # 25 ms
HOP_LENGTH = 160  # 10 ms


@cache
def get_mel_filters(band_count: int) -> torch.Tensor:
    """Return (band_count, frequencies) Slaney mel filters."""
    from transformers.audio_utils import mel_filter_bank

    filters = mel_filter_bank(
        FFT_SIZE // 2 + 1, band_count, 0, SAMPLE_RATE / 2, SAMPLE_RATE, "slaney", "slaney"
    )
    return torch.from_numpy(filters.T).float()


def compute_power_spectrogram(waveforms: torch.Tensor) -> torch.Tensor:
    """Return (..., frequencies, frames) power, with frame i centred on sample i * HOP_LENGTH."""
    window = torch.hann_window(FFT_SIZE, device=waveforms.device)
    spectrum = torch.stft(waveforms, FFT_SIZE, HOP_LENGTH, window=window, return_complex=True)
    return spectrum.real[..., :-1].square() + spectrum.imag[..., :-1].square()
