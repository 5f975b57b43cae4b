from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.visualization.source_labels import MAX_WIDTH_FRACTION, LabelTracker, draw_labels, position_label

FRACTIONS = st.floats(0, 1)


def track_label(maps):
    """Return the (T, 2) anchors of one source at 25 frames a second."""
    labels = np.full((len(maps), 1), "dog", object)
    owners = np.zeros(maps.shape, np.uint8)
    return LabelTracker().compute_anchors(np.arange(len(maps)) / 25, labels, maps, owners)[:, 0]


@given(
    labels=st.lists(st.tuples(st.tuples(FRACTIONS, FRACTIONS), st.integers(20, 190)), max_size=4),
    frame_size=st.tuples(st.integers(200, 400), st.integers(150, 400)),
)
def test_labels_stay_in_the_frame_and_never_overlap(labels, frame_size):
    rectangles = []
    for anchor, width in labels:
        rectangles.append(position_label(anchor, (width, 18), frame_size, 3, rectangles))
    for left, top, width, height in rectangles:
        assert 0 <= left <= frame_size[0] - width
        assert 0 <= top <= frame_size[1] - height
    for first, second in combinations(rectangles, 2):
        is_beside = first.left + first.width <= second.left or second.left + second.width <= first.left
        assert is_beside or abs(first.top - second.top) >= 18


def test_a_label_is_anchored_at_the_top_of_its_largest_region():
    maps = np.zeros((1, 40, 60), np.float32)
    maps[0, 10:30, 30:50] = 0.8
    maps[0, 2:5, 2:5] = 1
    assert track_label(maps)[0] == pytest.approx((40 / 60, 10 / 40))


def test_a_label_does_not_alternate_between_similar_regions_or_jitter():
    maps = np.zeros((50, 40, 60), np.float32)
    maps[:, 10:20, 5:15] = 0.8
    maps[1::2, 8:10, 5:15] = 0.8
    maps[1::2, 10:25, 40:50] = 0.8
    assert np.abs(np.diff(track_label(maps), axis=0)).max() < 0.01


@given(st.text(min_size=1, max_size=200).filter(str.isprintable))
def test_any_label_is_drawn_within_the_maximum_width(text):
    canvas = np.zeros((120, 200, 3), np.uint8)
    draw_labels(canvas, [(text, "#56b4e9", (1, 0))])
    assert 0 < canvas.any((0, 2)).sum() <= MAX_WIDTH_FRACTION * 200


def test_a_frame_that_is_too_small_gets_no_label():
    canvas = np.zeros((10, 200, 3), np.uint8)
    draw_labels(canvas, [("dog", "#56b4e9", (0.5, 0.5))])
    assert not canvas.any()
