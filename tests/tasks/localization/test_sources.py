import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from avdemo.tasks.localization.sound_spans import find_sound_spans
from avdemo.tasks.localization.sources import EMPTY_LABEL, SLOT_COUNT, Source, SourceSlots

FRAME_LABELS = st.lists(st.lists(st.sampled_from("abcdef"), unique=True, max_size=SLOT_COUNT), min_size=1)


def build_slots(frame_labels):
    slots = SourceSlots.create_empty(len(frame_labels))
    for index, labels in enumerate(frame_labels):
        slots.labels[index, : len(labels)] = labels
        slots.activity[index, : len(labels)] = 1
    return slots


@given(FRAME_LABELS)
def test_spans_are_ordered_and_cover_exactly_the_audible_frames(frame_labels):
    times = 7 + np.arange(len(frame_labels))
    spans = find_sound_spans(times, build_slots(frame_labels), 7 + len(times))
    assert [span.start for span in spans] == sorted(span.start for span in spans)
    for time, labels in zip(times, frame_labels, strict=True):
        assert sorted(span.label for span in spans if span.start <= time < span.end) == sorted(labels)


def test_short_pause_does_not_end_a_span():
    slots = build_slots([["a"], [], ["a"], [], [], [], ["a"]])
    spans = find_sound_spans(np.arange(7) / 4, slots, 1.75)
    assert [(span.start, span.end) for span in spans] == [(0, 0.75), (1.5, 1.75)]


@given(FRAME_LABELS)
def test_sources_partition_the_maps_and_are_ranked_by_activity(frame_labels):
    slots = build_slots(frame_labels)
    owners = np.tile(np.arange(SLOT_COUNT, dtype=np.uint8), (len(frame_labels), 1, 1))
    maps = (slots.labels != EMPTY_LABEL)[:, None].astype(np.float32)
    sources = [Source(label, slots, maps, owners) for label in slots.rank_labels()]
    assert (sum(source.maps for source in sources) == maps).all()
    totals = [source.activity.sum() for source in sources]
    assert totals == sorted(totals, reverse=True)
