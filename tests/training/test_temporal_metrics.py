import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.training.temporal_metrics import (
    compute_boundary_f1,
    compute_highlight_hit_rate,
    compute_highlight_map,
    compute_mean_average_precision,
    compute_recall_at_1,
)

SPAN = st.builds(lambda start, length: (start, start + length), st.integers(0, 40), st.integers(1, 20))
SPANS = st.lists(SPAN, min_size=1, max_size=10)
TIMES = st.lists(st.integers(0, 60), max_size=12)
FIRST = (0, 10)
SECOND = (20, 30)
WRONG = (100, 110)


@pytest.mark.parametrize(("iou_threshold", "recall"), [(0.5, 0.5), (0.7, 0.25)])
def test_recall_compares_the_top_span_with_any_expected_span(iou_threshold, recall):
    predicted = [[(20, 25)], [WRONG, FIRST], [], [FIRST]]
    assert compute_recall_at_1(predicted, [[FIRST, SECOND]] * 4, iou_threshold) == recall


def test_threshold_that_is_met_exactly_counts():
    assert compute_recall_at_1([[(0.1, 0.3)]], [[(0.1, 0.5)]], 0.5) == 1
    assert compute_boundary_f1([[0.1]], [[0.4]], 0.3) == 1


@pytest.mark.parametrize(
    ("predicted", "expected", "precision"),
    [
        ([], [FIRST], 0),
        ([FIRST], [], 0),
        ([FIRST], [FIRST, SECOND], 1 / 2),
        ([(0, 7)], [FIRST], 5 / 10),  # meets five of the ten thresholds
        ([FIRST, FIRST, SECOND], [FIRST, SECOND], (1 + 2 / 3) / 2),  # an expected span is matched once
        ([WRONG, FIRST, SECOND], [FIRST, SECOND], 2 / 3),  # precision is interpolated
        ([WRONG] * 9 + [FIRST], [FIRST], 1 / 10),
        ([WRONG] * 10 + [FIRST], [FIRST], 0),
        ([FIRST, (0, 5)], [(0, 5), FIRST], 1),  # the highest IoU is matched, not the first
    ],
)
def test_average_precision_is_interpolated_over_the_top_ten_spans(predicted, expected, precision):
    actual = compute_mean_average_precision([predicted, [SECOND]], [expected, [SECOND]])
    assert actual == pytest.approx((precision + 1) / 2)


@given(SPANS)
def test_expected_spans_score_one_in_any_order(expected):
    assert compute_mean_average_precision([expected[::-1]], [expected]) == 1
    assert compute_recall_at_1([expected[::-1]], [expected], 1) == 1


@given(SPANS, SPANS)
def test_leading_false_positive_never_raises_average_precision(predicted, expected):
    precision = compute_mean_average_precision([predicted], [expected])
    assert 0 <= compute_mean_average_precision([[WRONG, *predicted]], [expected]) <= precision <= 1


@pytest.mark.parametrize(
    ("predicted", "expected", "f1"),
    [
        ([[10, 10.5]], [[10]], 2 / 3),
        ([[10]], [[9.5, 10.5]], 2 / 3),
        ([[9.1, 10.4]], [[11, 10]], 1 / 2),  # 10 takes its nearest prediction, which leaves 11 unmatched
        ([[1, 5, 9], []], [[1, 5, 9], [4]], 6 / 7),  # micro-averaged
        ([[3]], [[]], 0),
        ([[]], [[]], 1),
    ],
)
def test_boundary_f1_matches_each_boundary_once(predicted, expected, f1):
    assert compute_boundary_f1(predicted, expected, 1) == pytest.approx(f1)


@given(TIMES)
def test_boundaries_match_only_within_the_tolerance(expected):
    assert compute_boundary_f1([np.add(expected, 0.25)], [expected], 0.3) == 1
    assert compute_boundary_f1([np.add(expected, 0.25)], [expected], 0.2) == (not expected)


@given(TIMES, TIMES)
def test_boundary_f1_is_independent_of_order(predicted, expected):
    f1 = compute_boundary_f1([predicted], [expected], 2)
    assert 0 <= f1 <= 1
    assert compute_boundary_f1([predicted[::-1]], [expected[::-1]], 2) == f1


def test_highlight_metrics_average_over_the_annotators():
    saliency = np.array([0.9, 0.1, 0.5, 0.3])
    highlights = np.array([[1, 0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 0]], bool)
    assert compute_highlight_hit_rate([saliency, -saliency], [highlights] * 2) == 0.5
    assert compute_highlight_map([saliency], [highlights]) == pytest.approx((1 + 1 / 2 + 0) / 3)
