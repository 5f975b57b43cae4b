"""Room tone: synthesized noise, which both engines use where a scene has no other ambience."""

from functools import cache

import numpy as np
import scipy

from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.tasks.foley.engine import CUT_FADE_SECONDS, AudioRequest
from avdemo.tasks.foley.loudness import convert_db_to_gain, measure_loudness
from avdemo.tasks.foley.mixer import Excerpt

NOISE_SAMPLE_RATE = 16_000
NOISE_SECONDS = 16
EXCERPT_SECONDS = 6
CROSSFADE_SECONDS = 1
# The spectrum of ventilation: it falls by about 5 dB an octave.
SPECTRUM_FREQUENCIES_HZ = (20, 60, 125, 250, 500, 1000, 2000, 4000, 8000)
SPECTRUM_LEVELS_DB = (-30, 0, -3, -8, -14, -20, -26, -33, -50)


def render_room_tone(request: AudioRequest) -> list[Excerpt]:
    """Crossfade excerpts of the noise from random offsets."""
    noise, lufs = _synthesize_noise()
    rng = np.random.default_rng(request.seed)
    sample_count = EXCERPT_SECONDS * NOISE_SAMPLE_RATE
    excerpts: list[Excerpt] = []
    while not excerpts or excerpts[-1].end < request.duration:
        start = len(excerpts) * (EXCERPT_SECONDS - CROSSFADE_SECONDS)
        end = min(start + EXCERPT_SECONDS, request.duration)
        offset = rng.integers(len(noise) - sample_count)
        excerpts.append(
            Excerpt(
                noise[offset : offset + sample_count],
                NOISE_SAMPLE_RATE,
                start,
                end,
                gain=convert_db_to_gain(request.target_lufs - lufs),
                fade_in_seconds=CROSSFADE_SECONDS if excerpts else CUT_FADE_SECONDS / 2,
                fade_out_seconds=CROSSFADE_SECONDS if end < request.duration else CUT_FADE_SECONDS,
            )
        )
    return excerpts


@cache
def _synthesize_noise() -> tuple[np.ndarray, float]:
    """Return the samples and their LUFS."""
    white_noise = np.random.default_rng(0).normal(size=NOISE_SECONDS * NOISE_SAMPLE_RATE)
    frequencies = np.fft.rfftfreq(len(white_noise), 1 / NOISE_SAMPLE_RATE)
    levels_db = np.interp(np.log1p(frequencies), np.log1p(SPECTRUM_FREQUENCIES_HZ), SPECTRUM_LEVELS_DB)
    noise = np.fft.irfft(np.fft.rfft(white_noise) * 10 ** (levels_db / 20)).astype(np.float32)
    return noise, measure_loudness(scipy.signal.resample_poly(noise, OUTPUT_SAMPLE_RATE, NOISE_SAMPLE_RATE))
