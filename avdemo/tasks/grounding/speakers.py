"""The speaker of each transcript line and of each spoken moment."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from avdemo.features.active_speaker import SpeakerTracker, format_person_label
from avdemo.models.lip_sync import MOUTH_FRAME_RATE
from avdemo.progress import Progress
from avdemo.tasks.grounding.moment import Span

MAX_AUTOMATIC_SECONDS = 120  # speakers are found in a longer video only on request
MIN_MEAN_PROBABILITY = 0.35  # over a line, which may contain pauses and a cutaway


class TranscriptLine(NamedTuple):
    start: float
    end: float
    text: str
    speaker: str = ""  # such as "person 1"; empty if unknown or not in view


def find_span_speakers(tracker: SpeakerTracker, spans: Sequence[Span], progress: Progress) -> dict[Span, str]:
    """Return the label of the person who speaks during each span, or "". Other chunks are not decoded."""
    speakers = {}
    for count, span in enumerate(sorted(spans), 1):
        start, stop = (round(time * MOUTH_FRAME_RATE) for time in span)
        stop = max(stop, start + 1)
        totals = Counter[int]()
        for segment in tracker.read_segments(start, stop):
            rows = slice(*(max(index - segment.face.first_index, 0) for index in (start, stop)))
            totals[segment.person_index] += segment.speaking[rows].sum().item()
        person_index, total = totals.most_common(1)[0] if totals else (0, 0)
        is_speaking = total >= MIN_MEAN_PROBABILITY * (stop - start)
        speakers[span] = format_person_label(person_index) if is_speaking else ""
        progress(count / len(spans))
    return speakers
