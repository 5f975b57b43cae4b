"""Frames and audio for test clips, synthetic or cut from the examples, on which no model was trained."""

from functools import cache

import cv2
import numpy as np

import avdemo
from avdemo.settings import ASSETS

EXAMPLES = ASSETS / "examples"
MEDIA_SAMPLE_RATE = 48000
AUDIO_SPANS = {"dog": (0, 2), "sheep": (3, 5.6), "fiddle": (6.8, 9.2)}


@cache
def load_animal_photo(animal, width=224, height=168):
    pixels = next(avdemo.load(EXAMPLES / "dog-and-sheep.mp4").frames()).pixels
    animal_half = np.hsplit(pixels, 2)[["dog", "sheep"].index(animal)]
    return cv2.resize(animal_half, (width, height), interpolation=cv2.INTER_AREA)


def load_animal_audio(name, seconds):
    samples = avdemo.load(EXAMPLES / "dog-and-sheep.mp4").sound(MEDIA_SAMPLE_RATE, *AUDIO_SPANS[name])
    return np.resize(samples, round(seconds * MEDIA_SAMPLE_RATE))


def find_peak_position(heatmap):
    """Return the x and y of the maximum, in fractions of the frame."""
    row, column = np.unravel_index(heatmap.argmax(), heatmap.shape)
    return (column + 0.5) / heatmap.shape[1], (row + 0.5) / heatmap.shape[0]


def select_frames(result, start, end):
    return (result.times >= start) & (result.times < end)


def make_texture(width, height, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (height // 8 + 1, width // 8 + 1, 3), np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def synthesize_bounces(seconds, seed):
    """Return an object's height (0 to 1) in each frame at 25 fps, and a waveform of its irregular impacts."""
    rng = np.random.default_rng(seed)
    impact_times = np.cumsum(rng.uniform(0.35, 0.9, int(seconds * 4))) - 0.9
    times = np.arange(int(seconds * 25)) / 25
    phase = np.interp(times, impact_times, np.arange(len(impact_times))) % 1
    waveform = rng.normal(0, 0.001, int(seconds * MEDIA_SAMPLE_RATE))
    for impact_time in impact_times[(impact_times > 0) & (impact_times < seconds - 0.1)]:
        impact = rng.normal(0, 0.25, 4800) * np.exp(-np.arange(4800) / 700)
        waveform[int(impact_time * MEDIA_SAMPLE_RATE) :][:4800] += impact
    return 4 * phase * (1 - phase), waveform.astype("f4")


MEDLEY = EXAMPLES / "medley.mp4"
SCENES = {"rocket": 4.0, "dog": 10.0, "man": 14.0, "horses": 20.0, "rabbit": 26.0, "drummers": 30.0}


@cache
def load_scene_frame(scene):
    return next(avdemo.load(MEDLEY).frames(size=(320, 180), start=SCENES[scene])).pixels


def make_montage(*shots, fps=10, dissolve=0.0):
    """Yield slowly panning frames of each (scene, seconds). `dissolve` seconds are centered on each cut."""
    boundaries = np.cumsum([0, *(seconds for _, seconds in shots)])
    for index in range(round(boundaries[-1] * fps)):
        seconds_after_cuts = (index + 0.5) / fps - boundaries[1:-1]
        transition_fractions = (seconds_after_cuts / (dissolve or 1e-9) + 0.5).clip(0, 1)
        weights = -np.diff(np.r_[1, transition_fractions, 0])
        weighted_shots = zip(shots, weights, strict=True)
        frame = sum(weight * load_scene_frame(scene) for (scene, _), weight in weighted_shots if weight)
        yield np.roll(frame.round().astype(np.uint8), round(3 * np.sin(index / fps)), 1)


LAUGH = EXAMPLES / "laugh.mp4"  # neutral speech, with a smile and a laugh from 5 to 8 s


@cache
def load_portrait(expression):
    start = {"plain": 2, "smiling": 6}[expression]
    return next(avdemo.load(LAUGH).frames(size=(320, 240), start=start)).pixels


def synthesize_impact_clip(seconds, seed):
    """Return frames of a block that bounces on a static background, and the waveform of its impacts."""
    heights, waveform = synthesize_bounces(seconds, seed)
    frames = [make_texture(128, 96, seed) for _ in heights]
    for frame, height in zip(frames, heights, strict=True):
        frame[55 - round(30 * height) :, 40:][:30, :30] = make_texture(30, 30, 9)
    return frames, waveform


SAMPLER = EXAMPLES / "sampler.mp4"  # shots of 3 s


def load_sampler_shots(*shot_indices):
    return [avdemo.load(SAMPLER, start=3 * index, end=3 * index + 3) for index in shot_indices]
