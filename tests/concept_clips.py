"""Short videos of the concepts that the fake encoders recognize."""

import numpy as np

from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_video

FRAME_RATE = 10


def write_concept_video(path, *concepts, seconds=1.0):
    """Write a video that shows and plays each concept for `seconds`, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [draw_concepts(concept) for concept in concepts for _ in range(round(seconds * FRAME_RATE))]
    waveform = np.concatenate([synthesize_concept(concept, seconds) for concept in concepts])
    return make_video(path, frames, FRAME_RATE, waveform)
