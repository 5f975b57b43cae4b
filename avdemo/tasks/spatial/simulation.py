"""Simulated 360° scenes: real clips composited into a panorama, with their audio spatialized in a room.

The order of the random draws is part of a seeded training run.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np
import scipy

from avdemo.core.vectors import normalize_vectors
from avdemo.media import Clip, fit, load
from avdemo.media.ambisonics import AmbisonicTrack
from avdemo.media.equirectangular import Panorama
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.media.spherical_writer import write_ambisonics, write_spherical_video
from avdemo.media.writers import write_frames
from avdemo.models.base import SAMPLE_RATE
from avdemo.tasks.spatial.geometry import (
    angles_to_vectors,
    build_direction_grid,
    build_view_rotation,
    compute_steering_vectors,
)
from avdemo.tasks.spatial.visual_features import PANORAMA_FPS, PANORAMA_SIZE

VISIBLE_COUNT_RANGE = 2, 5
AUDIBLE_COUNT_RANGE = 1, 3  # at least one visible clip is silent, so that visibility does not imply sound
WIDTH_RANGE_DEGREES = 30, 60
MAX_PLACEMENT_ELEVATION_DEGREES = 25
FEATHER_FRACTION = 0.25  # of the distance from a clip's edge to its center
FREEZE_PROBABILITY = 0.15  # for each clip
OFF_SCREEN_PROBABILITY = 0.2  # that a scene has an off-screen source
DIRECT_TO_REVERBERANT_RANGE_DB = 0, 15
EARLY_REFLECTION_COUNT = 6
RT60_RANGE_SECONDS = 0.2, 0.8
SOURCE_LEVEL_RANGE_DB = -5, 5
NOISE_LEVEL_RANGE_DB = -35, -12
DIFFUSE_FIELD_GAINS = np.sqrt([[1.0], [1 / 3], [1 / 3], [1 / 3]])

_get_direction_grid = lru_cache(maxsize=1)(build_direction_grid)


class Placement(NamedTuple):
    clip: Clip
    start: float  # seconds in the clip, which is looped
    azimuth: float
    elevation: float
    width_degrees: float  # of its longer side; 0 if it is off screen
    is_frozen: bool = False


def sample_placements(clips: Sequence[Clip], seconds: float, rng: np.random.Generator) -> list[Placement]:
    """Place a few of the clips around the horizon without overlap, and return them in random order."""
    min_count, max_count = VISIBLE_COUNT_RANGE
    indices = rng.permutation(len(clips))[: rng.integers(min_count, max_count + 1)]
    widths = rng.uniform(*WIDTH_RANGE_DEGREES, len(indices))
    gaps = rng.dirichlet(np.ones(len(indices))) * (360 - widths.sum())
    azimuths = rng.uniform(0, 360) + np.cumsum(widths + gaps) - widths / 2
    placements = [
        Placement(
            clip=clips[index],
            start=rng.uniform(0, max(clips[index].duration - seconds, 0)),
            azimuth=azimuth,
            elevation=rng.uniform(-MAX_PLACEMENT_ELEVATION_DEGREES, MAX_PLACEMENT_ELEVATION_DEGREES),
            width_degrees=width,
            is_frozen=rng.random() < FREEZE_PROBABILITY,
        )
        for index, azimuth, width in zip(indices, azimuths, widths, strict=True)
    ]
    return [placements[index] for index in rng.permutation(len(placements))]


def sample_background(panorama: Clip, rng: np.random.Generator) -> np.ndarray:
    """Return the panorama with a random yaw, horizontal flip and brightness."""
    pixels = np.roll(next(panorama.frames(size=PANORAMA_SIZE)).pixels, rng.integers(PANORAMA_SIZE[0]), 1)
    return cv2.convertScaleAbs(pixels[:, :: rng.choice([-1, 1])], alpha=rng.uniform(0.7, 1.15))


def sample_sources(
    placements: Sequence[Placement], clips: Sequence[Clip], rng: np.random.Generator
) -> list[Placement]:
    """Return the audible placements, sometimes followed by an off-screen one from `clips`."""
    min_count, max_count = AUDIBLE_COUNT_RANGE
    count = min(rng.integers(min_count, max_count + 1), len(placements) - 1)
    sources = [placements[index] for index in rng.permutation(len(placements))[:count]]
    visible_clips = [placement.clip for placement in placements]
    candidates = [
        placement for placement in sample_placements(clips, 0, rng) if placement.clip not in visible_clips
    ]
    if rng.random() < OFF_SCREEN_PROBABILITY and candidates:
        sources.append(candidates[0]._replace(start=0, width_degrees=0))
    return sources


def render_frames(
    background: np.ndarray, placements: Sequence[Placement], seconds: float, fps: int = PANORAMA_FPS
) -> np.ndarray:
    """Return (frames, H, W, 3) of the background's size. Each clip is a plane with feathered edges."""
    frames = np.repeat(background[None], round(seconds * fps), 0)
    for placement in placements:
        _composite_clip(frames, placement, seconds, fps)
    return frames


def render_sound_field(sources: Sequence[Placement], seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Return (4, n) AmbiX at SAMPLE_RATE."""
    sample_count = round(seconds * SAMPLE_RATE)
    rt60_seconds = rng.uniform(*RT60_RANGE_SECONDS)
    noise = DIFFUSE_FIELD_GAINS * _sample_noise(sample_count, rng)
    sound_field = noise * 10 ** (rng.uniform(*NOISE_LEVEL_RANGE_DB) / 20)
    for source in sources:
        end = min(source.start + seconds, source.clip.end)
        waveform = np.resize(source.clip.sound(SAMPLE_RATE, source.start, end), sample_count)
        waveform = waveform * 10 ** (rng.uniform(*SOURCE_LEVEL_RANGE_DB) / 20) / (waveform.std() + 1e-5)
        if not source.width_degrees:
            waveform /= 2
        direction = angles_to_vectors(source.azimuth, source.elevation)
        impulse_response = sample_impulse_response(direction, rt60_seconds, rng)
        sound_field += scipy.signal.fftconvolve(waveform[None], impulse_response, axes=1)[:, :sample_count]
    return (0.5 * sound_field / np.abs(sound_field).max()).astype(np.float32)


def sample_impulse_response(
    direction: np.ndarray, rt60_seconds: float, rng: np.random.Generator
) -> np.ndarray:
    """Return (4, n): the direct path, early reflections, and a diffuse tail with as much energy as those."""
    times = np.arange(round(rt60_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    noise = DIFFUSE_FIELD_GAINS * rng.normal(size=(4, len(times)))
    tail = noise * 10 ** (-3 * times / rt60_seconds) * (times > 0.01)
    response = tail / np.linalg.norm(tail[0])
    delays = rng.integers(SAMPLE_RATE // 300, SAMPLE_RATE // 20, EARLY_REFLECTION_COUNT)
    reflection_directions = normalize_vectors(rng.normal(size=(EARLY_REFLECTION_COUNT, 3)))
    reflection_gains = normalize_vectors(rng.uniform(0.3, 1, EARLY_REFLECTION_COUNT))
    response[:, delays] += compute_steering_vectors(reflection_directions).T * reflection_gains
    response *= 10 ** (-rng.uniform(*DIRECT_TO_REVERBERANT_RANGE_DB) / 20) / 2**0.5
    response[:, 0] = compute_steering_vectors(direction)
    return response


def write_scene(path: Path, frames: np.ndarray, sound_field: np.ndarray, fps: int = PANORAMA_FPS) -> None:
    """Write the outputs of `render_frames` and `render_sound_field` as a 360° video."""
    with TemporaryDirectory() as directory:
        audio_path = Path(directory) / "audio.wav"
        video_path = Path(directory) / "video.mp4"
        write_ambisonics(audio_path, iter([sound_field]), SAMPLE_RATE)
        silence = np.zeros(len(frames) * OUTPUT_SAMPLE_RATE // fps)
        write_frames(video_path, iter(frames), len(frames), Fraction(fps), silence)
        blocks = AmbisonicTrack.from_clip(load(audio_path)).iter_blocks(OUTPUT_SAMPLE_RATE)
        write_spherical_video(path, Panorama(load(video_path), is_stacked=False), blocks)


def _composite_clip(frames: np.ndarray, placement: Placement, seconds: float, fps: int) -> None:
    clip = placement.clip
    panorama_width = frames.shape[2]
    width, height = fit(clip.width, clip.height, round(1.2 * placement.width_degrees / 360 * panorama_width))
    rotation = build_view_rotation(placement.azimuth, placement.elevation)
    forward, left, up = np.moveaxis(_get_direction_grid(panorama_width) @ rotation.T, -1, 0)
    scale = max(width, height) / np.tan(np.radians(placement.width_degrees / 2)) / forward.clip(1e-3)
    # Image-plane coordinates, from -1 to 1 within the clip.
    plane_x = -left * scale / width
    plane_y = -up * scale / height
    is_inside = (forward > 0) & (np.abs(plane_x) < 1) & (np.abs(plane_y) < 1)
    box = np.ix_(is_inside.any(1), is_inside.any(0))
    feathers = [((1 - np.abs(axis[box])) / FEATHER_FRACTION).clip(0, 1) for axis in (plane_x, plane_y)]
    opacity = (np.prod(feathers, 0) * is_inside[box]).astype(np.float32)
    map_x = ((plane_x[box] + 1) * width / 2 - 0.5).astype(np.float32)
    map_y = ((plane_y[box] + 1) * height / 2 - 0.5).astype(np.float32)

    end = placement.start if placement.is_frozen else placement.start + seconds
    images = [frame.pixels for frame in clip.frames(fps, (width, height), placement.start, end)]
    for index, frame in enumerate(frames):
        image = images[index % len(images)]
        warped_image = cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        frame[box] = cv2.blendLinear(warped_image, frame[box], opacity, 1 - opacity)


def _sample_noise(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return four uncorrelated channels of unit variance with a random spectral slope."""
    spectra = np.fft.rfft(rng.normal(size=(4, sample_count)))
    frequencies = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE)
    noise = np.fft.irfft(spectra / (frequencies + 60) ** rng.uniform(0.3, 1), sample_count)
    return noise / noise.std()
