"""The level difference between a stereo recording's channels, which decides between similar objects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from avdemo.core.signal import smoothstep
from avdemo.features.base import (
    Arrays,
    ChunkSpec,
    FeatureExtractor,
    PreparedChunk,
    split_frame_times,
)
from avdemo.features.dense_video import CHUNK_SECONDS
from avdemo.media import Clip
from avdemo.models.base import SAMPLE_RATE, EncoderRole, Encoders

BLOCK_SAMPLES = SAMPLE_RATE // 20
SMOOTHING_SIGMA_SECONDS = 0.3
MARGIN_SECONDS = 1.0
LEVEL_DIFFERENCE_RANGE_DB = (3.0, 9.0)  # over which a sound goes from centred to one side
OPPOSITE_SIDE_RANGE = (0.0, 0.3)  # half widths from the middle, over which the attenuation sets in
MIN_RIVAL_HEAT = 0.75  # of an object on the louder side, for the other side to be attenuated at all
MAX_ATTENUATION = 0.7


@dataclass(frozen=True)
class LevelDifferenceExtractor(FeatureExtractor[np.ndarray]):
    """For each chunk of `DenseVideoExtractor`, its frames' (T,) right level minus left level, in dB."""

    name = "level-difference"
    version = 1
    encoder_roles = (EncoderRole.audio,)  # which keys the cache by the audio's content

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        return [
            ChunkSpec((f"{times[0]:.4f}", f"{times[-1]:.4f}", len(times), *_get_span(clip, times)), times)
            for times in split_frame_times(clip, CHUNK_SECONDS).values()
        ]

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        for chunk in chunks[start_index:]:
            differences = _measure_level_differences(clip, chunk.times)
            yield PreparedChunk([], {"differences": differences}.copy)

    def build_features(self, arrays: Arrays) -> np.ndarray:
        return arrays["differences"]


def attenuate_quieter_side(maps: np.ndarray, level_differences: np.ndarray) -> np.ndarray:
    """Attenuate (T, S, H, W) maps on the side of the quieter channel, by the (T,) `level_differences`.

    A source without a candidate on the louder side is unchanged, so a dead channel does not hide it.
    """
    strengths = smoothstep(np.abs(level_differences), *LEVEL_DIFFERENCE_RANGE_DB)
    if not strengths.any():
        return maps
    offsets = -np.sign(level_differences)[:, None] * np.linspace(-1, 1, maps.shape[-1])
    is_opposite = smoothstep(offsets, *OPPOSITE_SIDE_RANGE)[:, None]
    rival_heat = (maps.max(2) * (offsets[:, None] < -OPPOSITE_SIDE_RANGE[1])).max(2, keepdims=True)
    attenuation = strengths[:, None, None] * smoothstep(rival_heat, MIN_RIVAL_HEAT, 0.9) * is_opposite
    return maps * (1 - MAX_ATTENUATION * attenuation[:, :, None]).astype(np.float32)


def _get_span(clip: Clip, times: np.ndarray) -> tuple[float, float]:
    start = max(times[0].item() - MARGIN_SECONDS, clip.start)
    return round(start, 4), round(min(times[-1].item() + MARGIN_SECONDS, clip.end), 4)


def _measure_level_differences(clip: Clip, times: np.ndarray) -> np.ndarray:
    start, end = _get_span(clip, times)
    samples = clip.sound(SAMPLE_RATE, start, end, channels=2)
    block_starts = np.arange(0, samples.shape[1], BLOCK_SAMPLES)
    energies = np.add.reduceat(np.square(samples, dtype=np.float64), block_starts, axis=1)
    block_times = start + (block_starts + BLOCK_SAMPLES / 2) / SAMPLE_RATE
    weights = np.exp(-(((block_times[:, None] - times) / SMOOTHING_SIGMA_SECONDS) ** 2) / 2)
    left, right = 10 * np.log10(energies @ weights + 1e-6)
    return (right - left).astype(np.float32)
