import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.core.intervals import compute_temporal_iou

SPAN = st.builds(lambda start, length: (start, start + length), st.integers(0, 40), st.integers(1, 20))
SPANS = st.lists(SPAN, min_size=1, max_size=10)


@given(SPANS, SPANS)
def test_iou_equals_that_of_the_sets_of_seconds(spans, other_spans):
    rows = [set(range(*span)) for span in spans]
    columns = [set(range(*span)) for span in other_spans]
    expected = [[len(row & column) / len(row | column) for column in columns] for row in rows]
    assert compute_temporal_iou(spans, other_spans) == pytest.approx(np.array(expected))


def test_empty_list_gives_no_rows():
    assert compute_temporal_iou([], [(0, 10), (20, 30)]).shape == (0, 2)


def test_zero_length_span_overlaps_nothing():
    assert compute_temporal_iou([(5, 5)], [(5, 5), (0, 10)]).tolist() == [[0, 0]]


def test_spans_with_a_third_column_are_rejected():
    with pytest.raises(ValueError, match="reshape"):
        compute_temporal_iou([(0, 10, 0.9), (20, 30, 0.8)], [(0, 10)])
