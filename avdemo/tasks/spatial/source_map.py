"""The energy map of a whole clip over time, and its strongest sources with their classes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy
import torch
from scipy.ndimage import uniform_filter1d

from avdemo.errors import InputError
from avdemo.features.audio_activity import SILENCE_THRESHOLD_DBFS
from avdemo.features.batching import AudioRequest, run_requests
from avdemo.features.clip_embedding import pool_window_embeddings, select_audible_windows
from avdemo.media.ambisonics import REQUIREMENTS_MESSAGE, AmbisonicTrack, Convention
from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES, WINDOW_SECONDS, Encoders
from avdemo.models.sound_model import SoundModel
from avdemo.progress import Progress, ignore_progress
from avdemo.tasks.spatial.beamforming import compute_beam_weights, compute_inverse_covariance
from avdemo.tasks.spatial.doa import (
    CELL_COUNT,
    GRID_COLUMNS,
    MAP_RATE,
    STEP_SAMPLES,
    count_steps,
    find_source_directions,
    iter_histograms,
    smooth_on_sphere,
)
from avdemo.tasks.spatial.geometry import (
    angles_to_vectors,
    compute_angular_distance,
    find_cell_indices,
    vector_to_rounded_angles,
)

MAX_SOURCE_COUNT = 6
MAX_CLASSIFIED_WINDOWS = 3  # for each source
MAP_RANGE_DB = 30.0
MAP_DECAY = 0.5  # the fraction of a step's energy that carries over to the next
SAME_SOURCE_DEGREES = 12
UNKNOWN_CLASS_NAME = "unknown sound"
# Limits on the power of X, Y and Z together, relative to that of W. It is 1 in any sound field, 2 for FuMa
# read as AmbiX, 0.5 for the reverse, and 3 for four microphones or loudspeakers.
MAX_AMBIX_POWER_RATIO = 1.65
MIN_FUMA_POWER_RATIO = 0.6
MAX_SOUND_FIELD_POWER_RATIO = 2.6


@dataclass(frozen=True)
class SpatialSource:
    """A sound source of a `Sphere`.

    Attributes:
        azimuth: Degrees from the panorama's center, positive to the left.
        elevation: Degrees, positive upwards.
        name: Its sound class, or "unknown sound".
        level: Decibels relative to the strongest source.
        activity: (T,) the values of `Sphere.maps` in its direction.
    """

    azimuth: float
    elevation: float
    name: str
    level: float
    activity: np.ndarray = field(repr=False, compare=False)

    def compute_distance(self, direction: np.ndarray) -> float:
        """Return the degrees between this source and a unit vector (forward, left, up)."""
        return float(compute_angular_distance(direction, angles_to_vectors(self.azimuth, self.elevation)))


class SourceMap(NamedTuple):
    times: np.ndarray  # (T,) the start of each step
    maps: np.ndarray  # (T, GRID_COLUMNS / 2, GRID_COLUMNS) float16; 1 at the peak, 0 at MAP_RANGE_DB below
    directions: np.ndarray  # (N, 3) of the sources, strongest first
    levels: np.ndarray  # (N,) decibels relative to the strongest
    inverse_covariance: np.ndarray  # (4, 4)
    has_wrong_convention: bool  # the channel levels fit the other convention


def localize_sources(track: AmbisonicTrack, progress: Progress = ignore_progress) -> SourceMap:
    """Read the whole track once. Raises InputError if it is silent or not a sound field."""
    clip = track.clip
    step_count = count_steps(round(clip.end * SAMPLE_RATE) - round(clip.start * SAMPLE_RATE))
    maps = np.zeros((step_count, CELL_COUNT), np.float16)
    total_energy = np.zeros(CELL_COUNT)
    resultants = np.zeros((CELL_COUNT, 3))
    covariance = np.zeros((4, 4))
    channel_power = np.zeros(4)
    filter_state = np.zeros((1, CELL_COUNT), np.float32)
    step = 0
    for histogram in iter_histograms(track.iter_blocks(SAMPLE_RATE)):
        energy, filter_state = scipy.signal.lfilter(
            [1 - MAP_DECAY], [1, -MAP_DECAY], histogram.energy, 0, filter_state
        )
        maps[step : step + len(energy)] = 10 * np.log10(smooth_on_sphere(energy[: step_count - step]) + 1e-20)
        total_energy += histogram.energy.sum(0)
        resultants += histogram.resultants
        covariance += histogram.covariance
        channel_power += histogram.channel_power
        step += len(energy)
        progress(min(step / step_count, 1.0))
    power_ratio = channel_power[1:].sum() / max(channel_power[0], 1e-30)
    _check_sound_field(track, covariance, power_ratio)

    maps -= max(maps.max(), SILENCE_THRESHOLD_DBFS) - MAP_RANGE_DB
    maps /= MAP_RANGE_DB
    maps.clip(0, 1, out=maps)
    directions = find_source_directions(resultants, MAX_SOURCE_COUNT)
    levels = 10 * np.log10(smooth_on_sphere(total_energy)[find_cell_indices(directions, GRID_COLUMNS)])
    order = np.argsort(-levels)
    if track.convention is Convention.ambix:
        has_wrong_convention = power_ratio > MAX_AMBIX_POWER_RATIO
    else:
        has_wrong_convention = power_ratio < MIN_FUMA_POWER_RATIO
    return SourceMap(
        times=clip.start + np.arange(step_count) / MAP_RATE,
        maps=maps.reshape(step_count, -1, GRID_COLUMNS),
        directions=directions[order],
        levels=levels[order] - levels.max(initial=-np.inf),
        inverse_covariance=compute_inverse_covariance(covariance),
        has_wrong_convention=bool(has_wrong_convention),
    )


def classify_sources(
    source_map: SourceMap,
    track: AmbisonicTrack,
    encoders: Encoders,
    classifier: SoundModel,
    min_probability: float,
) -> list[SpatialSource]:
    """Name each source from a beam towards it during its most active windows."""
    flat_maps = source_map.maps.reshape(len(source_map.maps), -1)
    sources = []
    for direction, level in zip(source_map.directions, source_map.levels, strict=True):
        activity = flat_maps[:, find_cell_indices(direction, GRID_COLUMNS)].astype(np.float32)
        windows = select_audible_windows(_read_beam_windows(track, direction, activity))
        (window_embeddings,) = run_requests(encoders, [AudioRequest(windows)])
        embedding = pool_window_embeddings(windows, window_embeddings)
        (name,) = predict_class_names(embedding, classifier, min_probability) or [UNKNOWN_CLASS_NAME]
        azimuth, elevation = vector_to_rounded_angles(direction)
        sources.append(SpatialSource(azimuth, elevation, name, round(float(level), 1), activity))
    return sources


def find_source_name(sources: list[SpatialSource], direction: np.ndarray) -> str | None:
    """Return the name of the strongest source within SAME_SOURCE_DEGREES of `direction`."""
    names = (source.name for source in sources if source.compute_distance(direction) < SAME_SOURCE_DEGREES)
    return next(names, None)


def find_loudest_starts(activity: np.ndarray, window_seconds: float, max_count: int) -> np.ndarray:
    """Split (T,) `activity` into at most `max_count` equal parts, and find the most active window in each.

    Returns the windows' starts in whole seconds.
    """
    window_steps = min(round(window_seconds * MAP_RATE), len(activity))
    moving_average = uniform_filter1d(activity, window_steps)[window_steps // 2 :]
    window_means = moving_average[: len(activity) - window_steps + 1 : MAP_RATE]
    part_count = np.clip(round(len(activity) / window_steps), 1, min(max_count, len(window_means)))
    parts = np.array_split(np.arange(len(window_means)), part_count)
    return np.array([part[window_means[part].argmax()] for part in parts])


def predict_class_names(embeddings: np.ndarray, classifier: SoundModel, min_probability: float) -> list[str]:
    projected_audio = classifier.project_embeddings(torch.from_numpy(embeddings))
    probabilities, class_indices = classifier.predict_probabilities(projected_audio).max(1)
    return [
        classifier.class_names[class_index] if probability >= min_probability else UNKNOWN_CLASS_NAME
        for probability, class_index in zip(probabilities, class_indices, strict=True)
    ]


def _check_sound_field(track: AmbisonicTrack, covariance: np.ndarray, power_ratio: float) -> None:
    if covariance.trace() < STEP_SAMPLES * 10 ** (SILENCE_THRESHOLD_DBFS / 10):
        raise InputError(f"The audio of {track.name} is silent; the sphere needs {REQUIREMENTS_MESSAGE}.")
    if power_ratio > MAX_SOUND_FIELD_POWER_RATIO:
        raise InputError(
            f"The channel levels of {track.name} do not fit a sound field, but separate microphones or "
            "loudspeakers; convert it to AmbiX."
        )


def _read_beam_windows(track: AmbisonicTrack, direction: np.ndarray, activity: np.ndarray) -> np.ndarray:
    starts = track.clip.start + find_loudest_starts(activity, WINDOW_SECONDS, MAX_CLASSIFIED_WINDOWS)
    windows = np.zeros((len(starts), WINDOW_SAMPLES), np.float32)
    for window, start in zip(windows, starts, strict=True):
        end = min(start + WINDOW_SECONDS, track.clip.end)
        samples = track.read_samples(SAMPLE_RATE, start, end)[:, :WINDOW_SAMPLES]
        weights = compute_beam_weights(compute_inverse_covariance(samples @ samples.T), direction)
        window[: samples.shape[1]] = weights @ samples
    return windows
