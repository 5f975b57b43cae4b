"""Small media files that the fake encoders recognize."""

import numpy as np

from tests.fakes import CONCEPTS, draw_concepts, synthesize_concept
from tests.media_factories import make_video
from tests.scenes import make_texture

FPS = 5


def make_concept_video(path, concept, seconds):
    """Write a still video that shows `concept` and has its sound; return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [draw_concepts(None, concept, None)] * round(FPS * seconds)
    return make_video(path, frames, FPS, synthesize_concept(concept, seconds))


def make_still_dog_video(path):
    """A dog that does not move, beside a block that does."""
    frames = np.repeat(make_texture(240, 96)[None] // 8 + 110, 20, 0)
    frames[:, 16:80, :64] = CONCEPTS["dog"].color
    for index, frame in enumerate(frames):
        frame[30:62, 130 + 4 * index :][:, :32] = make_texture(32, 32, 1)
    return make_video(path, frames, 10)
