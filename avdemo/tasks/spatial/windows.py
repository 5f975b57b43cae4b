"""The cached visual and audio features of short windows of a 360° clip."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from avdemo.features.store import FeatureStore
from avdemo.media.ambisonics import AmbisonicTrack
from avdemo.media.equirectangular import Panorama
from avdemo.tasks.spatial.audio_features import BeamExtractor, BeamFeatures
from avdemo.tasks.spatial.visual_features import RingExtractor, RingFeatures

ALIGNMENT_WINDOW_SECONDS = 4


class AlignmentWindow(NamedTuple):
    start: float
    end: float
    ring: RingFeatures
    beams: BeamFeatures


def iter_alignment_windows(
    store: FeatureStore, panorama: Panorama, track: AmbisonicTrack, starts: np.ndarray
) -> Iterator[AlignmentWindow]:
    """Yield the windows at `starts` that have a directional source."""
    for index, start in enumerate(starts.tolist()):
        end = float(min(start + ALIGNMENT_WINDOW_SECONDS, track.clip.end))
        beams = store.extract_single(BeamExtractor(track.convention, start, end), track.clip)
        if beams.is_source.any():
            # Alternate windows are staggered, so that no object is always split between two views.
            extractor = RingExtractor(bool(panorama.is_stacked), start, end, is_staggered=index % 2 == 1)
            yield AlignmentWindow(start, end, store.extract_single(extractor, panorama.clip), beams)
