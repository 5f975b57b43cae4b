"""AVSA's audio input for one window: K viewpoints, and the embedding of an MVDR beam towards each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from avdemo.features.base import Arrays, ChunkSpec, FeatureExtractor, PreparedChunk
from avdemo.features.batching import AudioRequest
from avdemo.features.clip_embedding import pool_window_embeddings, select_audible_windows
from avdemo.media import Clip
from avdemo.media.ambisonics import AmbisonicTrack, Convention
from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES, EncoderRole, Encoders
from avdemo.tasks.spatial.beamforming import compute_beam_weights, compute_inverse_covariance
from avdemo.tasks.spatial.doa import CELL_DIRECTIONS, find_source_directions, iter_histograms
from avdemo.tasks.spatial.geometry import (
    angles_to_vectors,
    build_ambisonic_rotation,
    build_view_rotation,
    compute_spherical_kernel,
    vectors_to_angles,
)

VIEWPOINT_COUNT = 4  # K
MIN_VIEWPOINT_SEPARATION_DEGREES = 36.0
HORIZON_DIRECTIONS = angles_to_vectors(np.arange(0, 360, 5), 0)
FORWARD = angles_to_vectors(0, 0)
POOLING_SIGMAS_DEGREES = 8, 20, 45  # of the kernels that measure a viewpoint's fraction of the histogram
AUDIO_STATISTIC_COUNT = 2 * len(POOLING_SIGMAS_DEGREES) + 3


class BeamFeatures(NamedTuple):
    viewpoints: np.ndarray  # (K, 3) the sources, followed by the horizon directions farthest from them
    is_source: np.ndarray  # (K,)
    embeddings: np.ndarray  # (K, audio_dim); zero for a silent beam
    statistics: np.ndarray  # (K, AUDIO_STATISTIC_COUNT) the relative level and directness of each beam


@dataclass(frozen=True)
class BeamExtractor(FeatureExtractor[BeamFeatures]):
    """One window of the clip of an `AmbisonicTrack`."""

    name = "ambisonic-beams"
    version = 1
    encoder_roles = (EncoderRole.audio,)

    convention: Convention
    start: float
    end: float

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        return [ChunkSpec((), np.array([self.start, self.end]))]

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        track = AmbisonicTrack(clip, self.convention)
        yield prepare_beams(track.read_samples(SAMPLE_RATE, self.start, self.end))

    def build_features(self, arrays: Arrays) -> BeamFeatures:
        return BeamFeatures(**arrays)


def prepare_beams(samples: np.ndarray) -> PreparedChunk:
    """Beamform (4, n) AmbiX at SAMPLE_RATE. The chunk's arrays are the fields of `BeamFeatures`."""
    histograms = list(iter_histograms([samples]))
    resultants = np.asarray(sum(histogram.resultants for histogram in histograms))
    energy = sum(histogram.energy.sum(0) for histogram in histograms)
    sources = find_source_directions(resultants, VIEWPOINT_COUNT, MIN_VIEWPOINT_SEPARATION_DEGREES)
    viewpoints = _pad_viewpoints(sources)
    cell_fractions = np.stack([np.linalg.norm(resultants, axis=1), energy])
    cell_fractions /= cell_fractions.sum(1, keepdims=True) + 1e-30

    window_count = max(round(samples.shape[1] / WINDOW_SAMPLES), 1)
    samples = np.pad(samples, ((0, 0), (0, max(WINDOW_SAMPLES - samples.shape[1], 0))))
    window_starts = np.linspace(0, samples.shape[1] - WINDOW_SAMPLES, window_count).astype(int)
    requests = []
    statistics = []
    for viewpoint in viewpoints:
        waveform, relative_powers = _steer_beam(samples, viewpoint)
        windows = np.stack([waveform[start : start + WINDOW_SAMPLES] for start in window_starts])
        requests.append(AudioRequest(select_audible_windows(windows)))
        pooled_fractions = [
            cell_fractions @ compute_spherical_kernel(viewpoint, CELL_DIRECTIONS, sigma)
            for sigma in POOLING_SIGMAS_DEGREES
        ]
        statistics.append(np.r_[np.ravel(pooled_fractions) ** 0.5, relative_powers])

    def build_arrays(*window_embeddings: np.ndarray) -> Arrays:
        embeddings = [
            pool_window_embeddings(request.inputs, output).sum(0)  # the sum of no rows is zero
            for request, output in zip(requests, window_embeddings, strict=True)
        ]
        return {
            "viewpoints": viewpoints,
            "is_source": np.arange(VIEWPOINT_COUNT) < len(sources),
            "embeddings": np.stack(embeddings),
            "statistics": np.array(statistics, np.float32),
        }

    return PreparedChunk(requests, build_arrays)


def _pad_viewpoints(viewpoints: np.ndarray) -> np.ndarray:
    """Append the horizon direction that is farthest from all others, until there are VIEWPOINT_COUNT."""
    while len(viewpoints) < VIEWPOINT_COUNT:
        max_cosines = (HORIZON_DIRECTIONS @ viewpoints.T).max(1, initial=-1)
        viewpoints = np.vstack([viewpoints, HORIZON_DIRECTIONS[max_cosines.argmin()]])
    return viewpoints


def _steer_beam(samples: np.ndarray, viewpoint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the beam's waveform, and the relative beam power, forward intensity and power of X."""
    rotation = build_view_rotation(*map(float, vectors_to_angles(viewpoint)))
    rotated_samples = build_ambisonic_rotation(rotation) @ samples
    covariance = (rotated_samples @ rotated_samples.T).astype(np.float64)
    weights = compute_beam_weights(compute_inverse_covariance(covariance), FORWARD)
    powers = np.array([weights @ covariance @ weights, covariance[0, 3], covariance[3, 3]])
    return weights @ rotated_samples, powers / max(covariance.trace() / 2, 1e-30)
