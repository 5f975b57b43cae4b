"""The im2wav engine: synthesizes the audio of a cue."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.models.base import SAMPLE_RATE
from avdemo.models.device import CPU, Placement
from avdemo.ontology.classes import SOUND_CLASSES, Role, get_role, get_visual_prompts
from avdemo.progress import Progress, scale_progress
from avdemo.runtime import Runtime
from avdemo.tasks.foley.description_model import Style, StyleEncoder
from avdemo.tasks.foley.engine import CUT_FADE_SECONDS, AudioRequest
from avdemo.tasks.foley.im2wav.bandwidth import EXTENDED_SAMPLE_RATE
from avdemo.tasks.foley.im2wav.model import Im2Wav
from avdemo.tasks.foley.im2wav.priors import Timing
from avdemo.tasks.foley.im2wav.sampling import Conditioning, SamplingOptions, sample_spectrograms
from avdemo.tasks.foley.im2wav.vocoder import TOKEN_RATE, invert_spectrogram, stretch_spectrogram
from avdemo.tasks.foley.loudness import compute_normalization_gain, convert_db_to_gain, measure_loudness
from avdemo.tasks.foley.mixer import Excerpt

MAX_WINDOW_TOKENS = 12 * TOKEN_RATE
OVERLAP_TOKENS = 8  # crossfaded with the next window
WINDOW_BATCH_SIZE = 12


class _Window(NamedTuple):
    """A range of tokens that is sampled as one sequence."""

    start_token: int
    stop_token: int

    @property
    def token_count(self) -> int:
        return self.stop_token - self.start_token


@dataclass(frozen=True)
class Im2WavEngine:
    """A `SoundEngine`."""

    model: Im2Wav
    sampling: SamplingOptions
    runtime: Runtime

    @property
    def supported_classes(self) -> list[str]:
        return self.model.supported_classes

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "guidance": self.sampling.guidance,
            "temperature": self.sampling.temperature,
            "low_only": not self.sampling.use_up_prior,
            "per_frame": self.sampling.use_per_frame_conditioning,
        }

    def accepts_description(self, description: str) -> bool:
        return bool(
            StyleEncoder.from_runtime(self.runtime).find_nearest_class(description, self.supported_classes)
        )

    def render_cue(self, request: AudioRequest, progress: Progress) -> list[Excerpt]:
        if not self.sampling.use_per_frame_conditioning and len(request.frame_times):
            request = self._replace_frames_by_mean(request)
        request, style = StyleEncoder.from_runtime(self.runtime).resolve_request(
            request, self.supported_classes
        )
        return self.runtime.devices.run_locally(self._render_on_device, request, style, progress)

    def _replace_frames_by_mean(self, request: AudioRequest) -> AudioRequest:
        """Condition on the whole timeline's embedding, which also selects the class of a detected source."""
        request = replace(request, frame_times=np.zeros(1), frame_embeddings=request.timeline_embedding[None])
        if request.description or request.role is Role.ambience:
            return request
        prompt_encoder = self.runtime.load_prompt_encoder()

        def compute_similarity(name: str) -> float:
            return (prompt_encoder.embed_prompts(get_visual_prompts(name)) @ request.timeline_embedding).max()

        candidates = [
            name
            for name in self.supported_classes
            if name in SOUND_CLASSES and get_role(name) is not Role.ambience
        ]
        return replace(
            request, sound_class=max(candidates, key=compute_similarity, default=request.sound_class)
        )

    def _render_on_device(
        self, placement: Placement, request: AudioRequest, style: Style, progress: Progress
    ) -> list[Excerpt]:
        device = CPU if placement.device.type == "mps" else placement.device  # MPS lacks some complex kernels
        model = self.runtime.features.memoize_value(
            (self.model, device), lambda: self.model.copy_for_sampling(device)
        )
        synthesizer = _CueSynthesizer(model, request, style, self.sampling)
        return list(synthesizer.iter_excerpts(progress))


class _CueSynthesizer:
    """The style conditions Low, and also sets the playback: tokens are time-stretched and then resampled."""

    def __init__(self, model: Im2Wav, request: AudioRequest, style: Style, sampling: SamplingOptions) -> None:
        self._model = model
        self._request = request
        self._style = style
        self._sampling = sampling
        self._generator = torch.Generator().manual_seed(request.seed)
        # Tokens for each second of the cue. Impacts take their tempo from the video.
        self._token_rate = TOKEN_RATE * (
            style.pitch_ratio if len(request.impact_times) else style.tempo_ratio
        )

    def iter_excerpts(self, progress: Progress) -> Iterator[Excerpt]:
        windows = _split_into_windows(int(self._request.duration * self._token_rate) + 1)
        for start_index in range(0, len(windows), WINDOW_BATCH_SIZE):
            batch = windows[start_index : start_index + WINDOW_BATCH_SIZE]
            batch_progress = scale_progress(
                progress, start_index / len(windows), (start_index + len(batch)) / len(windows)
            )
            spectrograms = sample_spectrograms(
                self._model,
                self._build_conditioning(batch),
                self._sampling,
                self._generator,
                scale_progress(batch_progress, 0, 0.8),
            )
            waveforms, sample_rate = self._synthesize_waveforms(spectrograms)
            for window, waveform in zip(batch, waveforms.cpu().numpy(), strict=True):
                yield self._create_excerpt(window, waveform, sample_rate)

    def _build_conditioning(self, windows: list[_Window]) -> Conditioning:
        model = self._model
        request = self._request
        token_count = max(window.token_count for window in windows)
        tokens = np.array([window.start_token for window in windows])[:, None] + np.arange(token_count)
        timing = np.full(
            tokens.shape, Timing.BETWEEN_IMPACTS if len(request.impact_times) else Timing.UNSPECIFIED
        )
        timing[np.isin(tokens, (request.impact_times * self._token_rate).astype(int))] = Timing.IMPACT
        style_rows = request.frame_times[1 : len(self._style.residuals)].searchsorted(
            tokens / self._token_rate, "right"
        )
        move_to_device = partial(torch.as_tensor, device=model.class_embeddings.device)
        class_indices = move_to_device(
            np.full(tokens.shape, model.supported_classes.index(request.sound_class))
        )
        residuals, attributes = (
            move_to_device(field[style_rows], dtype=torch.float32) for field in self._style
        )
        return Conditioning(
            model.compute_low_vectors(class_indices, residuals, attributes),
            model.project_classes(model.up_prior)[class_indices],
            move_to_device(timing),
        )

    def _synthesize_waveforms(self, spectrograms: Tensor) -> tuple[Tensor, int]:
        """Return (B, samples), and the sample rate that plays them at the style's pitch."""
        pitch_ratio = self._style.pitch_ratio
        token_count = round(spectrograms.shape[1] * TOKEN_RATE * pitch_ratio / self._token_rate)
        waveforms = invert_spectrogram(stretch_spectrogram(spectrograms, token_count), self._generator)
        if self._model.bandwidth_extender is None:
            return waveforms, round(SAMPLE_RATE * pitch_ratio)
        waveforms = self._model.bandwidth_extender.extend_waveforms(waveforms, self._generator)
        return waveforms, round(EXTENDED_SAMPLE_RATE * pitch_ratio)

    def _create_excerpt(self, window: _Window, waveform: np.ndarray, sample_rate: int) -> Excerpt:
        request = self._request
        start = window.start_token / self._token_rate
        end = min(request.duration, window.stop_token / self._token_rate)
        samples = waveform[: round((end - start) * sample_rate) + 1]
        measured_lufs = measure_loudness(scipy.signal.resample_poly(samples, OUTPUT_SAMPLE_RATE, sample_rate))
        gain = compute_normalization_gain(request.target_lufs, measured_lufs, float(np.abs(samples).max()))
        gain *= convert_db_to_gain(self._style.gain_db)
        overlap_seconds = OVERLAP_TOKENS / self._token_rate
        fade_in_seconds = overlap_seconds if start else CUT_FADE_SECONDS / 2
        fade_out_seconds = CUT_FADE_SECONDS if end == request.duration else overlap_seconds
        return Excerpt(samples, sample_rate, start, end, gain, fade_in_seconds, fade_out_seconds)


def _split_into_windows(token_count: int) -> list[_Window]:
    window_count = math.ceil(token_count / MAX_WINDOW_TOKENS)
    edges = np.linspace(0, token_count, window_count + 1).round().astype(int).tolist()
    return [_Window(start, next_start + OVERLAP_TOKENS) for start, next_start in pairwise(edges)]
