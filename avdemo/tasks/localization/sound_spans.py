"""Spans of one sound class, and the sentence that describes them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from avdemo.core.signal import find_runs
from avdemo.tasks.localization.sources import UNKNOWN_LABEL, SourceSlots

MIN_SPAN_ACTIVITY = 0.5
MAX_PAUSE_SECONDS = 0.5  # within one span
MAX_DESCRIBED_CLASSES = 4


@dataclass(frozen=True)
class SoundSpan:
    start: float
    end: float
    label: str  # such as "dog", or UNKNOWN_LABEL
    in_view: bool


def find_sound_spans(times: np.ndarray, slots: SourceSlots, end: float) -> tuple[SoundSpan, ...]:
    """Return the runs in which a source is audible, by start time. Those of different labels may overlap."""
    edges = [*times.tolist(), end]
    spans = []
    for label in slots.rank_labels():
        activity = slots.get_activity(label)
        presence = slots.get_presence(label)
        is_active = activity >= MIN_SPAN_ACTIVITY
        for before, after in pairwise(find_runs(is_active)):
            is_active[before.stop : after.start] = edges[after.start] - edges[before.stop] < MAX_PAUSE_SECONDS
        for run in find_runs(is_active):
            in_view = bool(presence[run].sum() >= activity[run].sum() / 2)
            spans.append(SoundSpan(edges[run.start], edges[run.stop], label, in_view))
    return tuple(sorted(spans, key=lambda span: span.start))


def describe_localization(
    spans: Sequence[SoundSpan], presence: np.ndarray, prompt: str | None, narrow: bool = False
) -> str:
    if prompt:
        fraction = float(np.mean(presence >= 0.5))
        if narrow and not fraction:
            return f"No sound was traced to “{prompt}”."
        if narrow:
            return f"“{prompt}” is heard and in view {max(fraction, 0.01):.0%} of the time."
        if not fraction:
            return f"Nothing in view looks like “{prompt}”."
        if fraction > 0.99:
            return f"“{prompt}” is in view."
        return f"“{prompt}” is in view {max(fraction, 0.01):.0%} of the time."
    if not spans:
        return "The sound track is silent, so nothing is marked."
    visible_labels = _rank_labels([span for span in spans if span.in_view])
    other_labels = _rank_labels([span for span in spans if not span.in_view])
    labels_by_prefix = {
        "Heard and in view": visible_labels,
        "Heard, but not found in the picture": [
            label for label in other_labels if label not in visible_labels
        ],
    }
    return " ".join(
        f"{prefix}: {', '.join(labels)}." for prefix, labels in labels_by_prefix.items() if labels
    )


def _rank_labels(spans: Sequence[SoundSpan]) -> list[str]:
    """Return the labels with the longest total duration."""
    milliseconds = Counter[str]()
    for span in spans:
        label = "an unknown sound" if span.label == UNKNOWN_LABEL else span.label
        milliseconds[label] += round(1000 * (span.end - span.start))
    return [label for label, _ in milliseconds.most_common(MAX_DESCRIBED_CLASSES)]
