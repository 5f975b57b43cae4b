"""Clips whose cluster is known to the fake encoders."""

import numpy as np

from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_video
from tests.scenes import MEDIA_SAMPLE_RATE

FPS = 5


def draw_variant(concept, variant):
    """Return an image of `concept`. Each `variant` adds a column of background, so no two are duplicates."""
    return draw_concepts(*[concept] * 6, *[None] * variant)


def write_concept_video(path, concepts, variant=0, seconds=1):
    """Write a shot of `seconds` for each of `concepts`, with its colour and its tone."""
    frames = [draw_variant(concept, variant) for concept in concepts for _ in range(seconds * FPS)]
    waveform = np.concatenate(
        [synthesize_concept(concept, seconds, MEDIA_SAMPLE_RATE) for concept in concepts]
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    return make_video(path, frames, FPS, waveform)
