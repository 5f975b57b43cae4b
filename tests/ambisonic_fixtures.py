"""Sound fields and panoramas with known answers, computed independently of the package's geometry."""

from functools import cache

import numpy as np

import avdemo
from tests.fakes import BACKGROUND_COLOR, CONCEPTS, synthesize_concept
from tests.scenes import EXAMPLES, MEDIA_SAMPLE_RATE

MEADOW = EXAMPLES / "meadow-360.mp4"
VISIBLE_AZIMUTHS = {"speech": 35, "dog": -62, "sheep": 128}  # in MEADOW's frames and the concept panorama
ROTATION_DEGREES = 70  # of MEADOW's sound field, to the left
CONCEPT_WIDTH_DEGREES = 30


def encode_ambisonics(samples, azimuth, elevation=0):
    """Return (4, n) AmbiX."""
    azimuth, elevation = np.radians([azimuth, elevation])
    gains = [1, np.sin(azimuth) * np.cos(elevation), np.sin(elevation), np.cos(azimuth) * np.cos(elevation)]
    return np.outer(gains, samples).astype("f4")


def synthesize_noise(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, round(seconds * MEDIA_SAMPLE_RATE)).astype("f4")


def compute_angle_error(actual, expected):
    return abs((actual - expected + 180) % 360 - 180)


@cache
def load_panorama(width=512, height=256):
    """Return the first frame of MEADOW."""
    return next(avdemo.load(MEADOW).frames(size=(width, height))).pixels


def draw_concept_panorama():
    """Return a panorama at one pixel a degree, in which the fake encoders see VISIBLE_AZIMUTHS."""
    panorama = np.full((180, 360, 3), BACKGROUND_COLOR, np.uint8)
    radius = CONCEPT_WIDTH_DEGREES // 2
    for name, azimuth in VISIBLE_AZIMUTHS.items():
        column = 180 - azimuth
        panorama[90 - radius : 90 + radius, column - radius : column + radius] = CONCEPTS[name].color
    return panorama


def encode_concept(name, seconds, rotation_degrees=0):
    """Return (4, n) AmbiX with the concept's tone, `rotation_degrees` to the left of where it is visible."""
    return encode_ambisonics(synthesize_concept(name, seconds), VISIBLE_AZIMUTHS[name] + rotation_degrees)
