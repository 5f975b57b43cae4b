"""Turns the selected sources into cues, with their initial gain, pan and seed."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from avdemo.ontology.classes import ROOM_TONE, Role
from avdemo.progress import check_cancelled
from avdemo.tasks.foley.cues import MIN_CUE_SECONDS, Cue
from avdemo.tasks.foley.loudness import convert_db_to_gain
from avdemo.tasks.foley.source_motion import SourceTracker
from avdemo.tasks.foley.source_selection import Source

DUCKING_DB = -9.0  # of an ambience that other sources overlap for FULL_DUCKING_FRACTION of its duration
FULL_DUCKING_FRACTION = 0.5
MAX_PAN = 0.75  # of a source at the frame's edge
SEED_STRIDE = 10  # between the cues of one class, so that the next variation of one is not another's


def plan_cues(
    sources: Sequence[Source], descriptions: Mapping[str, str], tracker: SourceTracker
) -> list[Cue]:
    """Return a cue for each source, for a track with seed 0. `descriptions` has the user's words by class."""
    foreground_spans = [(source.start, source.end) for source in sources if source.role is not Role.ambience]
    cue_counts = Counter[str]()
    cues = []
    for source in sources:
        check_cancelled()
        start = round(source.start, 3)
        end = max(round(source.end, 3), start + MIN_CUE_SECONDS)
        gain = 1.0
        pan = 0.0
        if source.role is not Role.ambience:
            pan = MAX_PAN * float(tracker.track_source(source.kind, start, end).pan.mean())
        elif source.kind != ROOM_TONE:
            gain = _compute_ducking_gain(start, end, foreground_spans)
        cues.append(
            Cue(
                source.kind,
                start,
                end,
                gain=round(gain, 2),
                pan=round(pan, 2),
                seed=SEED_STRIDE * cue_counts[source.kind],
                description=descriptions.get(source.kind, ""),
                visual_start=start,
                score=round(source.score, 3),
                prompted=source.prompted,
            )
        )
        cue_counts[source.kind] += 1
    return cues


def _compute_ducking_gain(start: float, end: float, foreground_spans: list[tuple[float, float]]) -> float:
    """A constant gain, because automation would make the ambience's audio depend on other cues."""
    overlap_seconds = np.diff(np.reshape(foreground_spans, (-1, 2)).clip(start, end)).sum()
    return convert_db_to_gain(DUCKING_DB * min(overlap_seconds / (end - start) / FULL_DUCKING_FRACTION, 1))
