"""Conversion between 16 kHz waveforms and the compressed mel spectrograms that the codec encodes."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.models.base import SAMPLE_RATE
from avdemo.progress import check_cancelled

FFT_SIZE = 640  # 40 ms
HOP_SAMPLES = 160  # 10 ms
MEL_BAND_COUNT = 128
MIN_FREQUENCY_HZ = 30.0
FRAMES_PER_TOKEN = 4
TOKEN_SAMPLES = FRAMES_PER_TOKEN * HOP_SAMPLES
TOKEN_RATE = SAMPLE_RATE // TOKEN_SAMPLES
TOKEN_FEATURE_DIM = FRAMES_PER_TOKEN * MEL_BAND_COUNT
COMPRESSION_EXPONENT = 0.125  # of the power; a logarithm would spend the codebook on inaudible levels
DECONVOLUTION_ITERATIONS = 8
GRIFFIN_LIM_ITERATIONS = 32
GRIFFIN_LIM_MOMENTUM = 0.497


def compute_spectrogram(waveforms: Tensor) -> Tensor:
    """Map (..., samples) to (..., tokens, TOKEN_FEATURE_DIM), normalized to the loudest token's power."""
    waveforms = F.pad(waveforms, (0, -waveforms.shape[-1] % TOKEN_SAMPLES))
    power = compute_mel_power(compute_stft(waveforms)[..., :-1]).mT
    power = power.unflatten(-2, (-1, FRAMES_PER_TOKEN)).flatten(-2)
    max_token_power = power.mean(-1, keepdim=True).amax(-2, keepdim=True).clamp(min=1e-12)
    return (power / max_token_power) ** COMPRESSION_EXPONENT


def stretch_spectrogram(spectrogram: Tensor, token_count: int) -> Tensor:
    """Interpolate (B, tokens, TOKEN_FEATURE_DIM) in time, which changes the tempo but not the pitch."""
    frames = spectrogram.reshape(len(spectrogram), -1, MEL_BAND_COUNT).mT
    frames = F.interpolate(frames, token_count * FRAMES_PER_TOKEN, mode="linear")
    return frames.mT.reshape(len(spectrogram), token_count, TOKEN_FEATURE_DIM)


def invert_spectrogram(spectrogram: Tensor, generator: torch.Generator) -> Tensor:
    """Return (..., samples) by fast Griffin-Lim, from the phase of noise, which suits unpitched audio."""
    magnitude = _estimate_magnitude(spectrogram).mT.contiguous()
    sample_count = spectrogram.shape[-2] * TOKEN_SAMPLES
    noise = torch.randn(*spectrogram.shape[:-2], sample_count, generator=generator)
    previous_spectrum = compute_stft(noise.to(spectrogram.device)).mT
    estimate = previous_spectrum
    for _ in range(GRIFFIN_LIM_ITERATIONS):
        check_cancelled()
        spectrum = _project_spectrum(_replace_magnitude(estimate, magnitude))
        estimate = spectrum.sub(previous_spectrum, alpha=GRIFFIN_LIM_MOMENTUM)
        previous_spectrum = spectrum
    return compute_inverse_stft(_replace_magnitude(estimate, magnitude).mT)


def compute_stft(waveforms: Tensor, oversampling: int = 1) -> Tensor:
    """Return (..., frequencies, frames), of audio at `oversampling` times SAMPLE_RATE."""
    window = torch.hann_window(FFT_SIZE * oversampling, device=waveforms.device)
    hop_samples = HOP_SAMPLES * oversampling
    return torch.stft(
        waveforms, len(window), hop_samples, window=window, pad_mode="constant", return_complex=True
    )


def compute_inverse_stft(spectrum: Tensor, oversampling: int = 1) -> Tensor:
    window = torch.hann_window(FFT_SIZE * oversampling, device=spectrum.device)
    return torch.istft(spectrum, len(window), HOP_SAMPLES * oversampling, window=window)


def compute_power(spectrum: Tensor) -> Tensor:
    return spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)


def compute_mel_power(spectrum: Tensor) -> Tensor:
    """Map a complex (..., frequencies, frames) STFT to (..., MEL_BAND_COUNT, frames)."""
    return _get_mel_filters().to(spectrum.device) @ compute_power(spectrum)


def _replace_magnitude(spectrum: Tensor, magnitude: Tensor) -> Tensor:
    """Real arithmetic takes a fraction of the time of `Tensor.sgn`."""
    scale = compute_power(spectrum).add_(1e-30).rsqrt_().mul_(magnitude)
    return torch.complex(spectrum.real * scale, spectrum.imag * scale)


def _project_spectrum(spectrum: Tensor) -> Tensor:
    """Return the STFT of the inverse STFT of (..., frames, frequencies), times a constant.

    It is faster than `torch.istft`, since the squared windows sum to a constant that need not be divided out.
    """
    window = torch.hann_window(FFT_SIZE, device=spectrum.device)
    hops = torch.fft.irfft(spectrum).mul_(window).unflatten(-1, (-1, HOP_SAMPLES))
    *batch_shape, frame_count, hop_count, _ = hops.shape
    waveforms = hops.new_zeros(*batch_shape, frame_count + hop_count - 1, HOP_SAMPLES)
    for index in range(hop_count):
        waveforms[..., index : index + frame_count, :] += hops[..., index, :]
    return torch.fft.rfft(waveforms.flatten(-2).unfold(-1, FFT_SIZE, HOP_SAMPLES) * window)


def _estimate_magnitude(spectrogram: Tensor) -> Tensor:
    """Invert the mel filters. Richardson-Lucy deconvolution narrows the partials that they smeared."""
    frames = spectrogram.clamp(min=0).unflatten(-1, (FRAMES_PER_TOKEN, MEL_BAND_COUNT)).flatten(-3, -2)
    mel_power = frames.mT ** (1 / COMPRESSION_EXPONENT)
    mel_power = torch.cat([mel_power, mel_power[..., -1:]], -1)
    filters = _get_mel_filters().to(spectrogram.device)
    power = filters.T @ (mel_power / filters.sum(1, keepdim=True))
    for _ in range(DECONVOLUTION_ITERATIONS):
        power *= filters.T @ (mel_power / (filters @ power + 1e-20)) / (filters.sum(0)[:, None] + 1e-9)
    return power.sqrt()


@cache
def _get_mel_filters() -> Tensor:
    """Return (MEL_BAND_COUNT, frequencies) triangular filters, linear up to 1 kHz and logarithmic above.

    transformers has these too, but importing it takes seconds, which a cached clip need not wait for.
    """
    log_step = torch.tensor(6.4).log() / 27  # Slaney's mel scale, on which 1 kHz is 15
    max_mel = 15 + float(torch.tensor(SAMPLE_RATE / 2000).log() / log_step)
    mels = torch.linspace(MIN_FREQUENCY_HZ * 0.015, max_mel, MEL_BAND_COUNT + 2)
    edges = torch.where(mels < 15, mels / 0.015, 1000 * (log_step * (mels - 15)).exp())[:, None]
    frequencies = torch.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
    lower_slopes = (frequencies - edges[:-2]) / edges.diff(dim=0)[:-1]
    upper_slopes = (edges[2:] - frequencies) / edges.diff(dim=0)[1:]
    return torch.minimum(lower_slopes, upper_slopes).clamp(min=0)
